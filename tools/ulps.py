"""The largest error of each math function in a kernel, and in XLA, in units of the last place.

python tools/ulps.py --points 1000000
"""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

import hlopass

_LONG = np.longdouble
FUNCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    name: (getattr(lax, name), getattr(np, name))
    for name in (
        *("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh", "cbrt", "sinh", "cosh"),
        *("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2", "pow"),
    )
} | {
    "rsqrt": (lax.rsqrt, lambda x: 1 / np.sqrt(x)),
    "rem": (lax.rem, np.fmod),
}
_BINARY = "atan2", "pow", "rem"


def points(dtype: str, count: int, seed: int) -> np.ndarray:
    """Any normal float; those of usual sizes; and those near 1, and near multiples of pi / 2."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    n = count // 5
    sizes = [
        2.0 ** rng.uniform(info.minexp + 1, info.maxexp - 0.01, n),
        2.0 ** rng.uniform(-12, 11, n),
        rng.uniform(0, 4, n),
        1 + rng.standard_normal(n) * 2.0 ** rng.uniform(-20, 0, n),
        np.floor(2.0 ** rng.uniform(0, 32, n)) * (np.pi / 2),
    ]
    return rng.permutation(np.concatenate(sizes) * rng.choice([-1, 1], 5 * n)).astype(dtype)


def worst(found: Any, exact: np.ndarray) -> float:
    """XLA flushes what is below the normal floats, so that does not count."""
    found = np.asarray(found)
    info, nearest = np.finfo(found.dtype), exact.astype(found.dtype)
    is_counted = (
        np.isfinite(nearest) & (abs(nearest) > 4 * info.tiny) & (abs(nearest) < info.max / 2)
    )
    if not np.array_equal(np.isnan(found), np.isnan(nearest)):
        return np.inf
    return float(np.max((abs(found - exact) / np.spacing(abs(nearest)))[is_counted]))


def errors(name: str, dtype: str, count: int) -> tuple[float, float]:
    """A kernel's, and XLA's."""
    function, reference = FUNCTIONS[name]
    args = [points(dtype, count, seed) for seed in range(1 + (name in _BINARY))]
    with jax.enable_x64(), np.errstate(all="ignore"):
        exact = reference(*(x.astype(_LONG) for x in args))
        ours = hlopass.jit(function, pipeline="outline-kernels{force=true}")
        return worst(ours(*args), exact), worst(jax.jit(function)(*args), exact)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--points", type=int, default=1_000_000)
    count = parser.parse_args().points
    jax.config.update("jax_platforms", "cpu")
    print("| Function | float32 | XLA | float64 | XLA |\n|---|---|---|---|---|")
    for name in FUNCTIONS:
        found = (x for dtype in ("float32", "float64") for x in errors(name, dtype, count))
        print(f"| `{name}` | {' | '.join(f'{x:.3g}' for x in found)} |", flush=True)


if __name__ == "__main__":
    main()
