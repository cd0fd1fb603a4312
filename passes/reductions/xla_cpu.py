"""What XLA:CPU does with a reduction, and the thresholds that follow from it.

All of it was measured with JAX 0.10.2 and 0.12.1 on two AVX2 cores. It decides only what pays,
never what is correct. `tests/passes/test_xla_quirks.py` fails when a quirk goes.
"""

from hlopass import Op, Target, Value
from hlopass.ir.slicing import ProducerGraph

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
# Folding rows of 48 or 100 elements ran at 0.4-1.0x, and rows of 2,048 at 1.7x or more.
MIN_FOLD_ROW = 256
# Unrolling 8 elements of an all-pairs distance gave 1.4-6x, and 16 as little as 0.36x.
MAX_SHORT_AXIS = 8

TRIGONOMETRIC = frozenset(("stablehlo.cosine", "stablehlo.sine", "stablehlo.tan"))
_LIBRARY_HAS_TRIGONOMETRY = (0, 11)
_LIBRARY_DTYPES = ("float32", "float64", "bfloat16")
_LIBRARY_OPS = {"chlo.erf", "chlo.square"} | {
    "stablehlo." + name
    for name in (
        *("abs", "add", "ceil", "convert", "divide", "exponential", "exponential_minus_one"),
        *("floor", "log", "log_plus_one", "logistic", "maximum", "minimum", "multiply"),
        *("negate", "power", "round_nearest_even", "rsqrt", "sign", "sqrt", "subtract", "tanh"),
    )
}


def goes_to_library(reduction: Reduction) -> bool:
    combiner = reduction.combiner
    is_large = reduction.operand.size >= MIN_LIBRARY_SIZE
    return is_large and combiner.is_float and combiner.name != "multiply"


def stored_ops(reduction: Reduction, graph: ProducerGraph, target: Target) -> set[Op]:
    """The ops of the graph that XLA runs apart from the reduction, storing their result."""
    if not goes_to_library(reduction):
        return set(graph.ops)
    stored: set[Op] = set()
    pending = [op for op in graph.ops if not _is_in_library(op, target)]
    while pending:
        op = pending.pop()
        if op not in stored:
            stored.add(op)
            pending += (owner for value in op.operands if (owner := value.owner) in graph.ops)
    return stored


def _is_in_library(op: Op, target: Target) -> bool:
    has_trigonometry = target.jax_version >= _LIBRARY_HAS_TRIGONOMETRY
    is_known = op.name in _LIBRARY_OPS or (has_trigonometry and op.name in TRIGONOMETRIC)
    return is_known and all(map(_has_library_dtype, (*op.operands, op.result)))


def _has_library_dtype(value: Value) -> bool:
    return value.dtype.name in _LIBRARY_DTYPES
