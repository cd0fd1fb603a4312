"""From positions to nodes: numbers, conditions, loads and stores."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from . import dtypes, indices
from .complexes import Complex
from .dtypes import Scalar
from .indices import Affine, Atom, Counter, Place, Position
from .scalars import BOOL, Graph, Node, limits


@dataclasses.dataclass(frozen=True, eq=False)
class Buffer:
    """One of the kernel's, by its `number`, or else a constant `table`. `order` has its axes as
    they lie in memory, if that is not row-major. It may be a tile of an array of `extents`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    number: int | None = None
    table: np.ndarray | None = None
    order: tuple[int, ...] = ()
    extents: tuple[int, ...] = ()

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


# Holds the place in the batch at which a tile starts. It comes just before the others.
ORIGIN = Buffer((), np.dtype("int64"), -1)


class Access(NamedTuple):
    """The `data` of a load or a store. Lane `k` is at `base + offset + k * stride + spread[k]`,
    where `base` and any `spread` are the node's last arguments."""

    buffer: Buffer
    stride: int
    is_spread: bool
    offset: int


def _in_lanes(atom: Counter | Atom) -> bool:
    return any(counter.in_lanes for counter in atom.counters)


class Addressing:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._atoms: dict[Counter | Atom, Node] = {}
        self._sums: dict[Any, Node] = {}

    def number(self, position: Position) -> Node:
        """It has 32 bits if it is in lanes, and otherwise 64."""
        if isinstance(position, int):
            return self.graph.constant(position, "i64")
        total = self._sum([term for term in position.terms if not _in_lanes(term[0])], "i64")
        if spread := [term for term in position.terms if _in_lanes(term[0])]:
            return (total + position.offset).to("i32") + self._sum(spread, "i32")
        return total + position.offset

    def _sum(self, terms: list[tuple[Counter | Atom, int]], dtype: str) -> Node:
        """The outer loops' terms first, so that their part is computed out there."""
        if (key := (frozenset(terms), dtype)) not in self._sums:
            total = self.graph.constant(0, dtype)
            for atom, factor in sorted(terms, key=lambda term: _depth(term[0])):
                total += self._atom(atom).to(dtype) * factor
            self._sums[key] = total
        return self._sums[key]

    def _atom(self, atom: Counter | Atom) -> Node:
        if atom not in self._atoms:
            self._atoms[atom] = self._new_atom(atom)
        return self._atoms[atom]

    def _new_atom(self, atom: Counter | Atom) -> Node:
        if isinstance(atom, Counter):
            if atom.in_lanes:
                return self.graph.node("lanes", "i32", (self._start(atom),), in_lanes=True)
            return self._start(atom)
        if atom.kind == "datum":
            return atom.source
        if atom.kind == "clamp":
            return self.number(atom.source).apply("max", 0).apply("min", atom.setting)
        periods, by = atom.source.low // atom.setting, atom.setting
        x = self.number(atom.source + -periods * by)
        if atom.kind == "%" and atom.source.high // by == periods + 1:
            return (x < by).where(x, x - by)
        found = x.view("u" + x.dtype[1:]).apply("rem" if atom.kind == "%" else "div", by)
        return found.view(x.dtype) + periods * (atom.kind == "//")

    def _start(self, counter: Counter) -> Node:
        """Its value; in lanes, that of the first."""
        return self.graph.node("counter", "i64", (), counter, counter.counters)

    def within(self, position: Position, last: int) -> Node:
        """Whether it is in `0..last`."""
        low, high = indices.low(position), indices.high(position)
        test = self.graph.constant(high >= 0 and low <= last, BOOL)
        if isinstance(position, Affine) and test.number:
            for bound, is_open in ((0, low < 0), (last + 1, high > last)):
                if is_open:
                    position.mark_seam(bound)
                    x = self.number(position)
                    test &= x < bound if bound else x >= 0
        return test

    def looked_up(self, x: Node, last: int) -> tuple[Position, Node]:
        """An index from an array, clamped to `0..last`, and whether that left it as it was."""
        if x.number is not None:
            return min(max(x.number, 0), last), self.graph.constant(0 <= x.number <= last, BOOL)
        last = min(last, limits(x.dtype)[1])
        inside = x.apply("max", 0).apply("min", last)
        number = inside.to("i32" if x.in_lanes else "i64")
        return indices.datum(number, 0, last, x.counters), inside.eq(x)

    def load(self, buffer: Buffer, place: Place, after: frozenset[Counter] = frozenset()) -> Scalar:
        """It is repeated in the loops of `after`, which may write the buffer."""
        if buffer.table is not None and all(isinstance(position, int) for position in place):
            return dtypes.constant(self.graph, buffer.table[place].item(), buffer.dtype)  # type: ignore[index]
        stored, found = dtypes.STORED[buffer.dtype], []
        for args, access in self._accesses(buffer, place):
            node = self.graph.node("load", stored, args, access, after, bool(access.stride))
            found.append(dtypes.from_memory(node, buffer.dtype))
        return Complex(*found) if len(found) == 2 else found[0]

    def store(self, buffer: Buffer, place: Place, x: Scalar, inside: list[Counter]) -> list[Node]:
        counters, in_lanes = frozenset(inside), any(counter.in_lanes for counter in inside)
        stored = [dtypes.to_memory(part, buffer.dtype) for part in dtypes.parts(x)]
        return [
            self.graph.node("store", part.dtype, (part, *args), access, counters, in_lanes)
            for part, (args, access) in zip(stored, self._accesses(buffer, place), strict=True)
        ]

    def _accesses(self, buffer: Buffer, place: Place) -> list[tuple[tuple[Node, ...], Access]]:
        """Every address is made here, from positions that are proved to be on their axes."""
        order, extents = buffer.order or range(len(place)), buffer.extents or buffer.shape
        inside = [indices.clamped(place[axis], buffer.shape[axis] - 1) for axis in order]
        count = 2 if buffer.dtype.kind == "c" else 1
        number = indices.flat(inside, [extents[axis] for axis in order]) * count
        terms, offset = ((), number) if isinstance(number, int) else (number.terms, number.offset)
        base = self._sum([term for term in terms if not _in_lanes(term[0])], "i64")
        spread = [term for term in terms if _in_lanes(term[0])]
        args, stride = (base, self._sum(spread, "i32")) if spread else (base,), 0
        if len(spread) == 1 and isinstance(spread[0][0], Counter):
            counter, stride = spread[0]
            args = (base + self._start(counter) * stride,)  # type: ignore[arg-type]
        return [(args, Access(buffer, stride, len(args) > 1, offset + k)) for k in range(count)]


def _depth(atom: Counter | Atom) -> tuple[int, int]:
    return max((counter.depth for counter in atom.counters), default=-1), atom.serial
