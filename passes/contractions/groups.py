"""A connected group of dots, products, broadcasts, transposes and sums, read as one einsum."""

import collections
import itertools
import math

from hlopass import Declined, Op, Value
from hlopass.analysis import costs
from hlopass.cpu.thresholds import Ordering
from hlopass.ops import Dot, Reduce, Structured, find, is_move

from . import einsums, masks
from .einsums import PRECISIONS, Labels

MULTIPLY = "stablehlo.multiply"
_COMPUTING = {MULTIPLY, *Dot.names, *Reduce.names}
MAX_FACTORS = 10


class _ReadTwice(Exception):
    """Expanding both sides of a square could make a sum of squares negative."""


def joins(op: Op) -> bool:
    """Whether the op can be part of a group, judging by its kind."""
    if op.name in _COMPUTING:
        return not isinstance(op, Reduce) or op.is_sum
    return all(value.is_static for value in op.operands) and is_move(op)


def mask_of(op: Op) -> masks.Mask | None:
    """The mask outside which the op gives zero, if one is known."""
    is_near = op.name in ("stablehlo.select", "stablehlo.convert")  # quickly, for the many others
    found = find(op, "select(mask, _, 0) or convert(mask)") if is_near else None
    return masks.read(found.mask) if found and found.mask.dtype == bool else None


def has_algorithm(op: Op) -> bool:
    return isinstance(op, Dot) and op.algorithm is not None


class Group:
    """The root is the sum, over all labels but `result`, of the product of the `factors`.

    A label is None on an axis of length 1. `cost` is that of the ops which the einsum makes unused.
    """

    def __init__(self, root: Op, looks_into_shared: bool) -> None:
        self._root, self._looks_into_shared = root, looks_into_shared
        self._leaves: set[Value] = set()
        self.has_shared = False
        while True:
            try:
                self._read()
                return
            except _ReadTwice as twice:
                self._leaves.add(twice.args[0])

    def _read(self) -> None:
        self.factors: list[tuple[Value, Labels]] = []
        self.lengths: dict[int, int] = {}
        self.cost, self.precision = 0.0, PRECISIONS[0]
        self._same: dict[int, int] = {}
        self._ops: set[Op] = set()
        self._open = 1  # factors so far, and values yet to be read
        self.result = self._fresh(self._root.result.shape)
        self._expand(self._root, self.result, share=1.0)

        def merged(labels: Labels) -> Labels:
            return tuple(label if label is None else self._find(label) for label in labels)

        self.factors = [(value, merged(labels)) for value, labels in self.factors]
        self.result = merged(self.result)
        self.lengths = {x: n for x, n in self.lengths.items() if x not in self._same}

    def _fresh(self, shape: tuple[int, ...]) -> Labels:
        labels = tuple(None if n == 1 else len(self.lengths) + i for i, n in enumerate(shape))
        self.lengths |= dict(zip(itertools.count(len(self.lengths)), shape))
        return labels

    def _find(self, label: int) -> int:
        return self._find(self._same[label]) if label in self._same else label

    def _visit(self, value: Value, labels: Labels, share: float) -> None:
        """`share` is how much of the cost of its reader is saved."""
        op = value.owner
        if op is not None and op.is_beside(self._root) and value not in self._leaves:
            is_private = value.is_read_only_by(self._ops)
            is_view = op.name not in _COMPUTING
            if self._is_diagonal(op, labels, share * is_private):
                return
            if joins(op) and (is_view or self._is_of_a_kind(op)):
                self.has_shared |= not (is_private or is_view)
                if is_private or is_view or self._looks_into_shared:
                    self._expand(op, labels, share if is_private else share * _bypassed(value))
                    return
        self.factors.append((value, labels))

    def _is_of_a_kind(self, op: Op) -> bool:
        is_plain = not has_algorithm(op) and self._open < MAX_FACTORS
        dtype = self._root.result.dtype
        return is_plain and all(x.is_static and x.size and x.dtype == dtype for x in op.operands)

    def _expand(self, op: Op, labels: Labels, share: float) -> None:
        if op.name in _COMPUTING and op in self._ops:
            raise _ReadTwice(op.result)
        self._ops.add(op)
        assert isinstance(op, Structured)
        summed = op.indexing.dims[op.result.ndim :] if op.name in _COMPUTING else ()
        sides = op.indexing.follow(labels, self._fresh(tuple(dim.size for dim in summed)))
        if isinstance(op, Dot):
            moved = sum(value.size for value in (*op.operands, op.result))
            self.cost += share * (costs.flops(op) / 2 * Ordering.in_library + moved)
            self.precision = max(self.precision, einsums.precision_of(op), key=PRECISIONS.index)
        elif op.name in _COMPUTING:
            self.cost += share * op.operands[0].size * Ordering.in_loop
        if isinstance(op, Reduce):  # a GPU sums these products in full precision
            self.precision, sides = PRECISIONS[-1], sides[:1]
        self._open += len(sides) - 1
        for operand, own in zip(op.operands, sides, strict=False):
            self._visit(operand, own, share)

    def _is_diagonal(self, op: Op, labels: Labels, share: float) -> bool:
        """Reads `diag(d)` and `eye` as two labels that are one, unless both are the result's."""
        mask = mask_of(op)
        if mask is None or not mask.is_diagonal(op.result.shape):
            return False
        one, other = (self._find(labels[axis]) for axis in mask.axes)
        kept = {self._find(label) for label in self.result if label is not None}
        if one != other and {one, other} <= kept:
            return False
        if one != other:
            self._same[one] = other
        self._ops.add(op)
        self.cost += share * op.result.size * Ordering.in_loop
        if op.name == "stablehlo.select":
            self._visit(op.operands[1], labels, share)
        return True

    @property
    def multiplicity(self) -> int:
        """How often each term counts, because it is summed along an axis that it does not have."""
        used = collections.Counter(x for _, labels in self.factors for x in labels)
        return math.prod(
            n for x, n in self.lengths.items() if x not in used and x not in self.result
        )


def _bypassed(value: Value) -> float:
    """A reader's part of a shared value's cost, if all are products that could do without it.

    It is set low, since the others may not."""
    if value.constant is not None:  # which costs nothing, and may have thousands of readers
        return 0.0
    try:
        readers = [end for user in value.users for end in _products_after(user)]
    except Declined:
        return 0.0
    return 1 / (4 * len(readers)) if readers else 0.0


def _products_after(op: Op) -> list[Op]:
    if isinstance(op, Dot):
        return [op]
    if op.name != "stablehlo.transpose":
        raise Declined("it is needed whole")
    return [end for user in op.result.users for end in _products_after(user)]
