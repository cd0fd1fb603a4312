"""Sums of products: dots and convolutions."""

import functools
import math
import re
from typing import Any, NamedTuple

from ..ir.handles import Value
from .indexing import Index, Nest, Role, Shape
from .reductions import Span, read_spans
from .structured import Indices, Structured


class _Product(Structured):
    @property
    def lhs(self) -> Value:
        return self.operands[0]

    @property
    def rhs(self) -> Value:
        return self.operands[1]

    @property
    def precision(self) -> tuple[str, ...]:
        """`DEFAULT`, `HIGH` or `HIGHEST` for each operand, or nothing."""
        return self.attr("precision_config", ())


class DotAxes(NamedTuple):
    """The axes of one operand of a dot."""

    batch: tuple[int, ...]
    free: tuple[int, ...]
    contracting: tuple[int, ...]


class Dot(_Product, names=["stablehlo.dot_general"]):
    """Its result has the batch axes, and then the free ones of each operand. Those are the first
    dimensions of its map, and the contracted ones follow."""

    @functools.cached_property
    def axes(self) -> tuple[DotAxes, DotAxes]:
        numbers = self.attr("dot_dimension_numbers")

        def side(name: str, value: Value) -> DotAxes:
            batch = tuple(getattr(numbers, f"{name}_batching_dimensions"))
            summed = tuple(getattr(numbers, f"{name}_contracting_dimensions"))
            free = tuple(axis for axis in range(value.ndim) if axis not in batch + summed)
            return DotAxes(batch, free, summed)

        return side("lhs", self.lhs), side("rhs", self.rhs)

    @property
    def dimension_numbers(self) -> Any:
        """As `lax.dot_general` takes them."""
        left, right = self.axes
        return (left.contracting, right.contracting), (left.batch, right.batch)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """As a batch of matrix products: how many, and their rows, columns and terms."""
        (left, right), a, b = self.axes, self.lhs.shape, self.rhs.shape
        batch, rows, terms = (math.prod(a[axis] for axis in axes) for axes in left)
        return batch, rows, math.prod(b[axis] for axis in right.free), terms

    @property
    def terms(self) -> int:
        """In each sum."""
        return math.prod(self.lhs.shape[axis] for axis in self.axes[0].contracting)

    @property
    def algorithm(self) -> dict[str, str] | None:
        """The fields of the algorithm that it asks for, if any."""
        found = self.attr("algorithm")
        return None if found is None else dict(re.findall(r"(\w+) = (\w+)", str(found)))

    def _index(self, nest: Nest) -> Indices:
        index, left = nest.over_all(self.result.shape), self.axes[0]
        summed = [nest.over(self.lhs.shape[axis], Role.REDUCED) for axis in left.contracting]
        batch, free, sides = index[: len(left.batch)], iter(index[len(left.batch) :]), []
        for axes, value in zip(self.axes, self.operands, strict=True):
            own = dict(zip(axes.batch + axes.contracting, batch + summed, strict=True))
            sides.append([own[a] if a in own else next(free) for a in range(value.ndim)])
        return *sides, index


class Convolution(_Product, names=["stablehlo.convolution"]):
    @functools.cached_property
    def orders(self) -> tuple[Shape, Shape, Shape]:
        """What transposes the input and the result to `[batch, *space, features]`, and the kernel
        to `[*space, in, out]`: for the input, the kernel and the result."""
        numbers = self.attr("dimension_numbers")

        def axes(array: str, name: str = "") -> list[int]:
            if not name:
                return getattr(numbers, f"{array}_spatial_dimensions")
            return [getattr(numbers, f"{array}_{name}_dimension")]

        x, y = (axes(a, "batch") + axes(a) + axes(a, "feature") for a in ("input", "output"))
        kernel = axes("kernel") + axes("kernel", "input_feature") + axes("kernel", "output_feature")
        return tuple(x), tuple(kernel), tuple(y)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of the input, the kernel and the result, in those orders."""
        pairs = zip((*self.operands, self.result), self.orders, strict=True)
        return [tuple(value.shape[axis] for axis in order) for value, order in pairs]

    @property
    def spans(self) -> tuple[Span, ...]:
        """What the kernel does along each axis of space."""
        return read_spans(self, self.shapes[1][:-2], "rhs_dilation", "lhs_dilation")

    @property
    def reversed_axes(self) -> tuple[int, ...]:
        """Those of space along which the kernel is read backwards."""
        return tuple(axis for axis, flag in enumerate(self.attr("window_reversal", ())) if flag)

    @property
    def feature_groups(self) -> int:
        return self.attr("feature_group_count")

    @property
    def batch_groups(self) -> int:
        return self.attr("batch_group_count")

    def _index(self, nest: Nest) -> Indices:
        _, (*_, fan_in, _), (count, *results, features) = self.shapes
        groups, spans = self.feature_groups * self.batch_groups, self.spans
        batch, *space, own = nest.over_all([count, *results, features // groups])
        group = nest.over(groups, Role.WHOLE)  # their number is an attribute
        channel = nest.over(fan_in, Role.REDUCED)
        taps = [nest.over(span.size, Role.WHOLE) for span in spans]
        feature = own.plus(group.scaled(features // groups))
        x = [
            batch.plus(group.scaled(count)) if self.batch_groups > 1 else batch,
            *map(Span.index, spans, space, taps),
            channel.plus(group.scaled(fan_in)) if self.feature_groups > 1 else channel,
        ]
        for axis in self.reversed_axes:
            taps[axis] = taps[axis].scaled(-1, spans[axis].size - 1)
        arranged: list[list[Index]] = [x, [*taps, channel, feature], [batch, *space, feature]]
        pairs = zip(arranged, self.orders, strict=True)
        return [[index[order.index(axis)] for axis in range(len(order))] for index, order in pairs]
