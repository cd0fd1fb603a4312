"""A short last axis, such as a point's coordinates, which keeps the long ones from vectorizing."""

import jax

from hlopass import Op, Rewriter, Value, rule
from hlopass.ir.producers import ProducerGraph, long_axes
from hlopass.ir.slicing import Cut, Slicer, View

from . import blocks, copies, fusing, unrolling, xla_cpu
from .combiners import Combiner, with_float64
from .reduction import Reduction, is_of_one_array, match

# On rows of 8 that are reduced further, or read again, it ran at 0.2-0.6x; and on 8,000 elements.
_MAX_STRIDE, _MIN_SIZE = 4, 1 << 15
_NEVER_MINUS_ZERO = ("stablehlo.abs", "stablehlo.exponential", "chlo.square")


def short_axis(op: Op) -> int | None:
    shape = op.operands[0].shape
    axes = long_axes(shape) if is_of_one_array(op) else []
    return axes[-1] if axes and shape[axes[-1]] <= unrolling.MAX_TERMS else None


def _reduces_short_axis(op: Op) -> bool:
    return (axis := short_axis(op)) is not None and axis in op.attr("dimensions")


@rule("stablehlo.reduce", numerics="exact", only=_reduces_short_axis)
def unroll_short_axis(op: Op, rw: Rewriter) -> Value:
    """reduce(f(x), axis=-1) -> f(x[..., 0]) + f(x[..., 1]) + ..."""
    reduction = match(op, rw)
    combiner, shape, size = reduction.combiner, reduction.operand.shape, reduction.operand.size
    axis = long_axes(shape)[-1]
    graph = reduction.producers(lambda op: not combiner.is_selection and copies.can_agree(op))
    rw.weigh(_objection_to_unrolling, reduction, graph, axis)
    fusing.require(reduction, graph, rw)
    reduction.require_numerics(rw)

    views = [View.around(shape, Cut((axis,), index, ())) for index in range(shape[axis])]
    rest = views[0].places(reduction.axes)
    is_whole = combiner.rounds and not rest
    is_stored = is_whole and unrolling.is_stored(op.result, [graph], size)
    slicer = Slicer(graph, rw, unrolling.finish(graph, size, rw, pins_all=is_whole))
    rw.note(f"unrolls an axis of {shape[axis]}, so that the long axes vectorize")
    return rw.emit(
        _unrolled,
        *(slicer.cut(reduction.operand, view) for view in views),
        combiner=combiner,
        rest=rest,
        is_stored=is_stored,
        signed_zeros=_may_be_minus_zero(reduction.operand),
        shape=op.result.shape,
    )


@with_float64
def _unrolled(
    *terms: jax.Array,
    combiner: Combiner,
    rest: tuple[int, ...],
    is_stored: bool,
    signed_zeros: bool,
    shape: tuple[int, ...],
) -> jax.Array:
    if not rest:
        return unrolling.total(terms, combiner, is_stored, signed_zeros).reshape(shape)
    partials = combiner.combine(*map(combiner.widen, terms))
    total = combiner.finish(partials, rest, partials.size * len(terms))
    return total.astype(combiner.dtype).reshape(shape)


def _may_be_minus_zero(value: Value) -> bool:
    op = value.owner
    if op is None:
        return True
    is_square = op.name == "stablehlo.multiply" and len(set(op.operands)) == 1
    return not is_square and op.name not in _NEVER_MINUS_ZERO


def _objection_to_unrolling(reduction: Reduction, graph: ProducerGraph, axis: int) -> str | None:
    shape = reduction.operand.shape
    if shape[axis] > xla_cpu.MAX_SHORT_AXIS:
        return f"unrolling pays only on an axis of {xla_cpu.MAX_SHORT_AXIS} or fewer"
    is_plain_loop = (
        reduction.length == shape[axis] or reduction.operand.size < xla_cpu.MIN_FOLD_SIZE
    )
    if is_plain_loop and not xla_cpu.goes_to_library(reduction):
        return "XLA already compiles it into one loop"
    size = reduction.operand.size
    if size < _MIN_SIZE and shape[axis] > _MAX_STRIDE:
        return f"unrolling {shape[axis]} terms pays only from {_MIN_SIZE} elements"
    streamed = [value for value in graph.inputs if value.size == size]
    is_alone = (
        reduction.length == shape[axis]
        and not graph.shared
        and all(len(v.users) == 1 for v in streamed)
    )
    if streamed and shape[axis] > _MAX_STRIDE and not is_alone:
        return f"reading every {shape[axis]}th element of a large array would not vectorize"
    if len(blocks.sites(graph, reduction.axes)[-1].axes) > 1:
        return "XLA merges the short axis with the reduced one before it"
    return None
