"""Reading the ops that an epilogue can hold."""

import math

import jax.numpy as jnp
import numpy as np

from hlopass import Op, Value
from hlopass.ir import kinds
from hlopass.ops import Broadcast, Compare, Composite, Elementwise

from . import operations
from .operations import FLOATS

RESHAPE, TRANSPOSE = "stablehlo.reshape", "stablehlo.transpose"
_DIALECTS = ("stablehlo", "chlo")


def is_elementwise(op: Op) -> bool:
    """Fusible here or not."""
    return op.name in kinds.ELEMENTWISE or _name(op) in kinds.ELEMENTWISE


def _name(op: Op) -> str:
    """An exported module holds CHLO's ops as composites."""
    return op.stands_for if isinstance(op, Composite) else op.name


def operation(op: Op) -> str | None:
    """The op's key in `operations.TABLE`, if it can be fused."""
    dialect, _, name = _name(op).partition(".")
    name = op.direction if isinstance(op, Compare) else name
    if dialect not in _DIALECTS or name not in operations.TABLE or len(op.results) != 1:
        return None
    if not all(map(_is_supported, (*op.operands, op.result))):
        return None
    read, result = op.operands[-1].dtype.name, op.result.dtype
    is_special = (
        (isinstance(op, Elementwise) and op.has_accuracy)
        or (isinstance(op, Compare) and op.is_total)
        # The kernel may round twice. A polynomial bears that, and an exact residual does not.
        or (name == "fma" and constant(op.operands[2]) is None)
        # Their limits are no float32.
        or (name == "convert" and read in FLOATS and result.name in ("int32", "uint32"))
    )
    return None if is_special or operations.TABLE[name].source(read) is None else name


def _is_supported(value: Value) -> bool:
    return value.is_static and value.has_dtype and value.dtype.name in operations.DTYPES


def rearranges(op: Op) -> bool:
    if isinstance(op, Broadcast) and op.operands[0].is_static:
        return op.result.size == op.operands[0].size and list(op.axes) == sorted(op.axes)
    return op.name in (RESHAPE, TRANSPOSE)


def constant(value: Value) -> bool | int | float | None:
    """Also through the conversions that JAX puts on Python numbers."""
    op = value.owner
    while op is not None and op.name in (kinds.BROADCAST, RESHAPE):
        op = op.operands[0].owner
    if op is None or op.name != "stablehlo.convert" or value.dtype.name not in FLOATS:
        number = value.constant
        is_wrapped = isinstance(number, int) and value.dtype.kind == "u"
        return number % 2 ** (8 * value.dtype.itemsize) if number and is_wrapped else number
    number = constant(op.operands[0]) if _is_supported(op.operands[0]) else None
    with np.errstate(over="ignore"):
        return None if number is None else float(np.float32(number).astype(jnp.dtype(value.dtype)))


def unbroadcast(value: Value) -> tuple[Value, list[int]]:
    """What a value is a broadcast of, and the value's axis for each of that one's long axes."""
    op = value.owner
    if not isinstance(op, Broadcast):
        return value, [axis for axis, n in enumerate(value.shape) if n > 1]
    source, axes = unbroadcast(op.operands[0])
    return source, [op.axes[axis] for axis in axes]


def varies_along(value: Value, lengths: list[int]) -> list[bool]:
    """For each axis of `value.reshape(lengths)`, whether its elements may differ along it."""

    def span(shape: list[int], axis: int) -> tuple[int, int]:
        return math.prod(shape[axis + 1 :]), math.prod(shape[axis:])

    own = [span(list(value.shape), axis) for axis in unbroadcast(value)[1]]
    spans = (span(lengths, axis) for axis in range(len(lengths)))
    return [any(low % end and start % high for start, end in own) for low, high in spans]
