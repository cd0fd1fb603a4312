"""Elementwise ops in the place of a reduction or a product over a few terms.

Each product is rounded, so that the bits of the result follow from those of its inputs alone. That
costs up to a fifth of the speed, but a twin may be out of sight, in the other half of a gradient.
"""

from collections.abc import Sequence

import jax

from hlopass import Rewriter, Value
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu import fusion
from hlopass.cpu.thresholds import Unrolling
from hlopass.ir.kinds import TRANSCENDENTAL
from hlopass.transform import hints
from hlopass.transform.slicing import Finish

from . import copies, legality
from .combiners import Combiner

# The producer is copied once per term, so beyond this not even `force` unrolls.
MAX_TERMS = 32


def is_packed(value: Value, size: int) -> bool:
    """A strided column that is read over and over, for `size` terms, is worth copying out first."""
    return size >= max(Unrolling.min_reuse * value.size, Unrolling.min_packed_size)


def is_stored(result: Value, graphs: Sequence[ProducerGraph], size: int) -> bool:
    """Whether a sum is better computed once, as it was before, than again for each consumer."""
    ends = legality.consumers(result)
    if any(end.name != "stablehlo.reduce" for end in ends):
        return True
    if len(ends) <= 1:
        return False
    inputs = [value for graph in graphs for value in graph.inputs]
    computed = [op.result for graph in graphs for op in graph.ops]
    is_loose = any(map(fusion.rounds_loosely, (result, *inputs, *computed)))
    is_costly = any(op.name in TRANSCENDENTAL for graph in graphs for op in graph.ops)
    return is_loose or is_costly or not all(is_packed(value, size) for value in inputs)


def finish(graph: ProducerGraph, size: int, rw: Rewriter, pins_all: bool = False) -> Finish:
    """Unless it `pins_all`, only what others read too is pinned."""
    agree = copies.agreeing(graph, rw)

    def finished(whole: Value, part: Value) -> Value:
        if (op := whole.owner) is not None and op in graph:
            is_open = pins_all and op in graph.ops and copies.is_open(op, graph)
            return copies.rounded(part, rw) if is_open else agree(whole, part)
        is_column = part.size > 1 and whole.constant is None and is_packed(whole, size)
        return rw.emit(hints.boundary, part) if is_column else part

    return finished


def total(
    terms: Sequence[jax.Array], combiner: Combiner, is_stored: bool, signed_zeros: bool = True
) -> jax.Array:
    result = combiner.combine(*map(combiner.widen, terms))
    if combiner.is_sum and signed_zeros:
        result = hints.from_plus_zero(result)
    result = result.astype(combiner.dtype)
    return hints.stored(result) if is_stored else result
