"""Ops that only pick and arrange elements."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

from ..errors import Declined
from ..ir import kinds
from ..ir.handles import Op, Value
from .indexing import Index, Lookup, Nest, Shape, long_axes
from .structured import Indices, Structured


class Broadcast(Structured, names=[kinds.BROADCAST]):
    @property
    def axes(self) -> tuple[int, ...]:
        """The result's axis for each of the operand's."""
        return self.attr("broadcast_dimensions")

    def _index(self, nest: Nest) -> Indices:
        index, shape = nest.over_all(self.result.shape), self.result.shape
        pairs = zip(self.axes, self.operands[0].shape, strict=True)
        return [index[axis] if n == shape[axis] else Index() for axis, n in pairs], index


class Transpose(Structured, names=["stablehlo.transpose"]):
    @property
    def permutation(self) -> tuple[int, ...]:
        """The operand's axis for each of the result's."""
        return self.attr("permutation")

    def _index(self, nest: Nest) -> Indices:
        index, order = nest.over_all(self.result.shape), self.permutation
        return [index[order.index(axis)] for axis in range(len(order))], index


class Reshape(Structured, names=["stablehlo.reshape"]):
    @property
    def regroups(self) -> bool:
        """Whether it does more than add and drop axes of length 1."""
        before, after = ([n for n in v.shape if n != 1] for v in (*self.operands, self.result))
        return before != after

    def _index(self, nest: Nest) -> Indices:
        """A dimension for each run of axes that has as many elements on both sides."""
        shapes = self.operands[0].shape, self.result.shape
        if self.regroups and not self.result.size:
            raise Declined("it is empty")
        indices = [[Index()] * len(shape) for shape in shapes]
        for runs in zip(_runs(*shapes), _runs(*reversed(shapes)), strict=True):
            flat = nest.over(math.prod(shapes[0][axis] for axis in runs[0]))
            for index, shape, run in zip(indices, shapes, runs, strict=True):
                for axis in run:
                    inner, wrap = math.prod(shape[axis + 1 : run[-1] + 1]), shape[axis]
                    index[axis] = flat._replace(inner=inner, wrap=wrap if axis > run[0] else None)
        return indices


def _runs(shape: Shape, other: Shape) -> Iterator[list[int]]:
    """The long axes, parted wherever the other shape has as many elements before an axis."""
    shared = {math.prod(other[:axis]) for axis in long_axes(other)}
    axes = long_axes(shape)
    starts = [i for i, axis in enumerate(axes) if math.prod(shape[:axis]) in shared]
    return (axes[start:stop] for start, stop in itertools.pairwise([*starts, len(axes)]))


def is_move(op: Op | None) -> TypeGuard[Broadcast | Transpose | Reshape]:
    """Whether it keeps each long axis as it is: a broadcast, a transpose, or a reshape that only
    adds and drops axes of length 1."""
    return not op.regroups if isinstance(op, Reshape) else isinstance(op, Broadcast | Transpose)


class Reverse(Structured, names=["stablehlo.reverse"]):
    @property
    def axes(self) -> tuple[int, ...]:
        return self.attr("dimensions")

    def _index(self, nest: Nest) -> Indices:
        index, shape, axes = nest.over_all(self.result.shape), self.result.shape, self.axes
        return [i.scaled(-1, shape[a] - 1) if a in axes else i for a, i in enumerate(index)], index


class Slice(Structured, names=["stablehlo.slice"]):
    @property
    def ranges(self) -> tuple[range, ...]:
        """What it takes of each axis."""
        return tuple(map(range, *map(self.attr, ("start_indices", "limit_indices", "strides"))))

    def _index(self, nest: Nest) -> Indices:
        index = nest.over_all(self.result.shape)
        return [i.scaled(r.step, r.start) for i, r in zip(index, self.ranges, strict=True)], index

    def resized(self, axis: int, length: int) -> dict[str, Any]:
        return {"limit_indices": with_length(self.attr("limit_indices"), axis, length)}


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _shifted(index: Sequence[Index], whole: Value, part: Value, first: int, sign: int) -> Indices:
    """By the scalars from operand `first` on, which are clamped to keep the part in the whole."""
    slack = [n - m for n, m in zip(whole.shape, part.shape, strict=True)]
    lookups = (Lookup(first + axis, (), n, sign) if n else None for axis, n in enumerate(slack))
    return [[i._replace(lookup=lookup) for i, lookup in zip(index, lookups, strict=True)]]


class DynamicSlice(Structured, names=["stablehlo.dynamic_slice"]):
    @property
    def starts(self) -> tuple[Value, ...]:
        return self.operands[1:]

    def _index(self, nest: Nest) -> Indices:
        index = nest.over_all(self.result.shape)
        return *_shifted(index, self.operands[0], self.result, 1, 1), *[()] * len(index), index

    def resized(self, axis: int, length: int) -> dict[str, Any]:
        return {"slice_sizes": with_length(self.result.shape, axis, length)}


class DynamicUpdateSlice(Structured, names=["stablehlo.dynamic_update_slice"]):
    @property
    def starts(self) -> tuple[Value, ...]:
        return self.operands[2:]

    def _index(self, nest: Nest) -> Indices:
        index, (whole, part, *_) = nest.over_all(self.result.shape), self.operands
        return index, *_shifted(index, whole, part, 2, -1), *[()] * len(index), index


class Pad(Structured, names=["stablehlo.pad"]):
    @property
    def padding(self) -> tuple[tuple[int, int, int], ...]:
        """Low, high and interior, as `lax.pad` takes them."""
        names = "edge_padding_low", "edge_padding_high", "interior_padding"
        return tuple(zip(*map(self.attr, names), strict=True))

    def _index(self, nest: Nest) -> Indices:
        index = nest.over_all(self.result.shape)
        pairs = zip(index, self.padding, strict=True)
        return [i._replace(offset=-low, spacing=gap + 1) for i, (low, _, gap) in pairs], (), index


class Concatenate(Structured, names=["stablehlo.concatenate"]):
    @property
    def axis(self) -> int:
        return self.attr("dimension")

    @property
    def seams(self) -> list[int]:
        """Where each operand starts, and the last ends."""
        lengths = (value.shape[self.axis] for value in self.operands)
        return list(itertools.accumulate(lengths, initial=0))

    def _index(self, nest: Nest) -> Indices:
        index, axis = nest.over_all(self.result.shape), self.axis
        parts = (index[axis].scaled(1, -start) for start in self.seams[:-1])
        return *([*index[:axis], part, *index[axis + 1 :]] for part in parts), index
