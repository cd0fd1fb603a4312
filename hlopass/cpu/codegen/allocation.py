"""A whole loop as a tree of steps, with a place in memory for each array.

Each block is cut into groups, as for kernels. An array's place is used again when its last reader
has run. An update of a small part is done in place, and a carry moves by an exchange of pointers.
"""

from __future__ import annotations

import collections
import dataclasses
import graphlib
import heapq
from collections.abc import Collection, Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...ir.handles import Op, Value
from ...ops import (
    DynamicSlice,
    DynamicUpdateSlice,
    Gather,
    Loop,
    Role,
    Scatter,
    Slice,
)
from . import frames, grouping, groups, support
from .groups import Group

# An update is done in place if the array has so many elements, and so many times the update's.
_MIN_UPDATED, _MIN_RATIO = 17, 5


@dataclasses.dataclass(eq=False)
class Slot:
    """A place for arrays of one type. A local one is small enough to end up in registers."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_local: bool = False
    number: int | None = None  # if it is one of the kernel's own buffers
    is_swapped: bool = False
    is_updated: bool = False
    is_only_written: bool = False
    is_by_columns: bool = False


class Run(NamedTuple):
    group: Group
    slots: list[Slot]  # for its inputs and then its outputs
    is_in_place: bool


class Copy(NamedTuple):
    source: Slot
    target: Slot


class Swap(NamedTuple):
    one: Slot
    other: Slot


class While(NamedTuple):
    test: list
    flag: Slot
    body: list
    trip_count: int | None


class Case(NamedTuple):
    selector: Slot
    branches: list[list]


Step = Run | Copy | Swap | While | Case


def is_in_place(op: Op | None) -> bool:
    if not isinstance(op, DynamicUpdateSlice | Scatter):
        return False
    if isinstance(op, Scatter):
        count = sum(size > 1 for size, role in op.indexing.dims if role is Role.REDUCED)
        if groups.is_pushed(op) or (count and not {*op.indexed_axes} <= {*op.collapsed_axes}):
            return groups.is_pushed(op)
    part = op.updates if isinstance(op, Scatter) else op.operands[1]
    return op.result.size >= max(_MIN_UPDATED, _MIN_RATIO * part.size)


def plan(
    ops: Sequence[Op], arguments: Sequence[Value], alike: Container[Op]
) -> tuple[list[Step], list[Slot], list[Slot]]:
    """The steps of a function's block, and where they take its arguments and leave its results."""
    planner = _Planner(ops, alike)
    given = [Slot(value.shape, value.dtype, number=k) for k, value in enumerate(arguments)]
    planner.slots |= zip(arguments, given, strict=True)
    steps, results = _Block(planner, ops, ()).finish(ops[-1].operands)
    return steps, given, results


class _Planner:
    def __init__(self, ops: Iterable[Op], alike: Container[Op]) -> None:
        self.alike, self.slots, self.busy = alike, dict[Value, Slot](), set[Slot]()
        self._pool = collections.defaultdict[object, list[Slot]](list)
        self._same: dict[Value, Value] = {}
        for op in (inner for outer in ops for inner in outer.walk()):
            if isinstance(op, support.ALIASES):
                self._same |= zip(op.results, op.operands, strict=True)
            elif isinstance(op, Loop) and support.is_control(op):
                for c in (carry for carry in op.carries if carry.is_invariant):
                    self._same |= dict.fromkeys((c.tested, c.before, c.result), c.start)

    def root(self, value: Value) -> Value:
        """What it is only another name for."""
        while value in self._same:
            value = self._same[value]
        return value

    def slot(self, value: Value) -> Slot:
        return self.slots[self.root(value)]

    def fresh(self, like: Value | Slot) -> Slot:
        is_local, pool = not frames.frame(like.shape), self._pool[like.shape, like.dtype]
        slot = next((slot for slot in pool if slot not in self.busy), None)
        if slot is None:
            slot = Slot(like.shape, like.dtype, is_local)
            pool += [] if is_local else [slot]
        self.busy.add(slot)
        return slot


