"""`stage-argmax`. NumPy judges: the first NaN wins, and otherwise the first of equals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support import normal
from support.rules import assert_same_bits, rewritten, run_both

RULE = "stage-argmax"


def both_ways(axis):
    return lambda x: (x.argmax(axis), x.argmin(axis))


def awkward(length):
    """Rows with ties, NaNs, both zeros and infinities."""
    x = np.round(normal(9, length))
    x[0, [length // 2, -1]] = np.nan
    x[1, -1], x[2], x[3], x[4] = -np.nan, -np.inf, np.inf, np.nan
    x[5] = np.where(x[5] > 0, 0.0, -0.0)
    x[6, -2:] = 9, -9
    x[7, [3, -3]], x[7, 7] = np.inf, np.nan
    return x


@pytest.mark.parametrize("length", [16, 67, 1031, 16_384, 17_011])
@pytest.mark.parametrize("axis", [0, 1])
def test_ties_nans_and_zeros(length, axis):
    x = awkward(length) if axis else awkward(length).T
    after = rewritten(RULE, both_ways(axis), x, numerics="exact")
    np.testing.assert_array_equal(after, both_ways(axis)(x))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_floats(dtype):
    x = awkward(301)
    with jax.enable_x64(dtype == "float64"):
        after = rewritten(RULE, both_ways(1), x.astype(jnp.dtype(dtype)))
    np.testing.assert_array_equal(after, both_ways(1)(x))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "bool"])
@pytest.mark.parametrize("length", [301, 16_400])
def test_integers_at_their_limits(dtype, length):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.random.default_rng(0).integers(low, high, (4, length), dtype, endpoint=True)
    x[0], x[1], x[2, 100:] = low, high, high
    np.testing.assert_array_equal(rewritten(RULE, both_ways(1), x), both_ways(1)(x))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_producer_is_rounded_before_it_is_compared(dtype):
    a, b = normal(2, 512, 300, dtype=dtype)
    after = rewritten(RULE, lambda a, b: (a + b).argmax(1), a, b, numerics="exact")
    np.testing.assert_array_equal(after, (a + b).astype(float).argmax(1))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_subnormals_count_as_they_do_for_xla(dtype):
    x = np.zeros(99, jnp.dtype(dtype))
    x[40], x[60] = jnp.finfo(dtype).smallest_subnormal, -jnp.finfo(dtype).smallest_subnormal
    assert_same_bits(*run_both(RULE, both_ways(0), x))


@pytest.mark.parametrize("producer", [jnp.abs, jnp.cos, lambda x: x[:, :1] - x.T])
def test_a_middle_axis_with_a_producer(producer):
    x = np.round(normal(3, 70, 3) * 3)
    assert_same_bits(*run_both(RULE, lambda x: producer(x).argmax(-2), x))
