"""An operand that is transposed, worked on, and then transposed back by XLA for the product."""

import functools
from typing import NamedTuple

import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value, rule
from hlopass.cpu.thresholds import Transposing
from hlopass.ops import Broadcast, Constant, Dot, Elementwise, Transpose, long_axes


class _Graph(NamedTuple):
    """Elementwise ops on arrays that are broadcast or have one permutation."""

    side: int
    ops: set[Op]
    permutation: tuple[int, ...]


def _is_in_order(dot: Dot, side: int, places: tuple[int, ...]) -> bool:
    """Whether the matrix library could read it in place, if its axes were at those places."""
    (batch, free, summed), long = dot.axes[side], long_axes(dot.operands[side].shape)
    orders = batch + free + summed, batch + summed + free
    return any((own := [places[a] for a in order if a in long]) == sorted(own) for order in orders)


def _graph(dot: Op) -> _Graph | None:
    for side, root in enumerate(dot.operands if isinstance(dot, Dot) else ()):
        assert isinstance(dot, Dot)
        if not isinstance(root.owner, Elementwise) or not root.is_static:
            continue
        if _is_in_order(dot, side, tuple(range(root.ndim))):
            continue
        ops, others, pending = set[Op](), set[Op | None](), [root]
        while pending and len(ops) <= Transposing.max_ops:
            op = pending.pop().owner
            if not (isinstance(op, Elementwise) and len(op.results) == 1 and op.is_beside(dot)):
                others.add(op)
            elif op not in ops:
                ops.add(op)
                pending += (value for value in op.operands if value.ndim)
        found = {
            tuple(op.permutation) if isinstance(op, Transpose) else None
            for op in others
            if not isinstance(op, Broadcast | Constant)
        }
        if pending or len(found) != 1 or (permutation := found.pop()) is None:
            continue
        if _is_in_order(dot, side, permutation):
            return _Graph(side, ops, permutation)
    return None


@rule(Dot, numerics="exact", for_floats="rounding", only=_graph)
def transpose_last(op: Dot, rw: Rewriter) -> Value:
    """dot(f(x.T), w) -> dot(f(x).T, w), which reads `f(x)` in place"""
    graph = _graph(op)
    assert graph is not None
    root, inside = op.operands[graph.side], {op, *graph.ops}
    if op.lhs is op.rhs or not all(inside.issuperset(x.result.users) for x in graph.ops):
        rw.decline("a step on the way to it is read elsewhere too")
    if root.is_inexact or any(x.operands[0].is_inexact for x in graph.ops):
        rw.require_numerics("rounding", "XLA may fuse its multiplies and adds otherwise")
    rw.weigh(_objection, root, rw.target.platform)
    rw.require_unsharded(op)
    back = tuple(map(int, np.argsort(graph.permutation)))

    @functools.cache
    def untransposed(value: Value) -> Value:
        if not value.ndim:
            return value
        if isinstance(step := value.owner, Transpose):
            return step.operands[0]
        if step is None or step not in graph.ops:
            return rw.emit(lax.transpose, value, permutation=back)
        return rw.clone(step, [*map(untransposed, step.operands)], [root.shape[a] for a in back])

    operands = list(op.operands)
    operands[graph.side] = rw.emit(lax.transpose, untransposed(root), permutation=graph.permutation)
    rw.note(f"does {len(graph.ops)} ops before a transpose, which the product then undoes")
    return rw.clone(op, operands, op.result.shape)


def _objection(operand: Value, platform: str) -> str | None:
    if platform != "cpu":
        return "it is known to pay only on CPU"
    return "copying so small an array costs little" if operand.size < Transposing.min_size else None
