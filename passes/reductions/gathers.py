"""A gather of a few elements, moved above the elementwise work on all of them."""

from jax import lax

from hlopass import Op, Rewriter, Value, rule
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu.thresholds import Recomputing
from hlopass.ops import Gather
from hlopass.transform.arrays import filled

from . import copies


@rule(Gather, numerics="exact", for_floats="rounding")
def gather_first(op: Gather, rw: Rewriter) -> Value:
    """f(x, y)[i] -> f(x[i], y[i])"""
    operand, indices = op.operands
    with rw.screening():
        rw.weigh(copies.too_small, operand)
        graph = ProducerGraph([operand], [op], copies.cheap_ops())
        if operand.owner not in graph.ops or not op.result.size or not operand.size:
            rw.decline("its operand is not computed elementwise")
    rw.weigh(_objection, op, graph)
    rw.require_unsharded(op)
    agree = copies.agreeing(graph, rw)
    if any(inner.result.dtype.kind not in "iub" for inner in graph.ops):
        rw.require_numerics("rounding", "what it leaves behind may then go to another back end")
    rw.note(f"computes the {op.result.size} elements that are used, of {operand.size}")
    shape, done = op.result.shape, dict[Value, Value]()

    def gathered(value: Value) -> Value:
        if not value.ndim:
            return value
        if value not in done:
            owner = value.owner
            if owner is not None and owner in graph.ops:
                part = rw.clone(owner, [gathered(v) for v in owner.operands], shape)
            elif (number := value.constant) is not None:  # XLA must simplify both copies alike
                part = rw.emit(filled, shape=shape, number=number, dtype=value.dtype)
            else:
                part = rw.clone(op, [private(value), indices], shape, value.dtype)
            done[value] = agree(graph.source(value), part)
        return done[value]

    def private(value: Value) -> Value:
        """YNNPACK has a broadcast stored if anything else reads it."""
        owner = value.owner
        if owner is None or owner not in graph.moves or graph.source(value).size == value.size:
            return value
        source = rw.emit(lax.optimization_barrier, owner.operands[0])
        return rw.clone(owner, [source], value.shape)

    return gathered(operand)


def _objection(op: Op, graph: ProducerGraph) -> str | None:
    if op.result.size * Recomputing.min_sparsity > op.operands[0].size:
        return (
            f"moving it pays only if it takes at most 1/{Recomputing.min_sparsity} of its operand"
        )
    if not any(inner in graph.ops for inner in graph.shared):
        return "XLA already computes just the elements that it takes"
    if any(copies.is_needed_whole(inner.result) for inner in copies.shared_in_full(graph)):
        return "its operand is stored anyway, for another use"
    return None
