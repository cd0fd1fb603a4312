"""A short last axis that a reduction keeps, as the sum of the forces on each point does."""

import jax
import jax.numpy as jnp
import numpy as np

from hlopass import Rewriter, Target, Value, rule
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu import fusion
from hlopass.cpu.thresholds import Folding, Machine, Merging
from hlopass.ops import Reduce, long_axes
from hlopass.transform.slicing import Slicer, View

from . import blocks, copies, fold, legality, unrolling, variadic
from .combiners import Combiner
from .reduction import Reduction, match
from .short_axis import short_axis


def _keeps_short_axis(op: Reduce) -> bool:
    return (axis := short_axis(op)) is not None and axis not in op.axes


def _producers(reduction: Reduction) -> ProducerGraph:
    is_selection = reduction.combiner.is_selection
    return reduction.producers(lambda op: not is_selection and copies.can_agree(op))


@rule(Reduce, numerics="exact", for_floats="rounding", only=_keeps_short_axis)
def split_short_axis(op: Reduce, rw: Rewriter) -> Value:
    """reduce(f(x), axis=1) -> stack(reduce((f(x[..., 0]), f(x[..., 1]), ...), axis=1))"""
    reduction = match(op, rw)
    shape, graph = reduction.operand.shape, _producers(reduction)
    short = long_axes(shape)[-1]
    column = (*shape[:short], 1, *shape[short + 1 :])
    sites = [blocks.Site(column, site.axes) for site in blocks.sites(graph, reduction.axes)]
    if not sites or (site := blocks.outermost(sites)).length <= fusion.MAX_FUSED_AXIS:
        rw.decline(f"no reduced axis is longer than {fusion.MAX_FUSED_AXIS}")
    rw.weigh(_objection_to_splitting, reduction, graph, rw.target)
    legality.require(reduction, graph, rw)

    packed = unrolling.finish(graph, reduction.operand.size, rw)
    unshare = fold.fusible(graph, rw)
    slicer = Slicer(graph, rw, lambda whole, part: unshare(whole, packed(whole, part)))
    views = rw.choose(*(blocks.spread(site, depth) for depth in Merging.depths)).views()
    picks = [view.picking(short, index) for view in views for index in range(shape[short])]
    columns = rw.emit(
        variadic.reduced,
        *(slicer.cut(reduction.operand, view) for view in picks),
        combiners=(reduction.combiner,) * shape[short],
        inner=views[0].places(site.axes)[1],
        axes=views[0].places(reduction.axes),
        shape=(op.result.size // shape[short],),
    )
    rw.note(f"splits an axis of {shape[short]} into as many reductions, in one vectorized loop")
    return rw.emit(_stacked, *columns, shape=op.result.shape)


def _stacked(*columns: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jnp.stack(columns, -1).reshape(shape)


def _objection_to_splitting(
    reduction: Reduction, graph: ProducerGraph, target: Target
) -> str | None:
    shape, size = reduction.operand.shape, reduction.operand.size
    short = long_axes(shape)[-1]
    if reason := _objection(reduction, graph, short):
        return reason
    if copies.shared_in_full(graph) and target.jax_version >= (0, 12):
        return "its producer is shared, and YNNPACK takes that faster with the axis moved"
    count = sum(shape[short] if op.result.size == size else 1 for op in graph.ops)
    if count + shape[short] > Merging.max_ops:
        return "its producer is too large for one vectorized loop"
    return None


@rule(Reduce, numerics="exact", for_floats="rounding", only=_keeps_short_axis)
def hoist_short_axis(op: Reduce, rw: Rewriter) -> Value:
    """reduce(f(x)[i, j, k], axis=1) -> reduce(f(x)[i, k, j], axis=2)"""
    reduction = match(op, rw)
    shape, size = reduction.operand.shape, reduction.operand.size
    *outer, short = long_axes(shape)
    if not outer or shape[outer[-1]] <= unrolling.MAX_TERMS or reduction.length == 1:
        rw.decline("there is no long axis to put last")
    graph = _producers(reduction)
    rw.weigh(_objection, reduction, graph, short)
    legality.require(reduction, graph, rw)

    order = [*outer[:-1], short, outer[-1]]
    view, apart = View(shape, order), None
    if copies.shared_in_full(graph):
        view, apart = copies.kept_apart(graph, order, rw)
    packed = unrolling.finish(graph, size, rw)

    def finish(whole: Value, part: Value) -> Value:
        return (apart if apart and whole.size == size and whole.owner not in graph else packed)(
            whole, part
        )

    kept = [axis for axis in order if axis not in reduction.axes]
    rw.note(
        f"moves an axis of {shape[short]} outwards, so that one of {shape[order[-1]]} vectorizes"
    )
    return rw.emit(
        _reduced_back,
        Slicer(graph, rw, finish).cut(reduction.operand, view),
        combiner=reduction.combiner,
        axes=view.places(reduction.axes),
        lengths=tuple(shape[axis] for axis in kept),
        order=tuple(map(int, np.argsort(kept))),
        shape=op.result.shape,
    )


def _reduced_back(
    x: jax.Array,
    combiner: Combiner,
    axes: tuple[int, ...],
    lengths: tuple[int, ...],
    order: tuple[int, ...],
    shape: tuple[int, ...],
) -> jax.Array:
    result = combiner.reduce_as_written(x, axes).reshape(lengths)
    return jnp.transpose(result, order).reshape(shape)


def _objection(reduction: Reduction, graph: ProducerGraph, axis: int) -> str | None:
    size = reduction.operand.size
    if reduction.operand.shape[axis] >= Machine.max_short_axis:
        return f"an axis of {Machine.max_short_axis} or more vectorizes well enough"
    if size < Folding.min_size:
        return f"moving an axis pays only from {Folding.min_size} elements"
    if reason := fold.objection_to_narrow(graph):
        return reason
    if any(axis in axes and value.size * 8 > size for value, axes in graph.reads()):
        return "a large input would have to be transposed"
    return None
