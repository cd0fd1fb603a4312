"""Cumulative sums and the like, along axes that are too long for registers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from support import assert_close, normal, spec, whole
from support.kernels import taken
from support.rules import assert_same_bits

OP = "reduce_window"


@pytest.mark.parametrize(
    "shape",
    [(1, 33, 1), (9, 70, 1), (5, 40, 2), (3, 40, 7), (2, 35, 8), (1, 34, 1301), (9, 33, 75)],
)
def test_each_layout_and_direction(shape):
    def function(x):
        return lax.cumsum(x, 1), lax.cumsum(x * 2 + 1, 1, reverse=True), lax.cummax(-x + 3, 1)

    assert_close(*taken(OP, function, whole(*shape)), 0)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_integers_wrap(dtype, axis):
    def function(x):
        return [scan(x, axis) for scan in (lax.cumsum, lax.cumprod, lax.cummin, lax.cummax)]

    with jax.enable_x64():
        x = (whole(50, 45, dtype="int32") * 38 + 1).astype(dtype)
        assert_same_bits(*taken(OP, function, x, numerics="exact"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_infinities_and_nans_spread_as_they_did(dtype, axis):
    def function(x):
        return [scan(x, axis) for scan in (lax.cumsum, lax.cumprod, lax.cummin, lax.cummax)]

    x = normal(41, 43, dtype=dtype) + 3
    x[3, 4], x[3, 20], x[30, 4], x[7, 9] = np.inf, -np.inf, -np.inf, np.nan
    with jax.enable_x64():
        for ours, theirs in zip(*taken(OP, function, x), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_sum_is_rounded_once(dtype):
    x = np.full((2, 200_000), 0.1, dtype)
    with jax.enable_x64():
        ours, _ = taken(OP, lambda x: jnp.cumsum(x, 1), x)
    np.testing.assert_array_equal(ours[1], np.arange(1, 200_001, dtype=dtype) * x[0])


def test_a_gradient_and_a_loop_around_it():
    def function(x):
        gradient = jax.grad(lambda x: jnp.exp(jnp.cumsum(x / 50, 1)).mean(1).sum())
        return lax.fori_loop(0, 3, lambda _, x: x - gradient(x), x)

    assert_close(*taken(OP, function, normal(70, 64)))


def test_it_leaves_one_line_to_many_cores():
    def fired(*shape):
        settings = {"pipeline": "outline-kernels", "target": "cpu{cores=64}"}
        return hlopass.explain(lambda x: jnp.cumsum(x * x, -1), spec(*shape), **settings).fired

    assert fired(4000, 1000) and not fired(4_000_000)
