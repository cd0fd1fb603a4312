"""What a rule must see to before it has XLA fuse a reduction's producer in another way."""

from collections.abc import Iterable

import jax.numpy as jnp

from hlopass import Op, Rewriter, Target, Value
from hlopass.analysis.producers import MAX_GRAPH_OPS, ProducerGraph
from hlopass.cpu import ynnpack
from hlopass.ir.kinds import ELEMENTWISE, named
from hlopass.ops import Stored, is_move
from hlopass.transform import hints

from .reduction import Reduction

_STORED = Stored.names | named(
    "stablehlo", "constant convolution custom_call dot_general fft reduce sort while"
)
_REARRANGING = named("stablehlo", "reshape slice")
_EXACT = named("stablehlo", "abs maximum minimum negate")
# What is legal must be so on every JAX, and what this one stores they all do.
_FUSES_MOST = Target(cores=1, jax_version=(0, 12))


def require(reduction: Reduction, graph: ProducerGraph, rw: Rewriter) -> None:
    """Declines unless the graph may be fused into a loop, and has stored what that needs."""
    require_same_arithmetic(reduction, graph, rw)
    if reduction.combiner.is_selection:  # a caller's own readers are beyond the reach of pinning
        settle((value for value in graph.inputs if value.size == reduction.operand.size), rw)


def settle(values: Iterable[Value], rw: Rewriter) -> None:
    """If the rule fires, has each value computed once for all its readers."""
    for value in values:
        while (op := value.owner) is not None and op.name in _REARRANGING:
            value = op.operands[0]
        if may_be_copied(value):
            rw.redirect(value, lambda value: rw.emit(hints.stored, value))


def require_same_arithmetic(reduction: Reduction, graph: ProducerGraph, rw: Rewriter) -> None:
    """Declines where YNNPACK and XLA's own loops differ by more than a last bit."""
    computed = (reduction.operand, *(op.result for op in graph.ops))
    if any(value.dtype.kind in "iu" and value.dtype.itemsize == 1 for value in computed):
        rw.decline("XLA gets 8-bit integers wrong when it fuses them into a reduction")
    narrow = [op for op in graph.ops if op.result.dtype == jnp.bfloat16 and op.name not in _EXACT]
    if narrow and not ynnpack.stored_ops(reduction.op, graph, _FUSES_MOST).issuperset(narrow):
        rw.decline("XLA computes its bfloat16 producer in float32, and would then round it")


def may_be_copied(value: Value) -> bool:
    """Whether XLA may compute a float once for each consumer. For an argument, a caller may."""
    op = value.owner
    while op is not None and is_move(op):
        op = op.operands[0].owner
    return value.is_inexact and (op is None or op.name not in _STORED)


def consumers(value: Value) -> set[Op]:
    """The ops in which the elementwise work on a value ends, or where looking further stopped."""
    seen: set[Op] = set()
    ends: set[Op] = set()
    pending = [value]
    while pending:
        for user in pending.pop().users:
            is_passed = user.name in ELEMENTWISE or is_move(user)
            if not is_passed or len(seen) > MAX_GRAPH_OPS:
                ends.add(user)
            elif user not in seen:
                seen.add(user)
                pending.append(user.result)
    return ends
