"""Computing a producer graph once more, for a consumer that shared it with others."""

from collections.abc import Callable

from jax import lax

from hlopass import Op, Rewriter, Target, Value
from hlopass.ir.kinds import BROADCAST, ELEMENTWISE
from hlopass.ir.producers import ProducerGraph, is_move, long_axes
from hlopass.ir.slicing import Cut, Finish, View

from ..common import hints
from ..common.reducers import may_select
from . import consistency, xla_cpu

# Recomputing more ops than this took longer than reading their stored result.
_MAX_OPS = 16
# A smaller value stays in cache, and recomputing it ran at 0.8-1.2x.
_MIN_SIZE = 1 << 19
_MAX_RANK = 7  # YNNPACK's
_SUMS = "stablehlo.add", "stablehlo.subtract"
_FUSING = ELEMENTWISE | {"stablehlo.gather", "stablehlo.reduce"}


def too_small(value: Value) -> str | None:
    return f"recomputing pays only from {_MIN_SIZE} elements" if value.size < _MIN_SIZE else None


def is_needed_whole(value: Value) -> bool:
    """Whether something reads it that cannot compute it along the way."""
    return any(
        is_needed_whole(user.result) if is_move(user) else user.name not in _FUSING
        for user in value.users
    )


def cheap_ops() -> Callable[[Op], bool]:
    """Tells a `ProducerGraph` what it may recompute: a few ops that every back end rounds alike."""
    allowed: set[Op] = set()

    def is_cheap(op: Op) -> bool:
        divisor = op.operands[1].owner if op.name == "stablehlo.divide" else None
        is_scaling = divisor is not None and divisor.name == BROADCAST
        if len(allowed) < _MAX_OPS and (is_scaling or op.name not in xla_cpu.EXPENSIVE):
            allowed.add(op)
        return op in allowed

    return is_cheap


def must_agree(graph: ProducerGraph, is_selection: bool) -> bool:
    """Whether any consumer picks from the shared ops' values, or they hold such a pick."""
    shared = [op for op in graph.shared if op in graph.ops]
    ends = (end for op in shared for end in consistency.consumers(op.result) if end.results)
    return bool(shared) and (
        is_selection or any(map(may_select, ends)) or consistency.meets_own_extreme(graph.roots)
    )


def agreeing(graph: ProducerGraph, rw: Rewriter, is_selection: bool) -> Finish:
    """Has the shared ops, and a copy built with the result, give the same bits if they must."""
    if not must_agree(graph, is_selection):
        return lambda whole, part: part
    shared = [op for op in graph.shared if op in graph.ops]
    if loose := next(filter(consistency.rounds_loosely, (op.result for op in shared)), None):
        rw.decline(f"values are picked from its producer, and copies in {loose.dtype} round apart")
    divisions = (op for op in shared if op.name == "stablehlo.divide")
    if any(op.result.dtype.kind == "f" and op.operands[1].constant is None for op in divisions):
        rw.decline("values are picked from a quotient, and XLA may use a reciprocal in one copy")
    read = {value for op in graph.shared for value in op.operands}
    consistency.settle((value for value in graph.inputs if value in read), rw)
    opened = [op.result for op in shared if _is_open(op, shared)]
    for value in opened:
        rw.redirect(value, lambda value: rounded(value, rw))
    return lambda whole, part: rounded(part, rw) if whole in opened else part


def _is_open(op: Op, shared: list[Op]) -> bool:
    """Whether XLA may merge it with a reader: into a multiply-add, or to gather their constants."""
    users = op.result.users
    if op.name in _SUMS and op.result.dtype.kind == "f":
        return _has_constant(op) and any(u.name in _SUMS and _has_constant(u) for u in users)
    is_scaling = any(v.owner is not None and is_move(v.owner) for v in op.operands)
    is_factor = all(user in shared and consistency.is_product(user) for user in users)
    return consistency.needs_rounding(op.result) and (
        is_scaling or _has_constant(op) or not is_factor
    )


def _has_constant(op: Op) -> bool:
    return any(_is_constant(value) for value in op.operands)


def _is_constant(value: Value) -> bool:
    op = value.owner
    while op is not None and (is_move(op) or op.name == "stablehlo.convert"):
        op = op.operands[0].owner
    return op is not None and op.name == "stablehlo.constant"


def rounded(value: Value, rw: Rewriter) -> Value:
    return rw.emit(hints.rounded, value, salt=rw.firings)


def shared_in_full(graph: ProducerGraph) -> list[Op]:
    """What XLA would store because others read it too. Even a broadcast is, for YNNPACK."""
    size = graph.roots[0].size
    return [
        op
        for op in graph.shared
        if op.result.size == size and (not is_move(op) or op.operands[0].size < size)
    ]


def is_slow_apart(graph: ProducerGraph, target: Target) -> bool:
    """Before JAX 0.11, an axis of size 1 can make YNNPACK 20 times slower."""
    shape = graph.roots[0].shape
    return target.jax_version < (0, 11) and not _divisors(shape[long_axes(shape)[0]])


def _divisors(length: int) -> list[int]:
    return [n for n in range(2, min(length, 32)) if length % n == 0]


def kept_apart(graph: ProducerGraph, order: list[int], rw: Rewriter) -> tuple[View, Finish]:
    """A view of these axes, and its inputs, such that XLA merges the copy with no other.

    Its first axis is split, or gets axes of size 1 in front, otherwise than in the last few copies.
    Constants stay in sight, so that XLA simplifies each copy in the same way.
    """
    shape, (first, *rest) = graph.roots[0].shape, order
    ways = [(1,) * count for count in range(1, max(2, _MAX_RANK + 1 - len(order)))]
    if rw.target.jax_version < (0, 11):
        ways = [(n,) for n in _divisors(shape[first])] or ways
    outer = ways[rw.firings % len(ways)]
    padded = Cut((first,), 0, (*outer, shape[first] // outer[0]))

    def finish(whole: Value, part: Value) -> Value:
        is_input = part.ndim and whole.owner not in graph and whole.constant is None
        return rw.emit(lax.optimization_barrier, part) if is_input else part

    return View(shape, [padded, *rest]), finish
