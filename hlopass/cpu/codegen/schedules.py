"""Which axis goes in lanes, which are unrolled, and which are loops that threads share."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...errors import Declined
from ...ir.handles import Op, Value
from ...ops import Dot, Elementwise, Reduce, Role, Scatter
from . import dtypes, groups, indices
from .addresses import Buffer
from .dtypes import Scalar
from .groups import Group
from .indices import Counter, Place
from .lowering import MIN_LANES, Lowering
from .nests import MAX_LANES, Kernel, Nest, Sweep
from .scalars import Budget, Graph

MAX_NODES = 40_000
# Work is cut into this many tasks if it can be, whatever the threads: they have no say in a sum.
TASKS = 64
_MIN_SPLIT_TERMS, _MIN_READS = 1 << 15, 16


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
    terms = math.prod(dim.size for dim in op.indexing.dims)
    points, length = math.prod(groups.frame(op.result.shape)), terms // op.result.size
    return terms >= _MIN_SPLIT_TERMS and points < min(length, TASKS * (1 + 15 * _is_by_rows(op)))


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
        if _reread(group):
            yield dataclasses.replace(schedule, is_planar=True)


def _reread(group: Group) -> list[Value]:
    """The inputs with short rows that are small beside what is computed from them."""
    points = max(math.prod(groups.frame(op.results[0].shape)) for op in group.ops)
    return [
        value
        for value in group.inputs
        if (looped := groups.looped_axes(value.shape)) and value.shape[looped[-1]] >= MIN_LANES
        if math.prod(value.shape[looped[-1] + 1 :]) > 1
        if math.prod(groups.frame(value.shape)) * _MIN_READS <= points
    ]


def _choices_of_lanes(group: Group) -> Iterator[Schedule]:
    shape = group.outputs[0].shape
    frame = groups.frame(shape)
    if any(groups.frame(value.shape) != frame for value in group.outputs):
        raise Declined("its results have different shapes")
    long = [k for k, length in enumerate(frame) if length >= MIN_LANES]
    merged = []
    if all(value.shape == shape for value in group.outputs):
        row = len(shape) - 1 - max(groups.looped_axes(shape), default=-1)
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


def is_flat(group: Group) -> bool:
    """Whether each element comes from the same one of each array."""
    others = (op for op in group.ops if not isinstance(op, Elementwise))
    return all(op.results[0].size == 1 or op.results[0].constant is not None for op in others)


def kernel(group: Group, schedule: Schedule, budget: Budget | None = None) -> Kernel:
    """Declines if it would be too large."""
    budget = budget or Budget(MAX_NODES)
    numbers = itertools.count(len(group.inputs))
    outputs = [Buffer(value.shape, value.dtype, next(numbers)) for value in group.outputs]
    reread = _reread(group) if schedule.is_planar else []
    copies = {v: Buffer(v.shape, v.dtype, next(numbers), is_planar=True) for v in reread}
    copying = [_copy(Lowering(group, Graph(budget)), *pair) for pair in copies.items()]
    lowering = Lowering(group, Graph(budget), schedule.outer_lanes, copies)
    owners: list[Any] = [value.owner for value in group.outputs]
    partials: list[Buffer] = []

    if len(owners) == 1 and groups.is_pushed(op := owners[0]):
        start = _nest(lowering, schedule, outputs, lambda _, at: lowering.element(op.table, at))
        nests = [start, _updates(lowering, op, outputs[0])]
    elif all(map(is_split, owners)) and len(set(map(split_kind, owners))) == 1:
        length, *inner = split_kind(owners[0])
        size = _block(length, TASKS, 1 if inner and not schedule.outer_lanes else MAX_LANES)
        block = Counter(0, (length - 1) // size, 0)
        partials = [
            Buffer((block.length, *x.shape), _wide(x.dtype), next(numbers)) for x in outputs
        ]

        def part(k: int, place: Place) -> Scalar:
            return lowering.partial(owners[k], place, (block, size))

        rest = Lowering(group, Graph(budget), partials=dict(zip(owners, partials, strict=True)))
        nests = [
            _nest(lowering, schedule, partials, part, block),
            _whole(rest, schedule, group, outputs),
        ]
    else:
        nests = [_whole(lowering, schedule, group, outputs)]
    return Kernel(copying + nests, [*copies.values(), *partials])


def _copy(lowering: Lowering, value: Value, copy: Buffer) -> Nest:
    schedule = Schedule(len(groups.looped_axes(value.shape)) - 1)
    return _nest(lowering, schedule, [copy], lambda _, place: lowering.element(value, place))


def _wide(dtype: np.dtype) -> np.dtype:
    return np.dtype("float32") if dtype in dtypes.NARROW else dtype


def _block(length: int, count: int, multiple: int) -> int:
    return -(-length // (count * multiple)) * multiple


def _whole(lowering: Lowering, schedule: Schedule, group: Group, outputs: list[Buffer]) -> Nest:
    return _nest(lowering, schedule, outputs, lambda k, at: lowering.element(group.outputs[k], at))


def _nest(
    lowering: Lowering,
    schedule: Schedule,
    outputs: Sequence[Buffer],
    element: Callable[[int, Place], Scalar],
    block: Counter | None = None,
) -> Nest:
    """Stores `element(k, place)` in each output. With `block`, that is their first axis."""
    shapes = [output.shape[block is not None :] for output in outputs]
    kept = len(shapes[0]) - schedule.merged
    lengths = [shapes[0][axis] for axis in groups.looped_axes(shapes[0]) if axis < kept]
    lengths += [math.prod(shapes[0][kept:])] * bool(schedule.merged)
    lanes = len(lengths) - 1 if schedule.merged else schedule.lanes
    loops = [Counter(0, length - 1, 0) for length in lengths]
    tasks = [counter for k, counter in enumerate(loops) if k != lanes] + ([block] if block else [])

    def sweep(*inner: Counter) -> Sweep:
        positions = [(inner[0] if k == lanes else c).position for k, c in enumerate(loops)]
        stores = []
        for k, (output, shape) in enumerate(zip(outputs, shapes, strict=True)):
            own = shape[: len(shape) - schedule.merged]
            looped = dict(zip(groups.looped_axes(shape), positions, strict=False))
            last = indices.unflat(positions[-1], shape[len(own) :]) if schedule.merged else ()
            choices = ([looped[a]] if a in looped else range(n) for a, n in enumerate(own))
            for start in itertools.product(*choices):
                place = *start, *last
                at = (block.position, *place) if block else place
                stores += lowering.addressing.store(output, at, element(k, place), [*tasks, *inner])
        return Sweep(list(inner), stores)

    if lanes is None:
        return Nest(tasks, [sweep()])
    length, blocks = lengths[lanes], None
    count = math.prod(counter.length for counter in tasks)
    if count == 1 or (count < TASKS and count not in lowering.reduced_frames):
        size = _block(length, -(-TASKS // count), MAX_LANES)
        blocks = Counter(0, (length - 1) // size, 0), size
        tasks.append(blocks[0])
    whole = Counter(0, length - 1, 1, True, blocks)
    sweeps = [sweep(whole)]
    if len(pieces := indices.pieces(whole, MIN_LANES)) > 1:
        sweeps = list(map(sweep, pieces))
    return Nest(tasks, sweeps)


def _updates(lowering: Lowering, op: Scatter, output: Buffer) -> Nest:
    """In order, as XLA takes them. Only the rows of a batch go on different threads."""
    dims, shape = op.indexing.dims[: op.updates.ndim], op.updates.shape
    last = len(dims) - 1
    has_lanes = last in op.window_axes and shape[last] >= MIN_LANES
    counters = {
        dim: Counter(0, size - 1, 0 if role is Role.PARALLEL else dim + 1)
        for dim, (size, role) in enumerate(dims)
        if role is Role.REDUCED or dim in groups.looped_axes(shape)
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
