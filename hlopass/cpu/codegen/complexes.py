"""Complex numbers as pairs, with XLA's results for zeros and infinities."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from . import functions
from .scalars import Node


class Complex(NamedTuple):
    real: Node
    imag: Node


def multiply(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _choose(test: Node, a: Complex, b: Complex) -> Complex:
    return Complex(test.where(a.real, b.real), test.where(a.imag, b.imag))


def _divide(a: Complex, b: Complex) -> Complex:
    """By Smith's method, which squares nothing. Where that gives NaN, C's rules apply."""
    is_flat = abs(b.real) >= abs(b.imag)
    large, small = _choose(is_flat, b, Complex(b.imag, b.real))
    p, q = _choose(is_flat, a, Complex(a.imag, a.real))
    ratio = small / large
    scale = large + small * ratio
    crossed = is_flat.where(q - p * ratio, p * ratio - q)
    usual = Complex((p + q * ratio) / scale, crossed / scale)

    def is_finite(z: Complex) -> Node:
        return (abs(z.real) < math.inf) & (abs(z.imag) < math.inf)

    def is_infinite(z: Complex) -> Node:
        return abs(z.real).eq(math.inf) | abs(z.imag).eq(math.inf)

    def direction(z: Complex) -> Complex:
        return Complex(*(abs(x).eq(math.inf).to(x.dtype).apply("copysign", x) for x in z))

    def scaled(x: Complex, y: Complex, by: float) -> Complex:
        return Complex(*(part * by for part in multiply(x, Complex(y.real, -y.imag))))

    huge = b.real.like(math.inf).apply("copysign", b.real)
    by_zero = b.real.eq(0) & b.imag.eq(0) & (a.real.eq(a.real) | a.imag.eq(a.imag))
    special = _choose(is_infinite(b) & is_finite(a), scaled(a, direction(b), 0), usual)
    special = _choose(is_infinite(a) & is_finite(b), scaled(direction(a), b, math.inf), special)
    special = _choose(by_zero, Complex(huge * a.real, huge * a.imag), special)
    return _choose(usual.real.ne(usual.real) & usual.imag.ne(usual.imag), special, usual)


def _abs(z: Complex) -> Node:
    a, b = abs(z.real), abs(z.imag)
    large, small = a.apply("max", b), a.apply("min", b)
    ratio = small / large
    size = large * ratio.fma(ratio, 1).apply("sqrt")
    return size.ne(size).where(small, size)


def _exp(z: Complex) -> Complex:
    """`exp(real)` may overflow though its product with a cosine does not."""
    is_huge = z.real > 80
    size = functions.exp(is_huge.where(z.real * 0.5, z.real))
    again = is_huge.where(size, 1)
    real, imag = (size * turn(z.imag) * again for turn in (functions.cos, functions.sin))
    is_flat, has_no_angle = z.real.eq(-math.inf), ~(abs(z.imag) < math.inf)
    real = (has_no_angle & abs(z.real).eq(math.inf)).where(size, real)
    return Complex(real, (z.imag.eq(0) | (has_no_angle & is_flat)).where(0, imag))


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: Complex(a.real + b.real, a.imag + b.imag),
    "subtract": lambda a, b: Complex(a.real - b.real, a.imag - b.imag),
    "multiply": multiply,
    "square": lambda z: Complex((z.real - z.imag) * (z.real + z.imag), z.real * z.imag * 2),
    "divide": _divide,
    "negate": lambda z: Complex(-z.real, -z.imag),
    "conj": lambda z: Complex(z.real, -z.imag),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "abs": _abs,
    "exponential": _exp,
    "EQ": lambda a, b: a.real.eq(b.real) & a.imag.eq(b.imag),
    "NE": lambda a, b: a.real.ne(b.real) | a.imag.ne(b.imag),
}
