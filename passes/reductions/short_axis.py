"""A short last axis, such as a point's coordinates, which keeps the long ones from vectorizing."""

import jax

from hlopass import Op, Rewriter, Value, rule
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu import ynnpack
from hlopass.cpu.thresholds import Folding, Machine, Unrolling
from hlopass.ops import Reduce, find, long_axes
from hlopass.transform.slicing import Cut, Slicer, View

from . import blocks, copies, legality, unrolling
from .combiners import Combiner, with_float64
from .reduction import Reduction, is_of_one_array, match

_NEVER_MINUS_ZERO = "x * x or chlo.square(_) or abs(_) or exponential(_)"


def short_axis(op: Op) -> int | None:
    shape = op.operands[0].shape
    axes = long_axes(shape) if is_of_one_array(op) else []
    return axes[-1] if axes and shape[axes[-1]] <= unrolling.MAX_TERMS else None


def _reduces_short_axis(op: Reduce) -> bool:
    return (axis := short_axis(op)) is not None and axis in op.axes


@rule(Reduce, numerics="exact", for_floats="rounding", only=_reduces_short_axis)
def unroll_short_axis(op: Reduce, rw: Rewriter) -> Value:
    """reduce(f(x), axis=-1) -> f(x[..., 0]) + f(x[..., 1]) + ..."""
    reduction = match(op, rw)
    combiner, shape, size = reduction.combiner, reduction.operand.shape, reduction.operand.size
    axis = long_axes(shape)[-1]
    graph = reduction.producers(lambda op: not combiner.is_selection and copies.can_agree(op))
    rw.weigh(_objection_to_unrolling, reduction, graph, axis)
    legality.require(reduction, graph, rw)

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
        signed_zeros=not find(reduction.operand, _NEVER_MINUS_ZERO),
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


def _objection_to_unrolling(reduction: Reduction, graph: ProducerGraph, axis: int) -> str | None:
    shape = reduction.operand.shape
    if shape[axis] > Machine.max_short_axis:
        return f"unrolling pays only on an axis of {Machine.max_short_axis} or fewer"
    is_plain_loop = reduction.length == shape[axis] or reduction.operand.size < Folding.min_size
    if is_plain_loop and not ynnpack.takes(reduction.op):
        return "XLA already compiles it into one loop"
    size = reduction.operand.size
    if size < Unrolling.min_size and shape[axis] > Unrolling.max_stride:
        return f"unrolling {shape[axis]} terms pays only from {Unrolling.min_size} elements"
    streamed = [value for value in graph.inputs if value.size == size]
    is_alone = (
        reduction.length == shape[axis]
        and not graph.shared
        and all(len(v.users) == 1 for v in streamed)
    )
    if streamed and shape[axis] > Unrolling.max_stride and not is_alone:
        return f"reading every {shape[axis]}th element of a large array would not vectorize"
    if len(blocks.sites(graph, reduction.axes)[-1].axes) > 1:
        return "XLA merges the short axis with the reduced one before it"
    return None
