"""What XLA:CPU does with a reduction, and the thresholds that follow from it.

All of it was measured with JAX 0.10.2 and 0.12.1 on two AVX2 cores. It decides only what pays,
never what is correct. `tests/passes/test_xla_quirks.py` fails when a quirk goes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp

from hlopass import Op, Target, Value
from hlopass.ir.kinds import BROADCAST, TRANSCENDENTAL, named
from hlopass.ir.producers import ProducerGraph

if TYPE_CHECKING:
    from .reduction import Reduction

# XLA reduces an axis up to this long in one loop with its producer. For a longer one it stores
# the producer and reduces windows of it.
MAX_FUSED_AXIS = 32
# From this many elements, a float sum, min or max goes to the YNNPACK library instead. It fuses
# the producers that it knows, but takes several nanoseconds a row when rows are short.
MIN_LIBRARY_SIZE = 4096
# Below this, a stored producer stays in cache and the fold's extra loops cost more than they
# save: 0.4-0.6x at 20,000 elements, 1.4x at 131,072.
MIN_FOLD_SIZE = 1 << 17
# Folding 40 rows into one ran at 0.8x.
MIN_FOLD_AXIS = 64
# Unrolling 8 elements of an all-pairs distance gave 1.4-6x, and 16 as little as 0.36x.
MAX_SHORT_AXIS = 8
# One loop beat YNNPACK by 1.4-2.5x on sums of 9 to 16, and tied with it at 24. On maxima it lost.
MAX_SHORT_ROW = 16
# XLA gives a loop threads by the bytes it moves, unless it counts more ops than bytes. A fold
# halves the bytes, so `sum(cos(x))` lost a thread at 70,000 elements and ran at 0.75x. With four
# free ops in the reducer it ran at 1.2-1.7x from 50,000 elements, but at 0.6x at 5,000.
MIN_THREADED_SIZE = 1 << 15
THREADING_BALLAST = 4
# The C library maps a larger buffer anew on each call, and touching it costs 0.7 ms a megabyte.
MAX_KEPT_BYTES = 32 << 20

# XLA does not compute these twice.
EXPENSIVE = TRANSCENDENTAL | named("stablehlo", "divide remainder rsqrt sqrt")
# XLA's own loops read through these, and YNNPACK has their result stored first.
SHIFTS = named("stablehlo", "concatenate pad slice")
_TRIGONOMETRIC = named("stablehlo", "cosine sine tan")
_LIBRARY_DTYPES = frozenset(map(jnp.dtype, ("float32", "float64", "bfloat16")))
_LIBRARY_OPS = {"chlo.erf", "chlo.square", *_TRIGONOMETRIC} | named(
    "stablehlo",
    "abs add ceil convert divide exponential exponential_minus_one floor log log_plus_one logistic "
    "maximum minimum multiply negate power round_nearest_even rsqrt sign sqrt subtract tanh",
)


def goes_to_library(reduction: Reduction) -> bool:
    combiner = reduction.combiner
    is_known = combiner.is_sum or combiner.is_selection
    return is_known and reduction.operand.size >= MIN_LIBRARY_SIZE


def is_scalar_call(op: Op, target: Target) -> bool:
    """Before JAX 0.11, neither XLA nor YNNPACK has vector code for trigonometry."""
    is_old = target.jax_version < (0, 11)
    return is_old and op.name in _TRIGONOMETRIC and _has_library_dtype(op.result)


def shifts(graph: ProducerGraph) -> list[Op]:
    """The slices and the like that the graph reads in full, as a stencil does."""
    owners = (value.owner for value in graph.inputs if value.size == graph.roots[0].size)
    return [op for op in owners if op is not None and op.name in SHIFTS]


def stored_ops(reduction: Reduction, graph: ProducerGraph, target: Target) -> set[Op]:
    """The ops of the graph that XLA runs apart from the reduction, storing their result."""
    if not goes_to_library(reduction):
        return set(graph.ops)
    pending = [op for op in graph.ops if not is_in_library(op, target)]
    if target.jax_version < (0, 12):  # YNNPACK then writes what it repeats to a scratch buffer
        repeats = (op for op in graph.moves if op.name == BROADCAST)
        pending += (op for op in repeats if op.operands[0].size < op.result.size)
    stored: set[Op] = set()
    while pending:
        op = pending.pop()
        if op not in stored:
            stored.add(op)
            pending += (owner for value in op.operands if (owner := value.owner) and owner in graph)
    return stored & graph.ops.keys()


def is_in_library(op: Op, target: Target) -> bool:
    is_known = op.name in _LIBRARY_OPS and not is_scalar_call(op, target)
    return is_known and all(map(_has_library_dtype, (*op.operands, op.result)))


def _has_library_dtype(value: Value) -> bool:
    return value.dtype in _LIBRARY_DTYPES
