"""An element of a value as a graph of scalars, by following each op's indexing map.

An element is computed once however it is reached, so slices, joins and transposes of unrolled axes
only rename nodes. The methods that return `Steps` yield the elements that they need, which keeps a
deep group off Python's stack.
"""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ...errors import Declined
from ...ir.handles import Op, Value
from ...ops import (
    Concatenate,
    Constant,
    Dot,
    DynamicUpdateSlice,
    Elementwise,
    Index,
    Iota,
    Lookup,
    Loop,
    Pad,
    Reduce,
    Role,
    Scatter,
    Slice,
    Sort,
    Structured,
    Window,
)
from . import (
    complexes,
    dtypes,
    elementwise,
    frames,
    functions,
    groups,
    indices,
    instances,
    linalg,
    sorting,
)
from .addresses import ORIGIN, Addressing, Buffer
from .complexes import Complex
from .dtypes import Scalar
from .frames import MIN_LANES
from .groups import Group
from .indices import Counter, Place, Position
from .scalars import BOOL, Graph, Node

T = TypeVar("T")
# What is wanted may be in another step of a loop, which has a Lowering of its own.
Steps = Generator[tuple[Value, Place] | tuple[Value, Place, "Lowering"], Any, T]
Point = dict[int, Position]  # along each dimension of a map
# The factors of a term: none if it is absent, and two if it is a product that need not be rounded.
Term = tuple[Scalar, ...]


def point_of(op: Structured, place: Place) -> Point:
    """Where in its map an element of the result is."""
    point: Point = {}
    for index, position in zip(op.indexing.result, place, strict=True):
        for dim, _ in index.terms:
            point[dim] = indices.recombined(point.get(dim, 0) + position * index.inner)
    return point


def unspaced(index: Index, point: Point) -> Position:
    """Of an element, before any lookup, spacing or reshape."""
    return sum((point[dim] * stride for dim, stride in index.terms), index.offset)


def reshaped(index: Index, position: Position) -> Position:
    position = (
        position // (index.spacing * index.inner) if index.spacing * index.inner > 1 else position
    )
    return position if index.wrap is None else position % index.wrap


