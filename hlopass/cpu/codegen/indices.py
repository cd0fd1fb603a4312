"""Positions along an axis, as arithmetic on loop counters that knows its own range.

A position is an int or an `Affine`, and both take `+`, `*`, `//` and `%`. The ranges prove that a
load is inside its buffer, and settle most of the conditions of pads, joins and rolls.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

_serials = itertools.count()
# A counter that wraps more often than this is a flattened one, and no roll.
_MAX_PERIODS = 3


@dataclasses.dataclass(eq=False)
class Counter:
    """Of a loop over `low..high`. It is inside the loops of smaller `depth` that it depends on."""

    low: int
    high: int
    depth: int
    in_lanes: bool = False
    # If it is cut into blocks: the counter that picks one, and their length.
    blocks: tuple[Counter, int] | None = None
    # The values at which some condition on it changes.
    seams: set[int] = dataclasses.field(default_factory=set)

    def __post_init__(self) -> None:
        self.counters, self.serial = frozenset([self]), next(_serials)

    @property
    def length(self) -> int:
        return self.high - self.low + 1

    @property
    def position(self) -> Position:
        return Affine(((self, 1),), 0) if self.length > 1 else self.low


@dataclasses.dataclass(frozen=True)
class Atom:
    """`source // setting`, `source % setting`, `source` clamped to `0..setting`, or a datum."""

    kind: str
    source: Any
    setting: int
    low: int = dataclasses.field(compare=False)
    high: int = dataclasses.field(compare=False)
    counters: frozenset[Counter] = dataclasses.field(compare=False)
    serial: int = dataclasses.field(compare=False, default_factory=_serials.__next__)


class Affine:
    """`offset + sum(factor * atom for atom, factor in terms)`."""

    def __init__(self, terms: tuple[tuple[Counter | Atom, int], ...], offset: int) -> None:
        self.terms, self.offset = terms, offset
        self._key = frozenset(terms), offset
        self._hash = hash(self._key)
        self.low = offset + sum(k * (a.low if k > 0 else a.high) for a, k in terms)
        self.high = offset + sum(k * (a.high if k > 0 else a.low) for a, k in terms)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Affine) and self._key == other._key)

    @functools.cached_property
    def counters(self) -> frozenset[Counter]:
        return frozenset().union(*(atom.counters for atom, _ in self.terms))

    def __add__(self, other: Position) -> Position:
        if isinstance(other, int):
            return Affine(self.terms, self.offset + other) if other else self
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        return of_terms(factors.items(), self.offset + other.offset)

    __radd__ = __add__

    def __mul__(self, by: int) -> Position:
        return self if by == 1 else of_terms(((a, k * by) for a, k in self.terms), self.offset * by)

    def __floordiv__(self, by: int) -> Position:
        whole, rest = self._parted(by)
        if isinstance(rest, int) or rest.low // by == rest.high // by:
            return whole + low(rest) // by
        (atom, factor), *others = rest.terms
        if isinstance(atom, Atom) and atom.kind == "//" and factor == 1 and not others:
            return whole + (atom.source + rest.offset * atom.setting) // (atom.setting * by)
        return whole + rest._atom("//", by, rest.low // by, rest.high // by)

    def __mod__(self, by: int) -> Position:
        if self.low // by == self.high // by:
            return self + -(self.low // by * by)
        for atom, factor in self.terms:
            if isinstance(atom, Atom) and atom.kind == "%" and atom.setting * factor % by == 0:
                return (self + of_terms([(atom, -factor)]) + atom.source * factor) % by
        _, rest = self._parted(by)
        if isinstance(rest, int) or rest.low // by == rest.high // by:
            return rest + -(low(rest) // by * by)
        periods = range(rest.low // by + 1, rest.high // by + 1)
        for period in periods if len(periods) <= _MAX_PERIODS else ():
            rest.mark_seam(period * by)
        return rest._atom("%", by, 0, by - 1)

    def _parted(self, by: int) -> tuple[Position, Position]:
        """`whole` and `rest`, where this is `whole * by + rest`."""
        whole = of_terms(((a, k // by) for a, k in self.terms if k % by == 0), self.offset // by)
        return whole, of_terms(((a, k) for a, k in self.terms if k % by), self.offset % by)

    def _atom(self, kind: str, setting: int, low: int, high: int) -> Position:
        return of_terms([(Atom(kind, self, setting, low, high, self.counters), 1)])

    def mark_seam(self, bound: int) -> None:
        """Tells a lone counter where this reaches `bound`, so that its loop can be cut there."""
        (counter, factor), *others = self.terms
        if isinstance(counter, Counter) and not others:
            gap = bound - self.offset
            counter.seams.add(-(-gap // factor) if factor > 0 else gap // factor + 1)


Position = int | Affine
Place = tuple[Position, ...]


def of_terms(terms: Iterable[tuple[Counter | Atom, int]], offset: int = 0) -> Position:
    kept = tuple(term for term in terms if term[1])
    return Affine(kept, offset) if kept else offset


def datum(source: Any, low: int, high: int, counters: frozenset[Counter]) -> Position:
    """A number that is known only at run time, to be in `low..high`."""
    return of_terms([(Atom("datum", source, 0, low, high, counters), 1)]) if low < high else low


def low(position: Position) -> int:
    return position if isinstance(position, int) else position.low


def high(position: Position) -> int:
    return position if isinstance(position, int) else position.high


def counters(place: Iterable[Position]) -> frozenset[Counter]:
    return frozenset().union(*(p.counters for p in place if not isinstance(p, int)))


def clamped(position: Position, last: int) -> Position:
    """To `0..last`."""
    least, most = (min(max(end, 0), last) for end in (low(position), high(position)))
    if isinstance(position, int) or least == most:
        return least
    if (least, most) == (position.low, position.high):
        return position
    position.mark_seam(0)
    position.mark_seam(last + 1)
    return position._atom("clamp", last, least, most)


def flat(place: Sequence[Position], shape: Sequence[int]) -> Position:
    """The number of an element, in row-major order."""
    total: Position = 0
    for position, length in zip(place, shape, strict=True):
        total = recombined(total * length + position)
    return total


def unflat(number: Position, shape: Sequence[int]) -> Place:
    place: list[Position] = []
    for length in reversed(shape[1:]):
        place.append(number % length)
        number //= length
    return (number, *reversed(place)) if shape else ()


def recombined(position: Position) -> Position:
    """Puts `x // n * n + x % n` together again."""
    for atom, factor in () if isinstance(position, int) else position.terms:
        if isinstance(atom, Atom) and atom.kind == "%" and isinstance(position, Affine):
            whole = atom.source // atom.setting * (atom.setting * factor)
            if isinstance(whole, Affine) and {*whole.terms} <= {*position.terms}:
                rest = position + whole * -1 + of_terms([(atom, -factor)])
                return recombined(rest + atom.source * factor)
    return position


def pieces(counter: Counter, min_length: int) -> list[Counter]:
    """Cuts a counter at its seams. Pieces too short for lanes are joined, and go one at a time."""
    inner = sorted(seam for seam in counter.seams if counter.low < seam <= counter.high)
    found: list[Counter] = []
    for start, stop in itertools.pairwise([counter.low, *inner, counter.high + 1]):
        is_long = stop - start >= min_length
        if found and not is_long and not found[-1].in_lanes:
            start = found.pop().low
        found.append(Counter(start, stop - 1, counter.depth, is_long, counter.blocks))
    return found
