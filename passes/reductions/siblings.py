"""Reductions of the same data over the same axes, as one reduction of several arrays."""

from hlopass import Declined, Op, Rewriter, Target, Value, rule
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu import fusion
from hlopass.cpu.thresholds import Folding, Machine, Merging
from hlopass.ops import Reduce
from hlopass.transform.slicing import Slicer

from . import blocks, fold, legality, variadic
from .reduction import Reduction, is_of_one_array, match

_MAX_SIBLINGS = 4


@rule(Reduce, numerics="exact", for_floats="rounding", only=is_of_one_array)
def merge_siblings(op: Reduce, rw: Rewriter) -> Value:
    """reduce(f(x)), reduce(g(x)) -> reduce((f(x), g(x)))"""
    with rw.screening():
        rw.weigh(_too_small, op.operands[0])
        family = _family(match(op, rw), rw)
        first = family[0]
        if len(family) < 2:
            rw.decline("no later reduction reads the same data along the same axes")
    graph = _graph(family)
    sites = blocks.sites(graph, first.axes)
    if not sites or (site := blocks.outermost(sites)).length <= fusion.MAX_FUSED_AXIS:
        rw.decline(f"no reduced axis is longer than {fusion.MAX_FUSED_AXIS}")
    rw.weigh(_objection, family, graph, site, rw.target)
    for member in family:
        legality.require(member, graph, rw)

    plan = rw.choose(*(blocks.spread(site, depth) for depth in Merging.depths))
    slicer, views = Slicer(graph, rw, fold.fusible(graph, rw)), plan.views()
    result, *others = rw.emit(
        variadic.reduced,
        *(slicer.cut(root, view) for view in views for root in graph.roots),
        combiners=tuple(member.combiner for member in family),
        inner=views[0].places(site.axes)[1],
        axes=views[0].places(first.axes),
        shape=op.result.shape,
    )
    for member, value in zip(family[1:], others, strict=True):
        rw.redirect(member.op.result, lambda _, value=value: value)  # type: ignore[misc]
    rw.note(f"computes {len(family)} reductions in one pass over their data")
    return result


def _graph(family: list[Reduction]) -> ProducerGraph:
    return ProducerGraph([member.operand for member in family], [member.op for member in family])


def _family(first: Reduction, rw: Rewriter) -> list[Reduction]:
    """It and the later reductions that could be computed in its place."""
    whole = [value for value in first.producers().inputs if value.size == first.operand.size]
    ends = {end for value in whole for end in legality.consumers(value)}
    later = [end for end in ends if isinstance(end, Reduce) and first.op.precedes(end)]
    family = [first]
    while later and len(family) < _MAX_SIBLINGS:
        op = later[0]
        for other in later[1:]:
            op = other if other.precedes(op) else op
        later.remove(op)
        try:
            member = match(op, rw)
        except Declined:
            continue
        is_alike = (member.axes, member.operand.shape) == (first.axes, first.operand.shape)
        if is_alike and all(_is_ready(v, first.op) for v in _graph([*family, member]).inputs):
            family.append(member)
    return family


def _is_ready(value: Value, op: Op) -> bool:
    owner = value.owner
    is_made_anew = owner is not None and (
        owner.name == "stablehlo.iota"
        or (owner.name == "stablehlo.constant" and value.constant is not None)
    )
    return owner is None or is_made_anew or not owner.is_beside(op) or owner.precedes(op)


def _too_small(operand: Value) -> str | None:
    return (
        f"merging pays only from {Merging.min_size} elements"
        if operand.size < Merging.min_size
        else None
    )


def _objection(
    family: list[Reduction], graph: ProducerGraph, site: blocks.Site, target: Target
) -> str | None:
    first = family[0]
    if len(graph.ops) > Merging.max_ops:
        return "their producers are too large for one vectorized loop"
    if 1 < site.stride < Machine.max_short_axis:
        return "a short last axis would keep the loop from vectorizing"
    if site.length < Folding.min_axis or (site.stride == 1 and site.length < blocks.BLOCK):
        return "their reduced axis is too short to fold"
    alone = {op for member in family for op in member.producers().ops}
    if any(op.name in fusion.EXPENSIVE for op in graph.ops.keys() - alone):
        # Into a few results, or in another width, the merged loop ran at 0.2-0.5x.
        is_paying = site.stride >= blocks.BLOCK and first.combiner.dtype.itemsize == 4
        return None if is_paying else "YNNPACK computes their shared producer faster than a loop"
    partial_bytes = (
        sum(m.operand.size * m.combiner.dtype.itemsize for m in family) // Merging.depths[0]
    )
    if first.operand.size < Merging.min_streamed_size or partial_bytes >= Machine.max_kept_bytes:
        return "reading their data once each is as fast"
    is_slow_selection = target.jax_version >= (0, 12) and all(
        m.combiner.is_selection for m in family
    )
    is_rows = site.stride == 1 and not first.is_full
    if (
        graph.ops.keys() - alone
        or is_rows
        or not (is_slow_selection or site.stride >= blocks.BLOCK)
    ):
        return "reading their data once each is as fast"
    return None
