"""Which axis goes in lanes, which are unrolled, and which are loops that threads share."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

from ...errors import Declined
from ...ir.handles import Op, Value
from ...ops import Dot, Elementwise, Loop, Reduce
from . import frames, groups, instances
from .frames import MIN_LANES
from .groups import Group

# Work is cut into this many tasks if it can be, whatever the threads: they have no say in a sum.
TASKS = 64
_MIN_SPLIT_TERMS, _MIN_SPLIT_IN_A_LOOP, _MIN_READS = 1 << 15, 1 << 10, 16


@dataclasses.dataclass(frozen=True)
class Schedule:
    lanes: int | None  # which of the outputs' looped axes
    merged: int = 0  # or else, so many of their last axes as one
    outer_lanes: bool = False
    is_planar: bool = False  # inputs that it reads many times are first copied, short axes first

    def __str__(self) -> str:
        place = f"the {'outer' if self.outer_lanes else 'inner'}most reduction, if any"
        if self.merged:
            place = f"the last {self.merged} axes" if self.merged > 1 else "the last axis"
        elif self.lanes is not None:
            place = f"loop {self.lanes}"
        return f"lanes on {place}" + ", of planar copies" * self.is_planar


def is_split(op: Op) -> bool:
    """Whether it is a long reduction with too few results to share out."""
    if not isinstance(op, Reduce | Dot) or not groups.is_plain(op) or not groups.inner_dims(op)[0]:
        return False
    if frames.setting().batch:  # its tiles are shared out
        return False
    terms = math.prod(dim.size for dim in op.indexing.dims)
    points, length = math.prod(frames.frame(op.result.shape)), terms // op.result.size
    least = _MIN_SPLIT_IN_A_LOOP if frames.setting().is_in_loop else _MIN_SPLIT_TERMS
    return terms >= least and points < min(length, TASKS * (1 + 15 * _is_by_rows(op)))


def _is_by_rows(op: Reduce | Dot) -> bool:
    """Whether it sums the rows of a tall matrix, which a loop down each column would read badly."""
    letters = op.indexing.letters[0]
    return bool(letters) and letters[0] in groups.inner_dims(op)[0] and len(letters) > 1


def split_kind(op: Any) -> tuple[Any, ...]:
    """Split reductions of one kind can share a kernel."""
    return tuple(op.indexing.dims[dim].size for dim in groups.inner_dims(op)[0])


def candidates(group: Group) -> Iterator[Schedule]:
    """The likeliest first."""
    for schedule in _choices_of_lanes(group):
        yield schedule
        if reread(group) and not frames.setting().is_in_loop:
            yield dataclasses.replace(schedule, is_planar=True)


def reread(group: Group) -> list[Value]:
    """The inputs with short rows that are small beside what is computed from them."""
    points = max(math.prod(frames.frame(op.results[0].shape)) for op in group.ops)
    return [
        value
        for value in group.inputs
        if (looped := frames.looped_axes(value.shape)) and value.shape[looped[-1]] >= MIN_LANES
        if math.prod(value.shape[looped[-1] + 1 :]) > 1
        if math.prod(frames.frame(value.shape)) * _MIN_READS <= points
    ]


def looped(output: Value) -> tuple[int, ...]:
    """Its axes that are loops in the kernel that stores it."""
    found = instances.of(output.owner)
    return found.looped(output) if found else frames.looped_axes(output.shape)


def _choices_of_lanes(group: Group) -> Iterator[Schedule]:
    shape = group.outputs[0].shape
    frame, *others = {tuple(x.shape[axis] for axis in looped(x)) for x in group.outputs}
    if others:
        raise Declined("its results have different shapes")
    long = [k for k, length in enumerate(frame) if length >= MIN_LANES]
    merged = []
    if all(value.shape == shape for value in group.outputs) and _may_merge(group):
        row = len(shape) - 1 - max(frames.looped_axes(shape), default=-1)
        counts = (n for n in {1, row, row + 1, row + 2} if 0 < n <= len(shape) and (n > 1 or row))
        merged = [Schedule(None, n) for n in sorted(counts) if math.prod(shape[-n:]) >= MIN_LANES]
    usual = list(map(Schedule, long[-1:]))
    is_row_long = bool(shape) and shape[-1] >= 2 * MIN_LANES
    yield from (
        merged[::-1] + usual
        if is_flat(group)
        else merged[:is_row_long] + usual + merged[is_row_long:]
    )
    has_loops = any(isinstance(op, Reduce | Dot) and groups.inner_dims(op)[0] for op in group.ops)
    if has_loops or not long:
        yield Schedule(None)
    if has_loops:
        yield Schedule(None, outer_lanes=True)
    yield from map(Schedule, reversed(long[:-1]))


def _may_merge(group: Group) -> bool:
    is_dense = not (frames.setting().batch or any(x.order for x in group.layouts.values()))
    has_matrices = any(instances.of(op) for op in group.ops if not isinstance(op, Loop))
    return is_dense and not has_matrices


def is_flat(group: Group) -> bool:
    """Whether each element comes from the same one of each array."""
    others = (op for op in group.ops if not isinstance(op, Elementwise | Loop))
    return all(op.results[0].size == 1 or op.results[0].constant is not None for op in others)
