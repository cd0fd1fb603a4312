"""A product of rows that were looked up in a smaller table."""

from typing import Any

import jax
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value, rule
from hlopass.analysis import costs
from hlopass.cpu.thresholds import Lookups
from hlopass.ops import Broadcast, Dot, Gather, find
from hlopass.transform.arrays import Labelled

from . import einsums
from .einsums import Labels

# `jnp.take` fills in NaNs for indices out of bounds.
_LOOKUP = "(rows := gather(...)) or select(_, (rows := gather(...)), nan)"


@rule(Dot, numerics="exact", only=lambda op: any(find(x, _LOOKUP) for x in op.operands))
def multiply_before_gather(op: Dot, rw: Rewriter) -> Value:
    """table[i] @ w -> (table @ w)[i]"""
    side, found = next((i, x) for i, v in enumerate(op.operands) if (x := find(v, _LOOKUP)))
    gather, filled = rw.expect(found.rows, Gather), find(op.operands[side], "select(mask, ...)")
    (table, indices), rows = gather.operands, gather.collapsed_axes
    sides: Any = op.indexing.letters
    listed = tuple(x for axis, x in enumerate(sides[side]) if axis not in gather.window_axes)
    sizes = tuple(1 if axis in rows else n for axis, n in enumerate(table.shape))
    is_by_rows = len(rows) == 1 and gather.indexed_axes == rows and not gather.batch_axes
    if not is_by_rows or gather.sizes != sizes or not op.result.size or not table.size:
        rw.decline("its gather does not take whole rows of a table")
    if not {*listed}.isdisjoint(sides[1 - side]):
        rw.decline("it sums or pairs along the axes of the indices")
    if gather.result.size <= table.size:
        rw.decline("its gather takes no more rows than the table has")
    masks = [_of_rows(filled.mask, gather.window_axes, rw)] if filled else []
    rw.weigh(_objection, op, gather.result.size / table.size)
    rw.require_unsharded(op)

    others = [sides[side][axis] for axis in gather.window_axes]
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


def _of_rows(mask: Value, offsets: tuple[int, ...], rw: Rewriter) -> Value:
    spread = rw.expect(mask, Broadcast)
    listing = tuple(axis for axis in range(mask.ndim) if axis not in offsets)
    shape = tuple(mask.shape[axis] for axis in listing)
    if (spread.axes, spread.operands[0].shape) != (listing, shape):
        rw.decline("a mask hides parts of the rows")
    return spread.operands[0]


def _objection(op: Op, repeats: float) -> str | None:
    if repeats < Lookups.min_repeats:
        return f"it pays only if a row is taken {Lookups.min_repeats} times on average"
    if costs.flops(op) < max(Lookups.min_flops, 2 * Lookups.min_terms * op.result.size):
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
