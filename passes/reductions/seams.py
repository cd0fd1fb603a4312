"""A stencil with periodic or repeated edges. XLA stores each array that `roll` joins."""

import itertools

import jax

from hlopass import Rewriter, Value, rule
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu import fusion
from hlopass.cpu.thresholds import Seams
from hlopass.ops import Concatenate, Reduce, long_axes
from hlopass.transform.slicing import Cut, Slicer, View

from . import fold, legality
from .combiners import Combiner, with_float64
from .reduction import Reduction, is_of_one_array, match


@rule(Reduce, numerics="exact", for_floats="rounding", only=is_of_one_array)
def split_at_seams(op: Reduce, rw: Rewriter) -> Value:
    """reduce(f(concatenate(a, b))) -> combine(reduce(f(a)), reduce(f(b)))"""
    with rw.screening():
        rw.weigh(_too_small, op.operands[0])
        reduction = match(op, rw)
        graph, shape = reduction.producers(), reduction.operand.shape
        interior = _interior(reduction, graph)
        if not interior:
            rw.decline("its producer reads nothing that is joined along a reduced axis")
    rw.weigh(_objection, reduction, interior)
    rw.weigh(fold.objection_to_narrow, graph)
    legality.require(reduction, graph, rw)

    # The edges of one axis are peeled off what the axes before it left.
    left, boxes = {axis: range(shape[axis]) for axis in long_axes(shape)}, list[dict[int, range]]()
    for axis, inner in interior.items():
        edges = range(inner.start), range(inner.stop, shape[axis])
        boxes += (left | {axis: edge} for edge in edges if edge)
        left = left | {axis: inner}
    slicer, parts, axes = Slicer(graph, rw), [], []
    for box in (left, *boxes):
        cuts = (Cut((a,), r.start, (len(r),) if len(r) > 1 else ()) for a, r in box.items())
        view = View(shape, cuts)
        parts.append(slicer.cut(reduction.operand, view))
        axes.append(view.places(reduction.axes))
    rw.note("reduces the edges apart from the interior, which then only shifts its input")
    return rw.emit(
        _combined, *parts, combiner=reduction.combiner, axes=tuple(axes), shape=op.result.shape
    )


@with_float64
def _combined(
    *parts: jax.Array, combiner: Combiner, axes: tuple[tuple[int, ...], ...], shape: tuple[int, ...]
) -> jax.Array:
    size = sum(part.size for part in parts)
    totals = (
        combiner.finish(combiner.widen(x), own, size) for x, own in zip(parts, axes, strict=True)
    )
    return combiner.combine(*totals).astype(combiner.dtype).reshape(shape)


def _interior(reduction: Reduction, graph: ProducerGraph) -> dict[int, range]:
    """For each reduced axis with seams, the longest stretch between them."""
    seams: dict[int, set[int]] = {}
    for value, own in graph.reads():
        if isinstance(op := value.owner, Concatenate):
            for axis in (axis for axis in reduction.axes if own.get(axis) == op.axis):
                seams.setdefault(axis, set()).update(op.seams)
    return {
        axis: max(itertools.starmap(range, itertools.pairwise(sorted(points))), key=len)
        for axis, points in sorted(seams.items())
        if len(points) > 2
    }


def _too_small(operand: Value) -> str | None:
    return (
        f"splitting pays only from {Seams.min_size} elements"
        if operand.size < Seams.min_size
        else None
    )


def _objection(reduction: Reduction, interior: dict[int, range]) -> str | None:
    shape = reduction.operand.shape
    if reduction.combiner.is_selection or reduction.combiner.rounds != reduction.combiner.is_sum:
        return "splitting pays only where the interior can then be folded"
    edges = sum((r.start > 0) + (r.stop < shape[axis]) for axis, r in interior.items())
    is_thin = all(len(r) >= shape[axis] * Seams.min_interior for axis, r in interior.items())
    if edges > Seams.max_edges or not is_thin or reduction.length <= fusion.MAX_FUSED_AXIS:
        return "its seams are not just thin edges"
    return None
