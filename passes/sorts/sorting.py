"""A `stablehlo.sort` by one key, in an order that the rules understand."""

import dataclasses

import numpy as np

from hlopass import Declined, Rewriter, Target, Value
from hlopass.analysis import constants
from hlopass.ops import Compare, Sort, find

# What JAX's own sorts compare.
_MERGED = "select(x != x, (late := nan), select(x == 0, (zero := 0), x))"


@dataclasses.dataclass(frozen=True)
class Order:
    """Floats are in their total order. If it `merges`, all NaNs come last and the zeros are equal,
    as in JAX's own sorts. Ties keep their order, which an unstable sort may do too."""

    op: Sort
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
    found = constants.known(value)
    if found is None or found.dtype == bool or found.shape[axis] != value.shape[axis]:
        return False
    return bool((np.moveaxis(found, axis, -1) == np.arange(value.shape[axis])).all())


def read(op: Sort) -> Order:
    (first, second, *_), test = op.arguments, op.goes_before.owner
    if not isinstance(test, Compare) or test.direction not in ("LT", "GT"):
        raise Declined("it has several keys, or an order of its own")
    key, sides = op.operands[0], [_merged(value) or value for value in test.operands]
    merges = {side is not value for side, value in zip(sides, test.operands, strict=True)}
    is_total = key.dtype.kind in "biu" or test.is_total
    if {*sides} != {first, second} or len(merges) > 1 or not is_total:
        raise Declined("it has an order of its own")
    if not key.size:
        raise Declined("it is empty")
    is_descending = (test.direction == "GT") == (sides[0] is first)
    return Order(op, op.axis, is_descending, merges.pop())


def match(op: Sort, rw: Rewriter) -> Order:
    sort = read(op)
    rw.require_unsharded(op)
    return sort


def _merged(value: Value) -> Value | None:
    """`x`, if this is `x` with one NaN and one zero."""
    if (found := find(value, _MERGED)) is None:
        return None
    signs = np.signbit(np.array([found.late.constant, found.zero.constant], float))
    return None if signs.any() else found.x
