"""Polynomials for the math functions, fitted when first needed, in 50-digit arithmetic.

Each interpolates a power series at Chebyshev's points, which is within a bit of the best fit.
"""

import decimal
import functools
import math
from collections.abc import Callable
from decimal import Decimal

import numpy as np

_CONTEXT = decimal.Context(prec=50)
Series = Callable[[Decimal], Decimal]


def _series(coefficient: Callable[[int], Decimal]) -> Series:
    def total(x: Decimal) -> Decimal:
        return functools.reduce(lambda s, k: s * x + coefficient(k), range(40, -1, -1), Decimal())

    return total


def _arctan_over_x(z: Decimal) -> Decimal:
    """Of `z = x * x`, by Euler's series, which converges at 1 too."""
    term = total = 1 / (1 + z)
    for n in range(1, 170):
        term *= 2 * n * z / ((2 * n + 1) * (1 + z))
        total += term
    return total


# With z = x * x. Each has the range that its function reduces to.
_FITTED: dict[str, tuple[Series, float, float]] = {
    # exp(x) = 1 + x + z * p(x)
    "exp": (_series(lambda k: 1 / Decimal(math.factorial(k + 2))), -0.347, 0.347),
    # 2 * atanh(x) = 2 * x + x * z * p(z)
    "log": (_series(lambda k: Decimal(2) / (2 * k + 3)), 0, 0.0295),
    # sin(x) = x + x * z * p(z)
    "sin": (_series(lambda k: Decimal((-1) ** (k + 1)) / math.factorial(2 * k + 3)), 0, 0.63),
    # cos(x) = 1 - z / 2 + z * z * p(z)
    "cos": (_series(lambda k: Decimal((-1) ** k) / math.factorial(2 * k + 4)), 0, 0.63),
    # sinh(x) = x + x * z * p(z)
    "sinh": (_series(lambda k: 1 / Decimal(math.factorial(2 * k + 3))), 0, 1),
    # asin(x) = x + x * z * p(z)
    "asin": (
        _series(lambda k: Decimal(math.comb(2 * k + 2, k + 1)) / 4 ** (k + 1) / (2 * k + 3)),
        0,
        0.25,
    ),
    # atan(x) = x + x * z * p(z)
    "atan": (lambda z: (_arctan_over_x(z) - 1) / z, 0, 1),
}


@functools.cache
def fitted(name: str, count: int) -> list[float]:
    """`count` coefficients, the highest first."""
    function, low, high = _FITTED[name]
    angles = (math.pi * (k + 0.5) / count for k in range(count))
    with decimal.localcontext(_CONTEXT):
        # Rounded, so that the last bit of the C library's cosine cannot matter.
        xs = [Decimal(f"{(low + high + (high - low) * math.cos(a)) / 2:.6f}") for a in angles]
        differences = list(map(function, xs))
        for order in range(1, count):
            for k in range(count - 1, order - 1, -1):
                differences[k] = (differences[k] - differences[k - 1]) / (xs[k] - xs[k - order])
        found: list[Decimal] = []
        for x, difference in zip(reversed(xs), reversed(differences), strict=True):
            found = [
                a - x * b for a, b in zip([*found, difference], [Decimal(), *found], strict=True)
            ]
    return list(map(float, found))


@functools.cache
def in_parts(name: str, dtype: str) -> list[float]:
    """`ln 2` or `pi / 2`, as a sum of three floats."""
    with decimal.localcontext(_CONTEXT):
        rest = Decimal(2).ln() if name == "ln 2" else 2 * _arctan_over_x(Decimal(1))
        parts = []
        for _ in range(3):
            parts.append(float(np.float32(rest) if dtype == "f32" else rest))
            rest -= Decimal(parts[-1])
    return parts
