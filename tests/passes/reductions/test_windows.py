"""`separate-window` and `select-by-place`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hlopass.cpu import thresholds
from hlopass.passes.reductions import separable
from support import normal
from support.rules import assert_as_accurate, assert_same_bits, run_both

# The arguments of `reduce_window` from `window_dimensions` on.
WINDOWS = {
    "box": ((5, 7, 1), (1, 1, 1), "SAME"),
    "strided": ((3, 3, 1), (2, 2, 1), "SAME"),
    "apart": ((2, 2, 1), (2, 3, 1), "VALID"),
    "long": ((1, 37, 1), (1, 1, 1), [(0, 0), (36, 2), (0, 0)]),
    "cropped": ((4, 2, 2), (1, 1, 2), [(-2, 3), (1, -4), (0, 1)]),
    "dilated": ((3, 18, 1), (2, 1, 1), "VALID", None, (4, 2, 1)),
    "spaced": ((3, 4, 1), (1, 2, 1), [(1, 1), (2, 0), (0, 0)], (2, 3, 1)),
}


def windows(settings):
    def f(x):
        return [
            lax.reduce_window(x, start, combine, *settings)
            for start, combine in ((0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min))
        ]

    return f


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    x = np.round(normal(*shape) * 2)
    x.flat[[5, 700, 1400]] = np.nan, np.inf, -np.inf
    return x


@pytest.mark.parametrize("name", WINDOWS)
def test_windows(name):
    assert_same_bits(*run_both("separate-window", windows(WINDOWS[name]), whole_numbers(23, 41, 3)))


@pytest.mark.parametrize("name", ["box", "strided", "cropped", "dilated"])
def test_a_large_array_goes_a_tile_at_a_time(name, monkeypatch):
    monkeypatch.setattr(thresholds.Machine, "max_kept_bytes", 1000)
    monkeypatch.setattr(thresholds.Separating, "tile_bytes_per_core", 1000)
    tiles, choose = [], separable._tile
    monkeypatch.setattr(separable, "_tile", lambda *a: tiles.append(choose(*a)) or tiles[-1])
    assert_same_bits(*run_both("separate-window", windows(WINDOWS[name]), whole_numbers(71, 41, 3)))
    assert tiles[0] is not None


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_sums_are_as_accurate_as_before(dtype):
    def f(x):
        return lax.reduce_window(x, np.zeros((), dtype), lax.add, (9, 20), (1, 1), "VALID")

    x = np.abs(normal(30, 50, dtype=dtype))
    truth = np.lib.stride_tricks.sliding_window_view(x, (9, 20)).sum((2, 3), float)
    assert_as_accurate(*run_both("separate-window", f, x), truth)


def test_integer_windows_wrap_around():
    def f(x):
        return lax.reduce_window(x, np.uint8(0), lax.add, (5, 5), (1, 1), "SAME")

    x = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)
    assert_same_bits(*run_both("separate-window", f, x, numerics="exact"))


@pytest.mark.parametrize(
    "settings",
    [
        ((2, 2, 1), (2, 2, 1), "VALID"),
        ((3, 3, 1), (2, 2, 1), "SAME"),
        ((3, 2, 2), (1, 3, 1), "VALID"),
    ],
)
@pytest.mark.parametrize(("start", "combine"), [(-np.inf, lax.max), (np.inf, lax.min)])
def test_the_gradient_goes_to_the_same_element_on_ties_and_nan(settings, start, combine):
    def f(x):
        y, back = jax.vjp(lambda x: lax.reduce_window(x, start, combine, *settings), x)
        return back(jnp.arange(y.size, dtype=y.dtype).reshape(y.shape) - 9)

    assert_same_bits(*run_both("select-by-place", f, whole_numbers(23, 41, 3)))
