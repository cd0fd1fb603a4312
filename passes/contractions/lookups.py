"""A product of rows that were looked up in a smaller table."""

from typing import Any

import jax
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value, rule
from hlopass.ir import costs, kinds

from . import einsums
from .einsums import DOT, Labelled, Labels

# A row must be taken this often on average, and have this many terms, for the work that is saved
# to outweigh a gather of the results.
_MIN_REPEATS, _MIN_TERMS, _MIN_FLOPS = 2, 32, 1 << 20


def _lookup(value: Value) -> tuple[Op, Value | None] | None:
    """The gather, and the mask with which `jnp.take` fills in NaNs for indices out of bounds."""
    op, mask = value.owner, None
    if op is not None and op.name == "stablehlo.select":
        mask, taken, fill = op.operands
        op = taken.owner if fill.constant is not None and np.isnan(fill.constant) else None
    return (op, mask) if op is not None and op.name == "stablehlo.gather" else None


@rule(DOT, numerics="exact", only=lambda op: any(map(_lookup, op.operands)))
def multiply_before_gather(op: Op, rw: Rewriter) -> Value:
    """table[i] @ w -> (table @ w)[i]"""
    side, (gather, mask) = next((i, x) for i, v in enumerate(op.operands) if (x := _lookup(v)))
    numbers, (table, indices) = gather.attr("dimension_numbers"), gather.operands
    result = tuple(range(op.result.ndim))
    sides = einsums.labels_of(op, result, range(len(result), len(result) + gather.result.ndim))
    listed = tuple(x for axis, x in enumerate(sides[side]) if axis not in numbers.offset_dims)
    rows = list(numbers.collapsed_slice_dims)
    sizes = [1 if axis in rows else n for axis, n in enumerate(table.shape)]
    is_by_rows = (
        len(rows) == 1 and numbers.start_index_map == rows and not numbers.operand_batching_dims
    )
    if (
        not is_by_rows
        or list(gather.attr("slice_sizes")) != sizes
        or not op.result.size
        or not table.size
    ):
        rw.decline("its gather does not take whole rows of a table")
    if not {*listed}.isdisjoint(sides[1 - side]):
        rw.decline("it sums or pairs along the axes of the indices")
    if gather.result.size <= table.size:
        rw.decline("its gather takes no more rows than the table has")
    masks = [] if mask is None else [_of_rows(mask, numbers.offset_dims, rw)]
    rw.weigh(_objection, op, gather.result.size / table.size)
    rw.require_unsharded(op)

    others = [sides[side][axis] for axis in numbers.offset_dims]
    rw.note(f"multiplies the table's {table.shape[rows[0]]} rows, and not the {indices.size} taken")
    return rw.emit(
        _looked_up,
        table,
        op.operands[1 - side],
        indices,
        *masks,
        sides=((*others[: rows[0]], "rows", *others[rows[0] :]), sides[1 - side]),
        listed=listed,
        shape=op.result.shape,
        precision=einsums.precision_of(op),
        dtype=op.result.dtype,
    )


def _of_rows(mask: Value, offsets: list[int], rw: Rewriter) -> Value:
    spread = rw.expect(mask, kinds.BROADCAST)
    listing = tuple(axis for axis in range(mask.ndim) if axis not in offsets)
    shape = tuple(mask.shape[axis] for axis in listing)
    if (spread.attr("broadcast_dimensions"), spread.operands[0].shape) != (listing, shape):
        rw.decline("a mask hides parts of the rows")
    return spread.operands[0]


def _objection(op: Op, repeats: float) -> str | None:
    if repeats < _MIN_REPEATS:
        return f"it pays only if a row is taken {_MIN_REPEATS} times on average"
    if costs.flops(op) < max(_MIN_FLOPS, 2 * _MIN_TERMS * op.result.size):
        return "the product is about as quick as a gather of its results"
    return None


def _looked_up(
    table: jax.Array,
    other: jax.Array,
    indices: jax.Array,
    *masks: jax.Array,
    sides: tuple[Labels, Labels],
    listed: Labels,
    shape: tuple[int, ...],
    precision: str,
    dtype: Any,
) -> jax.Array:
    result = tuple(range(len(shape)))
    rest = [label for label in result if label not in listed]
    labels, lengths = (
        ("rows", *rest),
        (table.shape[sides[0].index("rows")], *(shape[x] for x in rest)),
    )
    operands = Labelled(table, sides[0]), Labelled(other, sides[1])
    rows = einsums.product(*operands, labels, precision, dtype).to(labels, lengths)
    starts = indices.reshape(*(shape[label] for label in listed), 1)
    numbers = lax.GatherDimensionNumbers(tuple(range(len(listed), len(shape))), (0,), (0,))
    taken = lax.gather(rows, starts, numbers, (1, *lengths[1:]), mode="promise_in_bounds")
    y = Labelled(taken, (*listed, *rest)).to(result, shape)
    for mask in masks:
        y = lax.select(Labelled(mask, listed).to(result, shape), y, lax.full_like(y, np.nan))
    return y
