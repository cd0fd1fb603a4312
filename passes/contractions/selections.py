"""Diagonals, traces, slices and gathers, taken before a product in place of after it."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Declined, Op, Rewriter, Value, rule
from hlopass.ir import costs, evaluating, kinds

from ..common import fusion
from ..common.reducers import is_sum
from . import masks, picking
from .einsums import DOT, Labelled, Labels
from .picking import POINTS, Picker, Picks, Points, Window

_SELECTIONS = ("stablehlo.slice", "stablehlo.dynamic_slice", "stablehlo.gather")
# What may be used of a product: of rows or columns, and of single entries, which cost a load for
# each term where the matrix library shares its loads: 1/1000 ran at 5x, and 1/64 at 0.3-0.9x.
_MAX_SHARE, _MAX_SHARE_OF_ENTRIES = 1 / 2, 1 / 256
_MIN_FLOPS, _MIN_HALF_FLOPS = 1 << 16, 1 << 22  # float16 ran at 0.7x at a million
# One of two columns ran at 0.1-0.5x.
_MIN_SIDE = 16
# The same for the entries of a stored array that a mask lets into a sum.
_MAX_MASKED_SHARE, _MIN_MASKED_SIZE = 1 / 16, 1 << 12


def _follows_a_product(op: Op) -> bool:
    """Quickly, for the many that do not."""
    owner = op.operands[0].owner
    return owner is not None and (owner.name in kinds.ELEMENTWISE or owner.name in _NEAR)


_NEAR = (DOT, "stablehlo.transpose", "stablehlo.reshape", kinds.BROADCAST)


@rule(*_SELECTIONS, numerics="exact", only=_follows_a_product)
def select_before_product(op: Op, rw: Rewriter) -> Value:
    """(a @ b)[i, j] -> (a[i] * b[:, j].T).sum(-1)"""
    value = op.operands[0]
    readers = [user for user in value.users if user.name in _SELECTIONS]
    with rw.screening():
        ops = picking.path(value, readers)
        if not ops or not op.result.size or any(value in user.operands[1:] for user in readers):
            rw.decline("it does not read a product that is used only in part")
    picks, finish = _gather(op, rw) if op.name == "stablehlo.gather" else _slice(op)
    used = sum(user.result.size for user in readers)
    if op.result.size >= value.size:
        rw.decline("it takes as much as there is")
    rw.weigh(_objection, ops, used / value.size, picks, value)
    if any(fusion.is_inexact(inner.result) for inner in ops) and _may_overlap(readers):
        rw.decline("two selections may share an entry, and would each round it in their own way")
    part = _picked(value, ops, picks, op, rw)
    rw.note(f"computes the {op.result.size} entries that are used, of {value.size}")
    return rw.emit(_arranged, part, **finish, shape=op.result.shape)


def _may_overlap(selections: list[Op]) -> bool:
    def are_apart(a: Op, b: Op) -> bool:
        if not a.name == b.name == "stablehlo.slice":
            return False
        starts, limits = (
            np.array([a.attr(n), b.attr(n)]) for n in ("start_indices", "limit_indices")
        )
        return bool((starts.max(0) >= limits.min(0)).any())

    return not all(itertools.starmap(are_apart, itertools.combinations(selections, 2)))


def _picked(value: Value, ops: list[Op], picks: Picks, root: Op, rw: Rewriter) -> Value:
    rw.require_unsharded(root)
    if any(op.name in kinds.ELEMENTWISE and op.result.dtype.kind not in "biu" for op in ops):
        rw.require_numerics("rounding", "the ops after the product may go to another back end")
    return Picker(rw, ops, picks).pick(value, tuple(range(value.ndim)))


def _objection(ops: list[Op], share: float, picks: Picks, value: Value) -> str | None:
    least = _MIN_HALF_FLOPS if value.dtype == np.float16 else _MIN_FLOPS
    if sum(costs.flops(op) for op in ops if op.name == DOT) < least:
        return f"it pays only for a product of {least} operations or more"
    is_thin = all(_thinnest_side(op) < _MIN_SIDE for op in ops if op.name == DOT)
    if is_thin and math.prod(value.shape[axis] for axis in picks) < _MIN_SIDE:
        return "its time goes into reading its larger operand, which a part needs whole"
    is_by_entry = sum(isinstance(pick, Points) for pick in picks.values()) > 1
    if share > (_MAX_SHARE_OF_ENTRIES if is_by_entry else _MAX_SHARE):
        return f"{share:.0%} of the product is used"
    return None


def _thinnest_side(dot: Op) -> int:
    numbers, shape = dot.attr("dot_dimension_numbers"), dot.operands[0].shape
    shared = (*numbers.lhs_batching_dimensions, *numbers.lhs_contracting_dimensions)
    return min(value.size for value in dot.operands) // max(1, math.prod(shape[a] for a in shared))


def _slice(op: Op) -> tuple[Picks, dict[str, Any]]:
    value, picks = op.operands[0], dict[int, Window | range]()
    for axis, length in enumerate(op.result.shape):
        if op.name == "stablehlo.slice":
            bounds = (op.attr(name)[axis] for name in ("start_indices", "limit_indices", "strides"))
            pick: Window | range = range(*bounds)
        else:
            pick = Window(op.operands[1 + axis], length)
        picks |= {axis: pick} if length < value.shape[axis] else {}
    return picks, {"listed": (), "offsets": tuple(range(value.ndim))}


def _gather(op: Op, rw: Rewriter) -> tuple[Picks, dict[str, Any]]:
    numbers, (value, indices), sizes = (
        op.attr("dimension_numbers"),
        op.operands,
        op.attr("slice_sizes"),
    )
    vector = numbers.index_vector_dim
    listing = [axis for axis in range(indices.ndim) if axis != vector]
    listed = tuple(indices.shape[axis] for axis in listing)
    known, picks = evaluating.known_in_full(indices), dict[int, Points | range]()
    for column, axis in enumerate(numbers.start_index_map):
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
    for axis, own in zip(
        numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True
    ):
        picks[axis] = picking.constant_points(
            np.indices(listed, sparse=False)[listing.index(own)].ravel()
        )
    if not picks:
        raise Declined("it takes as much as there is")
    for axis, size in enumerate(sizes):
        picks |= {axis: range(size)} if axis not in picks and size < value.shape[axis] else {}
    return picks, {"listed": listed, "offsets": tuple(numbers.offset_dims)}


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


def _unconverted(value: Value) -> Value:
    """`trace` widens narrow numbers before it sums them."""
    op = value.owner
    return op.operands[0] if op is not None and op.name == "stablehlo.convert" else value


def _sums_a_selection(op: Op) -> bool:
    owner = _unconverted(op.operands[0]).owner
    if owner is None or owner.name != "stablehlo.select" or len(op.results) > 1:
        return False
    return masks.read(owner.operands[0]) is not None


@rule("stablehlo.reduce", numerics="exact", only=_sums_a_selection)
def sum_only_masked(op: Op, rw: Rewriter) -> Value:
    """where(eye, x, 0).sum() -> x[i, i].sum()"""
    select = rw.expect(_unconverted(op.operands[0]), "stablehlo.select")
    (condition, value, other), summed = select.operands, op.attr("dimensions")
    with rw.screening():
        mask = masks.read(condition) if is_sum(op) and other.constant == 0 else None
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
    ops = picking.path(value, [select]) if is_private else []
    rw.weigh(_objection_to_masked, value, count / math.prod(value.shape[a] for a in mask.axes), ops)
    if op.result.dtype.kind not in "biu":
        rw.require_numerics("rounding", "it leaves out terms that are zero")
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
    if value.size < _MIN_MASKED_SIZE:
        return f"it pays only from {_MIN_MASKED_SIZE} entries"
    if share > (_MAX_SHARE_OF_ENTRIES if ops else _MAX_MASKED_SHARE):
        return f"its mask lets {share:.0%} of the entries through"
    return None


def _total(
    part: jax.Array, own: Labels, labels: Labels, shape: tuple[int, ...], dtype: np.dtype
) -> jax.Array:
    return Labelled(part.astype(dtype), own).summed(labels).to(labels, shape)