class Lowering:
    """`outer_lanes` is whether the outermost of nested reductions gets the lanes. Earlier nests
    may have made `copies` of inputs, and `partials` of reductions in blocks."""

    def __init__(
        self,
        group: Group,
        graph: Graph,
        outer_lanes: bool = False,
        copies: Mapping[Value, Buffer] | None = None,
        partials: Mapping[Op, Buffer] | None = None,
    ) -> None:
        self.graph, self.addressing = graph, Addressing(graph)
        self._group, self._outer_lanes, self._partials = group, outer_lanes, partials or {}
        self._buffers = {v: group.buffer(v, k) for k, v in enumerate(group.inputs)}
        self._buffers |= copies or {}
        self._known: dict[tuple[Value, Place], Scalar] = {}
        self._whole: dict[Any, Any] = {}  # all the results of an op that is done at once
        self._carried: dict[Value, tuple[Value, Lowering]] = {}
        self._counters: dict[Any, Any] = {}
        self._instances = functools.cache(instances.of)
        self._operation = functools.cache(elementwise.operation)
        self._reducer = functools.cache(groups.reducer)
        self._inner_dims = functools.cache(groups.inner_dims)
        self._is_plain = functools.cache(groups.is_plain)
        self._rotation = functools.cache(self._find_rotation)
        self._combiner = functools.cache(_combiner)
        self._masking_side = functools.cache(groups.masking_side)
        self._splat = functools.cache(elementwise.splat)
        self._true = graph.constant(1, BOOL)

    def element(self, value: Value, place: Place) -> Scalar:
        return self.run(self._wait(value, place))

    def _wait(self, value: Value, place: Place) -> Steps[Scalar]:
        return (yield value, place)

    def run(self, steps: Steps[T]) -> T:
        stack: list[tuple[Lowering, Any, Steps[Any]]] = [(self, None, steps)]
        answer = None
        while True:
            asked, key, pending = stack[-1]
            try:
                wanted: Any = pending.send(answer)
            except StopIteration as done:
                stack.pop()
                if not stack:
                    return done.value
                asked._known[key] = answer = done.value
                continue
            if len(wanted) > 2:
                asked, wanted = wanted[2], wanted[:2]
            if (answer := asked._known.get(wanted)) is None:
                stack.append((asked, wanted, asked._element(*wanted)))

    def _element(self, value: Value, place: Place) -> Steps[Scalar]:
        op: Any = value.owner
        if value in self._buffers:
            return self.addressing.load(self._buffers[value], place)
        if isinstance(op, Elementwise):
            return (yield from self._elementwise(op, place))
        if op is None or isinstance(op, Loop):
            source, step = self._unrolled(op)[value] if op else self._carried[value]
            return (yield source, place, step)
        if isinstance(op, Constant):
            if (number := self._splat(op)) is not None:
                return dtypes.constant(self.graph, number, value.dtype)
            self._buffers[value] = Buffer(value.shape, value.dtype, table=op.array)
            return self.addressing.load(self._buffers[value], place)
        if isinstance(op, Iota):
            count = self.addressing.number(place[op.axis])
            if frames.span(length := value.shape[op.axis]) != length:
                count += dtypes.parts(self.addressing.load(ORIGIN, ()))[0].to(count.dtype)
            return dtypes.rounded(dtypes.converted(count, value.dtype), value.dtype)
        if groups.is_lgamma(op):
            x = yield op.operands[0], place
            return functions.from_library("lgamma", None, x, x)
        if isinstance(op, Sort) or instances.is_lapack(op):
            return (yield from self._of_instance(op, value, place))
        if isinstance(op, Scatter):
            return (yield from self._pulled(op, place))
        if isinstance(op, Reduce) and not self._is_plain(op):
            return (yield from self._scanned(op, place))[op.results.index(value)]
        if isinstance(op, Window) and groups.is_running_total(op):
            raise Declined("a long running total can only be a kernel's one output")
        if isinstance(op, Reduce | Dot | Window):
            return (yield from self._reduced(op, place))
        if isinstance(op, Concatenate) and (rotation := self._rotation(op)):
            source, shift = rotation
            turned = (place[op.axis] + shift) % source.shape[op.axis]
            return (yield source, (*place[: op.axis], turned, *place[op.axis + 1 :]))
        return (yield from self._moved(op, place))

    def _elementwise(self, op: Elementwise, place: Place) -> Steps[Scalar]:
        group, operation = self._group, self._operation(op)
        rounds = op not in group.unrounded
        for side, value in enumerate(op.operands if operation.name in ("add", "subtract") else ()):
            if (product := value.owner) in group.unrounded and product is not None:
                is_product = product.name in ("stablehlo.multiply", "chlo.square")
                is_product &= self._masking_side(product) is None
                if is_product and value.dtype.kind == "f" and value not in self._buffers:
                    a = yield product.operands[0], place
                    b = yield product.operands[-1], place
                    c = yield op.operands[1 - side], place
                    if operation.name == "subtract":
                        a, c = (-a, c) if side else (a, -c)
                    return dtypes.rounded(a.fma(b, c), value.dtype)
        if operation.name == "select":
            test = yield op.operands[0], place if op.operands[0].ndim else ()
            if test.number is not None:
                return (yield op.operands[2 - test.number], place)
        xs = []
        for value in op.operands:
            xs.append((yield value, place if value.ndim else ()))
        if (masking := self._masking_side(op)) is not None:
            return _masked(xs[masking], xs[1 - masking])
        if op in group.by_constant and (quick := _by_constant(operation.name, *xs)) is not None:
            return dtypes.rounded(quick, operation.dtype) if rounds else quick
        return operation(*xs, rounds=rounds)

    def _place(self, op: Structured, operand: int, point: Point) -> Steps[tuple[Place, Node]]:
        """Of the operand's element at a point, moved onto its axes, and whether it has one."""
        place, is_there = [], self._true
        indexing = op.indexing
        for index, length in zip(indexing.operands[operand], indexing.shapes[operand], strict=True):
            position = unspaced(index, point)
            if (lookup := index.lookup) is not None:
                last = length - 1 if lookup.last is None else lookup.last
                start, was_inside = yield from self._looked_up(op, lookup, point, last)
                position += start * lookup.sign
                is_there &= was_inside if lookup.last is None else self._true
            if index.spacing > 1:
                is_there &= self.addressing.number(position % index.spacing).eq(0)
            position = reshaped(index, position)
            if indices.low(position) < 0 or indices.high(position) >= length:
                is_there &= self.addressing.within(position, length - 1)
                position = indices.clamped(position, length - 1)
            place.append(position)
        return tuple(place), is_there

    def _looked_up(
        self, op: Op, lookup: Lookup, point: Point, last: int
    ) -> Steps[tuple[Position, Node]]:
        at = tuple(unspaced(index, point) for index in lookup.at)
        return self.addressing.looked_up((yield op.operands[lookup.operand], at), last)

    def _moved(self, op: Structured, place: Place) -> Steps[Scalar]:
        """The first of its operands that has an element there."""
        order: Sequence[int] = (0,)
        if isinstance(op, Pad | DynamicUpdateSlice):
            order = (0, 1) if isinstance(op, Pad) else (1, 0)
        elif isinstance(op, Concatenate):
            order = range(len(op.operands))
        point, found = point_of(op, place), []
        for operand in order:
            own, is_there = yield from self._place(op, operand, point)
            if is_there.number != 0:
                found.append((is_there, (yield from self._read(op, operand, own))))
            if is_there.number == 1:
                break
        chosen = found.pop()[1]
        for is_there, x in reversed(found):
            chosen = dtypes.choose(is_there, x, chosen)
        return chosen

    def _read(self, op: Structured, operand: int, place: Place) -> Steps[Scalar]:
        value, own = op.operands[operand], op.indexing.operands[operand]
        axes = [a for a, index in enumerate(own) if index.lookup and value not in self._buffers]
        return self._chosen(value, place, [a for a in axes if frames.is_chosen(value.shape, a)])

    def _chosen(self, value: Value, place: Place, axes: Sequence[int]) -> Steps[Scalar]:
        """From among the elements at each position that it could have along these axes."""
        if not axes:
            return (yield value, place)
        axis, found = axes[0], None
        for k in range(indices.low(place[axis]), indices.high(place[axis]) + 1):
            x = yield from self._chosen(value, (*place[:axis], k, *place[axis + 1 :]), axes[1:])
            is_it = self.addressing.number(place[axis]).eq(k)
            found = x if found is None else dtypes.choose(is_it, x, found)
        assert found is not None
        return found

    def _find_rotation(self, op: Concatenate) -> tuple[Value, int] | None:
        """The array of which it is a roll or a periodic padding, and by how much that is turned."""
        found = set()
        for value, seam in zip(op.operands, op.seams, strict=False):
            source, start = value, 0
            if isinstance(part := value.owner, Slice) and value not in self._buffers:
                whole, ranges = part.operands[0], part.ranges
                others = (
                    r == range(n)
                    for a, (r, n) in enumerate(zip(ranges, whole.shape, strict=True))
                    if a != op.axis
                )
                if all(others) and ranges[op.axis].step == 1:
                    source, start = whole, ranges[op.axis].start
            found.add((source, (start - seam) % source.shape[op.axis]))
        return found.pop() if len(found) == 1 else None

    # Ops that are done whole for each instance

    def _unrolled(self, loop: Loop) -> dict[Value, tuple[Value, "Lowering"]]:
        """For each result, the value that it is and the step that has that."""
        if loop not in self._whole:
            carries = loop.carries
            sources = [(carry.start, self) for carry in carries]
            for _ in range(loop.trip_count or 0):
                step = copy.copy(self)
                step._known, step._whole = {}, {}
                pairs = list(zip(carries, sources, strict=True))
                step._carried = self._carried | {c.before: source for c, source in pairs}
                sources = [source if c.is_invariant else (c.after, step) for c, source in pairs]
            self._whole[loop] = dict(zip(loop.results, sources, strict=True))
        return self._whole[loop]

    def _of_instance(self, op: Any, value: Value, place: Place) -> Steps[Scalar]:
        if (found := self._instances(op)) is None:
            raise Declined("a sort of long rows needs a kernel to itself")
        axes = found.results[value]
        whole = [k for k, axis in enumerate(axes) if axis is None]
        if not all(isinstance(place[k], int) for k in whole):
            return (yield from self._chosen(value, place, whole))
        at = {axis: p for axis, p in zip(axes, place, strict=True) if axis is not None}
        if (key := (op, *at.values())) not in self._whole:
            arrays = []
            for operand, own in found.reads:
                arrays.append(
                    (yield from _nested(operand, [None if a is None else at[a] for a in own]))
                )
            is_sort = isinstance(op, Sort)
            compute = functools.partial(sorting.network, op.keys) if is_sort else linalg.routine(op)
            self._whole[key] = dict(zip(op.results, compute(*arrays), strict=True))
        return functools.reduce(lambda x, k: x[place[k]], whole, self._whole[key][value])

    # Reductions, products and windows

    def _term(self, op: Structured, point: Point) -> Steps[Term]:
        place, is_there = yield from self._place(op, 0, point)
        if is_there.number == 0:
            return ()
        x = yield op.operands[0], place
        if isinstance(op, Dot):
            y = yield op.rhs, (yield from self._place(op, 1, point))[0]
            if (masking := self._masking_side(op)) is not None:
                return (
                    dtypes.converted(_masked(*((y, x) if masking else (x, y))), op.result.dtype),
                )
            if isinstance(x, Complex):
                return (complexes.multiply(x, y),)
            x, y = (z.to(dtypes.COMPUTED[op.result.dtype]) for z in (x, y))
            return (x, y) if x.is_float else (x * y,)
        return (dtypes.choose(is_there, x, self._identity(op)),)

    def _identity(self, op: Any) -> Scalar:
        number = elementwise.identity(self._combiner(op), op.result.dtype)
        return dtypes.constant(self.graph, number, op.result.dtype)

    def _reduced(self, op: Any, place: Place) -> Steps[Scalar]:
        start = self._identity(op) if isinstance(op, Dot) else (yield op.operands[1], ())
        if op in self._partials:
            buffer = self._partials[op]
            block = self._counter(buffer.shape[0], place, False)
            parts = self._fold(op, block, (self.addressing.load(buffer, (block.position, *place)),))
            total = self._combined(op, start, (parts,))
        else:
            total = yield from self._total(op, point_of(op, place), self._inner_dims(op)[0], start)
        return dtypes.rounded(total, op.result.dtype)

    def partial(self, op: Structured, place: Place, blocks: tuple[Counter, int]) -> Scalar:
        """Of one block of its outermost loop, from its identity and not rounded."""
        point, looped = point_of(op, place), self._inner_dims(op)[0]
        return self.run(self._total(op, point, looped, self._identity(op), blocks))

    def _total(
        self,
        op: Structured,
        point: Point,
        looped: list[int],
        total: Scalar,
        blocks: tuple[Counter, int] | None = None,
    ) -> Steps[Scalar]:
        sizes = [dim.size for dim in op.indexing.dims]
        if not looped:
            unrolled = self._inner_dims(op)[1]
            for taps in itertools.product(*(range(sizes[dim]) for dim in unrolled)):
                tapped = point | dict(zip(unrolled, taps, strict=True))
                total = self._combined(op, total, (yield from self._term(op, tapped)))
            return total

        def term(counter: Counter) -> Steps[Term]:
            inner = point | {looped[0]: counter.position}
            if looped[1:] or self._inner_dims(op)[1]:
                return ((yield from self._total(op, inner, looped[1:], self._identity(op))),)
            return (yield from self._term(op, inner))

        length, place = frames.span(sizes[looped[0]]), tuple(point.values())
        is_free = not any(counter.in_lanes for counter in indices.counters(place))
        is_chosen = self._outer_lanes or not (looped[1:] or op in self._around_loops)
        in_lanes = is_free and is_chosen and length >= MIN_LANES
        whole = self._counter(length, place, in_lanes, blocks)
        if in_lanes:
            yield from term(whole)  # which finds its seams
        for counter in self._pieces(whole):
            total = self._combined(
                op, total, (self._fold(op, counter, (yield from term(counter))),)
            )
        return total

    @functools.cached_property
    def reduced_frames(self) -> set[int]:
        """The points in the frame of each looped reduction's result."""
        ops = (
            op for op in self._group.ops if isinstance(op, Reduce | Dot) and self._inner_dims(op)[0]
        )
        inner = (op for op in ops if op.results[0] not in self._group.outputs)
        return {math.prod(frames.frame(op.results[0].shape)) for op in inner}

    @functools.cached_property
    def _around_loops(self) -> set[Op]:
        """The ops that are computed from a looped reduction with more results than theirs."""
        largest: dict[Op | None, int] = {}
        found = set[Op]()
        for op in self._group.ops:
            largest[op] = max((largest.get(value.owner, 0) for value in op.operands), default=0)
            if isinstance(op, Reduce | Dot) and self._inner_dims(op)[0]:
                found |= {op} if largest[op] > op.results[0].size else set()
                largest[op] = max(largest[op], op.results[0].size)
        return found

    def _counter(
        self, length: int, place: Place, in_lanes: bool, blocks: tuple[Counter, int] | None = None
    ) -> Counter:
        """Reductions of one length at one depth share a counter, and so a loop."""
        outer = indices.counters(place) | {*(blocks or ())[:1]}
        depth = 1 + max((counter.depth for counter in outer), default=0)
        key = length, depth, in_lanes, blocks
        return self._counters.setdefault(key, Counter(0, length - 1, depth, in_lanes, blocks))

    def _pieces(self, whole: Counter) -> list[Counter]:
        if not (whole.in_lanes and whole.seams):
            return [whole]
        key = whole, frozenset(whole.seams)
        return self._counters.setdefault(key, indices.pieces(whole, MIN_LANES))

    def _fold(self, op: Op, counter: Counter, term: Term) -> Scalar:
        def fold(start: Node, *factors: Node) -> Node:
            how = counter, elementwise.primitive(self._combiner(op), start.dtype)
            if how[1] == "max" and start.is_float:  # a minimum is quicker
                return -self.graph.node(
                    "fold", start.dtype, (-start, -factors[0]), (counter, "min")
                )
            return self.graph.node("fold", start.dtype, (start, *factors), how)

        return dtypes.each(fold, self._identity(op), *term)

    def _combined(self, op: Op, total: Any, term: Any) -> Scalar:
        if len(term) != 1:
            return term[0].fma(term[1], total) if term else total
        if self._combiner(op) != "add" and total is self._identity(op):
            return term[0]
        name = elementwise.primitive(self._combiner(op), dtypes.parts(total)[0].dtype)
        return dtypes.each(lambda a, b: a.apply(name, b), total, *term)

    def _scanned(self, op: Reduce, place: Place) -> Steps[list[Scalar]]:
        """A reducer of its own takes the terms in order."""
        looped, unrolled = self._inner_dims(op)
        dims, point = sorted(looped + unrolled), point_of(op, place)
        sizes = [op.indexing.dims[dim].size for dim in dims]

        def terms(number: Position) -> Steps[list[Scalar]]:
            inner = point | dict(zip(dims, indices.unflat(number, sizes), strict=True))
            own, _ = yield from self._place(op, 0, inner)
            return (yield from _gathered(op.inputs, own))

        state = yield from _gathered(op.inits, ())
        if looped:
            counter = self._counter(op.length, place, False)
            return self._scan(
                self._reducer(op), counter, state, (yield from terms(counter.position))
            )
        for number in range(op.length):
            state = self._reducer(op)(*state, *(yield from terms(number)))
        return state

    def _scan(
        self, step: Callable[..., Any], counter: Counter, starts: Any, terms: Any
    ) -> list[Scalar]:
        if any(isinstance(x, Complex) for x in starts):
            raise Declined("a kernel cannot hold a long complex reduction of that kind")
        graph, read = self.graph, (*starts, *terms)
        counters = counter.counters.union(*(x.counters for x in read))
        in_lanes = any(x.in_lanes for x in read)
        state = [
            graph.node("state", x.dtype, (), (step, counter, read, slot), counters, in_lanes)
            for slot, x in enumerate(starts)
        ]
        args = *starts, *state, *step(*state, *terms)
        scan = graph.node("scan", BOOL, args, (counter,))
        return [graph.node("pick", x.dtype, (scan,), slot) for slot, x in enumerate(starts)]

    # Scatters

    def _pulled(self, op: Scatter, place: Place) -> Steps[Scalar]:
        """The table's element, after those of a few updates that fall on it."""
        if groups.is_pushed(op):
            raise Declined("a scatter of many updates can only be a kernel's one output")
        indexing, total = op.indexing, (yield op.table, place)
        listed = [dim for dim, (_, role) in enumerate(indexing.dims) if role is Role.REDUCED]
        axes = sorted(zip(indexing.result, place, op.table.shape, strict=True), key=_has_lookup)
        for numbers in itertools.product(*(range(indexing.dims[dim].size) for dim in listed)):
            point: Point = dict(zip(listed, numbers, strict=True))
            hits = self._true
            for index, position, length in axes:
                size = math.prod(indexing.dims[dim].size for dim, _ in index.terms)
                if index.lookup is not None:
                    start, fits = yield from self._looked_up(op, index.lookup, point, length - size)
                    position, hits = position + start * -1, hits & fits
                hits &= self.addressing.within(position, size - 1)
                point |= {dim: indices.clamped(position, size - 1) for dim, _ in index.terms}
            if hits.number != 0:
                update = yield op.updates, (yield from self._place(op, 2, point))[0]
                total = dtypes.choose(hits, self._reducer(op)(total, update)[0], total)
        return total

    def pushed(self, op: Scatter, point: Point, into: Buffer, inside: list[Counter]) -> list[Node]:
        """The stores of one update. One that falls outside writes back what was there."""
        place, fits = self.run(self._in_table(op, point))
        update = self.element(op.updates, self.run(self._place(op, 2, point))[0])
        old = self.addressing.load(into, place, frozenset(inside))
        new = dtypes.choose(fits, self._reducer(op)(old, update)[0], old)
        return self.addressing.store(into, place, new, inside)

    def _in_table(self, op: Scatter, point: Point) -> Steps[tuple[Place, Node]]:
        """A window that does not fit is dropped whole."""
        place, fits = [], self._true
        for index, length in zip(op.indexing.result, op.table.shape, strict=True):
            position = unspaced(index, point)
            if index.lookup is not None:
                size = math.prod(op.indexing.dims[dim].size for dim, _ in index.terms)
                start, is_inside = yield from self._looked_up(
                    op, index.lookup, point, length - size
                )
                position, fits = position + start, fits & is_inside
            place.append(position)
        return tuple(place), fits

    def starts(self, op: DynamicUpdateSlice) -> Place:
        """Where its update goes."""
        lookups = (index.lookup for index in op.indexing.operands[1])
        found = (x and self.run(self._looked_up(op, x, {}, x.last or 0))[0] for x in lookups)
        return tuple(start or 0 for start in found)


