"""Diagonals, traces, slices and gathers, taken before a product in place of after it."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Declined, Op, Rewriter, Value, rule
from hlopass.analysis import constants, costs
from hlopass.cpu.thresholds import Picking
from hlopass.ir import kinds
from hlopass.ops import (
    Broadcast,
    Dot,
    DynamicSlice,
    Elementwise,
    Gather,
    Reduce,
    Reshape,
    Slice,
    Transpose,
    find,
    match,
)
from hlopass.transform import picking
from hlopass.transform.arrays import Labelled
from hlopass.transform.picking import POINTS, Picks, Points, Stretch

from . import masks, parts
from .einsums import Labels

_Selection = Slice | DynamicSlice | Gather


def _follows_a_product(op: Op) -> bool:
    """Quickly, for the many that do not."""
    owner = op.operands[0].owner
    return isinstance(owner, Elementwise | Dot | Transpose | Reshape | Broadcast)


@rule(Slice, DynamicSlice, Gather, numerics="exact", only=_follows_a_product)
def select_before_product(op: _Selection, rw: Rewriter) -> Value:
    """(a @ b)[i, j] -> (a[i] * b[:, j].T).sum(-1)

    `rounding` through elementwise work
    """
    value = op.operands[0]
    readers = [user for user in value.users if isinstance(user, _Selection)]
    with rw.screening():
        ops = parts.path(value, readers)
        if not ops or not op.result.size or any(value in user.operands[1:] for user in readers):
            rw.decline("it does not read a product that is used only in part")
    picks, finish = _gather(op, rw) if isinstance(op, Gather) else _slice(op)
    used = sum(user.result.size for user in readers)
    if op.result.size >= value.size:
        rw.decline("it takes as much as there is")
    rw.weigh(_objection, ops, used / value.size, picks, value)
    if any(inner.result.is_inexact for inner in ops) and _may_overlap(readers):
        rw.decline("two selections may share an entry, and would each round it in their own way")
    part = _picked(value, ops, picks, op, rw)
    rw.note(f"computes the {op.result.size} entries that are used, of {value.size}")
    return rw.emit(_arranged, part, **finish, shape=op.result.shape)


def _may_overlap(selections: Sequence[Op]) -> bool:
    def are_apart(a: Op, b: Op) -> bool:
        if not isinstance(a, Slice) or not isinstance(b, Slice):
            return False
        pairs = zip(a.ranges, b.ranges, strict=True)
        return any(max(x.start, y.start) >= min(x.stop, y.stop) for x, y in pairs)

    return not all(itertools.starmap(are_apart, itertools.combinations(selections, 2)))


def _picked(value: Value, ops: list[Op], picks: Picks, root: Op, rw: Rewriter) -> Value:
    rw.require_unsharded(root)
    if any(op.name in kinds.ELEMENTWISE and op.result.dtype.kind not in "biu" for op in ops):
        rw.require_numerics("rounding", "the ops after the product may go to another back end")
    return parts.ProductPicker(rw, ops, picks).pick(value, tuple(range(value.ndim)))


def _objection(ops: list[Op], share: float, picks: Picks, value: Value) -> str | None:
    least = Picking.min_half_flops if value.dtype == np.float16 else Picking.min_flops
    if sum(costs.flops(op) for op in ops if isinstance(op, Dot)) < least:
        return f"it pays only for a product of {least} operations or more"
    is_thin = all(min(op.sizes[1:3]) < Picking.min_side for op in ops if isinstance(op, Dot))
    is_short = math.prod(value.shape[axis] for axis in picks) < Picking.min_side
    if is_thin and (is_short or share > Picking.max_thin_share):
        return "its time goes into reading its larger operand, which a part needs whole"
    is_by_entry = sum(isinstance(pick, Points) for pick in picks.values()) > 1
    if share > (Picking.max_share_of_entries if is_by_entry else Picking.max_share):
        return f"{share:.0%} of the product is used"
    return None


def _slice(op: Slice | DynamicSlice) -> tuple[Picks, dict[str, Any]]:
    value, picks = op.operands[0], dict[int, Stretch | range]()
    for axis, length in enumerate(op.result.shape):
        pick = op.ranges[axis] if isinstance(op, Slice) else Stretch(op.starts[axis], length)
        picks |= {axis: pick} if length < value.shape[axis] else {}
    return picks, {"listed": (), "offsets": tuple(range(value.ndim))}


def _gather(op: Gather, rw: Rewriter) -> tuple[Picks, dict[str, Any]]:
    (value, indices), sizes, vector, listing = (
        op.operands,
        op.sizes,
        op.vector_axis,
        op.listing_axes,
    )
    listed = tuple(indices.shape[axis] for axis in listing)
    known, picks = constants.known_in_full(indices), dict[int, Points | range]()
    for column, axis in enumerate(op.indexed_axes):
        if 1 < sizes[axis] < value.shape[axis]:
            raise Declined("it gathers windows")
        last = value.shape[axis] - 1
        if sizes[axis] == 1 and known is not None:
            index = known.take(column, vector) if vector < known.ndim else known
            picks[axis] = picking.constant_points(
                np.clip(index.ravel().astype(float), 0, last).astype(int)
            )
        elif sizes[axis] == 1:
            picks[axis] = Points(rw.emit(_column, indices, column=column, axis=vector, last=last))
    for own, axis in op.batch_axes.items():
        picks[axis] = picking.constant_points(
            np.indices(listed, sparse=False)[listing.index(own)].ravel()
        )
    if not picks:
        raise Declined("it takes as much as there is")
    for axis, size in enumerate(sizes):
        picks |= {axis: range(size)} if axis not in picks and size < value.shape[axis] else {}
    return picks, {"listed": listed, "offsets": op.window_axes}


def _column(indices: jax.Array, column: int, axis: int, last: int) -> jax.Array:
    """A gather clamps its indices."""
    index = lax.index_in_dim(indices, column, axis) if axis < indices.ndim else indices
    bound = np.array(min(last, jnp.iinfo(index.dtype).max), index.dtype)
    return lax.clamp(np.zeros_like(bound), index, bound).astype(np.int32).ravel()


def _arranged(
    part: jax.Array, listed: tuple[int, ...], offsets: tuple[int, ...], shape: tuple[int, ...]
) -> jax.Array:
    """From the points and then the other axes, to a gather's order."""
    order = (*(axis for axis in range(len(shape)) if axis not in offsets), *offsets)
    return Labelled(part.reshape([shape[axis] for axis in order]), order).to(
        tuple(range(len(shape))), shape
    )


