"""`restructure-reductions`: each program is run before and after."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import hlopass
from support import assert_close, mesh, normal, spec

FORCED = "restructure-reductions{force=true}"
FOLD, UNROLL = "fold", "unroll-short-axis"


def run_both(rule, function, *args, **options):
    fast = hlopass.jit(function, pipeline=FORCED, **options)
    assert rule in {remark.rule for remark in hlopass.explain(fast, *args).fired}
    return fast(*args), jax.jit(function)(*args)


def distances(p, q):
    return ((p[:, None] - q[None]) ** 2).sum(-1)


SITES = [
    (FOLD, (33,), None),
    (FOLD, (1009,), None),
    (FOLD, (5, 7, 37), None),
    (FOLD, (3, 257), 1),
    (FOLD, (257, 3), 0),
    (FOLD, (2, 67, 5), 1),
    (FOLD, (40, 3, 50), (0, 2)),
    (FOLD, (1, 100, 1), (1, 2)),
    (UNROLL, (9, 3), 1),
    (UNROLL, (4, 5, 2), (0, 2)),
    (UNROLL, (6, 8, 1), 1),
    (UNROLL, (3,), None),
]


@pytest.mark.parametrize(("rule", "shape", "axis"), SITES)
def test_shapes_and_axes(rule, shape, axis):
    def f(x, row):
        return jnp.sum(jnp.where(x > 0, x * row, 1), axis), jnp.max(jnp.abs(x) - row, axis)

    assert_close(*run_both(rule, f, normal(*shape), normal(shape[-1], seed=1)))


@pytest.mark.parametrize(("rule", "shape"), [(FOLD, (2, 301)), (UNROLL, (7, 3))])
@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32"])
def test_integers_wrap_around_exactly(rule, shape, dtype):
    def f(x):
        odd = x | 1
        return [
            *(reduce(x * 3, (1,)) for reduce in (lax.reduce_sum, lax.reduce_min, lax.reduce_max)),
            *(reduce(~odd, (1,)) for reduce in (lax.reduce_or, lax.reduce_xor)),
            lax.reduce_and(odd, (1,)),
            lax.reduce_prod(odd, (1,)),
            (x > 5).any(1),
            (x != 0).all(1),
        ]

    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    assert_close(*run_both(rule, f, x, numerics="exact"))


@pytest.mark.parametrize(("rule", "shape"), [(FOLD, (2, 5003)), (UNROLL, (700, 7))])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_sums_are_as_accurate_as_before(rule, shape, dtype):
    x = normal(*shape, dtype=dtype)
    after, before = run_both(rule, lambda x: lax.reduce_sum(jnp.abs(x), (1,)), x)
    truth = np.abs(x.astype(float)).sum(1)
    errors = [np.abs(np.asarray(y, float) / truth - 1).max() for y in (after, before)]
    assert errors[0] <= max(2 * errors[1], 2 * float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize(("rule", "shape"), [(FOLD, (4, 4099)), (UNROLL, (4099, 4))])
@pytest.mark.parametrize("name", ["sum", "min", "max"])
def test_nan_and_infinities(rule, shape, name):
    x = normal(*shape)
    x[0, -1], x[1, 0], x[2, 1], x[2, 2] = np.nan, np.inf, np.inf, -np.inf
    after, _ = run_both(rule, lambda x: getattr(jnp, name)(x * jnp.ones((2, 1, 1)), axis=2)[0], x)
    with np.errstate(invalid="ignore"):  # NumPy judges: XLA itself drops NaNs on some versions
        assert_close(after, getattr(np, name)(x, axis=1), tolerance=1e-3)


@pytest.mark.parametrize(("rule", "shape"), [(FOLD, (2, 99)), (UNROLL, (9, 3))])
def test_a_sum_of_minus_zeros_is_plus_zero(rule, shape):
    after, _ = run_both(rule, lambda x: (-x).sum(1), np.zeros(shape, np.float32))
    assert not np.signbit(after).any()


@pytest.mark.parametrize(("rule", "shape"), [(FOLD, (1031, 5, 2)), (UNROLL, (64, 33, 3))])
def test_many_similar_terms_are_summed_to_a_few_ulp(rule, shape):
    x = 1 + normal(*shape) * np.float32(1e-6)
    after, _ = run_both(rule, lambda x: jnp.where(x > 0, x * 0.3, 0).sum(), x)
    assert abs(float(after) / (x * np.float32(0.3)).sum(dtype=float) - 1) < 4e-7


def test_float64():
    with jax.enable_x64(True):
        x = normal(300, 3, dtype="float64")
        for rule, axis in ((FOLD, 0), (UNROLL, 1)):
            assert_close(*run_both(rule, lambda x, a=axis: jnp.exp(x).sum(a), x), tolerance=1e-13)


def test_the_gradient_of_a_min_finds_the_minimum():
    """It compares each distance with the least, so both must be computed alike."""
    gradient = jax.grad(lambda p, q: distances(p, q).min(1).mean())
    assert_close(*run_both(UNROLL, gradient, normal(150, 3), normal(170, 3, seed=1)))


Z, W, C = (normal(5000, 3, seed=seed) for seed in range(3))


def pairs(z, w, c):
    return z[:700, None] * 1.1 - w[None, :513] * 0.3


@pytest.mark.parametrize("producer", [lambda z, w, c: z * w + c, pairs])
@pytest.mark.parametrize("reduce", [jnp.max, jnp.min])
def test_the_gradient_of_an_extreme_of_products_is_finite(producer, reduce):
    def f(*args):
        return reduce(producer(*args), -1).sum()

    expected = jax.jit(jax.grad(f))(Z, W, C)
    assert_close(hlopass.jit(jax.grad(f))(Z, W, C), expected, tolerance=1e-4)
    assert_close(jax.grad(hlopass.jit(f))(Z, W, C), expected, tolerance=1e-4)


@pytest.mark.parametrize("softmax", [jax.nn.softmax, jax.nn.log_softmax])
@pytest.mark.parametrize("logits", [lambda z: z / 1e-10, lambda z: (z + (W > 0) * -1e9) / 0.07])
def test_softmax_of_huge_scaled_logits_is_finite(softmax, logits):
    assert np.isfinite(hlopass.jit(lambda z: softmax(logits(z)))(Z)).all()
    assert np.isfinite(jax.jit(lambda z: hlopass.jit(softmax)(logits(z)))(Z)).all()


@pytest.mark.parametrize(
    "count",
    [
        lambda p, q: hlopass.jit(lambda p, q: is_least(distances(p, q), distances(p, q)))(p, q),
        lambda p, q: jax.jit(lambda p, q: is_least(*[hlopass.jit(distances)(p, q)] * 2))(p, q),
    ],
    ids=["written twice", "from an inner jit"],
)
def test_a_value_equals_itself(count):
    assert count(Z[:700], W[:513]) == 700


def is_least(a, b):
    return (a == b.min(1, keepdims=True)).sum()


def test_a_constant_in_a_loop_is_not_merged_with_one_outside():
    def f(x):
        return jnp.cos(lax.fori_loop(0, 3, lambda _, x: x * 3, x * 3)).sum()

    assert hlopass.jit(f).lower(spec(99)).as_text().count("dense<3.0") == 2


def test_a_producer_that_is_also_a_result():
    def f(x):
        y = jnp.tanh(x) * 2
        return y, (y * y).sum(0), (y + 1).sum(1)

    for rule in (FOLD, UNROLL):
        assert_close(*run_both(rule, f, normal(100, 3)))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: lambda x: lax.fori_loop(0, 3, lambda i, total: total + f(x * i), 0.0),
        lambda f: lambda x: lax.cond(x[0, 0] > 0, f, lambda x: f(-x), x),
        lambda f: lambda x: jax.vmap(f)(x.reshape(2, -1, 3)),
        lambda f: lambda x: jax.jit(f)(x) + jax.jit(f)(x * 2),
        lambda f: jax.shard_map(
            lambda x: f(x)[None], mesh=mesh(), in_specs=P("i"), out_specs=P("i")
        ),
    ],
    ids=["while", "case", "vmap", "shared function", "shard_map"],
)
@pytest.mark.parametrize("rule", [FOLD, UNROLL])
def test_inside_other_things(wrap, rule):
    def f(x):
        return jnp.cos((x * x).sum(1)).sum()

    assert_close(*run_both(rule, wrap(f), normal(400, 3)), tolerance=1e-4)


def sharded(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32, sharding=NamedSharding(mesh(), P("i")))


@pytest.mark.parametrize(
    ("function", "argument", "reason"),
    [
        (lambda x: lax.reduce(-x, 1.0, lax.add, (0,)), spec(99), "not the identity"),
        (lambda x: lax.reduce(-x, 0.0, lax.sub, (0,)), spec(99), "its reducer is not"),
        (lambda x: jnp.argmax(-x), spec(99), "several arrays"),
        (lambda x: jnp.prod(-x), spec(99), "product of floats"),
        (lambda x: jnp.sum(-x), spec(99, dtype="complex64"), "complex64 is not supported"),
        (lambda x: jnp.max(x + x), spec(99, dtype="int8"), "8-bit integers"),
        (lambda x: jnp.sum(x * x, 1), spec(4096, 3, dtype="bfloat16"), "would then round it"),
        (lambda x: jnp.sum(-x, 0), spec(99, 0), "is empty"),
        (lambda x: jnp.sum(-x), spec(*jax.export.symbolic_shape("n")), "dynamic shape"),
        (lambda x: jnp.sum(-x), sharded(400), "sharded over 4 devices"),
    ],
)
def test_not_even_force_breaks_legality(function, argument, reason):
    source = jax.export.export(jax.jit(function))(argument).mlir_module()
    with pytest.warns(hlopass.PassWarning, match=reason):
        assert hlopass.rewrite(source, FORCED) == hlopass.rewrite(source, "")


def test_jit_sees_that_its_arguments_are_sharded():
    with pytest.warns(hlopass.PassWarning, match="sharded over 4 devices"):
        hlopass.jit(lambda x: jnp.sum(-x), pipeline=FORCED).lower(sharded(400))


@pytest.mark.parametrize(
    ("function", "argument", "reason"),
    [
        (jnp.sum, spec(1 << 20), "no producer to fuse"),
        (lambda x: (x * x).sum(), spec(1 << 20), "XLA already fuses"),
        (lambda x: (x > 0).sum(), spec(20_000), "folding pays only from"),
        (lambda x: (x * x).sum(1), spec(9999, 16), "unrolling pays only"),
    ],
)
def test_what_would_not_pay_is_left(function, argument, reason):
    report = hlopass.explain(function, argument)
    assert not report.fired and reason in str(report)


@pytest.mark.parametrize("n", [33, 47, 64, 100, 257, 1000, 1031, 3001, 4095, 4096, 70_001, 1 << 22])
def test_sum_of_cosines_is_fused(n):
    compiled = hlopass.jit(lambda x: jnp.cos(x).sum()).lower(spec(n)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 4 * n / 16
    x = normal(n)
    assert_close(compiled(x), np.float32(np.cos(x.astype(float)).sum()))
