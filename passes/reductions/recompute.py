"""A cheap producer that several consumers share, computed for each instead of stored."""

from jax import lax

from hlopass import Op, Rewriter, Target, Value, rule
from hlopass.analysis.producers import MAX_GRAPH_OPS, ProducerGraph
from hlopass.cpu import fusion, ynnpack
from hlopass.cpu.thresholds import Folding, Recomputing
from hlopass.ir.kinds import ELEMENTWISE
from hlopass.ops import Reduce, is_move, long_axes
from hlopass.transform.slicing import Slicer

from . import copies, fold, legality
from .blocks import is_costly
from .reduction import Reduction, is_of_one_array, match

_CACHED = "its shared producer fits the cache, and is read faster than computed"


@rule(Reduce, numerics="exact", for_floats="rounding", only=is_of_one_array)
def recompute(op: Reduce, rw: Rewriter) -> Value:
    """y = f(x); reduce(g(y)), h(y) -> reduce(g(f(x))), h(f(x))"""
    with rw.screening():
        rw.weigh(copies.too_small, op.operands[0])
        reduction = match(op, rw)
        graph = reduction.producers(copies.cheap_ops())
        shared = copies.shared_in_full(graph)
        if not shared or reduction.length == 1:
            rw.decline("it shares no cheap producer")
    rw.weigh(_objection, reduction, graph, rw.target)
    legality.require_same_arithmetic(reduction, graph, rw)
    agree = copies.agreeing(graph, rw)
    rw.note(f"computes a shared {shared[0].result.type} again, so that it need not be stored")

    if not _stays_in_library(reduction, graph, rw.target):
        return fold.folded(reduction, graph, fold.choose_blocks(reduction, graph, rw), rw, agree)
    view, apart = copies.kept_apart(graph, long_axes(reduction.operand.shape), rw)
    slicer = Slicer(graph, rw, lambda whole, part: agree(whole, apart(whole, part)))
    result = reduction.repeated(slicer.cut(reduction.operand, view), view, rw)
    return rw.emit(lax.optimization_barrier, result)  # or YNNPACK joins the copies up again


def _stays_in_library(reduction: Reduction, graph: ProducerGraph, target: Target) -> bool:
    return (
        ynnpack.takes(reduction.op)
        and not ynnpack.stored_ops(reduction.op, graph, target)
        and fold.objection(reduction, graph, target) is not None
    )


def _are_joined(ends: set[Op], target: Target) -> bool:
    """Whether they all lead to one op through ops that YNNPACK takes, as those of a softmax do. It
    then computes all in one pass. It takes no arithmetic on a small array."""

    def is_taken(op: Op) -> bool:
        if len(op.results) != 1 or not op.result.is_static:
            return False
        # XLA drops the maximum with -inf that JAX puts after a `max`.
        is_free = is_move(op) or op.name in ("stablehlo.maximum", "stablehlo.reduce")
        is_large = op.result.size >= ynnpack.MIN_SIZE
        return is_free or (is_large and ynnpack.fuses(op, target))

    def reach(end: Op) -> set[Op]:
        found, pending = {end}, [end] if end.name == "stablehlo.reduce" else []
        while pending and len(found) < MAX_GRAPH_OPS:
            users = {u for value in pending.pop().results for u in value.users if is_taken(u)}
            pending += users - found
            found |= users
        return found

    return len(ends) > 1 and bool(set.intersection(*map(reach, ends)))


def _objection(reduction: Reduction, graph: ProducerGraph, target: Target) -> str | None:
    shared = copies.shared_in_full(graph)
    if any(copies.is_needed_whole(op.result) for op in shared):
        return "its shared producer is stored anyway, for another use"
    ends = {end for op in shared for end in legality.consumers(op.result)}
    is_reduced = all(end.name in ("stablehlo.gather", "stablehlo.reduce") for end in ends)
    is_picked = reduction.combiner.is_selection or any(map(fusion.may_select, ends))
    if not is_reduced and is_picked and any(op in graph.ops for op in graph.shared):
        return "what is computed from its shared producer is stored anyway"
    full = [value for value in graph.inputs if value.size == reduction.operand.size]
    count = sum(op in graph.ops for op in shared)
    is_cached = (
        reduction.operand.size * reduction.operand.dtype.itemsize < Recomputing.max_cached_bytes
    )
    is_from_two = count and len(full) > 1 and reduction.combiner.is_float
    if full and is_cached and (count > Recomputing.max_ops_after_stored or is_from_two):
        return _CACHED
    if count and 1 < reduction.length == reduction.operand.shape[-1] < Folding.min_axis:
        return "on such short rows, computing its producer again ran at 0.4-0.9x"
    if count:
        if len(full) > Recomputing.max_full_inputs:
            return "its shared producer has too many inputs to read them again"
        for value in full:
            op = value.owner
            if op is not None and op.name in ELEMENTWISE and value.is_read_only_by(graph):
                return "its shared producer is too costly to compute again"
    if _stays_in_library(reduction, graph, target):
        is_many = reduction.op.result.size >= ynnpack.MIN_SIZE
        if (is_many and not is_reduced) or _are_joined(ends, target):
            return "YNNPACK already fuses it with the other readers of its producer"
        if copies.is_slow_apart(graph, target):
            return "before JAX 0.11, a copy is fast only if its first axis has a small divisor"
        is_columns = long_axes(reduction.operand.shape)[-1] not in reduction.axes
        if is_cached and (
            count > Recomputing.max_free_ops - reduction.is_full
            or (is_columns and target.jax_version >= (0, 12))
        ):
            return _CACHED
        return None
    if not count:
        return "it shares only broadcasts, which cost XLA's own loops nothing"
    for end in ends - {reduction.op}:
        if end.name == reduction.op.name and is_costly(ProducerGraph(end.operands[:1], [end])):
            return "its shared producer is stored anyway, for a costlier reduction"
    return fold.objection(reduction, graph, target)
