"""`fit-memory`: each program is run before and after, at lengths that no tile divides."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from workloads import memory

import hlopass
from hlopass.passes.memory import sizes
from support import assert_close, normal
from support.rules import assert_as_accurate, assert_same_bits, distances

LIMIT = 200_000
X, Y = normal(509, 4), normal(401, 4, seed=1)  # their product takes four times the limit
AT = np.random.default_rng(0).integers(0, 401, 509)


def run_both(function, *args, limit=LIMIT, **options):
    fast = hlopass.jit(function, memory_limit=limit, **options)
    assert "tiles" in str(hlopass.explain(fast, *args))
    compiled = fast.lower(*args).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= limit
    return compiled(*args), jax.jit(function)(*args)


def sinkhorn(x, y):
    def step(g, _):
        f = -jax.nn.logsumexp(g - distances(x, y), 1)
        return -jax.nn.logsumexp(f[:, None] - distances(x, y), 0), None

    return lax.scan(step, jnp.zeros(len(y)), length=3)[0]


def scaling(x, y):
    """The kernel is computed outside the loop, and read in its condition too."""
    k = jnp.exp(-distances(x, y) / 9)

    def is_off(state):
        return (state[0] < 4) & ((k @ state[1]).max() > 0)

    def step(state):
        return state[0] + 1, 1 / (k.T @ (1 / (k @ state[1])))

    return k @ lax.while_loop(is_off, step, (0, jnp.ones(len(y))))[1]


def captured_by_a_branch(x, y):
    k = x @ y.T
    return lax.cond(x[0, 0] > 0, lambda: k.max(1), lambda: jnp.sin(k).sum(1))


def causal_attention(x, y):
    scores = jnp.where(jnp.tri(len(x), len(y), dtype=bool), x @ y.T, -jnp.inf)
    return jax.nn.softmax(scores) @ y


def picked(x, y):
    return jnp.take_along_axis(jax.nn.log_softmax(x @ y.T), AT[:, None], 1).mean()


PROGRAMS = {
    "rows": lambda x, y: jnp.exp(-distances(x, y)).sum(1),
    "columns": lambda x, y: jnp.tanh(x @ y.T).mean(0),
    "all": lambda x, y: jnp.abs(x @ y.T).mean(),
    "both axes": lambda x, y: ((x @ y.T).max(0), (x @ y.T).min(1), (x @ y.T > 0).sum(0)),
    "argmin both ways": lambda x, y: (distances(x, y).argmin(0), distances(x, y).argmin(1)),
    "top_k": lambda x, y: lax.top_k(x @ y.T, 3),
    "sort": lambda x, y: (jnp.argsort(x @ y.T)[:, :3], jnp.median(x @ y.T, 0)),
    "scan": lambda x, y: (x @ y.T).cumsum(1).max(1),
    "masked total": lambda x, y: jnp.triu(jnp.exp(-distances(x, x)), 1).sum(),
    "diagonal": lambda x, y: jnp.diag(jax.nn.log_softmax(x @ x.T)),
    "special": lambda x, y: jax.lax.lgamma(2 + jax.nn.gelu(x @ y.T, approximate=False)).mean(1),
    "digamma": lambda x, y: lax.digamma(2 + abs(x @ y.T)).mean(1),
    "mask": causal_attention,
    "transposed": lambda x, y: (lambda k: jnp.tanh(k - 2 * k.T).max(1))(x @ (x * x).T),
    "flattened": lambda x, y: (x @ y.T).ravel().argmax(),
    "batched": lambda x, y: jax.vmap(causal_attention, (0, None))(jnp.stack([x, -x]), y),
    "joined": lambda x, y: jnp.pad(jnp.hstack([x @ y.T, x])[:, ::-1], ((0, 0), (1, 2))).argmax(1),
    "indexed": lambda x, y: (x @ y.T)[np.arange(509), AT],
    "indexed rows": lambda x, y: (x @ y.T).at[np.array([3, -1, 999, 300])].get(mode="clip"),
    "updated": lambda x, y: (x @ y.T).at[np.arange(509), AT].set(99).argmax(1),
    "histogram": lambda x, y: jnp.bincount((abs(x @ y.T) * 2).astype(int).ravel(), length=9),
    "searched": lambda x, y: jnp.histogram(x @ y.T, jnp.arange(-9.0, 9))[0],
    "dropout": lambda x, y: (
        (x @ y.T * jax.random.bernoulli(jax.random.key(0), 0.9, (509, 401))) @ y
    ),
    "segments": lambda x, y: jax.ops.segment_sum(jnp.cos(x @ y.T), AT % 5, 5),
    "large result": lambda x, y: jax.nn.softmax(jnp.tanh(x @ y.T) * (x * x @ y.T)),
    "gradient": jax.value_and_grad(picked, (0, 1)),
    "gradient of attention": jax.grad(lambda x, y: (causal_attention(x, y) ** 2).mean(), (0, 1)),
    "gradient by index": jax.grad(lambda x, y: jnp.tanh(x @ y.T)[np.arange(509), AT].mean()),
    "sinkhorn": sinkhorn,
    "loop invariant": scaling,
    "captured": captured_by_a_branch,
    "branch": lambda x, y: lax.cond(x[0, 0] > 0, picked, lambda x, y: (x @ y.T).max(), x, y),
    "shared function": lambda x, y: jax.jit(causal_attention)(jax.jit(causal_attention)(x, y), y),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    assert_close(*run_both(PROGRAMS[name], X, Y), tolerance=1e-4)


@pytest.mark.parametrize("name", memory.SUITE)
def test_the_benchmarks_programs(name):
    args = memory.SUITE[name].arguments(0.1)
    assert_close(*run_both(memory.SUITE[name].function, *args, limit=2 << 20), tolerance=1e-4)


def test_loops_nest_when_one_row_is_too_large():
    def f(x):
        return jnp.cos(x[:, None, None] * x[:, None] + x).max()

    assert_close(*run_both(f, normal(101), limit=20_000))


@pytest.mark.parametrize(("features", "limit"), [(4, LIMIT), (67, 700_000), (67, 1_100_000)])
def test_the_gradient_of_a_min_finds_it_again_in_a_later_sweep(features, limit):
    def chamfer(x, y):
        d = (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T
        return d.min(0).sum() + d.min(1).sum()

    gradient, args = (
        jax.grad(chamfer, (0, 1)),
        (normal(503, features), normal(601, features, seed=1)),
    )
    try:
        after, _ = run_both(gradient, *args, limit=limit)
    except hlopass.Error as error:
        after, _ = run_both(gradient, *args, limit=sizes.parse(str(error).split('"')[-2]))
    assert_close(after, gradient(*args), tolerance=1e-3)


def test_a_row_that_is_held_for_top_k_equals_its_recomputed_copy():
    def f(x, y):
        d = x @ y.T
        return (d <= -lax.top_k(-d, 3)[0][-1]).sum()

    assert run_both(f, normal(64), normal(9001, 64, seed=1), limit=112_000)[0] == 3


def test_a_scatter_whose_indices_use_all_of_their_type():
    def f(a, b):
        at = (a[:, None] ^ b)[..., None]
        numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        return lax.scatter_add(jnp.zeros(256, int), at, jnp.ones(at.shape[:2], int), numbers)

    a, b = (np.random.default_rng(n).integers(0, 256, n, np.uint8) for n in (509, 401))
    assert_same_bits(*run_both(f, a, b))


def test_a_64_bit_count_in_a_32_bit_program():
    def f(x):
        with jax.enable_x64(True):
            odd = lax.broadcasted_iota(np.uint64, (509, 401), 0) * np.uint64(2**40 + 1) % 7 == 1
        return jnp.where(odd, x[:, :1], 0).sum(1)

    assert_close(*run_both(f, X))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda k: jnp.einsum("hd,jhd->hj", k[0], k), "float32"),
        (lambda k: k[:5, 0] @ k.reshape(-1, 64).T, "float16"),
        (lambda k: k.argmax(0), "float32"),
    ],
)
def test_what_an_op_takes_for_an_argument_counts(function, dtype):
    assert_close(*run_both(function, normal(997, 4, 64, dtype=dtype)), tolerance=1e-2)


def test_an_overlapping_tile_counts_nothing_twice():
    def f(a, b):
        product = a[:, None] * b
        return product.sum(), (product | 1).prod(), lax.reduce_xor(product, (0, 1))

    a, b = (np.random.default_rng(n).integers(-(2**31), 2**31, n, np.int32) for n in (509, 401))
    assert_same_bits(*run_both(f, a, b, numerics="exact"))


def test_nan_and_infinity_reach_only_their_own_results():
    x = X.copy()
    x[-30, 0], x[7, 1] = np.inf, np.nan

    def f(x, y):
        k = x[:, None, 0] * abs(y[:, 0])
        return k.sum(0), abs(k).T @ abs(x[:, 2:]), (x[:, None, 1] * y[:, 1]).argmax(0), k.sum(1)

    assert_close(*run_both(f, x, Y), tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_sum_over_many_tiles_is_as_accurate_as_before(dtype):
    x = (1 + normal(2003) / 1000).astype(jnp.dtype(dtype))
    after, before = run_both(lambda x: jnp.maximum(x[:, None], x).sum(), x, limit=50_000)
    assert_as_accurate(after, before, np.maximum.outer(x, x).astype(float).sum())


def test_under_an_outer_grad_no_large_residual_crosses_over():
    gradient = jax.jit(jax.grad(hlopass.jit(picked, memory_limit=LIMIT), (0, 1)))
    assert "509x401" not in gradient.lower(X, Y).as_text()
    assert_close(gradient(X, Y), jax.grad(picked, (0, 1))(X, Y))


def test_an_exported_program():
    exported = jax.export.export(jax.jit(PROGRAMS["top_k"]))(X, Y)
    tiled = hlopass.rewrite(exported, f"fit-memory{{limit={LIMIT}}}")
    assert "509x401" not in tiled.mlir_module()
    assert_close(tiled.call(X, Y), exported.call(X, Y))
