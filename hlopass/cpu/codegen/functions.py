"""Math functions, as arithmetic that goes in lanes. `docs/kernels.md` has their errors."""

import math
import struct

from . import polynomials
from .scalars import BOOL, Node

# The coefficients of each polynomial, by precision. "wide" is float64 on the way to a float32.
_COUNTS = {
    "f32": {"exp": 6, "log": 3, "sin": 4, "cos": 3, "atan": 9, "sinh": 4, "asin": 6},
    "wide": {"exp": 6, "log": 5, "sin": 4, "cos": 4},
    "f64": {"exp": 11, "log": 7, "sin": 7, "cos": 6, "atan": 21, "sinh": 7, "asin": 13},
}
_MANTISSA, _BIAS = {"f32": 23, "f64": 52}, {"f32": 127, "f64": 1023}
# Three doubles hold enough of pi for angles up to this.
_MAX_ANGLE = 2.0**30
_LOG2_E = 1 / math.log(2)


def from_library(name: str, needed: Node | None, otherwise: Node, *args: Node) -> Node:
    """The C library's function, a lane at a time, where it is `needed` or else everywhere."""
    needed = otherwise.graph.constant(1, BOOL) if needed is None else needed
    return otherwise.graph.node("library", otherwise.dtype, (needed, otherwise, *args), name)


def _polynomial(name: str, x: Node, precision: str | None) -> Node:
    first, *others = polynomials.fitted(name, _COUNTS[precision or x.dtype][name])
    total = x.like(first)
    for coefficient in others:
        total = total.fma(x, coefficient)
    return total


def _as_integer(x: Node) -> Node:
    return x.view("i" + x.dtype[1:])


def _clipped(x: Node, low: float, high: float) -> Node:
    """Keeps a NaN."""
    x = (x < low).where(low, x)
    return (x > high).where(high, x)


def _nearest(x: Node, times: float) -> tuple[Node, Node]:
    """`x * times` rounded to a whole number, as a float and as an integer. Adding a large number
    pushes the fraction out of the mantissa."""
    large = x.like(1.5 * 2 ** _MANTISSA[x.dtype])
    shifted = x.fma(times, large)
    return shifted - large, _as_integer(shifted) - _as_integer(large)


def _two_to(n: Node, dtype: str) -> Node:
    return ((n + _BIAS[dtype]) << _MANTISSA[dtype]).view(dtype)


def _less_multiple(x: Node, n: Node, parts: list[float]) -> Node:
    for part in parts:
        x = n.fma(-part, x)
    return x


def _scaled_exp(r: Node, n: Node, precision: str | None = None) -> Node:
    """`exp(r) * 2**n`, in two steps, since the power alone may be out of range."""
    unscaled = _polynomial("exp", r, precision).fma(r, 1).fma(r, 1)
    half = (n + 4096).view("u" + n.dtype[1:]) >> 1
    first = half.view(n.dtype) - 2048
    return unscaled * _two_to(first, r.dtype) * _two_to(n - first, r.dtype)


def exp(x: Node, precision: str | None = None, halvings: int = 0) -> Node:
    x = _clipped(x, -0.85 * _BIAS[x.dtype], 0.85 * _BIAS[x.dtype])
    whole, n = _nearest(x, _LOG2_E)
    r = _less_multiple(x, whole, polynomials.in_parts("ln 2", x.dtype)[:2])
    return _scaled_exp(r, n - halvings, precision)


def exp2(x: Node) -> Node:
    x = _clipped(x, -1.2 * _BIAS[x.dtype], 1.2 * _BIAS[x.dtype])
    whole, n = _nearest(x, 1)
    return _scaled_exp((x - whole) * math.log(2), n)


