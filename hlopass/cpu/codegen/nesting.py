"""From a group and its schedule to nests of loops."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.handles import Value
from ...ops import DynamicUpdateSlice, Role, Scatter, Sort, Window
from . import dtypes, frames, groups, indices, instances, schedules, sorting
from .addresses import Buffer
from .dtypes import Scalar
from .frames import MIN_LANES
from .groups import Group
from .indices import Counter, Place
from .lowering import Lowering
from .nests import MAX_LANES, Kernel, Nest, Part, RadixSort, RunningTotal, Sweep
from .scalars import Budget, Graph, bits
from .schedules import TASKS, Schedule

MAX_NODES = 40_000


class _Target(NamedTuple):
    """`element(place)` goes to `start + place` in the buffer, for each place in `shape`. A start
    with more axes than that picks a part."""

    buffer: Buffer
    element: Callable[[Place], Scalar]
    shape: tuple[int, ...]
    looped: tuple[int, ...]
    start: Place = ()


def kernel(group: Group, schedule: Schedule, budget: Budget | None = None) -> Kernel:
    """Declines if it would be too large."""
    budget = budget or Budget(MAX_NODES)
    numbers = itertools.count(len(group.inputs))
    outputs = [group.buffer(value, next(numbers)) for value in group.outputs]
    owners: list[Any] = [value.owner for value in group.outputs]
    if instances.is_long_sort(owners[0]) and len({*owners}) == 1:
        return _sort(group, owners[0], outputs, numbers, budget)
    reread = schedules.reread(group) if schedule.is_planar else []
    copies = {v: Buffer(v.shape, v.dtype, next(numbers), order=_planar(v.shape)) for v in reread}
    copying = [_copy(Lowering(group, Graph(budget)), *pair) for pair in copies.items()]
    lowering = Lowering(group, Graph(budget), schedule.outer_lanes, copies)
    partials: list[Buffer] = []

    nests: list[Part]
    if len(owners) == 1 and groups.is_running_total(owners[0]):
        nests = _running(lowering, schedule, group, owners[0], outputs[0])
    elif len(owners) == 1 and groups.is_pushed(op := owners[0]):
        start = _nest(lowering, schedule, [_of_value(lowering, op.table, outputs[0], op.result)])
        nests = [start, _updates(lowering, op, outputs[0])]
    elif all(map(schedules.is_split, owners)) and len(set(map(schedules.split_kind, owners))) == 1:
        length, *inner = schedules.split_kind(owners[0])
        size = _block(length, TASKS, 1 if inner and not schedule.outer_lanes else MAX_LANES)
        block = Counter(0, (length - 1) // size, 0)
        partials = [
            Buffer((block.length, *x.shape), _wide(x.dtype), next(numbers)) for x in outputs
        ]
        parts = [
            _Target(
                partial,
                functools.partial(lowering.partial, op, blocks=(block, size)),
                op.result.shape,
                frames.looped_axes(op.result.shape),
                (block.position, *[0] * op.result.ndim),
            )
            for op, partial in zip(owners, partials, strict=True)
        ]
        rest = Lowering(group, Graph(budget), partials=dict(zip(owners, partials, strict=True)))
        nests = [_nest(lowering, schedule, parts, block), _whole(rest, schedule, group, outputs)]
    else:
        nests = [_whole(lowering, schedule, group, outputs)]
    return Kernel([*copying, *nests], [*copies.values(), *partials])


def in_place(group: Group) -> Kernel:
    """For a group that ends with an update. Its output already holds the old elements."""
    (result,), lowering = group.outputs, Lowering(group, Graph(Budget(MAX_NODES)))
    op, output = result.owner, group.buffer(result, len(group.inputs))
    if isinstance(op, Scatter):
        return Kernel([_updates(lowering, op, output)], [])
    assert isinstance(op, DynamicUpdateSlice)
    part = _of_value(lowering, op.operands[1], output, None)._replace(start=lowering.starts(op))
    return Kernel([_nest(lowering, _usual(part), [part])], [])


def copying(source: Buffer, target: Buffer) -> Kernel:
    """Between two layouts."""
    lowering = Lowering(Group((), ()), Graph(Budget(MAX_NODES)))
    load = functools.partial(lowering.addressing.load, dataclasses.replace(source, number=0))
    whole = _filling(dataclasses.replace(target, number=1), load)
    return Kernel([_nest(lowering, _usual(whole), [whole])], [])


def _filling(buffer: Buffer, element: Callable[[Place], Scalar]) -> _Target:
    return _Target(buffer, element, buffer.shape, frames.looped_axes(buffer.shape))


def _of_value(lowering: Lowering, value: Value, buffer: Buffer, output: Value | None) -> _Target:
    looped = schedules.looped(output) if output else frames.looped_axes(value.shape)
    shape = tuple(map(frames.span, value.shape))
    return _Target(buffer, functools.partial(lowering.element, value), shape, looped)


def _usual(target: _Target) -> Schedule:
    long = (k for k, axis in enumerate(target.looped) if target.shape[axis] >= MIN_LANES)
    return Schedule(max(long, default=None))


def _planar(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The last axis first, with any tiny ones before it."""
    first = len(shape) - 1
    while first > 1 and shape[first - 1] <= frames.TINY_AXIS:
        first -= 1
    return *range(first, len(shape)), *range(first)


