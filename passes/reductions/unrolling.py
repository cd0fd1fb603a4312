"""Elementwise ops in the place of a reduction or a product over a few terms.

Each product is rounded, so that the bits of the result follow from those of its inputs alone. That
costs up to a fifth of the speed, but a twin may be out of sight, in the other half of a gradient.
"""

from collections.abc import Sequence

import jax

from hlopass import Rewriter, Value
from hlopass.ir.kinds import TRANSCENDENTAL
from hlopass.ir.producers import ProducerGraph
from hlopass.ir.slicing import Finish

from ..common import fusion, hints
from . import copies, fusing
from .combiners import Combiner

# The producer is copied once per term, so beyond this not even `force` unrolls.
MAX_TERMS = 32
# Packing doubled the speed of 2,048 points against 2,048, but lost at 100,000 against 8 and at
# 30 against 30.
_MIN_REUSE, _MIN_PACKED_SIZE = 32, 1 << 18


def is_packed(value: Value, size: int) -> bool:
    """A strided column that is read over and over, for `size` terms, is worth copying out first."""
    return size >= max(_MIN_REUSE * value.size, _MIN_PACKED_SIZE)


def is_stored(result: Value, graphs: Sequence[ProducerGraph], size: int) -> bool:
    """Whether a sum is better computed once, as it was before, than again for each consumer."""
    ends = fusing.consumers(result)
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
        return rw.emit(hints.boundary(rw.target), part) if is_column else part

    return finished


def total(
    terms: Sequence[jax.Array], combiner: Combiner, is_stored: bool, signed_zeros: bool = True
) -> jax.Array:
    result = combiner.combine(*map(combiner.widen, terms))
    if combiner.is_sum and signed_zeros:
        result = hints.from_plus_zero(result)
    result = result.astype(combiner.dtype)
    return hints.stored(result) if is_stored else result
