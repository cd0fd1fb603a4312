"""The elementwise graph that produces a value."""

from collections.abc import Callable, Collection, Iterable

from ..ir.handles import Op, Value
from ..ir.kinds import ELEMENTWISE
from ..ops import Iota, is_move, long_axes
from . import partitioning

# Bounds the work per rule, so that time stays linear in the module's size.
MAX_GRAPH_OPS = 96
# What is repeated more often than this is computed once, and counts as an input.
MAX_REPEATS = 32


class ProducerGraph:
    """The ops that compute `roots`, all of one shape, in the block of their `consumers`.

    `ops` do the arithmetic. `moves` only lay values out: broadcasts, transposes and reshapes that
    add or drop axes of size 1. An op that something else needs too is one of `ops` only if
    `recompute` allows it; `shared` has such ops and moves.
    """

    def __init__(
        self,
        roots: Iterable[Value],
        consumers: Collection[Op],
        recompute: Callable[[Op], bool] = lambda op: False,
    ) -> None:
        self.roots = tuple(roots)
        self.ops: dict[Op, None] = {}
        self.moves: dict[Op, None] = {}
        readers, beside, size = set(consumers), next(iter(consumers)), self.roots[0].size
        pending = list(self.roots)
        while pending and len(self.ops) < MAX_GRAPH_OPS:
            value = pending.pop()
            op = value.owner
            if op is None or op in readers:
                continue
            is_arithmetic = op.name in ELEMENTWISE and value.size * MAX_REPEATS >= size
            if not (is_arithmetic or is_move(op)) or not _is_plain(op, beside):
                continue
            # A value that is refused now comes up again with each further reader.
            if is_private := value.is_read_only_by(readers):
                readers.add(op)
            found = self.ops if is_arithmetic else self.moves
            if is_private or (
                op not in found and (not is_arithmetic or (value.size == size and recompute(op)))
            ):
                found[op] = None
                pending += (operand for operand in op.operands if operand.ndim)
        self.shared = [op for op in (*self.ops, *self.moves) if op not in readers]

    def __contains__(self, op: object) -> bool:
        return op in self.ops or op in self.moves

    @property
    def inputs(self) -> list[Value]:
        """The values that the graph reads and does not compute."""
        read = [*self.roots, *(value for op in (*self.ops, *self.moves) for value in op.operands)]
        return [value for value in dict.fromkeys(read) if value.owner not in self]

    def source(self, value: Value) -> Value:
        """What a value of the graph is made from by moves alone."""
        while (op := value.owner) is not None and op in self.moves:
            value = op.operands[0]
        return value

    def reads(self) -> list[tuple[Value, dict[int, int]]]:
        """Each input, with the axis of it that varies along each long axis of the roots."""
        whole = tuple((axis, axis) for axis in long_axes(self.roots[0].shape))
        seen = dict.fromkeys((root, whole) for root in self.roots)
        pending = list(seen)
        while pending:
            value, axes = pending.pop()
            if (op := value.owner) is not None and op in self:
                if is_move(op):
                    source = op.indexing.source_axes
                    axes = tuple((outer, source[own]) for outer, own in axes if own in source)
                new = [key for v in op.operands if v.ndim and (key := (v, axes)) not in seen]
                seen |= dict.fromkeys(new)
                pending += new
        return [(value, _varying(value, axes)) for value, axes in seen if value.owner not in self]


def _varying(value: Value, axes: Iterable[tuple[int, int]]) -> dict[int, int]:
    op = value.owner
    counted = op.axis if isinstance(op, Iota) else None
    return {outer: own for outer, own in axes if counted in (None, own)}


def _is_plain(op: Op, beside: Op) -> bool:
    return (
        op.is_beside(beside)
        and all(value.is_static for value in op.operands)
        and all(op.attr(name) is None for name in partitioning.ATTRIBUTES)
    )
