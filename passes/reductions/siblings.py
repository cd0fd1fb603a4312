"""Reductions of the same data over the same axes, as one reduction of several arrays."""

from hlopass import Declined, Op, Rewriter, Target, Value, rule
from hlopass.ir.producers import ProducerGraph
from hlopass.ir.slicing import Slicer

from . import blocks, fold, fusing, together, xla_cpu
from .reduction import Reduction, is_of_one_array, match

_MAX_SIBLINGS, _MIN_SIZE = 4, 1 << 19
# Reading an array twice cost nothing until it no longer fitted the second-level cache.
_MIN_STREAMED_SIZE = 1 << 21


@rule("stablehlo.reduce", numerics="exact", only=is_of_one_array)
def merge_siblings(op: Op, rw: Rewriter) -> Value:
    """reduce(f(x)), reduce(g(x)) -> reduce((f(x), g(x)))"""
    with rw.screening():
        rw.weigh(_too_small, op.operands[0])
        family = _family(match(op, rw), rw)
        first = family[0]
        if len(family) < 2:
            rw.decline("no later reduction reads the same data along the same axes")
    graph = _graph(family)
    sites = blocks.sites(graph, first.axes)
    if not sites or (site := blocks.outermost(sites)).length <= xla_cpu.MAX_FUSED_AXIS:
        rw.decline(f"no reduced axis is longer than {xla_cpu.MAX_FUSED_AXIS}")
    rw.weigh(_objection, family, graph, site, rw.target)
    for member in family:
        fusing.require(member, graph, rw)
        member.require_numerics(rw)

    plan = rw.choose(*(blocks.spread(site, depth) for depth in together.DEPTHS))
    slicer, views = Slicer(graph, rw, fold.fusible(graph, rw)), plan.views()
    result, *others = rw.emit(
        together.reduced,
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
    ends = {end for value in whole for end in fusing.consumers(value)}
    later = [end for end in ends if end.name == first.op.name and first.op.precedes(end)]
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
    return f"merging pays only from {_MIN_SIZE} elements" if operand.size < _MIN_SIZE else None


def _objection(
    family: list[Reduction], graph: ProducerGraph, site: blocks.Site, target: Target
) -> str | None:
    first = family[0]
    if len(graph.ops) > together.MAX_OPS:
        return "their producers are too large for one vectorized loop"
    if 1 < site.stride < xla_cpu.MAX_SHORT_AXIS:
        return "a short last axis would keep the loop from vectorizing"
    if site.length < xla_cpu.MIN_FOLD_AXIS or (site.stride == 1 and site.length < blocks.BLOCK):
        return "their reduced axis is too short to fold"
    alone = {op for member in family for op in member.producers().ops}
    if any(op.name in xla_cpu.EXPENSIVE for op in graph.ops.keys() - alone):
        # Into a few results, or in another width, the merged loop ran at 0.2-0.5x.
        is_paying = site.stride >= blocks.BLOCK and first.combiner.dtype.itemsize == 4
        return None if is_paying else "YNNPACK computes their shared producer faster than a loop"
    partial_bytes = (
        sum(m.operand.size * m.combiner.dtype.itemsize for m in family) // together.DEPTHS[0]
    )
    if first.operand.size < _MIN_STREAMED_SIZE or partial_bytes >= xla_cpu.MAX_KEPT_BYTES:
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
