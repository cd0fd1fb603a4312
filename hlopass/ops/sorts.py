"""Ops that work on whole rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import Declined
from ..ir.handles import Value
from .indexing import Nest, Role
from .matcher import find
from .structured import Compare, Indices, Structured

# What JAX's own sorts compare.
_MERGED = "select(x != x, (late := nan), select(x == 0, (zero := 0), x))"


class SortKey(NamedTuple):
    """Floats are in their total order. If it `merges`, all NaNs are one number above infinity and
    the zeros are equal, as in JAX's own sorts."""

    operand: int
    is_descending: bool
    merges: bool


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

    @property
    def keys(self) -> list[SortKey]:
        """Each breaks the ties of those before it. Declines for any other kind of order."""
        keys, test = [], self.goes_before
        while found := find(test, "first | (tie & rest)"):
            keys.append(key := self._key(found.first, ("LT", "GT")))
            tie = self._key(found.tie, ("EQ",))
            if (tie.operand, tie.merges) != (key.operand, key.merges):
                raise Declined("it has an order of its own")
            test = found.rest
        return [*keys, self._key(test, ("LT", "GT"))]

    def _key(self, result: Value, directions: Sequence[str]) -> SortKey:
        test, arguments = result.owner, self.arguments
        if isinstance(test, Compare) and test.direction in directions:
            a, b = (_merged(value) or value for value in test.operands)
            merges = {a is not test.operands[0], b is not test.operands[1]}
            pairs = [{*arguments[k : k + 2]} for k in range(0, len(arguments), 2)]
            if {a, b} in pairs and len(merges) == 1 and (a.dtype.kind in "biu" or test.is_total):
                is_descending = (test.direction == "GT") == (a in arguments[::2])
                return SortKey(pairs.index({a, b}), is_descending, merges.pop())
        raise Declined("it has an order of its own")

    def _index(self, nest: Nest) -> Indices:
        return self._rows(nest, [self.axis])


def _merged(value: Value) -> Value | None:
    """`x`, if this is `x` with one NaN and one zero."""
    if (found := find(value, _MERGED)) is None:
        return None
    signs = np.signbit(np.array([found.late.constant, found.zero.constant], float))
    return None if signs.any() else found.x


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
