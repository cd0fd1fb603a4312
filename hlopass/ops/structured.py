"""The base of the ops that have an indexing map, and those whose map is the identity."""

import functools
from collections.abc import Sequence
from typing import Any

from ..errors import Declined
from ..ir import kinds
from ..ir.handles import Op
from .indexing import Index, IndexingMap, Nest

# The index of each operand, and then of the results.
Indices = Sequence[Sequence[Index]]


class Structured(Op):
    """An op that has an indexing map. A subclass gives `_index`, and all passes can use it."""

    @functools.cached_property
    def indexing(self) -> IndexingMap:
        """Declines if a shape is not known."""
        if not self.results:
            raise Declined(f"the {self.name} has no result")
        shapes, nest = tuple(value.shape for value in (*self.operands, self.results[0])), Nest()
        *operands, result = map(tuple, self._index(nest))
        return IndexingMap(tuple(nest.dims), tuple(operands), result, shapes)

    def _index(self, nest: Nest) -> Indices:
        raise NotImplementedError

    def resized(self, axis: int, length: int) -> dict[str, Any]:
        """The attributes for a copy whose first operand has another length along an axis that
        the op takes whole."""
        return {}

    def _alike(self, index: Sequence[Index]) -> list[Sequence[Index]]:
        """One index for the results and each operand but the scalars."""
        return [*(index if value.ndim else () for value in self.operands), index]


class Elementwise(Structured, names=kinds.ELEMENTWISE | {"stablehlo.bitcast_convert"}):
    """Each result element comes from the same element of each operand, or from a scalar."""

    def _index(self, nest: Nest) -> Indices:
        shape = self.results[0].shape
        shapes = {value.shape for value in self.operands if value.ndim or len(self.operands) == 1}
        if shapes - {shape} or any(value.shape != shape for value in self.results):
            raise Declined(f"the arrays of the {self.name} differ in shape")
        return self._alike(nest.over_all(shape))

    @property
    def has_accuracy(self) -> bool:
        """Whether it asks for a particular accuracy."""
        asked = self.attr("result_accuracy")
        return asked is not None and "DEFAULT" not in str(asked)


class Compare(Elementwise, names=["stablehlo.compare"]):
    @property
    def direction(self) -> str:
        """`EQ`, `NE`, `LT`, `LE`, `GT` or `GE`."""
        return self.attr("comparison_direction")

    @property
    def is_total(self) -> bool:
        """Whether floats are in their total order, which has places for NaNs and for -0."""
        return self.attr("compare_type") == "TOTALORDER"


class Barrier(Elementwise, names=[kinds.BARRIER]):
    """Returns its operands, and keeps XLA from moving work across."""


class Constant(Structured, names=["stablehlo.constant"]):
    @property
    def array(self) -> Any:
        """Its elements, as a NumPy array if NumPy can hold them."""
        return self.attr("value")

    @property
    def is_splat(self) -> bool:
        """Whether one real number fills it."""
        return self.result.constant is not None

    def _index(self, nest: Nest) -> Indices:
        return [nest.over_all(self.result.shape, () if self.is_splat else range(self.result.ndim))]


class Iota(Structured, names=["stablehlo.iota"]):
    @property
    def axis(self) -> int:
        """Along which it counts."""
        return self.attr("iota_dimension")

    def _index(self, nest: Nest) -> Indices:
        return [nest.over_all(self.result.shape)]
