"""Rules on programs that XLA has yet to partition."""

import collections
import concurrent.futures
import re
import socket

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import hlopass
from hlopass.ops import Dot
from support import assert_close, normal, python, whole

FORCED = "default{force=true}"
LAYOUTS = {
    "data": (P("data"), P(), P()),
    "tensor": (P("data"), P(None, "model"), P("model")),
    "fully": (P("data"), P("data", "model"), P("model", "data")),
    "both on the batch": (P(("data", "model")), P(), P()),
}


def grid(kind=AxisType.Auto):
    return jax.make_mesh((2, 2), ("data", "model"), axis_types=(kind,) * 2)


def placed(arrays, specs, mesh=None):
    return jax.device_put(list(arrays), [NamedSharding(mesh or grid(), spec) for spec in specs])


def collectives(compiled):
    kinds = r" (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)\("
    return collections.Counter(re.findall(kinds, compiled.as_text()))


def check(function, args, pipeline, tolerance=1e-4):
    ours = hlopass.jit(function, pipeline=pipeline)
    assert "sdy.manual_computation" in ours.lower(*args).as_text()
    before, after = (f.lower(*args).compile() for f in (jax.jit(function), ours))
    assert_close(after(*args), before(*args), tolerance)
    assert collectives(after).total() <= collectives(before).total()
    return ours


@hlopass.rule(Dot, once=True)
def on_one_shard(dot, rw):
    rw.require_unsharded(dot)
    rw.note(f"{dot.lhs.shape} @ {dot.rhs.shape}")
    return rw.emit(lambda a, b: -lax.dot_general(-a, b, dot.dimension_numbers), *dot.operands)


def step(x, a, b):
    da, db = jax.grad(lambda a, b: jnp.cos(jax.nn.gelu(x @ a) @ b).mean(), (0, 1))(a, b)
    return a - da, b - db


WEIGHTS = normal(64, 16), normal(16, 40, seed=1) / 4, normal(40, 16, seed=2) / 6


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_users_rule_sees_one_shard(layout):
    args = placed(WEIGHTS, LAYOUTS[layout])
    report = hlopass.explain(check(step, args, on_one_shard), *args)
    first = {"data": "(32, 16) @ (16, 40)", "both on the batch": "(16, 16) @ (16, 40)"}
    assert report.fired[0].message == first.get(layout, "(32, 16) @ (16, 20)")
    assert len(report.fired) == 5 and not report.declined


def test_explicit_axes():
    with jax.set_mesh(mesh := grid(AxisType.Explicit)):
        check(step, placed(WEIGHTS, LAYOUTS["data"], mesh), on_one_shard)


@pytest.mark.parametrize("options", [{}, {"memory_limit": "2MiB"}])
def test_the_constraints_of_explicit_axes_do_not_cut_a_region(options):
    def function(a, b):
        return ((a[:, None] - b) ** 2).sum(-1).min(1)

    with jax.set_mesh(mesh := grid(AxisType.Explicit)):
        args = placed([normal(2048, 3), normal(2048, 3, seed=1)], [P("data"), P()], mesh)
        ours = hlopass.jit(function, **options).lower(*args).compile()
        assert ours.memory_analysis().temp_size_in_bytes < 2 << 20
        assert_close(ours(*args), jax.jit(function)(*args))


@pytest.mark.parametrize("name", ["attention", "layer_norm", "rms_norm"])
def test_patterns_match_on_explicit_axes(name):
    pattern = getattr(hlopass.patterns, name)
    with jax.set_mesh(mesh := grid(AxisType.Explicit)):
        x, w = placed([normal(4, 9, 2, 8), normal(8)], [P("data"), P()], mesh)
        args = {"attention": (x, x, x), "layer_norm": (x, w, w), "rms_norm": (x, w)}[name]
        ours = hlopass.jit(pattern, pipeline=hlopass.replace(pattern, lambda *a: 2 * pattern(*a)))
        assert_close(ours(*args), 2 * pattern(*args))


def test_in_a_loop_and_under_install():
    def steps(x, a, b):
        return lax.scan(lambda w, _: (step(x, *w), None), (a, b), length=2)[0]

    args = placed(WEIGHTS, LAYOUTS["tensor"])
    check(steps, args, on_one_shard)
    with hlopass.install(on_one_shard) as installation:
        ours = jax.jit(steps)(*args)
    assert installation.changed == 1
    assert_close(ours, steps(*WEIGHTS), 1e-4)


