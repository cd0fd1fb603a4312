"""A `stablehlo.sort` by one key, in an order that the rules understand."""

import dataclasses

import numpy as np

from hlopass import Declined, Rewriter, Target, Value
from hlopass.analysis import constants
from hlopass.ops import Sort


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
    key, *others = op.keys
    if others or key.operand:
        raise Declined("it has several keys, or an order of its own")
    if not op.operands[0].size:
        raise Declined("it is empty")
    return Order(op, op.axis, key.is_descending, key.merges)


def match(op: Sort, rw: Rewriter) -> Order:
    sort = read(op)
    rw.require_unsharded(op)
    return sort