def expm1(x: Node) -> Node:
    y = _clipped(x, -_MANTISSA[x.dtype], (_BIAS[x.dtype] + 1.25) * math.log(2))
    whole, n = _nearest(y, _LOG2_E)
    r = _less_multiple(y, whole, polynomials.in_parts("ln 2", x.dtype)[:2])
    half = _two_to(n - 1, x.dtype)
    result = half.fma((r * r).fma(_polynomial("exp", r, None), r), half - 0.5) * 2
    return (abs(x) < 2.0**-60).where(x, result)


def logistic(x: Node) -> Node:
    return 1 / (exp(-x) + 1)


def cosh(x: Node) -> Node:
    half = exp(abs(x), halvings=1)
    return half + 0.25 / half


def sinh(x: Node) -> Node:
    a, half = abs(x), exp(abs(x), halvings=1)
    near = (a * (a * a)).fma(_polynomial("sinh", a * a, None), a)
    return (a < 1).where(near, half - 0.25 / half).apply("copysign", x)


def tanh(x: Node) -> Node:
    grown = expm1(_clipped(abs(x) * 2, 0, _MANTISSA[x.dtype]))
    return (grown / (grown + 2)).apply("copysign", x)


def _log_parts(x: Node, precision: str | None = None) -> tuple[Node, Node, Node]:
    """`k`, `f` and `small`, where `log(x) = k * ln 2 + f - small`."""
    formats, shift = "fi" if x.dtype == "f32" else "dq", _MANTISSA[x.dtype]
    (least,) = struct.unpack(formats[1], struct.pack(formats[0], math.sqrt(0.5)))
    above = _as_integer(x) - least
    f = ((above & (1 << shift) - 1) + least).view(x.dtype) - 1
    s, half_square = f / (f + 2), f * f * 0.5
    rest = (s * s).fma(_polynomial("log", s * s, precision), half_square)
    top = above if x.dtype == "f32" else (above.view("u64") >> 32).to("i32")
    return (top >> shift % 32).to(x.dtype), f, (-s).fma(rest, half_square)


