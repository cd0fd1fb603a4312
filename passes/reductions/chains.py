"""A reduction of rows whose results are reduced in turn, as in the mean of a loss per example."""

from jax import lax

from hlopass import Op, Rewriter, Target, Value, rule
from hlopass.cpu import fusion, ynnpack
from hlopass.cpu.thresholds import Chains
from hlopass.ops import Reduce, long_axes
from hlopass.transform.slicing import View

from . import legality
from .blocks import is_costly
from .reduction import Reduction, is_of_one_array, is_spread, match


def _has_many_results(op: Op) -> bool:
    return is_of_one_array(op) and op.result.size >= ynnpack.MIN_SIZE


@rule(Reduce, numerics="rounding", only=_has_many_results)
def break_chain(op: Reduce, rw: Rewriter) -> Value:
    """reduce(f(reduce(x, axis=-1))) -> reduce(f(barrier(reduce(x, axis=-1))))"""
    with rw.screening():
        reduction = match(op, rw)
        ends = (end for end in legality.consumers(op.result) if end.name == op.name)
        following = [end for end in ends if end.operands[0].size == op.result.size]
        if not following:
            rw.decline("its results are not reduced in turn")
        if not ynnpack.takes(reduction.op):
            rw.decline("it is not one for YNNPACK")
    rw.weigh(_objection, reduction, following, rw.target)
    if fusion.rounds_loosely(op.result):
        rw.decline(f"XLA may skip rounding its results to {op.result.dtype}, and then could not")
    rw.note("keeps it apart from the next reduction, since joined they store all its terms")
    shape = reduction.operand.shape
    result = reduction.repeated(reduction.operand, View(shape, range(len(shape))), rw)
    return rw.emit(lax.optimization_barrier, result)


def _objection(reduction: Reduction, following: list[Op], target: Target) -> str | None:
    if target.jax_version < (0, 11):
        return "YNNPACK joins reductions to their cost only from JAX 0.11"
    if long_axes(reduction.operand.shape)[-1] not in reduction.axes:
        return "joining costs nothing when columns are reduced"
    least = fusion.MAX_FUSED_AXIS if is_costly(reduction.producers()) else Chains.max_cheap_row
    if reduction.operand.size < Chains.min_size or reduction.length <= least:
        return f"parting them pays only from {Chains.min_size} terms, in long rows"
    size = reduction.op.result.size
    if all(op.results[0].size == size and is_spread(op.results[0]) for op in following):
        return "its results only go back into its rows, which YNNPACK does well in one pass"
    return None
