"""Cuts the ops of a block into groups, each of which can be one kernel.

It goes from the last op to the first, and follows the places at which each is read. An op is
computed inside each group that reads it, unless repeating it would cost more than storing it. Then
it is an output of a group. Every path from one group to another goes down in level, so joining the
outputs of one level and frame makes no cycle.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Sequence
from typing import Any

from ...analysis.connected import components
from ...ir.handles import Op, Value
from ...ops import (
    Broadcast,
    Constant,
    Convolution,
    Dot,
    Elementwise,
    Iota,
    Loop,
    Reshape,
    Scatter,
    Transpose,
)
from .. import fusion
from . import dtypes, frames, groups, indices, instances, lowering, schedules, weights
from .groups import Group
from .indices import Affine, Atom, Counter, Place, Position
from .weights import is_trivial

# Storing an element and loading it again: from the cache, and beyond so many bytes from memory.
_CACHED, _UNCACHED, _CACHE_BYTES = 16, 24, 2 << 20
_SMALL = 1024  # elements, which cost nothing to store
_MAX_INSTRUCTIONS, _MAX_PLACES = 6000, 32
# In plain ops: for an element that is computed one at a time, and for a tiny array in each reader.
_MAX_OUT_OF_LANES, _MAX_REPEATED = 6, 64


@dataclasses.dataclass(eq=False)
class _Unit:
    """The outputs of one level and frame, and all that they compute."""

    level: int
    frame: tuple[int, ...]
    kind: Hashable  # None, unless nothing in it may read its outputs
    roots: list[Op] = dataclasses.field(default_factory=list)
    ops: list[Op] = dataclasses.field(default_factory=list)
    instructions: int = 0


def partition(
    ops: Sequence[Op], held: Container[Op], alike: Container[Op], is_pure: Callable[[Op], bool]
) -> list[Group]:
    """Of a whole block. Groups have only `held` ops. Those in `alike` have copies elsewhere, and
    are rounded as they are written; a long sum among them is a group of its own."""
    planner = _Planner(ops, held, alike)
    last_effect = 0
    for op in reversed(ops):
        if op in held:
            planner.visit(op)
        elif op.results and is_pure(op):
            planner.leave(op)
        else:
            last_effect = planner.leave(op, last_effect)
    roots = {op for unit in planner.units.values() for op in unit.roots}
    free = [op for op in ops if op in held and op not in alike]
    unrounded = {op for op in free if op not in roots and _may_stay_unrounded(op, alike)}
    unrounded -= {op for op in unrounded if _yields_to_a_carry(op, unrounded)}
    by_constant = set(filter(_is_by_constant, free))
    return [
        Group(own, outputs, unrounded & own.keys(), by_constant & own.keys())
        for unit in reversed(planner.units.values())
        for own, outputs in _connected(unit)
    ]


class _Planner:
    def __init__(self, ops: Sequence[Op], held: Container[Op], alike: Container[Op]) -> None:
        self.units: dict[Hashable, _Unit] = {}
        self._alike, self._instances = alike, functools.cache(instances.of)
        self._each = functools.cache(weights.instructions)
        self._reads: dict[Op | None, dict[_Unit, set[Place]]] = collections.defaultdict(dict)
        self._left: dict[Op | None, int] = {}  # the highest level of its readers outside kernels
        self._counters: dict[Hashable, Counter] = {}
        self._points: dict[Counter, int] = {}  # how often a loop's body runs
        self._work: dict[Op | None, float] = {}  # its own, and its share of all that it needs
        shares: dict[Value, float] = {}
        for op in (op for op in ops if op in held):
            needed = sum(shares.get(value, 0) for value in dict.fromkeys(op.operands))
            self._work[op] = weights.work(op) + needed
            for value in op.results:
                if (users := value.users) and all(user in held for user in users):
                    shares[value] = self._work[op] / len(users)

    def leave(self, op: Op, least: int = 0, has_read: bool = True) -> int:
        """To XLA. Returns its level."""
        above = (unit.level + 1 for unit in self._reads[op] if has_read)
        level = max(least, self._left.get(op, 0), *above)
        self._store((*op.operands, *(op.captures if op.blocks else ())), level)
        return level

    def _store(self, values: Iterable[Value], level: int) -> None:
        for value in values:
            self._left[value.owner] = max(level, self._left.get(value.owner, 0))

    def visit(self, op: Any) -> None:
        reads, is_root = dict(self._reads[op]), op in self._left
        if is_root and _is_free_for_xla(op):
            self.leave(op, has_read=False)
            is_root = False
        if is_trivial(op):
            inside = [self._root(op, {})] if is_root else []
        elif is_root or (reads and self._is_cut(op, reads)):
            inside, reads = [self._root(op, reads)], {}
        else:
            inside = []
        for unit in inside:
            reads[unit] = {*reads.get(unit, ()), self._own_place(unit, op)}
        stored = self._stored_operands(op) if reads else ()
        for unit, places in reads.items():
            unit.ops.append(op)
            unit.instructions += self._instructions(op, places)
            self._store(stored, unit.level)
            for place in list(places)[: 2 * _MAX_PLACES]:
                for value, read in self._operand_places(op, place):
                    if value not in stored:
                        own = self._reads[value.owner].setdefault(unit, set())
                        own.add(self._of_main(value, read))

    def _stored_operands(self, op: Op) -> Collection[Value]:
        if isinstance(op, Loop):
            return {*instances.tables(op)} & {*groups.reads(op)}
        if instances.is_long_sort(op):
            return [value for value in op.operands if not _is_counting(value)]
        return op.operands if self._is_apart(op) else ()

    def _is_apart(self, op: Op) -> bool:
        return op in self._alike and groups.is_ordered_by_context(op)

    def _kind(self, op: Op) -> Hashable:
        """None, unless it must be an output."""
        if groups.writes_its_own_result(op) or self._is_apart(op):
            return op
        return schedules.split_kind(op) if schedules.is_split(op) else None

    def _instructions(self, op: Op, places: Iterable[Place]) -> int:
        return sum(map(_copies, places)) * self._each(op)

    def _root(self, op: Any, reads: dict[_Unit, set[Place]]) -> _Unit:
        frame, found = frames.frame(instances.main(op).shape), self._instances(op)
        kind = op if found and not found.is_aligned else self._kind(op)
        levels = [self._left[op] + 1] if op in self._left else []
        for unit, places in reads.items():
            is_like = kind is None and unit.kind is None and unit.frame == frame
            fits = unit.instructions + self._instructions(op, places) <= _MAX_INSTRUCTIONS
            is_own = is_like and fits and places == {self._own_place(unit, op)}
            levels.append(unit.level + (not is_own))
        key = max(levels), frame, kind
        if key not in self.units:
            self.units[key] = _Unit(*key)
        self.units[key].roots.append(op)
        return self.units[key]

    def _is_cut(self, op: Any, reads: dict[_Unit, set[Place]]) -> bool:
        result, places = instances.main(op), [place for own in reads.values() for place in own]
        kinds = {atom.kind for place in places for atom in _atoms(place)}
        if self._kind(op) is not None or kinds & {"//", "%"} or len(places) > _MAX_PLACES:
            return True
        if groups.is_ordered_by_context(op) and (len(places) > 1 or kinds):
            return True
        if any(
            u.instructions + self._instructions(op, own) > _MAX_INSTRUCTIONS
            for u, own in reads.items()
        ):
            return True
        repeats = sum(map(self._evaluations, places)) / result.size - 1
        rounds = result.is_inexact and op.name not in {*fusion.EXACT, "stablehlo.convert"}
        if result.size < _SMALL and rounds and len(reads) > 1:  # which leaves its readers apart
            return True
        is_heavy = self._work[op] > result.size * _MAX_OUT_OF_LANES
        if is_heavy and not self._instances(op) and _leaves_lanes(result, reads):
            return True
        if not any(counter.depth >= 0 for place in places for counter in indices.counters(place)):
            return len(reads) > 1 and self._work[op] > _MAX_REPEATED
        is_cached = result.size * result.dtype.itemsize <= _CACHE_BYTES
        return repeats * self._work[op] > result.size * (_CACHED if is_cached else _UNCACHED)

    def _evaluations(self, place: Place) -> int:
        return self._runs(place) * _copies(place)

    def _runs(self, place: Iterable[Position]) -> int:
        return max((self._points.get(counter, 1) for counter in indices.counters(place)), default=1)

    def _counter(self, name: Hashable, length: int, outer_runs: int | None) -> Position:
        """It is unrolled if it has no loops around it to count."""
        key = name, length, outer_runs
        if key not in self._counters:
            self._counters[key] = counter = Counter(0, length - 1, -(outer_runs is None))
            self._points[counter] = 1 if outer_runs is None else outer_runs * length
        return self._counters[key].position

    def _own_place(self, unit: _Unit, op: Op) -> Place:
        value = instances.main(op)
        looped = frames.looped_axes(value.shape)
        outer = {axis: math.prod(unit.frame[:k]) for k, axis in enumerate(looped)}
        names = {axis: ("loop", k) for k, axis in enumerate(looped)}
        own = (self._counter(names.get(a, a), n, outer.get(a)) for a, n in enumerate(value.shape))
        return self._of_main(value, tuple(own))

    def _of_main(self, value: Value, place: Place) -> Place:
        """Of an op that is done whole, all of the instance is computed."""
        op = value.owner
        if op not in self._work or (found := self._instances(op)) is None:
            return place
        at = dict(zip(found.results[value], place, strict=True))
        return self._at(at, range(found.main.ndim), found.main.shape)

    def _at(self, at: dict[Any, Position], axes: Iterable[Any], shape: tuple[int, ...]) -> Place:
        return tuple(
            at[axis] if axis is not None and axis in at else self._counter(k, n, None)
            for k, (axis, n) in enumerate(zip(axes, shape, strict=True))
        )

    def _operand_places(self, op: Any, place: Place) -> Iterator[tuple[Value, Place]]:
        if not all(value.size for value in op.operands):
            yield from ((value, ()) for value in op.operands if not value.ndim)
            return
        if isinstance(op, Elementwise) or groups.is_running_total(op):
            yield from ((value, place if value.ndim else ()) for value in op.operands)
            return
        if whole := self._instances(op):
            own_place = dict(enumerate(place))
            yield from ((x, self._at(own_place, axes, x.shape)) for x, axes in whole.reads)
            return
        indexing, point = op.indexing, lowering.point_of(op, place)
        looped = groups.inner_dims(op)[0]
        if is_pushed := groups.is_pushed(op):
            point, looped = {}, list(frames.looped_axes(op.updates.shape))
        for dim in (dim for dim in range(len(indexing.dims)) if dim not in point):
            runs = self._runs(point.values()) if dim in looped else None
            point[dim] = self._counter(
                ("inner", dim * (runs is None)), indexing.dims[dim].size, runs
            )
        for number, (value, own) in enumerate(zip(op.operands, indexing.operands, strict=True)):
            found = []
            for axis, index in enumerate(own):
                position = lowering.reshaped(index, lowering.unspaced(index, point))
                if index.lookup is not None and not frames.is_chosen(value.shape, axis):
                    at = tuple(lowering.unspaced(part, point) for part in index.lookup.at)
                    position += indices.datum((op, at), 0, 1, indices.counters(at))
                found.append(position)
            is_table = is_pushed and not number
            yield value, place if is_table else self._normal(found, value.shape)

    def _normal(self, place: Sequence[Position], shape: tuple[int, ...]) -> Place:
        """A short axis counts as read in full, and the two parts of a roll as one read."""
        found, looped = [], frames.looped_axes(shape)
        for axis, (position, length) in enumerate(zip(place, shape, strict=True)):
            if isinstance(position, Affine) and any(c.depth >= 0 for c in position.counters):
                position = Affine(position.terms, position.offset % length)
            elif axis not in looped:
                position = self._counter(axis, length, None)
            found.append(position)
        return tuple(found)


def _atoms(place: Place) -> Iterator[Atom]:
    terms = (term for position in place if isinstance(position, Affine) for term in position.terms)
    return (atom for atom, _ in terms if isinstance(atom, Atom))


def _copies(place: Place) -> int:
    return math.prod(counter.length for counter in indices.counters(place) if counter.depth < 0)


def _leaves_lanes(value: Value, reads: dict[_Unit, set[Place]]) -> bool:
    """Whether a reader would compute it one element at a time, where it could fill lanes."""
    long = [a for a in frames.looped_axes(value.shape) if value.shape[a] >= frames.MIN_LANES]
    if not long:
        return False
    if any(isinstance(unit.kind, Scatter) and not _has_lanes(unit.kind, value) for unit in reads):
        return True
    along = (indices.counters(place[long[-1] :][:1]) for own in reads.values() for place in own)
    return any(found and all(counter.depth < 0 for counter in found) for found in along)


def _has_lanes(op: Scatter, value: Value) -> bool:
    """For a value on the way to it."""
    shape = op.updates.shape
    is_wide = len(shape) - 1 in op.window_axes and shape[-1] >= frames.MIN_LANES
    return value.shape == op.table.shape or (is_wide and value.shape[-1] == shape[-1])


def _is_counting(value: Value) -> bool:
    op = value.owner
    return _is_counting(op.operands[0]) if isinstance(op, Broadcast) else isinstance(op, Iota)


def _is_free_for_xla(op: Op) -> bool:
    if isinstance(op, Transpose):
        return all(isinstance(user, Dot | Convolution) for user in op.result.users)
    return isinstance(op, Reshape | Broadcast | Constant | Iota) or weights.is_a_number(op)


def _connected(unit: _Unit) -> Iterator[tuple[dict[Op, None], list[Value]]]:
    """The parts of a unit that share work, or an input as large as its frame."""
    ops = dict.fromkeys(reversed(unit.ops))
    links, points = list[tuple[Op, Any]](), math.prod(unit.frame)
    source: dict[Value, Any] = {}  # what is worth sharing of each value
    for op in ops:
        shared = [
            source.get(value) if value.owner in ops else value if value.size >= points else None
            for value in groups.reads(op)
        ]
        shared = [x for x in shared if x is not None]
        links += ((op, x) for x in shared)
        source |= dict.fromkeys(op.results, op if shared or not is_trivial(op) else None)
    order = {op: number for number, op in enumerate(ops)}
    for roots in components(reversed(unit.roots), links):
        needed, pending = set(roots), list(roots)
        while pending:
            owners = (value.owner for value in groups.reads(pending.pop()))
            pending += (new := {op for op in owners if op and op in ops and op not in needed})
            needed |= new
        outputs = [value for root in roots for value in root.results if value.users]
        yield dict.fromkeys(sorted(needed, key=order.__getitem__)), outputs


def _may_stay_unrounded(op: Op, alike: Container[Op]) -> bool:
    """With one reader, nothing else can tell."""
    value = op.results[0]
    if not (isinstance(op, Elementwise) and value.is_inexact and (user := value.only_user)):
        return False
    if user in alike or user.operands.count(value) > 1:
        return False
    if _is_product(op) and any(map(_may_cancel, _subtrahends(user, value))):
        return False
    if value.dtype in dtypes.NARROW:
        is_arithmetic = isinstance(user, Elementwise) and user.name not in fusion.EXACT
        is_float = user.results[0].is_inexact
        return is_arithmetic and is_float and op.name != "stablehlo.convert"
    return _is_product(op) and fusion.is_wide(value) and user.name in fusion.SUMS


def _yields_to_a_carry(op: Op, unrounded: Container[Op | None]) -> bool:
    """Of two products in a sum, fusing the one of a loop's carry shortens what each step awaits."""

    def is_of_a_carry(product: Op | None) -> bool:
        is_fused = product in unrounded and _is_product(product)
        return is_fused and product is not None and any(not x.owner for x in product.operands)

    is_in_step = isinstance(op.parent, Loop) and _is_product(op) and not is_of_a_carry(op)
    return is_in_step and any(is_of_a_carry(x.owner) for x in op.result.users[0].operands)


def _is_product(op: Op | None) -> bool:
    return op is not None and op.name in ("stablehlo.multiply", "chlo.square")


def _subtrahends(user: Op, value: Value) -> list[Value]:
    """What the value is compared with, if its user takes a difference."""
    others = [other for other in user.operands if other is not value]
    if user.name == "stablehlo.subtract":
        return others
    negations = (other.owner for other in others if user.name == "stablehlo.add")
    return [op.operands[0] for op in negations if op and op.name == "stablehlo.negate"]


def _may_cancel(other: Value) -> bool:
    """`a * b - b * a` is 0 only if both products are rounded."""
    return _is_product(groups.origin(other).owner)


def _is_by_constant(op: Op) -> bool:
    is_named = op.name in ("stablehlo.divide", "stablehlo.power")
    return is_named and op.result.is_inexact and op.operands[1].constant is not None
