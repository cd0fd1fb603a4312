"""A `stablehlo.sort` by one key, in an order that the rules understand."""

import dataclasses

import numpy as np

from hlopass import Declined, Op, Rewriter, Target, Value
from hlopass.ir import evaluating

SORT = "stablehlo.sort"


@dataclasses.dataclass(frozen=True)
class Sort:
    """Floats are in their total order. If it `merges`, all NaNs come last and the zeros are equal,
    as in JAX's own sorts. Ties keep their order, which an unstable sort may do too."""

    op: Op
    axis: int
    is_descending: bool
    merges: bool

    @property
    def key(self) -> Value:
        return self.op.operands[0]

    @property
    def length(self) -> int:
        return self.key.shape[self.axis]

    def threads(self, target: Target) -> int:
        """XLA sorts rows side by side. It runs `top_k` and a scatter on one thread."""
        return min(target.cores, self.key.size // self.length)

    def counts(self, index: int) -> bool:
        """Whether an operand is 0, 1, 2... along the axis, so that its result is an argsort."""
        return counts(self.op.operands[index], self.axis)


def counts(value: Value, axis: int) -> bool:
    found = evaluating.known(value)
    if found is None or found.dtype == bool or found.shape[axis] != value.shape[axis]:
        return False
    return bool((np.moveaxis(found, axis, -1) == np.arange(value.shape[axis])).all())


def read(op: Op) -> Sort:
    (block,), (first, second, *_) = op.blocks, op.arguments
    test = block[-1].operands[0].owner
    if test is None or test.attr("comparison_direction") not in ("LT", "GT"):
        raise Declined("it has several keys, or an order of its own")
    key, sides = op.operands[0], [_merged(value) or value for value in test.operands]
    merges = {side is not value for side, value in zip(sides, test.operands, strict=True)}
    is_total = key.dtype.kind in "biu" or test.attr("compare_type") == "TOTALORDER"
    if {*sides} != {first, second} or len(merges) > 1 or not is_total:
        raise Declined("it has an order of its own")
    if not key.size:
        raise Declined("it is empty")
    is_descending = (test.attr("comparison_direction") == "GT") == (sides[0] is first)
    return Sort(op, op.attr("dimension", -1) % key.ndim, is_descending, merges.pop())


def match(op: Op, rw: Rewriter) -> Sort:
    sort = read(op)
    rw.require_unsharded(op)
    return sort


def _merged(value: Value) -> Value | None:
    """`x`, if this is `where(x != x, nan, where(x == 0, 0, x))`."""
    if (outer := _selection(value, "NE")) is None or (inner := _selection(outer[3], "EQ")) is None:
        return None
    (a, b, nan, _), (x, zero, plus_zero, other) = outer, inner
    numbers = nan.constant, zero.constant, plus_zero.constant
    if not (a is b is x is other) or None in numbers:
        return None
    nan_number, *zeros = np.array(numbers, float)
    is_plain = np.isnan(nan_number) and not np.signbit([nan_number, zeros[1]]).any()
    return x if is_plain and not any(zeros) else None


def _selection(value: Value, direction: str) -> tuple[Value, ...] | None:
    """The four values in `where(a <direction> b, c, d)`."""
    op = value.owner
    test = op.operands[0].owner if op is not None and op.name == "stablehlo.select" else None
    if op is None or test is None or test.attr("comparison_direction") != direction:
        return None
    return None if test.attr("compare_type") == "TOTALORDER" else (*test.operands, *op.operands[1:])
