"""What XLA:CPU hands to the YNNPACK library, and what that fuses.

`tests/passes/reductions/test_xla_quirks.py` fails when any of it changes.
"""

import jax.numpy as jnp

from ..analysis.producers import ProducerGraph
from ..ir.handles import Op, Value
from ..ir.kinds import BROADCAST, named
from ..ops import Reduce, Rounded
from ..pipeline.target import Target

# From this many elements, it gets a float sum, min or max. It fuses the producers that it knows,
# but takes several nanoseconds a row when rows are short.
MIN_SIZE = 4096
MAX_RANK = 7
# XLA's own loops read through these, and YNNPACK has their result stored first.
SHIFTS = named("stablehlo", "concatenate pad slice")
_TRIGONOMETRIC = named("stablehlo", "cosine sine tan")
_LIBRARY_DTYPES = frozenset(map(jnp.dtype, ("float32", "float64", "bfloat16")))
_LIBRARY_OPS = {*Rounded.names, "chlo.erf", "chlo.square", *_TRIGONOMETRIC} | named(
    "stablehlo",
    "abs add ceil convert divide exponential exponential_minus_one floor log log_plus_one logistic "
    "maximum minimum multiply negate power round_nearest_even rsqrt sign sqrt subtract tanh",
)


def takes(reduce: Reduce) -> bool:
    """Whether the reduction goes to it."""
    terms = reduce.operands[0]
    is_large = terms.size >= MIN_SIZE and terms.is_inexact
    return is_large and reduce.combiner in ("add", "maximum", "minimum")


def is_scalar_call(op: Op, target: Target) -> bool:
    """Before JAX 0.11, neither XLA nor YNNPACK has vector code for trigonometry."""
    is_old = target.jax_version < (0, 11)
    return is_old and op.name in _TRIGONOMETRIC and _has_library_dtype(op.result)


def shifts(graph: ProducerGraph) -> list[Op]:
    """The slices and the like that the graph reads in full, as a stencil does."""
    owners = (value.owner for value in graph.inputs if value.size == graph.roots[0].size)
    return [op for op in owners if op is not None and op.name in SHIFTS]


def stored_ops(reduce: Reduce, graph: ProducerGraph, target: Target) -> set[Op]:
    """The ops of the graph that XLA runs apart from the reduction, storing their result."""
    if not takes(reduce):
        return set(graph.ops)
    pending = [op for op in graph.ops if not fuses(op, target)]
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


def fuses(op: Op, target: Target) -> bool:
    """Whether it can compute an elementwise op along with a reduction."""
    is_known = op.name in _LIBRARY_OPS and not is_scalar_call(op, target)
    return is_known and all(map(_has_library_dtype, (*op.operands, op.result)))


def _has_library_dtype(value: Value) -> bool:
    return value.dtype in _LIBRARY_DTYPES
