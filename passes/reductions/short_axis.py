"""A reduction over a short last axis, such as a point's coordinates, as elementwise ops."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from hlopass import Op, Rewriter, Value, rule
from hlopass.ir.slicing import ELEMENTWISE, MAX_GRAPH_OPS, TRANSCENDENTAL, Cut, ProducerGraph

from . import consistency, xla_cpu
from .reduction import Combiner, Reduction, match

# The producer is copied once per element, so beyond this not even `force` unrolls.
_MAX_COPIES = 32
# Packing doubled the speed of 2,048 points against 2,048, but lost at 100,000 against 8 and at
# 30 against 30.
_MIN_REUSE, _MIN_PACKED_SIZE = 32, 1 << 18
_NEVER_MINUS_ZERO = ("stablehlo.abs", "stablehlo.exponential", "chlo.square")
_RESHAPING = ("stablehlo.broadcast_in_dim", "stablehlo.reshape")


@rule("stablehlo.reduce", numerics="exact")
def unroll_short_axis(op: Op, rw: Rewriter) -> Value:
    """reduce(f(x), axis=-1) -> f(x[..., 0]) + f(x[..., 1]) + ..."""
    shape = op.operands[0].shape
    axis = max((axis for axis, n in enumerate(shape) if n > 1), default=None)
    if axis is None or shape[axis] > _MAX_COPIES or axis not in op.attr("dimensions"):
        rw.decline("it does not reduce a short last axis")
    reduction = match(op, rw)

    is_selection = reduction.combiner.is_selection
    graph = ProducerGraph(
        reduction.operand, op, lambda shared: not is_selection and shared.name not in TRANSCENDENTAL
    )
    rw.weigh(_objection, reduction, graph, axis)
    consistency.require(reduction, graph, rw, arguments=True)
    reduction.require_numerics(rw)

    def packed(whole: Value, part: Value) -> Value:
        """A strided column that is read over and over is worth copying out first."""
        is_column = 1 < part.size < whole.size
        is_reused = reduction.operand.size >= max(_MIN_REUSE * whole.size, _MIN_PACKED_SIZE)
        return rw.emit(lax.optimization_barrier, part) if is_column and is_reused else part

    cuts = [Cut(range(axis, axis + 1), index, ()) for index in range(shape[axis])]
    terms = [graph.cut(rw, cut, packed) for cut in cuts]
    rw.note(f"unrolls an axis of {shape[axis]}, so that the long axes vectorize")
    return rw.emit(
        _unrolled,
        *terms,
        combiner=reduction.combiner,
        rest=tuple(other - (other > axis) for other in reduction.axes if other != axis),
        signed_zeros=_may_be_minus_zero(reduction.operand),
        once=reduction.combiner.rounds and _may_be_copied(op.result),
    )


def _unrolled(
    *terms: jax.Array, combiner: Combiner, rest: tuple[int, ...], signed_zeros: bool, once: bool
) -> jax.Array:
    *head, last = map(combiner.widen, terms)
    total = functools.reduce(combiner.combine, head)
    if rest:
        total = combiner.finish(combiner.combine(total, last), rest, last.size * len(terms))
    elif once:
        # XLA would copy elementwise ops into each consumer, and the copies might round apart. It
        # never copies a reduction, and one over a leading axis vectorizes.
        is_head = lax.broadcasted_iota(jnp.int32, (2, *last.shape), 0) == 0
        total = combiner.reduce_in_loop(jnp.where(is_head, total, last), (0,))
    else:
        total = combiner.combine(total, last)
        if combiner.is_float and combiner.name == "add" and signed_zeros:
            # The original starts from +0, so it never gives -0. XLA drops a zero that it can see.
            total += lax.optimization_barrier(jnp.zeros((), total.dtype))
    return total.astype(combiner.dtype)


def _may_be_minus_zero(value: Value) -> bool:
    op = value.owner
    if op is None:
        return True
    is_square = op.name == "stablehlo.multiply" and len(set(op.operands)) == 1
    return not is_square and op.name not in _NEVER_MINUS_ZERO


def _may_be_copied(value: Value) -> bool:
    """Unless the elementwise work on a value ends in one reduction, XLA may compute it in several
    places. That holds for a result too, since XLA inlines the function into its callers."""
    seen: set[Op] = set()
    reductions: set[Op] = set()
    pending = [value]
    while pending and len(reductions) < 2 and len(seen) <= MAX_GRAPH_OPS:
        for user in pending.pop().users:
            is_reshape = user.name in _RESHAPING and user.result.size == value.size
            if user.name == "stablehlo.reduce":
                reductions.add(user)
            elif user.name not in ELEMENTWISE and not is_reshape:
                return True
            elif user not in seen:
                seen.add(user)
                pending.append(user.result)
    return len(reductions) > 1 or bool(pending)


def _objection(reduction: Reduction, graph: ProducerGraph, axis: int) -> str | None:
    shape = reduction.operand.shape
    if shape[axis] > xla_cpu.MAX_SHORT_AXIS:
        return f"unrolling pays only on an axis of {xla_cpu.MAX_SHORT_AXIS} or fewer"
    if not xla_cpu.goes_to_library(reduction):
        return "XLA already compiles it into one loop"
    long = [other for other in reduction.axes if shape[other] > 1]
    if len(long) > 1 and not graph.is_split_by_broadcast(range(long[-2], axis + 1)):
        return "XLA merges the short axis with the reduced one before it"
    return None
