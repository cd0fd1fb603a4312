"""Ops that work on whole rows."""

from collections.abc import Sequence

from ..ir.handles import Value
from .indexing import Nest, Role
from .structured import Indices, Structured


class _OnRows(Structured):
    def _rows(self, nest: Nest, axes: Sequence[int]) -> Indices:
        index, shape = nest.over_all(self.results[0].shape, whole=axes), self.operands[0].shape
        read = [nest.over(n, Role.WHOLE) if a in axes else index[a] for a, n in enumerate(shape)]
        return *[read] * len(self.operands), index


class Sort(_OnRows, names=["stablehlo.sort"]):
    @property
    def axis(self) -> int:
        return self.attr("dimension", -1) % self.operands[0].ndim

    @property
    def length(self) -> int:
        """Of a row."""
        return self.operands[0].shape[self.axis]

    @property
    def goes_before(self) -> Value:
        """What its comparator returns. That has two `arguments` for each operand."""
        return self.blocks[0][-1].operands[0]

    def _index(self, nest: Nest) -> Indices:
        return self._rows(nest, [self.axis])


class TopK(_OnRows, names=["chlo.top_k"]):
    def _index(self, nest: Nest) -> Indices:
        return self._rows(nest, [self.operands[0].ndim - 1])


class Fft(_OnRows, names=["stablehlo.fft"]):
    @property
    def axes(self) -> range:
        """Those that it transforms."""
        return range(self.result.ndim - len(self.attr("fft_length")), self.result.ndim)

    def _index(self, nest: Nest) -> Indices:
        return self._rows(nest, self.axes)
