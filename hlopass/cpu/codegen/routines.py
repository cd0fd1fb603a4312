"""A whole loop as one kernel: its groups as nests, and the tiles of its batch as tasks."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...analysis import batching
from ...ir.handles import Op, Value
from ...ir.kinds import CONTROL_FLOW
from ...ops import Dot, DynamicSlice, DynamicUpdateSlice, Function, Gather, Loop, Scatter
from . import allocation, costs, frames, groups, instances, nesting, weights
from .addresses import Buffer
from .allocation import Case, Copy, Run, Slot, Swap, While
from .nests import Kernel

SCHEDULE, NESTED = "a whole loop", "a whole loop, inside another"
USUAL_STEPS = 16
_PICKS = DynamicSlice | DynamicUpdateSlice | Gather | Scatter
LINE = 64  # bytes, of the cache
# A tile's arrays are on its thread's stack. They should fit the first cache, and must fit this.
_TILE_BYTES, _MAX_TILE_BYTES = 32 << 10, 192 << 10
# A tile that runs until its slowest instance ends is best short. Other tiles read rows of a
# scan's inputs, and those are best long.
_MIN_TILE, _MIN_LONG_TILE, _MAX_TILE = 16, 64, 1024


class Call(NamedTuple):
    """`slots` has the kernel's buffers, its scratch too."""

    kernel: Kernel
    slots: list[Slot]


