"""Where a change in what XLA fuses would change the answer, though the IR means the same.

XLA copies cheap ops into each consumer, and each copy may fuse its multiplies and adds differently.
That is a last-bit matter, except where a value meets its own maximum or the like: softmax relies on
`y - max(y) <= 0`, and the gradient of `max` on some `y == max(y)`. Changing what fuses there gives
NaNs. So a rule has the value stored, or has every copy round each product, or declines.
"""

import collections
from collections.abc import Iterable

import jax.numpy as jnp

from hlopass import Op, Rewriter, Value
from hlopass.ir.kinds import ELEMENTWISE, named
from hlopass.ir.producers import MAX_GRAPH_OPS, ProducerGraph, is_move

from ..common import hints
from ..common.reducers import may_select
from . import xla_cpu
from .reduction import Reduction

COPIED = ELEMENTWISE | named(
    "stablehlo", "broadcast_in_dim concatenate pad reshape reverse slice transpose"
)
_STORED = named("stablehlo", "constant convolution custom_call dot_general fft reduce sort while")
_REARRANGING = named("stablehlo", "reshape slice")
_EXACT = named("stablehlo", "abs maximum minimum negate")
# XLA turns a division by a constant, and a small power, into multiplies.
_PRODUCTS = named("stablehlo", "divide multiply power") | {"chlo.square"}


def require(reduction: Reduction, graph: ProducerGraph, rw: Rewriter) -> None:
    """Declines unless the graph may be fused into a loop, and has stored what that needs."""
    require_same_arithmetic(reduction, graph, rw)
    require_no_own_extreme([reduction.operand], rw)
    if reduction.combiner.is_selection:  # something else, here or in a caller, may meet it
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
    if narrow and not xla_cpu.stored_ops(reduction, graph, rw.target).issuperset(narrow):
        rw.decline("XLA computes its bfloat16 producer in float32, and would then round it")


def require_no_own_extreme(values: Iterable[Value], rw: Rewriter) -> None:
    if meets_own_extreme(values):
        rw.decline("it compares values with one picked from them, so they must round alike")


def meets_own_extreme(values: Iterable[Value]) -> bool:
    read = _upstream(values)
    for op in {value.owner for value in read}:
        if op is not None and op.name not in COPIED and may_select(op):
            shared = read & _upstream(op.operands)
            if any(_rounds_by_context(value, op.name == "stablehlo.reduce") for value in shared):
                return True
    return False


def may_be_copied(value: Value) -> bool:
    """Whether XLA may compute a float once for each consumer. For an argument, a caller may."""
    op = value.owner
    while op is not None and is_move(op):
        op = op.operands[0].owner
    return jnp.issubdtype(value.dtype, jnp.inexact) and (op is None or op.name not in _STORED)


def is_product(op: Op | None) -> bool:
    return op is not None and op.name in _PRODUCTS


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


def rounds_loosely(value: Value) -> bool:
    """Whether copies agree only if stored: XLA skips roundings to narrow floats as it sees fit, and
    fuses the parts of complex products."""
    is_wide = value.dtype.kind == "f" and value.dtype.itemsize >= 4
    return jnp.issubdtype(value.dtype, jnp.inexact) and not is_wide


def needs_rounding(value: Value) -> bool:
    """Whether it is a product that `hints.rounded` does not yet keep from fusing into an add."""
    is_float = jnp.issubdtype(value.dtype, jnp.floating)
    return is_float and is_product(value.owner) and not all(map(_is_rounding, value.users))


def _is_rounding(op: Op) -> bool:
    """Whether it is the add that `hints.rounded` ends in."""
    for name in ("add", "broadcast_in_dim", "reduce"):
        if op.name != f"stablehlo.{name}" or (owner := op.operands[name == "add"].owner) is None:
            return False
        op = owner
    return op.name == "stablehlo.optimization_barrier" and op.operands[0].constant == 0


def _upstream(values: Iterable[Value]) -> set[Value]:
    """These, and the nearest values that they come from through ops that XLA may copy."""
    found: set[Value] = set()
    pending = collections.deque(values)
    while pending and len(found) < 2 * MAX_GRAPH_OPS:
        value = pending.popleft()
        if value not in found and (op := value.owner) is not None and op.name in COPIED:
            pending += op.operands
        found.add(value)
    return found


def _rounds_by_context(value: Value, arguments: bool) -> bool:
    """A product may fuse into an add, and XLA skips roundings to 16 bits as it sees fit."""
    op, is_narrow = value.owner, value.type.endswith("f16>")
    if not is_narrow and not value.type.endswith(("f32>", "f64>")):
        return False
    return arguments if op is None else op.name in (ELEMENTWISE if is_narrow else _PRODUCTS)
