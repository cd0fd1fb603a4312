"""Producers that several consumers share, siblings, seams and chains."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlopass
from support import assert_close, normal, spec
from support.rules import assert_same_bits, run_both

X, Y = normal(30, 277), normal(30, 277, seed=1)


def cross_entropy(logits, y):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], axis=1).mean()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: jax.nn.logsumexp(x * y + 1, 1),
        lambda x, y: jax.nn.logsumexp(-((x[0, :, None] - y[0]) ** 2), 0),
        lambda x, y: (x - y).var(),
        lambda x, y: jnp.nanmean(jnp.where(y > 1, jnp.nan, x), 1),
        jax.grad(lambda x, y: (jax.nn.log_softmax(x) * y).sum()),
    ],
    ids=["logsumexp", "of pairs", "variance", "nanmean", "gradient"],
)
@pytest.mark.parametrize("version", ["0.10.2", "0.12.1"])
def test_a_recomputed_producer(function, version):
    assert_close(*run_both("recompute", function, X, Y, target=f"cpu{{jax={version}}}"))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (cross_entropy, [spec(64, 32_000), spec(64, dtype="int32")]),
        (lambda x: jax.nn.logsumexp(-0.5 * (x[:, None] - x) ** 2, 1), [spec(3000)]),
    ],
)
def test_the_shared_producer_is_no_longer_stored(function, arguments):
    before, after = (
        jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes
        for jit in (jax.jit, hlopass.jit)
    )
    assert after * 100 <= before


@pytest.mark.parametrize("mode", ["clip", "fill", "wrap"])
def test_a_gather_moves_up_with_its_indices_out_of_bounds(mode):
    def f(x, row, at):
        return jnp.take(x * 3 + row, at, 1, mode=mode), jnp.take_along_axis(x > row, at[None], 1)

    x, at = (X * 99).astype(np.int32), np.array([5, -1, 999, 0, -999])
    assert_same_bits(*run_both("gather-first", f, x, x[0], at, numerics="exact"))


def test_a_gather_stays_below_a_transpose():
    def f(x):
        y = x * 2
        return (y.T + 1)[np.array([3, 0])], y.sum(1)

    assert_close(*run_both("gather-first", f, X))


@pytest.mark.parametrize(("shape", "axis"), [((1031,), None), ((77, 9), 0), ((3, 515), 1)])
def test_siblings(shape, axis):
    def f(x):
        y = jnp.tanh(x)
        return y.min(axis), (y * y).sum(axis), (x > 0).sum(axis), (x > 2).any(axis)

    assert_close(*run_both("merge-siblings", f, normal(*shape)))


def test_siblings_keep_a_nan():
    x = normal(2, 5003)
    x[0, 4000] = np.nan
    after, _ = run_both("merge-siblings", lambda x: (x.min(1), x.max(1)), x)
    assert_same_bits(after, (x.min(1), x.max(1)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ((jnp.roll(x, 1, 0) + jnp.roll(x, -2, 1) - 2 * x) ** 2).sum(),
        lambda x: (jnp.roll(x, 1, 0) * jnp.roll(x, 100, 1)).max(1),
        lambda x: (jnp.gradient(x, axis=1) ** 2).sum((0, 1), keepdims=True),
        lambda x: (jnp.roll(x, 3, 0) > x).sum(0),
    ],
)
def test_seams(function):
    assert_close(*run_both("split-at-seams", function, X))


def test_a_chain():
    def f(x):
        return jnp.linalg.norm(x, axis=1).mean()

    assert_close(*run_both("break-chain", f, normal(4096, 40)))
