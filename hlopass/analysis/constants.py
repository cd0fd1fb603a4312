"""Working out, with NumPy, values that depend on no argument: indices and masks above all."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.handles import Op, Value
from ..ops import Compare, Concatenate, Constant, Iota, Reshape, Reverse, Slice, is_move

_MAX_ELEMENTS = 1 << 22
_MAX_DEPTH = 32

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("abs", "log", "log2", "exp2", "sqrt")},
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    "negate": np.negative,
    "exponential": np.exp,
    "log_plus_one": np.log1p,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "select": np.where,
    "clamp": lambda low, x, high: np.minimum(np.maximum(low, x), high),
    "EQ": np.equal, "NE": np.not_equal, "LT": np.less, "LE": np.less_equal,
    "GT": np.greater, "GE": np.greater_equal,
}  # fmt: skip
_ON_FLOATS: dict[str, Callable[..., Any]] = {"divide": np.divide, "power": np.power}
_KNOWN = {*_FUNCTIONS, "compare", "convert", "constant", "iota"}
_KNOWN |= {"concatenate", "reshape", "reverse", "slice"}


def elementwise(op: Op, operands: Sequence[np.ndarray]) -> np.ndarray | None:
    """None for an op that it does not know. Floats may differ from XLA's in their last bits."""
    name = op.direction if isinstance(op, Compare) else op.name.removeprefix("stablehlo.")
    is_float = all(x.dtype.kind == "f" for x in operands)
    function = _FUNCTIONS.get(name) or (_ON_FLOATS.get(name) if is_float else None)
    if name == "convert" and (not is_float or op.result.dtype.kind == "f"):
        function = np.asarray
    if function is None or (isinstance(op, Compare) and op.is_total):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(function(*operands)).astype(op.result.dtype)


def known(value: Value) -> np.ndarray | None:
    """An integer or boolean value's elements, if they follow from constants and iotas.

    The array has length 1 along the axes on which the value is a broadcast.
    """

    @functools.cache
    def evaluate(value: Value, depth: int) -> np.ndarray | None:
        op = value.owner
        if op is None or not depth or not value.is_static or value.dtype.kind not in "biu":
            return None
        if op.name.removeprefix("stablehlo.") not in _KNOWN and not is_move(op):
            return None
        operands = []
        for operand in op.operands:
            if (found := evaluate(operand, depth - 1)) is None:
                return None
            operands.append(found)
        return _evaluated(op, operands)

    return evaluate(value, _MAX_DEPTH)


def known_in_full(value: Value) -> np.ndarray | None:
    found = known(value)
    return None if found is None else np.broadcast_to(found, value.shape)


def _evaluated(op: Op, operands: list[np.ndarray]) -> np.ndarray | None:
    shape = op.result.shape
    if is_move(op):  # this and the next three keep length 1 along the axes of a broadcast
        (x,), sources = operands, op.indexing.source_axes
        order = [sources[axis] for axis in sorted(sources)]
        ordered = x.transpose(order + [axis for axis in range(x.ndim) if axis not in order])
        return ordered.reshape(
            [x.shape[sources[a]] if a in sources else 1 for a in range(len(shape))]
        )
    match op:
        case Constant(array=array):
            is_read = isinstance(array, np.ndarray) and array.size
            return np.asarray(array[(slice(1),) * array.ndim * op.is_splat]) if is_read else None
        case Iota(axis=axis):
            if shape[axis] > _MAX_ELEMENTS:
                return None
            line = np.arange(shape[axis]).astype(op.result.dtype)
            return line.reshape([n if a == axis else 1 for a, n in enumerate(shape)])
        case Reverse():
            return np.flip(operands[0], op.axes)
        case Slice() | Concatenate() | Reshape() if op.result.size > _MAX_ELEMENTS:
            return None
    full = [np.broadcast_to(x, value.shape) for x, value in zip(operands, op.operands, strict=True)]
    match op:
        case Slice():
            return full[0][tuple(slice(r.start, r.stop, r.step) for r in op.ranges)]
        case Concatenate():
            return np.concatenate(full, op.axis)
        case Reshape():
            return full[0].reshape(shape)
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return elementwise(op, operands) if np.prod(shape, dtype=float) <= _MAX_ELEMENTS else None
