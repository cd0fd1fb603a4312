"""`scan-in-order`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from support import assert_close, normal
from support.rules import assert_as_accurate, assert_same_bits, run_both

RULE = "scan-in-order"
SITES = [((301,), 0), ((11, 40), 1), ((40, 11), 0), ((5, 33, 3), 1), ((1, 20, 1), 1)]


@pytest.mark.parametrize(("shape", "axis"), SITES)
@pytest.mark.parametrize("reverse", [False, True])
def test_integers_are_exact(shape, axis, reverse):
    def f(x):
        scans = lax.cumsum, lax.cumprod, lax.cummax, lax.cummin
        return [scan(x | 1, axis, reverse) for scan in scans]

    x = np.random.default_rng(0).integers(-(2**31), 2**31, shape, np.int32)
    assert_same_bits(*run_both(RULE, f, x, numerics="exact"))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_a_long_sum_is_as_accurate_as_the_tree(dtype):
    x = (0.1 + normal(100_000, dtype="float64") / 1000).astype(jnp.dtype(dtype))
    with jax.enable_x64(dtype == "float64"):
        after, before = run_both(RULE, lambda x: lax.cumsum(x), x)
    assert_as_accurate(after, before, x.astype(float).cumsum(dtype=np.longdouble))


def test_a_long_product_is_as_accurate_as_the_tree():
    x = 1 + normal(10_000) / 100
    assert_as_accurate(*run_both(RULE, jnp.cumprod, x), x.cumprod(dtype=float))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_infinities_and_zeros_stay_in_their_rows(dtype):
    x = np.round(normal(11, 40, dtype=dtype))
    x[0, 9], x[1, 9], x[2, [9, 20]], x[3] = np.nan, np.inf, (-np.inf, np.inf), -0.0
    with jax.enable_x64(dtype == "float64"):
        assert_same_bits(*run_both(RULE, lambda x: (x.cumsum(1), lax.cummax(x, 1)), x))


def test_under_grad_and_vmap():
    f = jax.vmap(jax.grad(lambda x: jnp.sin(x.cumsum()).sum()))
    assert_close(*run_both(RULE, f, normal(3, 50)), tolerance=1e-4)


def test_the_loop_updates_no_bfloat16_array():
    """Before JAX 0.12, each such update converts the whole array."""
    function = hlopass.jit(jnp.cumsum, pipeline="restructure-reductions")
    text = function.lower(jnp.ones(9999, "bfloat16")).as_text()
    updates = [line for line in text.splitlines() if "dynamic_update_slice" in line]
    assert updates and not any("bf16" in line for line in updates)
