"""Elementwise ops on single numbers, with XLA's result wherever LLVM's would be undefined."""

from __future__ import annotations

import functools
import math
import operator
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.mlir import ir
from jax.interpreters import mlir

from ...errors import Declined
from ...ir import kinds, raw
from ...ir.handles import Handles, Op, Value
from ...ops import Compare, Constant, Elementwise
from ...pipeline import native
from . import complexes, dtypes, functions
from .complexes import Complex
from .dtypes import Scalar
from .scalars import BOOL, Node, bits, limits


def _primitive(name: str) -> Callable[..., Node]:
    return lambda x, *others: x.apply(name, *others)


def _divided(name: str, x: Node, y: Node) -> Node:
    """By zero, a quotient has all bits set and a remainder is `x`. The lowest over -1 wraps."""
    is_unsafe = by_zero = y.eq(0)
    if x.dtype[0] == "i":
        is_unsafe |= y.eq(-1) & x.eq(limits(x.dtype)[0])
    return by_zero.where(-1 if name == "div" else x, x.apply(name, is_unsafe.where(1, y)))


def _shifted(name: str, kind: str, x: Node, by: Node) -> Node:
    own, width = x.view(kind + x.dtype[1:]), bits(x.dtype)
    fits, by = by.view("u" + x.dtype[1:]) < width, by.view(own.dtype)
    beyond = own >> width - 1 if kind == "i" else 0
    return fits.where(own.apply(name, fits.where(by, 0)), beyond).view(x.dtype)


def in_total_order(x: Node) -> Node:
    """An integer that sorts as the float does in the total order."""
    whole = x.view("i" + x.dtype[1:])
    return (whole < 0).where(whole ^ limits(whole.dtype)[1], whole)


def _reduce_precision(x: Node, exponent: int, mantissa: int) -> Node:
    y = dtypes.with_mantissa(x, mantissa)
    if exponent < (8 if x.dtype == "f32" else 11):
        bias = (1 << exponent - 1) - 1
        y = (abs(y) >= 2.0 ** (bias + 1)).where(math.inf, y)
        y = (abs(y) < 2.0 ** (1 - bias)).where(0, y).apply("copysign", x)
    return y


_ON_ALL: dict[str, Callable[..., Node]] = {
    "EQ": Node.eq, "NE": Node.ne,
    "LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge,
    "maximum": _primitive("max"), "minimum": _primitive("min"),
    "clamp": lambda low, x, high: x.apply("max", low).apply("min", high),
}  # fmt: skip
_ON_NUMBERS = _ON_ALL | {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "negate": operator.neg, "abs": operator.abs, "square": lambda x: x * x,
}  # fmt: skip
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert}
_ON_BOOLEANS = _ON_ALL | _BITWISE | {"add": operator.or_, "multiply": operator.and_}
_ON_INTEGERS = _ON_NUMBERS | _BITWISE | {
    "divide": functools.partial(_divided, "div"),
    "remainder": functools.partial(_divided, "rem"),
    "shift_left": functools.partial(_shifted, "shl", "u"),
    "shift_right_logical": functools.partial(_shifted, "shr", "u"),
    "shift_right_arithmetic": functools.partial(_shifted, "shr", "i"),
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "popcnt": _primitive("ctpop"),
    "count_leading_zeros": _primitive("ctlz"),
}  # fmt: skip
_ON_FLOATS = _ON_NUMBERS | {
    **{name: _primitive(name) for name in ("sqrt", "floor", "ceil", "fma")},
    **{n: getattr(functions, n) for n in ("atan2", "cbrt", "exp2", "log", "log2", "logistic")},
    **{n: getattr(functions, n) for n in ("power", "remainder", "tan", "tanh", "sinh", "cosh")},
    "asin": functions.asin, "acos": functions.acos,
    "exponential": functions.exp, "exponential_minus_one": functions.expm1,
    "log_plus_one": functions.log1p, "sine": functions.sin, "cosine": functions.cos,
    "divide": operator.truediv, "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "round_nearest_even": _primitive("roundeven"), "round_nearest_afz": _primitive("round"),
    "sign": lambda x: (abs(x) > 0).where(x.like(1).apply("copysign", x), x),
    "is_finite": lambda x: abs(x) < math.inf,
    "rounded": lambda x: x, "real": lambda x: x, "imag": lambda x: x.like(0), "complex": Complex,
    "reduce_precision": _reduce_precision,
}  # fmt: skip
_BY_KIND: dict[str, dict[str, Any]] = {
    "b": _ON_BOOLEANS, "i": _ON_INTEGERS, "u": _ON_INTEGERS, "c": complexes.OPERATIONS,
}  # fmt: skip
# Their result is one of their operands or as short as one, so a narrow float needs no rounding.
_NOT_ROUNDED = {
    *("abs", "ceil", "clamp", "constant", "floor", "maximum", "minimum", "negate", "select"),
    *("sign", "round_nearest_even", "round_nearest_afz"),
}
_COMPLEX_SPLAT = re.compile(r"dense<\(([^,()]+),([^,()]+)\)>")


class Operation(NamedTuple):
    """An elementwise op, apart from its module."""

    name: str
    dtype: np.dtype  # of its result
    function: Callable[..., Any]

    def __call__(self, *xs: Scalar, rounds: bool = True) -> Scalar:
        result = self.function(*xs)
        is_rounded = rounds and self.name not in _NOT_ROUNDED
        return dtypes.rounded(result, self.dtype, self.name == "convert") if is_rounded else result