def _log_of_special(x: Node, usual: Node) -> Node:
    special = x.eq(0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(usual, special)


def log(x: Node, precision: str | None = None, plus: Node | None = None) -> Node:
    """`plus` is a correction of the size of the result's last bit."""
    (k, f, small), (high, low, _) = _log_parts(x, precision), polynomials.in_parts("ln 2", x.dtype)
    tail = k * low if plus is None else k.fma(low, plus)
    return _log_of_special(x, k.fma(high, f - (small - tail)))


def log2(x: Node) -> Node:
    k, f, small = _log_parts(x)
    return _log_of_special(x, (f - small).fma(_LOG2_E, k))


def log1p(x: Node) -> Node:
    u = x + 1
    return u.eq(1).where(x, log(u, plus=(x - (u - 1)) / u))


def _turned(x: Node, precision: str | None = None) -> tuple[Node, Node, Node]:
    """The sine and cosine of what is left of `x` after some quarter turns, and how many."""
    whole, n = _nearest(x.to("f64"), 2 / math.pi)
    parts = polynomials.in_parts("pi / 2", "f64")[: 2 if x.dtype == "f32" else 3]
    r = _less_multiple(x.to("f64"), whole, parts).to(x.dtype)
    n = whole.to("i32") if x.dtype == "f32" else n
    z = r * r
    sine = (r * z).fma(_polynomial("sin", z, precision), r)
    return sine, _polynomial("cos", z, precision).fma(z, -0.5).fma(z, 1), n


def _sine(x: Node, quarters: int) -> Node:
    sine, cosine, n = _turned(x)
    n += quarters
    sign = (n & 2) << int(x.dtype[1:]) - 2
    return (_as_integer((n & 1).eq(0).where(sine, cosine)) ^ sign).view(x.dtype)


def sin(x: Node) -> Node:
    return from_library("sin", abs(x) > _MAX_ANGLE, x.eq(0).where(x, _sine(x, 0)), x)


def cos(x: Node) -> Node:
    return from_library("cos", abs(x) > _MAX_ANGLE, _sine(x, 1), x)


def tan(x: Node) -> Node:
    if x.dtype == "f64":
        return from_library("tan", None, x, x)
    sine, cosine, n = _turned(x.to("f64"), "wide")
    is_even = (n & 1).eq(0)
    quotient = (is_even.where(sine, -cosine) / is_even.where(cosine, sine)).to("f32")
    return from_library("tan", abs(x) > _MAX_ANGLE, x.eq(0).where(x, quotient), x)


def atan2(y: Node, x: Node) -> Node:
    a, b = abs(y), abs(x)
    is_steep, is_left = a > b, _as_integer(x) < 0
    t = a.eq(b).where(a.ne(0).to(x.dtype), is_steep.where(b, a) / is_steep.where(a, b))
    angle = (t * (t * t)).fma(_polynomial("atan", t * t, None), t)
    high, low, _ = polynomials.in_parts("pi / 2", x.dtype)
    quarters = is_steep.where(1, is_left.where(2, x.like(0)))
    signed = (is_steep ^ is_left).where(-angle, angle)
    return quarters.fma(high, quarters.fma(low, signed)).apply("copysign", y)


def _arcsine(x: Node) -> tuple[Node, Node, Node]:
    """Whether `|x|` is beyond 1/2, and in two parts its arcsine, or there half its arccosine."""
    a = abs(x)
    is_far = a > 0.5
    z = is_far.where(a.fma(-0.5, 0.5), a * a)
    root = z.apply("sqrt")
    lost = (is_far & (z > 0)).where((-root).fma(root, z) / (root + root), 0)
    s = is_far.where(root, a)
    return is_far, s, (s * z).fma(_polynomial("asin", z, None), lost)


def asin(x: Node) -> Node:
    (is_far, s, rest), (high, low, _) = _arcsine(x), polynomials.in_parts("pi / 2", x.dtype)
    return is_far.where(s.fma(-2, high) + rest.fma(-2, low), s + rest).apply("copysign", x)


def acos(x: Node) -> Node:
    (is_far, s, rest), (high, low, _) = _arcsine(x), polynomials.in_parts("pi / 2", x.dtype)
    times = is_far.where(2, x.like(1)).apply("copysign", is_far.where(x, -x))
    quarters = is_far.where((x < 0).where(2, x.like(0)), 1)
    return quarters.fma(high, times.fma(s, times.fma(rest, quarters * low)))


def cbrt(x: Node) -> Node:
    """A step of Newton's method mends what the logarithm loses."""
    a = abs(x)
    guess = exp(log(a) * (1 / 3))
    root = (a / (guess * guess) - guess).fma(1 / 3, guess)
    return ((a > 0) & (a < math.inf)).where(root.apply("copysign", x), x)


def power(x: Node, y: Node) -> Node:
    if x.dtype == "f64":
        return from_library("pow", None, x, x, y)
    size = exp(log(abs(x).to("f64"), "wide") * y.to("f64"), "wide").to("f32")
    size = (y.eq(0) | x.eq(1) | (x.eq(-1) & y.eq(y))).where(1, size)
    is_whole = y.apply("floor").eq(y)
    is_odd = is_whole & (y * 0.5).apply("floor").ne(y * 0.5)
    signed = is_odd.where(size.apply("copysign", x), size)
    return ((x < 0) & (x > -math.inf) & ~is_whole).where(math.nan, signed)


def remainder(x: Node, y: Node) -> Node:
    """Exact. The quotient can only have been rounded up, and by 1."""
    a, b = abs(x), abs(y)
    q = (a / b).apply("floor")
    rest = (-q).fma(b, a)
    rest = (rest < 0).where((1 - q).fma(b, a), rest)
    is_usual = (q < 2.0 ** (_MANTISSA[x.dtype] - 1)) & (b > 2.0**-60) & (b < math.inf)
    return from_library("fmod", ~is_usual, rest.apply("copysign", x), x, y)
