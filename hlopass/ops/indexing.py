"""Indexing maps: an op as a nest of loops, with the element of each array at each point of it."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]
Labels = tuple[Any, ...]


class Role(enum.Enum):
    """What the points along a dimension have to do with one another."""

    PARALLEL = enum.auto()  # nothing: each has elements of the result to itself
    REDUCED = enum.auto()  # they are terms of the same elements, and may be combined in parts
    WHOLE = enum.auto()  # the op needs all at once, as a sort does its row


class Dim(NamedTuple):
    """One loop of the nest, like one letter of an einsum."""

    size: int
    role: Role


class Lookup(NamedTuple):
    """`sign * operands[operand][at]`, after clamping the element to `0..last` if that is given."""

    operand: int
    at: tuple[Index, ...]
    last: int | None
    sign: int = 1


class Index(NamedTuple):
    """A position on one axis: `offset + lookup + sum(stride * dim for dim, stride in terms)`.

    That must be a multiple of `spacing`, and is divided by it. A reshape then divides it by `inner`
    and takes it modulo `wrap`. Where this fails or leaves the axis, the point has no such element.
    """

    terms: tuple[tuple[int, int], ...] = ()
    offset: int = 0
    lookup: Lookup | None = None
    spacing: int = 1
    inner: int = 1
    wrap: int | None = None

    def scaled(self, stride: int, offset: int = 0) -> Index:
        """`stride * self + offset`, for one that has only terms."""
        return Index(tuple((dim, own * stride) for dim, own in self.terms), offset)

    def plus(self, other: Index) -> Index:
        """With the terms of another too."""
        return self._replace(terms=self.terms + other.terms)

    @property
    def dims(self) -> set[int]:
        """Those on which it depends, through its lookup too."""
        looked_up = (dim for index in self.lookup.at for dim in index.dims) if self.lookup else ()
        return {*(dim for dim, _ in self.terms), *looked_up}


@dataclasses.dataclass(frozen=True)
class IndexingMap:
    """At each point of `dims`, the element `result` depends on the element of each of `operands`.

    All results of an op have one shape and one index. `shapes` has the operands' and then theirs.
    """

    dims: tuple[Dim, ...]
    operands: tuple[tuple[Index, ...], ...]
    result: tuple[Index, ...]
    shapes: tuple[Shape, ...]

    @functools.cached_property
    def letters(self) -> tuple[tuple[int | None, ...], ...]:
        """For each operand and then the result, the dimension that each axis simply runs along.
        It is None where there is a stride, an offset or the like."""
        arrays = zip((*self.operands, self.result), self.shapes, strict=True)
        return tuple(tuple(map(self._letter, indices, shape)) for indices, shape in arrays)

    def _letter(self, index: Index, length: int) -> int | None:
        terms = tuple(t for t in index.terms if self.dims[t[0]].size != 1) or index.terms[:1]
        if len(terms) != 1 or index != Index(index.terms):
            return None
        ((dim, stride),) = terms
        return dim if self.dims[dim].size == length and (stride == 1 or length == 1) else None

    def follow(self, labels: Labels, fresh: Iterable[Any] = ()) -> list[Labels]:
        """Labels for the axes of each operand, given the result's. The dimensions that the result
        lacks take those of `fresh` in turn. An axis with no letter gets None."""
        *operands, result = self.letters
        names = {dim: label for dim, label in zip(result, labels, strict=True) if dim is not None}
        others = (dim for dim in range(len(self.dims)) if dim not in names)
        names |= zip(others, fresh, strict=False)
        return [tuple(None if dim is None else names.get(dim) for dim in own) for own in operands]

    @functools.cached_property
    def source_axes(self) -> dict[int, int]:
        """For each axis of the result that a long axis of the first operand runs along, that."""
        followed = self.follow(tuple(range(len(self.result))))[0]
        return {new: old for old in long_axes(self.shapes[0]) if (new := followed[old]) is not None}


class Nest:
    """Collects the dimensions of a map."""

    def __init__(self) -> None:
        self.dims: list[Dim] = []

    def over(self, size: int, role: Role = Role.PARALLEL) -> Index:
        self.dims.append(Dim(size, role))
        return Index(((len(self.dims) - 1, 1),))

    def over_all(self, shape: Sequence[int], whole: Iterable[int] = ()) -> list[Index]:
        roles = dict.fromkeys(whole, Role.WHOLE)
        return [self.over(n, roles.get(axis, Role.PARALLEL)) for axis, n in enumerate(shape)]


def long_axes(shape: Sequence[int]) -> list[int]:
    """Those whose length is not 1."""
    return [axis for axis, n in enumerate(shape) if n != 1]
