"""Working out, with NumPy, values that depend on no argument: indices and masks above all."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .handles import Op, Value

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


def elementwise(op: Op, operands: Sequence[np.ndarray]) -> np.ndarray | None:
    """None for an op that it does not know. Floats may differ from XLA's in their last bits."""
    name = op.attr("comparison_direction") or op.name.removeprefix("stablehlo.")
    is_float = all(x.dtype.kind == "f" for x in operands)
    function = _FUNCTIONS.get(name) or (_ON_FLOATS.get(name) if is_float else None)
    if name == "convert" and (not is_float or op.result.dtype.kind == "f"):
        function = np.asarray
    if function is None or op.attr("compare_type") == "TOTALORDER":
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
        if op.name not in _MOVES and op.name.removeprefix("stablehlo.") not in _INTEGER_OPS:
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
    if op.name in _MOVES:
        is_compact = op.name in _COMPACT
        is_small = op.result.size <= _MAX_ELEMENTS
        if not is_compact and is_small:
            operands = [
                np.broadcast_to(x, v.shape) for x, v in zip(operands, op.operands, strict=True)
            ]
        return _MOVES[op.name](op, *operands) if is_compact or is_small else None
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return elementwise(op, operands) if np.prod(shape, dtype=float) <= _MAX_ELEMENTS else None


def _constant(op: Op) -> np.ndarray | None:
    array = op.attr("value")
    if not isinstance(array, np.ndarray) or not array.size:
        return None
    is_splat = op.result.constant is not None
    return np.asarray(array[(slice(1),) * array.ndim] if is_splat else array)


def _iota(op: Op) -> np.ndarray | None:
    axis, shape = op.attr("iota_dimension"), op.result.shape
    if shape[axis] > _MAX_ELEMENTS:
        return None
    line = np.arange(shape[axis]).astype(op.result.dtype)
    return line.reshape([n if a == axis else 1 for a, n in enumerate(shape)])


def _broadcast(op: Op, x: np.ndarray) -> np.ndarray:
    lengths = dict(zip(op.attr("broadcast_dimensions"), x.shape, strict=True))
    ordered = x.transpose(np.argsort(op.attr("broadcast_dimensions")))
    return ordered.reshape([lengths.get(axis, 1) for axis in range(op.result.ndim)])


def _slice(op: Op, x: np.ndarray) -> np.ndarray:
    return x[tuple(map(slice, *map(op.attr, ("start_indices", "limit_indices", "strides"))))]


_MOVES: dict[str, Callable[..., Any]] = {
    "stablehlo.constant": _constant,
    "stablehlo.iota": _iota,
    "stablehlo.broadcast_in_dim": _broadcast,
    "stablehlo.transpose": lambda op, x: x.transpose(op.attr("permutation")),
    "stablehlo.reverse": lambda op, x: np.flip(x, op.attr("dimensions")),
    "stablehlo.reshape": lambda op, x: x.reshape(op.result.shape),
    "stablehlo.concatenate": lambda op, *xs: np.concatenate(xs, op.attr("dimension")),
    "stablehlo.slice": _slice,
}
_COMPACT = tuple(_MOVES)[:5]  # these take and give arrays whose broadcast axes have length 1
_INTEGER_OPS = {*_FUNCTIONS, "compare", "convert"}