class _Block:
    """It may overwrite the `owned` values from outside, and those that it computes."""

    def __init__(self, planner: _Planner, ops: Sequence[Op], owned: Iterable[Value]) -> None:
        self.planner, self.end, self.owned = planner, ops[-1], {*owned}
        self.ops = [op for op in ops[:-1] if not support.is_empty(op)]
        empty = (value for op in ops[:-1] if support.is_empty(op) for value in op.results)
        planner.slots |= {value: planner.fresh(value) for value in empty}
        self.steps: list[Step] = []
        self.unread = collections.Counter[Value]()

    def finish(
        self, results: Sequence[Value], targets: Sequence[Slot] | None = None
    ) -> tuple[list[Step], list[Slot]]:
        """The results get slots that nothing else has: `targets`, if they are given."""
        parts = self._parts(results)
        self.unread.update(value for part in parts for value in self._reads(part))
        self.unread.update(map(self.planner.root, results))
        self._release(list(self.owned), 0)
        for part in self._ordered(parts):
            if isinstance(part, Group):
                self._run(part)
            else:
                self._loop(part) if isinstance(part, Loop) else self._case(part)
        slots = [self._take(self.planner.root(value)) for value in results]
        if targets is not None:
            self._move(slots, targets)
        return self.steps, slots if targets is None else list(targets)

    # What there is to do, and in which order

    def _parts(self, results: Sequence[Value]) -> list[Group | Op]:
        control = {op: None for op in self.ops if support.is_control(op)}
        updates = {op: None for op in self.ops if is_in_place(op)}
        tables = {self.planner.root(op.operands[0]) for op in updates}
        reading = (op for op in self.ops if isinstance(op, DynamicSlice | Gather | Slice))
        # These must not wait in a larger group until their array has been updated.
        picks = [op for op in reading if self.planner.root(op.operands[0]) in tables]
        held = {*self.ops} - {*control, *updates, *picks}
        found = grouping.partition((*self.ops, self.end), held, self.planner.alike, lambda _: True)
        parts: list[Group | Op] = [*found, *(op for op in control if op.blocks)]
        views = held - {value.owner for group in found for value in group.outputs}
        parts += (_with_views(op, views - {op.operands[0].owner}) for op in (*updates, *picks))
        wanted = (*map(self.planner.root, results), *(v for p in parts for v in self._reads(p)))
        pending = dict.fromkeys(value.owner for value in wanted if value.owner in views)
        return parts + [_with_views(op, views) for op in pending if op]

    def _reads(self, part: Group | Op) -> list[Value]:
        if isinstance(part, Group):
            return list(map(self.planner.root, part.inputs))
        given = part.operands
        if isinstance(part, Loop):
            unread = _only_written(part)
            given = tuple(c.start for c in part.carries if c.result not in unread)
        return list(map(self.planner.root, (*given, *part.captures)))

    def _ordered(self, parts: list[Group | Op]) -> Iterable[Group | Op]:
        """What may overwrite an array goes as late as it can, after that array's readers."""
        makers = {value: k for k, part in enumerate(parts) for value in _results(part)}
        needs = ({makers[v] for v in self._reads(part) if v in makers} for part in parts)
        sorter, ready = graphlib.TopologicalSorter(dict(enumerate(needs))), list[tuple]()
        places = {op: place for place, op in enumerate(self.ops)}
        sorter.prepare()
        while sorter.is_active():
            for k in sorter.get_ready():
                last = parts[k].outputs[-1].owner if isinstance(parts[k], Group) else parts[k]  # type: ignore[union-attr]
                overwrites = isinstance(parts[k], Op) or is_in_place(last)  # type: ignore[arg-type]
                heapq.heappush(ready, (overwrites, places[last], k))  # type: ignore[index]
            yield parts[k := heapq.heappop(ready)[-1]]
            sorter.done(k)

    # Slots

    def _take(self, value: Value) -> Slot:
        """Reads it, to change it. It is copied unless this was the last read."""
        self.unread[value] -= 1
        if value in self.owned and not self.unread[value]:
            self.owned.remove(value)
            return self.planner.slots[value]
        self.steps.append(Copy(self.planner.slots[value], slot := self.planner.fresh(value)))
        return slot

    def _release(self, values: Iterable[Value], reads: int = 1) -> None:
        for value in values:
            self.unread[value] -= reads
            if value in self.owned and not self.unread[value]:
                self.owned.remove(value)
                self.planner.busy.remove(self.planner.slots[value])

    def _define(self, values: Sequence[Value], slots: Sequence[Slot]) -> None:
        self.planner.slots |= zip(values, slots, strict=True)
        self.owned.update(values)
        self._release(values, 0)

    def _move(self, slots: list[Slot], targets: Sequence[Slot]) -> None:
        """All at once. A target that is not among the slots holds nothing that is needed."""
        self.planner.busy.difference_update(slots)
        for k, target in enumerate(targets):
            if (slot := slots[k]) is target:
                continue
            if slot.is_local and target not in slots[k:]:
                self.steps.append(Copy(slot, target))
                continue
            self.steps.append(Swap(slot, target))
            slot.is_swapped = target.is_swapped = True
            slots[k:] = (slot if other is target else other for other in slots[k:])
        self.planner.busy.update(targets)

    # Steps

    def _run(self, group: Group) -> None:
        reads, op = self._reads(group), group.outputs[0].owner
        inputs = [self.planner.slots[value] for value in reads]
        if op is not None and is_in_place(op):
            table = self.planner.root(op.operands[0])
            is_read_too = sum(other.operands.count(op.operands[0]) for other in group.ops) > 1
            reads += [table] * is_read_too
            self.unread[table] += is_read_too
            outputs = [self._take(table)]
            outputs[0].is_updated = True
            reads.remove(table)
        else:
            outputs = list(map(self.planner.fresh, group.outputs))
        self.steps.append(Run(group, [*inputs, *outputs], is_in_place(op)))
        self._release(reads)
        self._define(group.outputs, outputs)

    def _loop(self, loop: Loop) -> None:
        planner, unread, reads = self.planner, _only_written(loop), self._reads(loop)
        carries, slots = [carry for carry in loop.carries if not carry.is_invariant], []
        for carry in carries:
            if carry.result in unread:
                slots.append(Slot(carry.start.shape, carry.start.dtype, is_only_written=True))
                planner.busy.add(slots[-1])
            else:
                slots.append(self._take(start := planner.root(carry.start)))
                reads.remove(start)
            planner.slots[carry.tested] = planner.slots[carry.before] = slots[-1]
        condition = loop.blocks[0]
        test, (flag,) = _Block(planner, condition, ()).finish(condition[-1].operands)
        block = _Block(planner, loop.body, (carry.before for carry in carries))
        body, _ = block.finish([carry.after for carry in carries], slots)
        self.steps.append(While(test, flag, body, loop.trip_count))
        self._release(reads)
        self._define([carry.result for carry in carries], slots)

    def _case(self, op: Op) -> None:
        planner, reads = self.planner, collections.Counter(self._reads(op))
        dying = [v for v, count in reads.items() if v in self.owned and self.unread[v] == count]
        busy, slots, branches = set(planner.busy), None, []
        for ops in op.blocks:
            planner.busy = set(busy)
            steps, slots = _Block(planner, ops, dying).finish(ops[-1].operands, slots)
            branches.append(steps)
        self.steps.append(Case(planner.slot(op.operands[0]), branches))
        self.owned.difference_update(dying)
        self._release(reads.elements())
        self._define(op.results, slots or ())


def _results(part: Group | Op) -> Sequence[Value]:
    return part.outputs if isinstance(part, Group) else part.results


def _only_written(loop: Loop) -> set[Value]:
    """The results of which each step writes a row, so that it does not matter how they start."""
    return {carry.result for carry in loop.stacked if is_in_place(carry.after.owner)}


def _with_views(op: Op, views: Collection[Op | None]) -> Group:
    """With the ops before it that no group stores, as they only move elements about."""
    found: dict[Op, None] = {}

    def add(op: Op) -> None:
        for owner in (value.owner for value in op.operands):
            if owner is not None and owner in views and owner not in found:
                add(owner)
        found[op] = None

    add(op)
    return Group(found, op.results)
