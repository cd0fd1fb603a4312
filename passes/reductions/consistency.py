"""Where a change in what XLA fuses would change the answer, though the IR means the same.

XLA copies cheap ops into each consumer, and each copy may fuse its multiplies and adds differently.
That is a last-bit matter, except where a value meets its own maximum or the like: softmax relies on
`y - max(y) <= 0`, and the gradient of `max` on some `y == max(y)`. Changing what fuses there gives
NaNs, so the rules leave it alone.
"""

import collections
from collections.abc import Iterable

import jax.numpy as jnp

from hlopass import Op, Rewriter, Value
from hlopass.ir.slicing import BROADCAST, ELEMENTWISE, MAX_GRAPH_OPS, ProducerGraph, named

from . import xla_cpu
from .reduction import Reduction

_COPIED = ELEMENTWISE | named(
    "stablehlo", "broadcast_in_dim concatenate pad reshape reverse slice transpose"
)
_STORED = named("stablehlo", "constant convolution custom_call dot_general fft reduce sort")
_EXACT = named("stablehlo", "abs maximum minimum negate")
# XLA turns a division by a constant, and a small power, into multiplies.
_PRODUCTS = named("stablehlo", "divide multiply power") | {"chlo.square"}


def require(reduction: Reduction, graph: ProducerGraph, rw: Rewriter, arguments: bool) -> None:
    """With `arguments`, a function's own count as values that a caller may compute twice."""
    # YNNPACK saturates these where it should wrap around, so more fusion could change a result.
    computed = (reduction.operand, *(op.result for op in graph.ops))
    if any(value.dtype.kind in "iu" and value.dtype.itemsize == 1 for value in computed):
        rw.decline("XLA gets 8-bit integers wrong when it fuses them into a reduction")
    in_library = graph.ops.keys() - xla_cpu.stored_ops(reduction, graph, rw.target)
    if any(op.result.dtype == jnp.bfloat16 and op.name not in _EXACT for op in in_library):
        rw.decline("XLA computes its bfloat16 producer in float32, and would then round it")
    if reduction.combiner.is_selection and any(_may_be_copied(v, arguments) for v in graph.inputs):
        rw.decline("XLA might then compute its input twice, and round it differently")

    read = _upstream([reduction.operand])
    for op in {value.owner for value in read}:
        if op is not None and op.name not in _COPIED and _may_select(op):
            shared = read & _upstream(op.operands)
            if any(_rounds_by_context(value, op.name == "stablehlo.reduce") for value in shared):
                rw.decline("it compares values with one picked from them, so they must round alike")


def _may_be_copied(value: Value, arguments: bool) -> bool:
    op = value.owner
    if not value.ndim or not jnp.issubdtype(value.dtype, jnp.floating):
        return False
    if op is None:
        return arguments
    is_repeated = op.name == BROADCAST and op.operands[0].size < value.size  # it was fused already
    return not is_repeated and op.name not in _STORED


def _upstream(values: Iterable[Value]) -> set[Value]:
    """These, and the nearest values that they come from through ops that XLA may copy."""
    found: set[Value] = set()
    pending = collections.deque(values)
    while pending and len(found) < 2 * MAX_GRAPH_OPS:
        value = pending.popleft()
        if value not in found and (op := value.owner) is not None and op.name in _COPIED:
            pending += op.operands
        found.add(value)
    return found


def _rounds_by_context(value: Value, arguments: bool) -> bool:
    """A product may fuse into an add, and XLA skips roundings to 16 bits as it sees fit."""
    op, is_half = value.owner, value.type.endswith("f16>")
    if not is_half and not value.type.endswith(("f32>", "f64>")):
        return False
    return arguments if op is None else op.name in (ELEMENTWISE if is_half else _PRODUCTS)


def _may_select(op: Op) -> bool:
    """Whether its results may be elements of its operands, as those of a sort or a gather are."""
    if op.name == "stablehlo.reduce":
        return all(inner.name != "stablehlo.add" for inner in op.blocks[0])
    return op.name not in ("stablehlo.dot_general", "stablehlo.convolution")
