"""What holds for `jax.jit` holds for `hlopass.jit`, with the pipeline applied.

Each behaviour is written for a `jit` and a number `k`. Run with `hlopass.jit`, a pipeline that
turns 7 into 9 and k = 7, it must give what `jax.jit` gives with k = 9.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import hlopass
from support import assert_close, mesh, seven_to_nine

X = np.linspace(0.1, 0.8, 8, dtype=np.float32)
BEHAVIOURS = []
behaviour = BEHAVIOURS.append


def wave(k):
    return lambda x: x * jnp.cos(x * k)


def energy(k):
    return lambda x: wave(k)(x).sum()


def spread(axis_type=AxisType.Auto):
    return jax.device_put(X, NamedSharding(mesh(axis_type), P("i")))


def with_layout(y):
    return y, f"{jax.typeof(y)} in shards of {y.sharding.shard_shape(y.shape)}"


def per_shard(function, out=("i",)):
    return jax.shard_map(function, mesh=mesh(), in_specs=P("i"), out_specs=P(*out))


def looped(step):
    return lambda xs: lax.scan(lambda carry, x: (step(carry + x), None), 0.0, xs / 10)[0]


@behaviour
def pytrees_and_keywords(jit, k):
    def f(tree, *, shift):
        return {"sum": tree["used"] * k + shift, "nothing": None, "same": shift, "one": 1.0}

    return jit(f)({"used": X, "unused": X}, shift=X)


@behaviour
def static_arguments(jit, k):
    def f(mode, x, power=1):
        return (x * k) ** power if mode == "scale" else x

    g = jit(f, static_argnums=0, static_argnames="power")
    return g("scale", X, power=2), jit(f, static_argnames=["mode"])("scale", X)


@behaviour
def weak_types(jit, k):
    y = jit(lambda a: a * k)(0.5)
    return y, str(y.weak_type), jit(lambda a, b: a * b * k)(0.5, X.astype(jnp.bfloat16))


@behaviour
def random_keys(jit, k):
    key, y = jit(lambda key: (jax.random.fold_in(key, 1), jax.random.uniform(key, 3) * k))(
        jax.random.key(1)
    )
    return jax.random.key_data(key), y


@behaviour
def x64(jit, k):
    with jax.enable_x64(True):
        return np.asarray(jit(wave(k))(np.arange(3.0)))


@behaviour
def donation(jit, k):
    def f(tree, *, extra):
        return tree["a"] * k, extra * k

    a, extra = jnp.ones(4096) + 1, jnp.ones(2048) + 2
    addresses = [x.unsafe_buffer_pointer() for x in (a, extra)]
    out = jit(f, donate_argnames=("tree", "extra"))({"a": a}, extra=extra)
    assert a.is_deleted() and extra.is_deleted()
    assert [y.unsafe_buffer_pointer() for y in out] == addresses
    return out


@behaviour
def method(jit, k):
    class Model:
        scale = jit(lambda self, x: x * k, static_argnums=0)

    return Model().scale(X)


@behaviour
def ahead_of_time(jit, k):
    f = jit(wave(k))
    return f.lower(X).compile()(X), f.trace(X).lower().compile()(X), str(f.eval_shape(X).shape)


@behaviour
def large_constant(jit, k):
    table = np.random.default_rng(0).random(1 << 18, np.float32)
    return jit(lambda a: a * k * table)(2.0)


@behaviour
def gradients(jit, k):
    f = jit(energy(k))
    return jax.grad(f)(X), jax.jit(jax.value_and_grad(f))(X), jit(jax.grad(energy(k)))(X)


@behaviour
def higher_derivatives(jit, k):
    third = jax.grad(jax.grad(jax.grad(jit(wave(k)))))
    return third(0.2), jax.hessian(jit(energy(k)))(X)


@behaviour
def linear_maps(jit, k):
    f = jit(lambda x: x * k)
    return jax.grad(lambda x: f(x).sum())(X), jax.linear_transpose(f, X)(X)


@behaviour
def forward_mode(jit, k):
    return jax.jvp(jit(wave(k)), (X,), (X,)), jax.linearize(jit(wave(k)), X)[1](X)


@behaviour
def gradient_beside_an_integer_and_a_while(jit, k):
    def f(x, index, seed):
        return wave(k)(x)[index] * lax.while_loop(lambda c: c < 5, lambda c: c * 2, seed)

    return jax.grad(jit(f))(X, 2, 1.0)


@behaviour
def gradient_through_control_flow(jit, k):
    return (
        jax.value_and_grad(looped(jit(wave(k))))(X),
        jax.grad(jax.checkpoint(jit(energy(k))))(X),
        jax.grad(lambda x: lax.cond(x[0] > 0, jit(energy(k)), jnp.sum, x))(X),
    )


@behaviour
def custom_vjp(jit, k):
    double = jax.custom_vjp(lambda x: x + x)
    double.defvjp(lambda x: (x + x, None), lambda _, cotangent: (cotangent * k,))
    return jax.grad(jit(lambda x: double(x).sum()))(X)


@behaviour
def batching(jit, k):
    return (
        jax.vmap(jit(wave(k)), in_axes=1)(X.reshape(2, 4)),
        jax.vmap(jit(lambda x: lax.psum(x * k, "batch")), axis_name="batch")(X),
        jax.vmap(jax.grad(jit(wave(k))))(X),
    )


@behaviour
def nesting(jit, k):
    return jax.grad(jit(lambda x: jit(energy(k))(x) * k))(X)


@behaviour
def closed_over_tracers(jit, k):
    def f(w):
        return jit(lambda x: (x * w * k).sum())(X)

    return jax.jit(f)(X), jax.grad(f)(X)


@behaviour
def ordered_and_unordered_callbacks(jit, k):
    ordered, unordered = [], []

    def inner(x):
        jax.debug.callback(lambda v: ordered.append(float(v)), x[0] * k, ordered=True)
        jax.debug.callback(lambda v: unordered.append(float(v)), x[1] * k)
        jax.debug.print("", ordered=True)
        return x

    def outer(x):
        jax.debug.callback(lambda v: ordered.append(float(v)), x[2], ordered=True)
        return jit(inner)(x)

    jax.jit(outer)(X).block_until_ready()
    jax.effects_barrier()
    return ordered, unordered


@behaviour
def pure_callbacks_inside_and_out(jit, k):
    def host(function, x):
        return jax.pure_callback(function, x, x)

    inner = jit(lambda x: host(np.cos, x * k))
    return jax.jit(lambda x: host(np.exp, inner(host(np.sqrt, x))))(X)


@behaviour
def lapack(jit, k):
    def f(x):
        matrix = jnp.diag(x * k)
        return jnp.linalg.cholesky(matrix), jax.scipy.linalg.qr(matrix, pivoting=True)[1]

    return jit(f)(X)


@behaviour
def refs(jit, k):
    def scale(ref):
        ref[...] = ref[...] * k

    def local(x):
        ref = jax.new_ref(x)
        scale(ref)
        return ref[...]

    ref = jax.new_ref(jnp.asarray(X))
    jit(scale)(ref)
    return ref[...], jit(local)(X)


@behaviour
def checkified(jit, k):
    error, y = checkify.checkify(jit(lambda x: jnp.log(x * k - 1)), checkify.float_checks)(X)
    return y, str(error.get() is None)


@behaviour
def jit_disabled(jit, k):
    with jax.disable_jit():
        return jit(wave(k))(X)


@behaviour
def shardings(jit, k):
    split, whole = NamedSharding(mesh(), P("i")), NamedSharding(mesh(), P())
    return (
        with_layout(jit(wave(k))(spread())),
        with_layout(jit(wave(k), in_shardings=split, out_shardings=whole)(spread())),
        with_layout(jit(lambda x: lax.with_sharding_constraint(x * k, split))(X)),
    )


@behaviour
def explicit_mesh(jit, k):
    x = spread(AxisType.Explicit)
    with jax.set_mesh(mesh(AxisType.Explicit)):
        return with_layout(jit(wave(k))(x)), with_layout(jax.grad(jit(energy(k)))(x))


@behaviour
def shard_map(jit, k):
    def total(x):
        return lax.psum(x * k, "i")

    return (
        with_layout(jit(per_shard(total, out=()))(spread())),
        with_layout(jax.jit(per_shard(jit(total), out=()))(spread())),
        with_layout(per_shard(jit(wave(k)))(spread())),
        with_layout(jax.grad(jit(lambda x: per_shard(wave(k))(x).sum()))(spread())),
    )


@behaviour
def export_with_symbolic_shapes(jit, k):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    exported = jax.export.export(jit(lambda x: wave(k)(x) / x.shape[0]))(rows)
    loaded = jax.export.deserialize(exported.serialize(vjp_order=1))
    return loaded.call(X), jax.grad(lambda x: loaded.call(x).sum())(X[:3])


@behaviour
def export_for_several_platforms(jit, k):
    f = jit(lambda x: jnp.cumsum(x * k))
    return jax.export.export(f, platforms=("tpu", "cuda", "cpu"))(X).call(X)


# Under `grad`, the half of a function that has no 7 in it warns, as it should.
@pytest.mark.filterwarnings("ignore::hlopass.PassWarning")
@pytest.mark.parametrize("run", BEHAVIOURS, ids=lambda run: run.__name__)
def test_behaviour(run):
    actual = run(functools.partial(hlopass.jit, pipeline=seven_to_nine), 7.0)
    assert_close(actual, run(jax.jit, 9.0), tolerance=1e-4)