@dataclasses.dataclass
class Routine:
    """Each task is a tile of `setting.tile` instances, if there is a batch. The last steps back."""

    steps: list[Any]
    layouts: dict[Slot, Buffer]
    setting: frames.Setting
    is_nested: bool

    @property
    def task_count(self) -> int:
        _, batch, tile = self.setting
        return -(-batch // tile) if batch else 1

    @property
    def offsets(self) -> tuple[dict[Slot, int], int]:
        """Of the arrays that are neither local nor the kernel's own, and their total size. A line
        between them keeps equal sizes from competing for the same places in the cache."""
        found, size = {}, 0
        for slot, layout in self.layouts.items():
            if slot.number is None and not slot.is_local:
                found[slot], size = size, size + (layout.bytes // LINE + 2) * LINE
        return found, size

    @property
    def scratch(self) -> list[Buffer]:
        size = 0 if self.setting.batch else self.offsets[1]
        return [Buffer((size,), np.dtype("uint8"))] if size else []

    @property
    def nanoseconds(self) -> float:
        return self.task_count * _nanoseconds(self.steps)

    def __str__(self) -> str:
        _, batch, tile = self.setting
        head = f"{self.task_count} tiles of {tile} of {batch} instances" if batch else "1 task"
        return "\n".join([f"{head}, with {self.offsets[1]} bytes", *_lines(self.steps, "  ")])


def inside(ops: Iterable[Op]) -> Iterator[Op]:
    """These, and those in their loops and branches."""
    for op in ops:
        yield op
        for block in op.blocks if op.name in CONTROL_FLOW else ():
            yield from inside(block)


def batch_of(ops: Sequence[Op]) -> int:
    """The length of the axes that can be cut into tiles, or 0."""
    if any(op.attr(groups.REPEATED) for op in ops if groups.is_ordered_by_context(op)):
        return 0
    if any(map(instances.is_long_sort, ops)):  # its scratch has no place on a stack
        return 0
    batch = max((n for n in batching.batch_lengths(ops) if n >= 2 * _MIN_TILE), default=0)
    work = collections.Counter[bool]()
    for op in (op for op in ops if op.results and op.name not in CONTROL_FLOW):
        work[any(batch in value.shape for value in (*op.operands, *op.results))] += weights.work(op)
    return batch if work[False] * batch <= work[True] * _MIN_LONG_TILE else 0  # each tile does that


def of(function: Function, is_nested: bool) -> Routine:
    """Declines if one of its groups is too large."""
    block = function.blocks[0]
    ops = list(inside(block))
    alike = {op for op in ops if op.attr(groups.REPEATED)}
    batch = batch_of(ops)
    with frames.using(frames.Setting(True, batch, batch)):
        steps, given, results = allocation.plan(block, function.arguments, alike)
        for slot, is_by_columns in _reread(steps, given, alike).items():
            steps.insert(0, Copy(dataclasses.replace(slot), slot))
            slot.number, slot.is_by_columns = None, is_by_columns
    shared = {slot for slot in results if _may_be_an_output(slot, True)}
    own = {s for step in _walk(steps) for s in _own_slots(step) if s.number is None} - shared
    waits = any(batching.waiting_for_all(op) for op in ops if isinstance(op, Loop))
    tile = _tile(own, batch, waits)
    setting = frames.Setting(True, batch * bool(tile), tile)
    with frames.using(setting):
        for number, slot in enumerate(results, len(given)):
            if _may_be_an_output(slot, bool(tile)):
                slot.number = number
            else:
                steps.append(Copy(slot, Slot(slot.shape, slot.dtype, number=number)))
        builder = _Builder(alike)
        return Routine(builder.steps(steps), builder.layouts, setting, is_nested)


def _reread(steps: list[Any], given: list[Slot], alike: set[Op]) -> dict[Slot, bool]:
    """The inputs of which each step reads all, and which are worth a copy in a better order; and
    for each whether that is by columns."""
    whole, fixed, by_columns = set[Slot](), set[Slot](), set[Slot]()
    for run in (run for run in _walk(steps) if isinstance(run, Run)):
        for value, slot in zip(run.group.inputs, run.slots, strict=False):
            for op in (op for op in value.users if op in run.group.ops):
                if op in alike and groups.is_ordered_by_context(op):
                    fixed.add(slot)
                elif isinstance(op, Dot) and _sums_its_rows(op, value):
                    by_columns.add(slot)
                elif _planar(slot.shape) and not isinstance(op, _PICKS):
                    whole.add(slot)
    return {slot: slot in by_columns for slot in given if slot in (whole | by_columns) - fixed}


def _sums_its_rows(op: Dot, matrix: Value) -> bool:
    """Whether it is the matrix times a vector. By columns, no sum has to go across the lanes."""
    side = op.operands.index(matrix)
    is_long = matrix.ndim == 2 and matrix.shape[0] >= frames.MIN_LANES
    return is_long and op.axes[side] == ((), (0,), (1,)) and op.sizes[2 - side] == 1


def _may_be_an_output(slot: Slot, is_tiled: bool) -> bool:
    """Tiles may overlap, so they share nothing that they read."""
    if slot.is_local or slot.is_swapped or slot.number is not None:
        return False
    return slot.is_only_written or (not is_tiled and (slot.is_updated or not _planar(slot.shape)))


def _tile(slots: Iterable[Slot], batch: int, waits: bool) -> int:
    """0 if none fits."""
    if not batch:
        return 0
    sizes = [(batch in slot.shape, math.prod(slot.shape) * slot.dtype.itemsize) for slot in slots]
    each = max(1, sum(size for is_cut, size in sizes if is_cut) // batch)
    room = _MAX_TILE_BYTES - sum(size for is_cut, size in sizes if not is_cut)
    wanted = _MIN_TILE if waits else min(max(_TILE_BYTES // each, _MIN_LONG_TILE), _MAX_TILE)
    longest = min(wanted, room // each) // _MIN_TILE * _MIN_TILE
    if longest < _MIN_TILE:
        return 0
    pairs = -(-batch // (2 * longest))  # so that two threads get as many
    return max(_MIN_TILE, -(-batch // (2 * pairs * frames.MIN_LANES)) * frames.MIN_LANES)


def _planar(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The unrolled axes first, if that puts the lanes side by side."""
    looped = frames.looped_axes(shape)
    if (
        not looped
        or shape[looped[-1]] < frames.MIN_LANES
        or math.prod(shape[looped[-1] + 1 :]) == 1
    ):
        return ()
    return *(axis for axis in range(len(shape)) if axis not in looped), *looped


class _Builder:
    def __init__(self, alike: set[Op]) -> None:
        self.alike, self.layouts = alike, dict[Slot, Buffer]()

    def layout(self, slot: Slot) -> Buffer:
        if slot not in self.layouts:
            seen, is_given = tuple(map(frames.span, slot.shape)), slot.number is not None
            order, extents = ((), slot.shape) if is_given else (_planar(slot.shape), ())
            order, extents = (1, 0) if slot.is_by_columns else order, extents * (extents != seen)
            self.layouts[slot] = Buffer(seen, slot.dtype, order=order, extents=extents)
        return self.layouts[slot]

    def steps(self, steps: Iterable[allocation.Step]) -> list[Any]:
        return list(map(self.step, steps))

    def step(self, step: allocation.Step) -> Any:
        layouts = list(map(self.layout, _own_slots(step)))
        match step:
            case Run():
                return self.call(self.kernel(step, layouts), step.slots)
            case Copy() if layouts[0].order != layouts[1].order or any(x.extents for x in layouts):
                return self.call(nesting.copying(*layouts), list(step))
            case While():
                return step._replace(test=self.steps(step.test), body=self.steps(step.body))
            case Case():
                return step._replace(branches=list(map(self.steps, step.branches)))
        return step

    def kernel(self, run: Run, layouts: list[Buffer]) -> Kernel:
        values = *run.group.inputs, *run.group.outputs
        group = dataclasses.replace(run.group, layouts=dict(zip(values, layouts, strict=True)))
        if run.is_in_place:
            return nesting.in_place(group)
        op = group.outputs[0].owner
        if op in self.alike and groups.is_ordered_by_context(op):
            with frames.using(frames.Setting()):  # as for its copy outside the loop
                return nesting.kernel(group, costs.best(run.group).schedule)
        return costs.best(group).kernel

    def call(self, kernel: Kernel, slots: list[Slot]) -> Call:
        scratch = {Slot(buffer.shape, buffer.dtype): buffer for buffer in kernel.scratch}
        self.layouts |= scratch
        return Call(kernel, [*slots, *scratch])


def _walk(steps: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        yield step
        inner = (step.test, step.body) if isinstance(step, While) else getattr(step, "branches", ())
        for block in inner:
            yield from _walk(block)


def _own_slots(step: Any) -> list[Slot]:
    return step.slots if isinstance(step, Run) else [x for x in step if isinstance(x, Slot)]


def _nanoseconds(steps: Iterable[Any]) -> float:
    total = 0.0
    for step in steps:
        if isinstance(step, Call):
            total += sum(costs.estimate(nest).nanoseconds for nest in step.kernel.nests)
        elif isinstance(step, While):
            total += (step.trip_count or USUAL_STEPS) * _nanoseconds([*step.test, *step.body])
        elif isinstance(step, Case):
            total += max(map(_nanoseconds, step.branches))
    return total


def _lines(steps: Iterable[Any], indent: str) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Call):
            yield from (indent + line for line in str(step.kernel).splitlines())
        elif isinstance(step, While):
            for head, block in (("while", step.test), ("do", step.body)):
                yield from (indent + head, *_lines(block, indent + "  "))
        elif isinstance(step, Case):
            for number, block in enumerate(step.branches):
                yield from (f"{indent}case {number}", *_lines(block, indent + "  "))
        elif not step[1].is_local:
            shape = " x ".join(map(str, step[0].shape)) or "1"
            yield f"{indent}{'swap' if isinstance(step, Swap) else 'copy'} {shape}"
