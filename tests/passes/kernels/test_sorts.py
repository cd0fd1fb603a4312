"""Networks for short rows, and the radix sort for long ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from support import assert_close, normal, spec, whole
from support.kernels import taken
from support.rules import assert_same_bits

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40]


def keys(*shape, dtype):
    """With many ties, and in floats every kind of number."""
    rng = np.random.default_rng(0)
    if not jnp.issubdtype(dtype, jnp.floating):
        size = jnp.dtype(dtype).itemsize
        values = rng.integers(0, 2 if dtype == "bool" else 256, 50 * size, "uint8").view(dtype)
        return rng.choice(values, shape)
    return rng.choice([*SPECIAL, *normal(20) * 100], shape).astype(jnp.dtype(dtype))


@pytest.mark.parametrize("length", [7, 300])
@pytest.mark.parametrize(
    "dtype",
    ["bool", "int8", "uint16", "int32", "uint64", "int64", "bfloat16", "float32", "float64"],
)
def test_ties_nans_and_zeros_keep_their_order(dtype, length):
    def function(x):
        return jnp.sort(x), jnp.argsort(x), jnp.argsort(x, descending=True)

    with jax.enable_x64():
        x = keys(11, length, dtype=dtype)
        assert_same_bits(*taken("sort", function, x, numerics="exact"))


@pytest.mark.parametrize("length", [1, 2, 3, 5, 12, 17, 32, 33, 4095, 70_001])
def test_each_length(length):
    x = normal(3 if length > 99 else 200, length)
    assert_same_bits(*taken("sort", lambda x: lax.sort((x, x.astype("int8")), num_keys=1), x))


@pytest.mark.parametrize("shape", [(9, 50, 3), (40, 4, 35)])
@pytest.mark.parametrize("axis", range(3))
def test_several_keys_along_any_axis(shape, axis):
    def function(a, b):
        return lax.sort((a, b, a * 2j + b), axis, num_keys=2)

    ours, theirs = taken("sort", function, whole(*shape, dtype="int32"), whole(*shape, seed=1))
    assert_close(ours, theirs, 0)


def test_a_median_filter_and_quantiles():
    def function(x):
        shifts = [jnp.roll(x, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)]
        return jnp.median(jnp.stack(shifts), 0), jnp.quantile(x, jnp.array([0.1, 0.75]), 1)

    assert_close(*taken("sort", function, normal(50, 60)))


def test_an_order_of_its_own_is_left_to_xla():
    report = hlopass.explain(jnp.sort, spec(9999, dtype="complex64"))
    assert not report.fired and "an order of its own" in report.to_text(full=True)