PROGRAMS = {
    "sum of all": lambda x: jnp.exp(x).sum(),
    "largest of columns": lambda x: jnp.tanh(x).max(0),
    "a start of its own": lambda x: lax.reduce(jnp.exp(x), 0.0, lax.add, (0,)) + 5,
    "positions": lambda x: jnp.exp(x * jnp.arange(len(x))[:, None] / 99).sum(1),
    "shifted": lambda x: jnp.exp(jnp.roll(x, 1, 0) - x[::-1]).sum(1) + jnp.pad(x, 1)[2:, 0],
    "sliced": lambda x: jnp.exp(x[:, 3:40]).sum(1) + x[:, 5],
    "regrouped": lambda x: jnp.exp(x.reshape(8, -1, 4)).sum(2).reshape(-1),
    "argmax": lambda x: jnp.argmax(x * x, 1),
    "running": lambda x: jnp.exp(jnp.cumsum(x, 0) / 9).sum(1),
    "gathered": lambda x: (
        jnp.exp(x[:, jnp.array([3, 1, 90])]).sum(1)
        + jnp.take_along_axis(x, x.argmin(1)[:, None], 1)[:, 0]
    ),
    "sorted": lambda x: jnp.sort(jnp.sin(x))[:, :3],
    "random": lambda x: (x * jax.random.normal(jax.random.key(0), x.shape)).sum(1),
}


@pytest.mark.parametrize("spec", [P("data"), P("data", "model")], ids=["rows", "both"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_built_in_passes_keep_the_results(name, spec):
    (x,) = placed([normal(64, 96)], [spec])
    assert_close(hlopass.jit(PROGRAMS[name], pipeline=FORCED)(x), jax.jit(PROGRAMS[name])(x), 1e-4)


def test_default_makes_kernels_for_a_shard():
    def function(a):
        return jnp.linalg.norm(jnp.cross(a, jnp.sin(a[:, ::-1])), axis=1)

    args = placed([normal(200_000, 3)], [P(("data", "model"))])
    assert "hlopass.kernel" in check(function, args, "default").lower(*args).as_text()


def test_it_declines_where_a_collective_might_be_added_or_shardings_are_unknown():
    args = placed([whole(6, 8), whole(8, 10)], [P(None, "data"), P("model")])

    def function(a, b):
        return lax.with_sharding_constraint(a @ b, NamedSharding(grid(), P()))

    report = hlopass.explain(function, *args, pipeline=on_one_shard)
    assert not report.fired and "might need a collective" in str(report)
    inner = hlopass.jit(jnp.matmul, pipeline=on_one_shard)
    assert "are not known yet" in str(hlopass.explain(lambda a, b: inner(a + 1, b), *args))


def nearest(a, b):
    return ((a[:, None] - b) ** 2).sum(-1).min(1).sum()


@pytest.mark.parametrize("is_manual", [False, True])
def test_a_memory_limit_is_for_each_device_and_holds_in_the_gradient_of_a_shard_map(is_manual):
    specs = P(("data", "model")), P()
    manual = jax.shard_map(
        lambda a, b: lax.psum(nearest(a, b), specs[0][0]),
        mesh=grid(),
        in_specs=specs,
        out_specs=P(),
    )
    function, args = (
        jax.grad(manual if is_manual else nearest),
        placed([normal(1600, 3), normal(900, 3, seed=1)], specs),
    )
    compiled = hlopass.jit(function, memory_limit="1MiB").lower(*args).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 1 << 20
    assert_close(compiled(*args), jax.jit(function)(*args))


def test_two_processes():
    script = """
import sys, jax, jax.numpy as jnp, numpy as np, hlopass
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
mesh = jax.make_mesh((4,), ("data",), axis_types=(AxisType.Auto,))
x = np.linspace(-1, 1, 4000, dtype="f4").reshape(40, 100)
spread = jax.make_array_from_callback(x.shape, NamedSharding(mesh, P("data")), x.__getitem__)
f = hlopass.jit(lambda x: jnp.exp(x).sum(), pipeline="default{force=true}")
assert "sdy.manual_computation" in f.lower(spread).as_text()
print("close:", np.isclose(float(f(spread)), np.exp(x).sum()))
"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda index: python("-c", script, address, index), range(2)))
    assert all("close: True" in output for output in outputs)
