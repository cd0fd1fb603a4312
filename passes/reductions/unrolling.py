"""Elementwise ops in the place of a reduction or a product over a few terms.

XLA stores the result of either, but copies elementwise ops into each consumer, where the copies may
round apart (see `consistency`). So unless there is one consumer, this stores the result too, or
has each copy round each product.
"""

import enum
from collections.abc import Sequence

import jax

from hlopass import Op, Rewriter, Value
from hlopass.ir.kinds import TRANSCENDENTAL
from hlopass.ir.producers import ProducerGraph
from hlopass.ir.slicing import Finish

from ..common import hints
from . import consistency, copies
from .combiners import Combiner

# The producer is copied once per term, so beyond this not even `force` unrolls.
MAX_TERMS = 32
# Packing doubled the speed of 2,048 points against 2,048, but lost at 100,000 against 8 and at
# 30 against 30.
_MIN_REUSE, _MIN_PACKED_SIZE = 32, 1 << 18


class Guard(enum.Enum):
    NONE = enum.auto()
    ROUNDED = enum.auto()
    STORED = enum.auto()


def is_recomputed(op: Op) -> bool:
    """A float remainder, as in a periodic box, calls the C library for each element."""
    is_call = op.name == "stablehlo.remainder" and op.result.dtype.kind not in "iu"
    return op.name not in TRANSCENDENTAL and not is_call


def is_packed(value: Value, size: int) -> bool:
    """A strided column that is read over and over, for `size` terms, is worth copying out first."""
    return size >= max(_MIN_REUSE * value.size, _MIN_PACKED_SIZE)


def guard(result: Value, graphs: Sequence[ProducerGraph], size: int) -> Guard:
    """What a sum needs. A returned one has unknown consumers, as XLA inlines functions."""
    ends = consistency.consumers(result)
    if any(end.name != "stablehlo.reduce" for end in ends):
        return Guard.STORED
    if len(ends) <= 1:
        return Guard.NONE
    inputs = [value for graph in graphs for value in graph.inputs]
    computed = [op.result for graph in graphs for op in graph.ops]
    is_loose = any(map(consistency.rounds_loosely, (result, *inputs, *computed)))
    is_costly = any(op.name in TRANSCENDENTAL for graph in graphs for op in graph.ops)
    is_from_little = all(is_packed(value, size) for value in inputs)
    return Guard.ROUNDED if is_from_little and not is_loose and not is_costly else Guard.STORED


def finish(graph: ProducerGraph, size: int, guard: Guard, rw: Rewriter) -> Finish:
    def finished(whole: Value, part: Value) -> Value:
        if whole.owner in graph:
            is_open = guard is Guard.ROUNDED and consistency.needs_rounding(whole)
            return copies.rounded(part, rw) if is_open else part
        is_column = part.size > 1 and whole.constant is None and is_packed(whole, size)
        if guard is Guard.ROUNDED and consistency.may_be_copied(whole):
            return rw.emit(hints.stored, part)
        return rw.emit(hints.boundary(rw.target), part) if is_column else part

    return finished


def total(
    terms: Sequence[jax.Array], combiner: Combiner, guard: Guard, signed_zeros: bool = True
) -> jax.Array:
    result = combiner.combine(*map(combiner.widen, terms))
    if combiner.is_sum and signed_zeros:
        result = hints.from_plus_zero(result)
    result = result.astype(combiner.dtype)
    is_open = guard is Guard.ROUNDED and not combiner.is_sum
    return hints.stored(result) if guard is Guard.STORED or is_open else result
