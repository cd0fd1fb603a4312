"""Integer products whose result is too narrow for XLA:CPU's matrix libraries."""

import math
from typing import Any

import jax
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value, rule
from hlopass.ir import costs

from .einsums import DOT

_MIN_FLOPS = 1 << 18
# A matrix times a vector ran at 0.2x, and a batch of 8 x 8 matrices at 0.45x.
_MIN_SIDE = 16
# XLA vectorizes `a @ b.T`, which with 16 to 33 columns ran at 0.4-0.6x.
_MIN_SIDE_BY_ROWS = 128
# With 2 to 5 terms the wider result is all the work, at 0.04-0.4x.
_MIN_TERMS = 32


def _is_narrow(op: Op) -> bool:
    dtypes = [value.dtype for value in (*op.operands, op.result)]
    return all(dtype.kind in "iu" and dtype.itemsize < 4 for dtype in dtypes)


@rule(DOT, numerics="exact", only=_is_narrow)
def widen_integer_product(op: Op, rw: Rewriter) -> Value:
    """a @ b -> dot(a, b, preferred_element_type=int32).astype(int8)"""
    rw.weigh(_objection, op, rw.target.platform)
    rw.require_unsharded(op)
    numbers = op.attr("dot_dimension_numbers")
    summed = numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions
    batch = numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions
    axes = tuple(tuple(map(tuple, pair)) for pair in (summed, batch))
    return rw.emit(_widened, *op.operands, axes=axes, dtype=op.result.dtype)


def _objection(op: Op, platform: str | None) -> str | None:
    if platform != "cpu":
        return "it is known to pay only on CPU"
    numbers = op.attr("dot_dimension_numbers")
    batch, terms = (
        math.prod(op.operands[0].shape[axis] for axis in axes)
        for axes in (numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions)
    )
    if costs.flops(op) < _MIN_FLOPS:
        return f"it pays only from {_MIN_FLOPS} operations"
    if terms < _MIN_TERMS:
        return f"it pays only from {_MIN_TERMS} terms"
    right = op.operands[1]
    is_transposed = right.owner is not None and right.owner.name == "stablehlo.transpose"
    is_by_rows = is_transposed != (right.ndim - 1 in numbers.rhs_contracting_dimensions)
    least = _MIN_SIDE_BY_ROWS if is_by_rows else _MIN_SIDE
    if min(value.size // (batch * terms) for value in op.operands) < least:
        return "XLA's own loop is faster for a vector or a thin matrix"
    return None


def _widened(a: jax.Array, b: jax.Array, axes: Any, dtype: np.dtype) -> jax.Array:
    """The low bits of a sum of products depend only on the low bits of the operands."""
    is_byte = dtype.itemsize == 1 or a.dtype == b.dtype == np.int8
    operands = (x.astype(np.int8 if is_byte else np.int32) for x in (a, b))
    return lax.dot_general(*operands, axes, preferred_element_type=np.int32).astype(dtype)