def _copy(lowering: Lowering, value: Value, copy: Buffer) -> Nest:
    whole = _of_value(lowering, value, copy, None)
    return _nest(lowering, _usual(whole), [whole])


def _wide(dtype: np.dtype) -> np.dtype:
    return np.dtype("float32") if dtype in dtypes.NARROW else dtype


def _block(length: int, count: int, multiple: int) -> int:
    return -(-length // (count * multiple)) * multiple


def _whole(lowering: Lowering, schedule: Schedule, group: Group, outputs: list[Buffer]) -> Nest:
    pairs = zip(group.outputs, outputs, strict=True)
    return _nest(lowering, schedule, [_of_value(lowering, x, buffer, x) for x, buffer in pairs])


def _nest(
    lowering: Lowering, schedule: Schedule, targets: Sequence[_Target], block: Counter | None = None
) -> Nest:
    """`block` is one more loop that threads share."""
    first = targets[0]
    kept = len(first.shape) - schedule.merged
    lengths = [first.shape[axis] for axis in first.looped if axis < kept]
    lengths += [math.prod(first.shape[kept:])] * bool(schedule.merged)
    lanes = len(lengths) - 1 if schedule.merged else schedule.lanes
    loops = [Counter(0, length - 1, 0) for length in lengths]
    tasks = [counter for k, counter in enumerate(loops) if k != lanes] + ([block] if block else [])

    def sweep(*inner: Counter) -> Sweep:
        positions = [(inner[0] if k == lanes else c).position for k, c in enumerate(loops)]
        stores = []
        for buffer, element, shape, axes, start in targets:
            own = shape[: len(shape) - schedule.merged]
            looped = dict(zip(axes, positions, strict=False))
            last = indices.unflat(positions[-1], shape[len(own) :]) if schedule.merged else ()
            choices = ([looped[a]] if a in looped else range(n) for a, n in enumerate(own))
            for place in ((*head, *last) for head in itertools.product(*choices)):
                padded = *[0] * (len(start) - len(place)), *place
                at = tuple(a + b for a, b in zip(start, padded, strict=True)) if start else place
                stores += lowering.addressing.store(buffer, at, element(place), [*tasks, *inner])
        return Sweep(list(inner), stores)

    if lanes is None:
        return Nest(tasks, [sweep()])
    length, blocks = lengths[lanes], None
    count = math.prod(counter.length for counter in tasks)
    is_shared = count == 1 or (count < TASKS and count not in lowering.reduced_frames)
    if is_shared and not frames.setting().batch:
        size = _block(length, -(-TASKS // count), MAX_LANES)
        blocks = Counter(0, (length - 1) // size, 0), size
        tasks.append(blocks[0])
    whole = Counter(0, length - 1, 1, True, blocks)
    sweeps = [sweep(whole)]
    if len(pieces := indices.pieces(whole, MIN_LANES)) > 1:
        sweeps = list(map(sweep, pieces))
    return Nest(tasks, sweeps)


def _running(
    lowering: Lowering, schedule: Schedule, group: Group, op: Window, output: Buffer
) -> list[Part]:
    """Terms that are computed go into the output first."""
    terms, shape, (axis, is_reversed) = op.operands[0], output.shape, op.scan or (0, False)
    sides = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    total = RunningTotal(output, output, op.combiner or "", is_reversed, *sides)
    if terms in group.inputs:
        return [total._replace(source=group.buffer(terms, group.inputs.index(terms)))]
    return [_nest(lowering, schedule, [_of_value(lowering, terms, output, op.result)]), total]


def _updates(lowering: Lowering, op: Scatter, output: Buffer) -> Nest:
    """In order, as XLA takes them. Only the rows of a batch go on different threads."""
    dims, shape = op.indexing.dims[: op.updates.ndim], tuple(map(frames.span, op.updates.shape))
    last = len(dims) - 1
    has_lanes = last in op.window_axes and shape[last] >= MIN_LANES
    counters = {
        dim: Counter(0, shape[dim] - 1, 0 if role is Role.PARALLEL else dim + 1)
        for dim, (_, role) in enumerate(dims)
        if role is Role.REDUCED or dim in frames.looped_axes(shape)
        if not (has_lanes and dim == last)
    }
    tasks = [counter for counter in counters.values() if not counter.depth]
    in_order = [counter for counter in counters.values() if counter.depth]

    def sweep(*inner: Counter) -> Sweep:
        own = counters | dict.fromkeys([last] * len(inner), *inner)
        choices = ([own[d].position] if d in own else range(n) for d, n in enumerate(shape))
        points = (dict(enumerate(point)) for point in itertools.product(*choices))
        inside = [*tasks, *in_order, *inner]
        stores = [node for point in points for node in lowering.pushed(op, point, output, inside)]
        return Sweep([*in_order, *inner], stores, may_overlap=False)

    if not has_lanes:
        return Nest(tasks, [sweep()])
    seam, depth = shape[last] - shape[last] % MIN_LANES, len(dims) + 1
    pieces = Counter(0, seam - 1, depth, True), Counter(seam, shape[last] - 1, depth)
    return Nest(tasks, [sweep(piece) for piece in pieces if piece.length])


def _sort(
    group: Group, op: Sort, outputs: list[Buffer], numbers: Iterator[int], budget: Budget
) -> Kernel:
    """Writes the keys as words, sorts those, and gathers each result."""
    shape, axis = outputs[0].shape, op.axis
    by_rows = (*(a for a in range(len(shape)) if a != axis), axis)
    before, after = (Lowering(group, Graph(budget)) for _ in range(2))

    def scratch(dtype: str) -> Buffer:
        return Buffer(shape, np.dtype(dtype), next(numbers), order=by_rows)

    def word(key: Any, number: int, place: Place) -> Scalar:
        return sorting.words(before.element(op.operands[key.operand], place), key)[number]  # type: ignore[arg-type]

    def gathered(result: Value, place: Place) -> Scalar:
        source, _ = after.addressing.looked_up(after.addressing.load(order, place), op.length - 1)  # type: ignore[arg-type]
        at = *place[:axis], source, *place[axis + 1 :]
        return after.element(op.operands[op.results.index(result)], at)

    words = [
        _filling(scratch("uint32"), functools.partial(word, key, number))
        for key in op.keys
        for number in range(-(-bits(dtypes.COMPUTED[op.operands[key.operand].dtype]) // 32))
    ]
    order, pairs = scratch("int32"), Buffer((*shape, 2), np.dtype("uint64"), next(numbers))
    results = [
        _filling(buffer, functools.partial(gathered, result))
        for result, buffer in zip(group.outputs, outputs, strict=True)
    ]
    sort = RadixSort([target.buffer for target in words], order, pairs, op.length)
    nests = _nest(before, _usual(words[0]), words), sort, _nest(after, _usual(words[0]), results)
    return Kernel(nests, [*sort.words, order, pairs])