def operation(op: Op) -> Operation:
    """Declines if a kernel cannot hold it."""
    if not isinstance(op, Elementwise) or op.name == kinds.BARRIER or op.has_accuracy:
        raise Declined(f"a kernel cannot hold this {op.name}")
    name, source, dtype = op.name.partition(".")[2], op.operands[-1].dtype, op.result.dtype
    table = _BY_KIND.get(source.kind, _ON_FLOATS)
    function = table.get(op.direction if isinstance(op, Compare) else name)
    is_narrow = source in dtypes.NARROW or dtype in dtypes.NARROW
    if name == "select":
        function = dtypes.choose
    elif name == "convert":  # by way of float32, a wider number would be rounded twice
        is_twice = is_narrow and source.itemsize > 4 and source.kind != "c"
        function = None if is_twice else functools.partial(dtypes.converted, dtype=dtype)
    elif name == "bitcast_convert":
        is_plain = source.itemsize == dtype.itemsize and {source.kind, dtype.kind} <= {*"iuf"}
        is_plain &= not is_narrow
        function = (lambda x: x.view(dtypes.COMPUTED[dtype])) if is_plain else None
    elif name == "reduce_precision" and function is not None:
        widths = {part: op.attr(f"{part}_bits") for part in ("exponent", "mantissa")}
        is_plain = widths["mantissa"] and source != dtypes.HALF
        function = functools.partial(function, **widths) if is_plain else None
    elif isinstance(op, Compare) and op.is_total and table is _ON_FLOATS:
        function = lambda x, y, test=function: test(in_total_order(x), in_total_order(y))  # noqa: E731
    elif function is None and op.name.startswith("chlo.") and table is _ON_FLOATS:
        is_plain = not (is_narrow and name == "next_after")
        types = dtypes.COMPUTED[source], "i1" if dtype.kind == "b" else dtypes.COMPUTED[dtype]
        function = _expansion(op.name, len(op.operands), *types) if is_plain else None
    if function is None:
        raise Declined(f"a kernel cannot hold a {op.name} of {source}")
    return Operation(name, dtype, function)


def splat(op: Constant) -> Any:
    """The number that fills it, a complex one too, or None."""
    if op.result.dtype.kind != "c":
        return op.result.constant
    text = op._unwrap().get_asm(use_local_scope=True, large_elements_limit=1)
    if (found := _COMPLEX_SPLAT.search(text)) is None:
        return None
    format = ">f" if op.result.dtype.itemsize == 8 else ">d"
    real, imag = (
        struct.unpack(format, bytes.fromhex(part[2:]))[0] if "0x" in part else float(part)
        for part in map(str.strip, found.groups())
    )
    return complex(real, imag)


class Body:
    """A block of ops on scalars, such as a reducer, as a function."""

    def __init__(self, arguments: Sequence[Value], ops: Sequence[Op]) -> None:
        slots = {value: slot for slot, value in enumerate(arguments)}

        def slot(value: Value) -> int:
            if value not in slots:
                if not isinstance(op := value.owner, Constant) or (number := splat(op)) is None:
                    raise Declined("its body reads a value from outside")
                self._steps.append(((number, value.dtype), ()))
                slots[value] = len(slots)
            return slots[value]

        self._steps: list[tuple[Any, tuple[int, ...]]] = []
        for op in (op for op in ops[:-1] if not isinstance(op, Constant)):
            if any(v.dtype not in dtypes.COMPUTED or v.ndim for v in (*op.operands, *op.results)):
                raise Declined(f"a kernel cannot hold the {op.name} in its body")
            step = operation(op), tuple(map(slot, op.operands))
            self._steps.append(step)
            slots[op.result] = len(slots)
        self._results = list(map(slot, ops[-1].operands))

    def __call__(self, *xs: Scalar) -> list[Scalar]:
        found, graph = list(xs), dtypes.parts(xs[0])[0].graph
        for step, slots in self._steps:
            read = (found[slot] for slot in slots)
            found.append(step(*read) if slots else dtypes.constant(graph, *step))
        return [found[slot] for slot in self._results]


@functools.cache
def _expansion(name: str, count: int, source: str, result: str) -> Callable[..., Any] | None:
    """A function of CHLO's, in the simpler ops that XLA turns it into."""
    native.register()
    names = [f"%x{k}" for k in range(count)]
    taken, given = f"tensor<{source}>", f"tensor<{result}>"
    text = f"""func.func @main({", ".join(f"{x}: {taken}" for x in names)}) -> {given} {{
      %y = "{name}"({", ".join(names)}) : ({", ".join([taken] * count)}) -> {given}
      return %y : {given}
    }}"""
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        raw.run_native(module, "func.func(chlo-legalize-to-stablehlo)")
        main = Handles(module).function("main")
        if any(op.name.startswith("chlo.") for op in main.walk()):
            return None
        body = Body(main.arguments, main.blocks[0])
    return lambda *xs: body(*xs)[0]


def identity(combiner: str | None, dtype: np.dtype) -> Any:
    """The number that leaves others as they are; None if the combiner is not a plain one."""
    own = dtypes.COMPUTED[dtype]
    if combiner == "add" or dtype.kind == "c":
        return 0 if combiner == "add" else None
    least, most = (-math.inf, math.inf) if own[0] == "f" else limits(own)
    found = {"multiply": 1, "maximum": least, "minimum": most, "or": 0, "xor": 0, "and": -1}
    found |= {"and": 1} if own == BOOL else {}
    return found.get(combiner or "")


def primitive(combiner: str, dtype: str) -> str:
    """The node that a plain combiner is."""
    names = {"multiply": "mul", "maximum": "max", "minimum": "min"}
    names |= {"add": "or", "multiply": "and"} if dtype == BOOL else {}
    return names.get(combiner, combiner)
