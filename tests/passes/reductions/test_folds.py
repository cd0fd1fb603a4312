"""`fold` and `unroll-short-axis`: each program is run before and after."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import hlopass
from support import assert_close, mesh, normal, spec
from support.rules import assert_as_accurate, run_both

FOLD, UNROLL = "fold", "unroll-short-axis"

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
    assert_as_accurate(after, before, np.abs(x.astype(float)).sum(1))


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


@pytest.mark.parametrize(
    ("rule", "shape"), [(FOLD, (1031, 5, 2)), (FOLD, (1 << 18,)), (UNROLL, (64, 33, 3))]
)
def test_many_similar_terms_are_summed_to_a_few_ulp(rule, shape):
    x = 1 + normal(*shape) * np.float32(1e-6)
    after, _ = run_both(rule, lambda x: jnp.where(x > 0, x * 0.3, 0).sum(), x)
    assert abs(float(after) / (x * np.float32(0.3)).sum(dtype=float) - 1) < 4e-7


@pytest.mark.parametrize("axis", [1, 2, (1, 2), None])
def test_the_extreme_over_all_pairs(axis):
    def f(a, b):
        return (abs(a[..., None] - b[:, None]) * a[..., None] - 1).min(axis)

    a, b = normal(2, 71), normal(2, 131, seed=1)
    a[1, -1] = np.nan
    assert_close(run_both(FOLD, f, a, b)[0], f(a, b))


def test_float64():
    with jax.enable_x64(True):
        x = normal(300, 3, dtype="float64")
        for rule, axis in ((FOLD, 0), (UNROLL, 1)):
            assert_close(*run_both(rule, lambda x, a=axis: jnp.exp(x).sum(a), x), tolerance=1e-13)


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


@pytest.mark.parametrize(
    ("rule", "shape", "axis"), [(FOLD, (3, 2311), 1), (FOLD, (2311, 3), 0), (UNROLL, (50, 4), 1)]
)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_products(rule, shape, axis, dtype):
    x = (1 + normal(*shape) / 100).astype(dtype)
    after, before = run_both(rule, lambda x: lax.reduce_prod(jnp.abs(x), (axis,)), x)
    assert_as_accurate(after, before, x.prod(axis, float))


def test_a_product_keeps_its_neighbours_together():
    """Every other factor alone would overflow."""
    x = np.tile(np.float32([2.0**100, 2.0**-100]), 1024)
    assert run_both(FOLD, lambda x: jnp.abs(x).prod(), x)[0] == 1


@pytest.mark.parametrize("axis", [None, 0, 2])
def test_transposed_and_counted_inputs(axis):
    def f(x, y):
        place = lax.broadcasted_iota(np.int32, x.shape, 2)
        return jnp.where(place % 3 == 0, x, y.transpose(2, 0, 1)).sum(axis)

    assert_close(*run_both(FOLD, f, normal(41, 2, 67), normal(2, 67, 41, seed=1)))


@pytest.mark.parametrize("axis", [None, 0])
def test_a_stencil(axis):
    def f(x):
        return [jnp.abs(jnp.diff(x, axis=i)).sum(axis) for i in range(3)]

    assert_close(*run_both(FOLD, f, normal(35, 9, 70)))


@pytest.mark.parametrize("n", [33, 47, 64, 100, 257, 1000, 1031, 3001, 4095, 4096, 70_001, 1 << 22])
def test_sum_of_cosines_is_fused(n):
    compiled = hlopass.jit(lambda x: jnp.cos(x).sum()).lower(spec(n)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 4 * n / 16
    x = normal(n)
    assert_close(compiled(x), np.float32(np.cos(x.astype(float)).sum()))
