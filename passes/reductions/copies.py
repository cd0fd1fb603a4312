"""Computing a producer graph once more, for a consumer that shared it with others."""

from collections.abc import Callable

from jax import lax

from hlopass import Op, Rewriter, Target, Value
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu import fusion, ynnpack
from hlopass.cpu.thresholds import Recomputing
from hlopass.ir.kinds import ELEMENTWISE
from hlopass.ops import Rounded, is_move, long_axes
from hlopass.transform.slicing import Cut, Finish, View

from ..common import pinning

_FUSING = ELEMENTWISE | {"stablehlo.gather", "stablehlo.reduce"}


def too_small(value: Value) -> str | None:
    return (
        f"recomputing pays only from {Recomputing.min_size} elements"
        if value.size < Recomputing.min_size
        else None
    )


def is_needed_whole(value: Value) -> bool:
    """Whether something reads it that cannot compute it along the way."""
    return any(
        is_needed_whole(user.result) if is_move(user) else user.name not in _FUSING
        for user in value.users
    )


def can_agree(op: Op) -> bool:
    """Whether two copies of an op give the same bits, on any back ends, once they are pinned. XLA
    may use a reciprocal in one copy of a quotient."""
    if not any(value.is_inexact for value in (*op.operands, op.result)):
        return True
    if op.name in fusion.EXACT or op.name == "stablehlo.convert":
        return op.name in fusion.EXACT or not fusion.rounds_loosely(op.result)
    if op.name == "stablehlo.divide":
        return fusion.is_wide(op.result) and op.operands[1].constant is not None
    return fusion.is_wide(op.result) and op.name in (
        *fusion.SUMS,
        "stablehlo.multiply",
        "chlo.square",
    )


def cheap_ops() -> Callable[[Op], bool]:
    """Tells a `ProducerGraph` what it may recompute: a few ops that can agree."""
    allowed: set[Op] = set()

    def is_cheap(op: Op) -> bool:
        is_slow = op.name in fusion.EXPENSIVE and op.result.dtype.kind != "f"
        if len(allowed) < Recomputing.max_ops and can_agree(op) and not is_slow:
            allowed.add(op)
        return op in allowed

    return is_cheap


def agreeing(graph: ProducerGraph, rw: Rewriter) -> Finish:
    """Has the shared ops, and a copy that is built with the result, give the same bits."""
    opened = [op.result for op in graph.shared if op in graph.ops and is_open(op, graph)]
    for value in opened:
        rw.redirect(value, lambda value: pinning.rounded(value, rw, -1 - rw.firings))
    return lambda whole, part: rounded(part, rw) if whole in opened else part


def is_open(op: Op, graph: ProducerGraph) -> bool:
    """Whether XLA may merge it with a reader: into a multiply-add, or to gather their constants."""
    users = op.result.users
    if not fusion.is_wide(op.result) or all(isinstance(user, Rounded) for user in users):
        return False
    if op.name in fusion.SUMS:
        readers = (user for user in users if user.name in fusion.SUMS or is_move(user))
        return fusion.has_constant(op) and any(
            is_move(u) or fusion.has_constant(u) for u in readers
        )
    is_scaling = any(v.owner is not None and is_move(v.owner) for v in op.operands)
    is_factor = all(user in graph.shared and user.name in fusion.PRODUCTS for user in users)
    return op.name in fusion.PRODUCTS and (is_scaling or fusion.has_constant(op) or not is_factor)


def rounded(value: Value, rw: Rewriter) -> Value:
    return pinning.rounded(value, rw, rw.firings)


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
    ways = [(1,) * count for count in range(1, max(2, ynnpack.MAX_RANK + 1 - len(order)))]
    if rw.target.jax_version < (0, 11):
        ways = [(n,) for n in _divisors(shape[first])] or ways
    outer = ways[rw.firings % len(ways)]
    padded = Cut((first,), 0, (*outer, shape[first] // outer[0]))

    def finish(whole: Value, part: Value) -> Value:
        is_input = part.ndim and whole.owner not in graph and whole.constant is None
        return rw.emit(lax.optimization_barrier, part) if is_input else part

    return View(shape, [padded, *rest]), finish
