"""The elementwise operations of an epilogue: in StableHLO, in cuTile, and in JAX."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

FLOATS = ("bfloat16", "float16", "float32")
INTEGERS = ("int8", "int16", "int32", "uint8", "uint16", "uint32")
# No 8-bit floats: cuTile saturates where XLA gives NaN or infinity, so XLA converts to them.
DTYPES = ("bool", *INTEGERS, *FLOATS)


@dataclasses.dataclass(frozen=True)
class Operation:
    """The source for float32, integer and boolean tiles, or None where it is not fused.

    If it `jumps`, the last bit of an operand can change its result by much.
    """

    definition: Callable[..., Any]
    floats: str | None = None
    integers: str | None = None
    booleans: str | None = None
    jumps: bool = False

    def source(self, dtype: str) -> str | None:
        return (
            self.floats if dtype in FLOATS else self.booleans if dtype == "bool" else self.integers
        )


def _comparison(definition: Callable[..., Any], sign: str) -> Operation:
    return Operation(definition, f"{{0}} {sign} {{1}}", f"{{0}} {sign} {{1}}", jumps=True)


def _bitwise(definition: Callable[..., Any], source: str) -> Operation:
    return Operation(definition, None, source, source)


_SELECT = "ct.where({0}, {1}, {2})"

# By StableHLO's or CHLO's name; comparisons by their direction. Integers must wrap around, which
# cuTile's `+` does not promise, and its `maximum` drops NaNs unless told.
TABLE = {
    "add": Operation(lax.add, "{0} + {1}", "ct.wrapping_add({0}, {1})"),
    "subtract": Operation(lax.sub, "{0} - {1}", "ct.wrapping_sub({0}, {1})"),
    "multiply": Operation(lax.mul, "{0} * {1}", "ct.wrapping_mul({0}, {1})"),
    "divide": Operation(lax.div, "{0} / {1}"),
    "fma": Operation(lambda a, b, c: a * b + c, "{0} * {1} + {2}"),
    "square": Operation(lax.square, "{0} * {0}", "ct.wrapping_mul({0}, {0})"),
    "negate": Operation(lax.neg, "-{0}"),
    "abs": Operation(lax.abs, "ct.abs({0})"),
    "maximum": Operation(
        lax.max, "ct.maximum({0}, {1}, propagate_nan=True)", "ct.maximum({0}, {1})"
    ),
    "minimum": Operation(
        lax.min, "ct.minimum({0}, {1}, propagate_nan=True)", "ct.minimum({0}, {1})"
    ),
    "clamp": Operation(
        lambda low, x, high: lax.min(lax.max(low, x), high),
        "ct.minimum(ct.maximum({0}, {1}, propagate_nan=True), {2}, propagate_nan=True)",
        "ct.minimum(ct.maximum({0}, {1}), {2})",
    ),
    "select": Operation(lax.select, _SELECT, _SELECT, _SELECT),
    "convert": Operation(lambda x: x, "{0}", "{0}", "{0}"),  # a step ends in its own dtype
    "exponential": Operation(lax.exp, "ct.exp({0})"),
    "exponential_minus_one": Operation(lax.expm1, "expm1({0})"),
    "log": Operation(lax.log, "ct.log({0})"),
    "exp2": Operation(lax.exp2, "ct.exp2({0})"),
    "log2": Operation(jnp.log2, "ct.log2({0})"),
    "log_plus_one": Operation(lax.log1p, "log1p({0})"),
    "logistic": Operation(lax.logistic, "1.0 / (1.0 + ct.exp(-{0}))"),
    "tanh": Operation(lax.tanh, "ct.tanh({0})"),
    "sine": Operation(lax.sin, "ct.sin({0})"),
    "cosine": Operation(lax.cos, "ct.cos({0})"),
    "sqrt": Operation(lax.sqrt, "ct.sqrt({0})"),
    "rsqrt": Operation(lax.rsqrt, "ct.rsqrt({0})"),
    "erf": Operation(lax.erf, "erf({0})"),
    "erfc": Operation(lax.erfc, "erfc({0})"),
    "sign": Operation(
        lax.sign, "ct.where({0} > 0.0, 1.0, ct.where({0} < 0.0, -1.0, {0}))", jumps=True
    ),
    "floor": Operation(lax.floor, "ct.floor({0})", jumps=True),
    "ceil": Operation(lax.ceil, "ct.ceil({0})", jumps=True),
    "round_nearest_even": Operation(jnp.rint, "rint({0})", jumps=True),
    "is_finite": Operation(lax.is_finite, 'ct.abs({0}) < float("inf")', jumps=True),
    "and": _bitwise(lax.bitwise_and, "{0} & {1}"),
    "or": _bitwise(lax.bitwise_or, "{0} | {1}"),
    "xor": _bitwise(lax.bitwise_xor, "{0} ^ {1}"),
    "not": _bitwise(lax.bitwise_not, "~{0}"),
    "EQ": _comparison(lax.eq, "=="),
    "NE": Operation(lax.ne, "~({0} == {1})", "{0} != {1}", jumps=True),  # true for a NaN
    "LT": _comparison(lax.lt, "<"),
    "LE": _comparison(lax.le, "<="),
    "GT": _comparison(lax.gt, ">"),
    "GE": _comparison(lax.ge, ">="),
}


def _horner(variable: str, *coefficients: float) -> str:
    first, *others = coefficients
    return f"p = {first}\n" + "".join(f"    p = p * {variable} + {c}\n" for c in others)


# Minimax fits of erfc(a) exp(a²) / t and of erf(x) / x, with relative errors below 5e-8.
_ERFC = (
    -0.059097134, 0.048324037, 0.095329046, -0.10300057, -0.1718681, 0.14574091,
    0.5589392, 0.68716097, 0.51079136,
)  # fmt: skip
_ERF = (-0.0005631604, 0.0049175955, -0.026711348, 0.11280181, -0.37612325, 1.1283791)

# What cuTile lacks, on float32 tiles. Each may call those above it.
HELPERS = {
    "expm1": """\
def expm1(x):
    e = ct.exp(x)
    return ct.where(ct.abs(x) < 0.5, ct.tanh(x * 0.5) * (e + 1.0), e - 1.0)
""",
    "log1p": """\
def log1p(x):
    u = 1.0 + x
    return ct.where(u == 1.0, x, ct.log(u) * ct.where(x < 1.0, x / (u - 1.0), 1.0))
""",
    "rint": """\
def rint(x):
    below = ct.floor(x)
    rest = x - below
    is_odd = ct.floor(below * 0.5) * 2.0 < below
    return ct.where((rest > 0.5) | ((rest == 0.5) & is_odd), ct.ceil(x), below)
""",
    "erfc": f"""\
def erfc(x):
    a = ct.abs(x)
    t = 2.0 / (a + 2.0)
    u = t - 0.5
    {_horner("u", *_ERFC)}\
    tail = ct.exp(-(a * a)) * (p * t)
    return ct.where(x < 0.0, 2.0 - tail, tail)
""",
    "erf": f"""\
def erf(x):
    u = x * x
    {_horner("u", *_ERF)}\
    return ct.where(u < 1.0, x * p, 1.0 - erfc(x))
""",
}


def itemsize(dtype: str) -> int:
    return {"bytes": 1, "tfloat32": 4}.get(dtype) or jnp.dtype(dtype).itemsize
