"""Integer products whose result is too narrow for XLA:CPU's matrix libraries."""

from typing import Any

import jax
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value, rule
from hlopass.analysis import costs
from hlopass.cpu.thresholds import Widening
from hlopass.ops import Dot, Transpose


def _is_narrow(op: Op) -> bool:
    dtypes = [value.dtype for value in (*op.operands, op.result)]
    return all(dtype.kind in "iu" and dtype.itemsize < 4 for dtype in dtypes)


@rule(Dot, numerics="exact", only=_is_narrow)
def widen_integer_product(op: Dot, rw: Rewriter) -> Value:
    """a @ b -> dot(a, b, preferred_element_type=int32).astype(int8)"""
    rw.weigh(_objection, op, rw.target.platform)
    rw.require_unsharded(op)
    return rw.emit(_widened, *op.operands, axes=op.dimension_numbers, dtype=op.result.dtype)


def _objection(op: Dot, platform: str | None) -> str | None:
    if platform != "cpu":
        return "it is known to pay only on CPU"
    _, rows, columns, terms = op.sizes
    if costs.flops(op) < Widening.min_flops:
        return f"it pays only from {Widening.min_flops} operations"
    if terms < Widening.min_terms:
        return f"it pays only from {Widening.min_terms} terms"
    is_by_rows = isinstance(op.rhs.owner, Transpose) != (op.rhs.ndim - 1 in op.axes[1].contracting)
    least = Widening.min_side_by_rows if is_by_rows else Widening.min_side
    if min(rows, columns) < least:
        return "XLA's own loop is faster for a vector or a thin matrix"
    return None


def _widened(a: jax.Array, b: jax.Array, axes: Any, dtype: np.dtype) -> jax.Array:
    """The low bits of a sum of products depend only on the low bits of the operands."""
    is_byte = dtype.itemsize == 1 or a.dtype == b.dtype == np.int8
    operands = (x.astype(np.int8 if is_byte else np.int32) for x in (a, b))
    return lax.dot_general(*operands, axes, preferred_element_type=np.int32).astype(dtype)
