"""Working out, with NumPy, values that depend on no argument: indices and masks above all."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import Declined
from ..ir.handles import Op, Value
from ..ops import Compare, Concatenate, Constant, Iota, Reduce, Reshape, Reverse, Slice, is_move

_MAX_ELEMENTS = 1 << 22
_MAX_DEPTH, _MAX_OPS = 32, 200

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
_WAVES: dict[str, Callable[..., Any]] = {
    "sine": np.sin,
    "cosine": np.cos,
    "floor": np.floor,
    "ceil": np.ceil,
}
_ARITHMETIC = {name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide")}
_KNOWN = {*_FUNCTIONS, "compare", "convert", "constant", "iota"}
_KNOWN |= {"concatenate", "reshape", "reverse", "slice"}
_APPROXIMATED = {*_KNOWN, *_WAVES, *_ARITHMETIC}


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


def approximated(value: Value, is_precise: bool = False) -> np.ndarray | None:
    """As `known`, with floats too, which may differ from XLA's in their last bits. If it
    `is_precise`, they are not rounded to their own types on the way."""

    @functools.cache
    def evaluate(value: Value) -> np.ndarray:
        op = value.owner
        assert op is not None
        operands = list(map(evaluate, op.operands))
        if isinstance(op, Reduce):
            terms = np.broadcast_to(operands[0], op.operands[0].shape)
            found: Any = terms.sum(op.axes, float)
        elif (name := op.name.removeprefix("stablehlo.")) in _WAVES:
            found = _WAVES[name](operands[0].astype(float))
        elif is_precise and name in _ARITHMETIC and value.dtype.kind == "f":
            found = _ARITHMETIC[name](*(x.astype(float) for x in operands))
        else:
            found = _evaluated(op, operands)
        if found is None:
            raise Declined("it is not known")
        return np.asarray(found, float if is_precise and value.dtype.kind == "f" else value.dtype)

    with contextlib.suppress(Declined), np.errstate(all="ignore"):
        return evaluate(value) if is_closed(value) else None
    return None


def is_closed(value: Value) -> bool:
    """Whether it is a short formula in constants and iotas, of ops that `approximated` knows."""
    pending, seen = [value], set[Op]()
    while pending:
        if (op := pending.pop().owner) in seen:
            continue
        if op is None or len(seen) > _MAX_OPS or op.results[0].dtype.kind not in "biuf":
            return False
        is_known = op.name.removeprefix("stablehlo.") in _APPROXIMATED
        is_sum = isinstance(op, Reduce) and op.is_sum and op.result.dtype.kind == "f"
        if not (is_known or is_move(op) or is_sum) or op.result.size > _MAX_ELEMENTS:
            return False
        seen.add(op)
        pending += op.operands
    return True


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