# `trace` widens narrow numbers before it sums them.
_MASKED = "(kept := select(mask, x, other)) or convert((kept := select(mask, x, other)))"


def _sums_a_selection(op: Op) -> bool:
    found = find(op.operands[0], _MASKED) if len(op.results) == 1 else None
    return found is not None and masks.read(found.mask) is not None


@rule(Reduce, numerics="exact", for_floats="rounding", only=_sums_a_selection)
def sum_only_masked(op: Reduce, rw: Rewriter) -> Value:
    """where(eye, x, 0).sum() -> x[i, i].sum()"""
    found = match(op.operands[0], _MASKED)
    select, value, summed = rw.expect(found.kept, "stablehlo.select"), found.x, op.axes
    with rw.screening():
        mask = masks.read(found.mask) if op.is_sum and found.other.constant == 0 else None
        if mask is None:
            rw.decline("it is not a sum of real numbers, with zeros outside its mask")
    kept = [index for index, axis in enumerate(mask.axes) if axis not in summed]
    count = len(mask.indices[0])
    order = np.argsort(mask.indices[kept[0]]) if kept else np.arange(count)
    is_whole = not kept or np.array_equal(
        mask.indices[kept[0]][order], np.arange(value.shape[mask.axes[kept[0]]])
    )
    if len(kept) > 1 or not count or not is_whole:
        rw.decline("its mask does not give each result one entry, nor all entries to each")
    is_private = all(len(x.users) == 1 for x in (select.result, op.operands[0]))
    ops = parts.path(value, [select]) if is_private else []
    rw.weigh(_objection_to_masked, value, count / math.prod(value.shape[a] for a in mask.axes), ops)
    picks = {
        axis: picking.constant_points(index[order])
        for axis, index in zip(mask.axes, mask.indices, strict=True)
    }
    part = _picked(value, ops, picks, op, rw)
    rw.note(f"sums the {part.size} entries that its mask lets through, of {value.size}")
    names = {mask.axes[index]: POINTS for index in kept}
    return rw.emit(
        _total,
        part,
        own=(POINTS, *(axis for axis in range(value.ndim) if axis not in mask.axes)),
        labels=tuple(names.get(axis, axis) for axis in range(value.ndim) if axis not in summed),
        shape=op.result.shape,
        dtype=op.result.dtype,
    )


def _objection_to_masked(value: Value, share: float, ops: list[Op]) -> str | None:
    if value.size < Picking.min_masked_size:
        return f"it pays only from {Picking.min_masked_size} entries"
    if share > (Picking.max_share_of_entries if ops else Picking.max_masked_share):
        return f"its mask lets {share:.0%} of the entries through"
    return None


def _total(
    part: jax.Array, own: Labels, labels: Labels, shape: tuple[int, ...], dtype: np.dtype
) -> jax.Array:
    return Labelled(part.astype(dtype), own).summed(labels).to(labels, shape)