def _has_lookup(axis: tuple[Index, Position, int]) -> bool:
    return axis[0].lookup is not None


def _gathered(values: Sequence[Value], place: Place) -> Steps[list[Scalar]]:
    found = []
    for value in values:
        found.append((yield value, place))
    return found


def _nested(value: Value, place: list[Any]) -> Steps[Any]:
    """Lists, with all the elements along the axes that have no position."""
    axis = next((axis for axis, position in enumerate(place) if position is None), None)
    if axis is None:
        return (yield value, tuple(place))
    found = []
    for k in range(value.shape[axis]):
        found.append((yield from _nested(value, [*place[:axis], k, *place[axis + 1 :]])))
    return found


def _combiner(op: Any) -> str:
    return "add" if isinstance(op, Dot) else op.combiner


def _masked(mask: Scalar, x: Scalar) -> Scalar:
    number = dtypes.parts(mask)[0]
    test = (
        number.args[0] if number.op == "convert" and number.args[0].dtype == BOOL else number.ne(0)
    )
    return dtypes.each(lambda part: test.where(part, 0), x)


def _by_constant(name: str, x: Any, y: Any) -> Node | None:
    if not isinstance(y, Node) or y.number is None or not y.is_float:
        return None
    if name == "divide":
        is_normal = 2.0**-100 < abs(y.number) < 2.0**100
        return x * float(1 / np.array(y.number, f"float{y.dtype[1:]}")) if is_normal else None
    quick = {1: lambda: x, 2: lambda: x * x, 3: lambda: x * x * x, -1: lambda: 1 / x}
    return quick[y.number]() if y.number in quick else None
