"""How each dtype is held in a kernel. 16-bit floats are computed in 32 bits."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from .complexes import Complex
from .scalars import BOOL, Graph, Node, limits

Scalar = Node | Complex

HALF, BRAIN = np.dtype("float16"), jnp.dtype("bfloat16")
NARROW = HALF, BRAIN
# Of a number, or of each part of a complex one, in registers.
COMPUTED: dict[Any, str] = {
    np.dtype(bool): BOOL,
    **{np.dtype(f"{kind}{n}"): f"{kind}{8 * n}" for kind in "iu" for n in (1, 2, 4, 8)},
    **dict.fromkeys((*NARROW, np.dtype("float32"), np.dtype("complex64")), "f32"),
    **dict.fromkeys((np.dtype("float64"), np.dtype("complex128")), "f64"),
}
STORED = COMPUTED | {np.dtype(bool): "u8", HALF: "u16", BRAIN: "u16"}


def parts(x: Scalar) -> tuple[Node, ...]:
    return x if isinstance(x, Complex) else (x,)


def each(function: Callable[..., Node], *xs: Scalar) -> Scalar:
    """To each part."""
    found = list(map(function, *map(parts, xs)))
    return Complex(*found) if len(found) == 2 else found[0]


def choose(test: Node, yes: Scalar, no: Scalar) -> Scalar:
    return each(test.where, yes, no)


def constant(graph: Graph, number: Any, dtype: np.dtype) -> Scalar:
    if dtype.kind == "c":
        return Complex(*(graph.constant(x, COMPUTED[dtype]) for x in (number.real, number.imag)))
    return graph.constant(number, COMPUTED[dtype])


def from_memory(x: Node, dtype: np.dtype) -> Node:
    if dtype == HALF:
        return x.graph.node("from_half", "f32", (x,))
    if dtype == BRAIN:
        return (x.to("u32") << 16).view("f32")
    return x.ne(0) if dtype.kind == "b" else x


def to_memory(x: Node, dtype: np.dtype) -> Node:
    """Of a number that has been rounded."""
    if dtype == HALF:
        return x.args[0] if x.op == "from_half" else x.graph.node("to_half", "u16", (x,))
    return (x.view("u32") >> 16).to("u16") if dtype == BRAIN else x.to(STORED[dtype])


def rounded(x: Any, dtype: np.dtype, is_foreign: bool = False) -> Any:
    """A NaN from arithmetic on bfloat16 has no low bits, and stays one. A foreign one may not."""
    if dtype == HALF:
        return from_memory(to_memory(x, dtype), dtype)
    return with_mantissa(x, 7, is_foreign) if dtype == BRAIN else x


def with_mantissa(x: Node, kept: int, checks_nan: bool = True) -> Node:
    """Rounds to the nearest, and ties to even."""
    whole, dropped = x.view("u" + x.dtype[1:]), (23 if x.dtype == "f32" else 52) - kept
    if dropped <= 0:
        return x
    lifted = whole + ((whole >> dropped) & 1) + ((1 << dropped - 1) - 1)
    result = (lifted & -(1 << dropped)).view(x.dtype)
    return x.ne(x).where(float("nan"), result) if checks_nan else result


def converted(x: Scalar, dtype: np.dtype) -> Scalar:
    """Not yet rounded, if the dtype is narrow. Floats saturate, and NaN becomes 0."""
    to = COMPUTED[dtype]
    if dtype.kind == "c":
        real, imag = x if isinstance(x, Complex) else (x, x.graph.constant(0, to))
        return Complex(real.to(to), imag.to(to))
    x = parts(x)[0]
    if to == BOOL and x.dtype != BOOL:
        return x.ne(0)
    if not x.is_float or to[0] == "f":
        return x.to(to)
    least, most = limits(to)
    inside = (x > least).where(x.to(to), least)
    return x.ne(x).where(0, (x >= most).where(most, inside))
