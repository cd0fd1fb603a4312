"""Products that are too thin for a matrix library."""

import dataclasses
import math

import jax
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Target, Value, rule
from hlopass.ir.producers import ProducerGraph, long_axes
from hlopass.ir.slicing import Cut, Slicer, View

from ..common import fusion, hints
from . import copies, unrolling, xla_cpu
from .combiners import FLOATS, Combiner

# Unrolled, 2 to 4 terms ran at 1.0-100x where the result's rows are short or it is batched.
_MAX_TERMS = 4
# Batches of 2 x 2 and 3 x 3 matrices ran at 0.6-0.95x on JAX 0.12, and of 4 x 4 at 60x.
_MAX_TINY_SIDE = 3
# Unrolling saves a call of the library for each matrix. Those of 50 to 800 entries ran at 0.2-0.8x,
# and so did one matrix of a few thousand rows.
_MAX_ENTRIES, _MIN_UNBATCHED_SIZE = 32, 1 << 16


@dataclasses.dataclass(frozen=True)
class _Side:
    value: Value
    contracted: tuple[int, ...]
    places: dict[int, int]  # for each other axis, the result's

    @property
    def terms(self) -> int:
        return math.prod(self.value.shape[axis] for axis in self.contracted)


def _sides(op: Op) -> list[_Side]:
    numbers, sides = op.attr("dot_dimension_numbers"), []
    place = len(numbers.lhs_batching_dimensions)
    for value, name in zip(op.operands, ("lhs", "rhs"), strict=True):
        batch = getattr(numbers, f"{name}_batching_dimensions")
        contracted = tuple(getattr(numbers, f"{name}_contracting_dimensions"))
        free = [axis for axis in range(value.ndim) if axis not in (*batch, *contracted)]
        places = [*range(len(batch)), *range(place, place + len(free))]
        sides.append(_Side(value, contracted, dict(zip((*batch, *free), places, strict=True))))
        place += len(free)
    return sides


def _has_few_terms(op: Op) -> bool:
    return min(op.operands[0].shape, default=0) <= 8 and 1 < _sides(op)[0].terms <= 8


def _has_thin_result(op: Op) -> bool:
    shape = op.result.shape
    axes = long_axes(shape)
    return bool(axes) and shape[axes[-1]] < xla_cpu.MAX_SHORT_AXIS and not _has_few_terms(op)


def _adder(op: Op, rw: Rewriter) -> Combiner:
    """Declines unless the op is a plain sum of products."""
    values, dtype = (*op.operands, op.result), op.result.dtype
    if any(value.size == 0 for value in values):
        rw.decline("it is empty")
    if op.attr("algorithm") is not None:
        rw.decline("it asks for a particular algorithm")
    is_float = dtype in FLOATS
    for value in values:
        is_plain = value.dtype in FLOATS if is_float else value.dtype.kind in "iu"
        if not is_plain or not 1 < value.dtype.itemsize <= dtype.itemsize:
            rw.decline(f"a product of {value.dtype} into {dtype} is not supported")
        if is_float and fusion.rounds_loosely(value):
            rw.decline(f"XLA rounds a {value.dtype} for a product, but might not for a loop")
    rw.require_unsharded(op)
    if is_float:
        rw.require_numerics("rounding", "it regroups floating-point work")
    return Combiner("add", dtype)


@rule("stablehlo.dot_general", numerics="exact", only=_has_few_terms)
def unroll_contraction(op: Op, rw: Rewriter) -> Value:
    """a @ b -> a[:, 0, None] * b[0] + a[:, 1, None] * b[1] + ..."""
    sides = _sides(op)
    rw.weigh(_objection_to_unrolling, op, sides, rw.target)
    adder, size = _adder(op, rw), op.result.size * sides[0].terms
    graphs = [ProducerGraph([side.value], [op], copies.can_agree) for side in sides]
    is_stored = adder.rounds and unrolling.is_stored(op.result, graphs, size)
    factors, axes = [], []
    for side, graph in zip(sides, graphs, strict=True):
        shape = side.value.shape
        kept = [axis for axis in side.places if shape[axis] > 1]
        slicer = Slicer(graph, rw, unrolling.finish(graph, size, rw, pins_all=True))
        for index in range(side.terms):
            view = View(shape, [*kept, Cut(side.contracted, index, ())])
            factors.append(slicer.cut(side.value, view))
        axes.append(tuple(side.places[axis] for axis in kept))
    rw.note(f"unrolls a sum of {sides[0].terms} products, so that it fuses and vectorizes")
    return rw.emit(
        _unrolled,
        *factors,
        adder=adder,
        axes=tuple(axes),
        is_stored=is_stored,
        salt=rw.firings % 16 if adder.rounds else None,
        shape=op.result.shape,
    )


def _unrolled(
    *factors: jax.Array,
    adder: Combiner,
    axes: tuple[tuple[int, ...], ...],
    is_stored: bool,
    salt: int | None,
    shape: tuple[int, ...],
) -> jax.Array:
    long, half = long_axes(shape), len(factors) // 2

    def spread(x: jax.Array, own: tuple[int, ...]) -> jax.Array:
        dimensions = tuple(map(long.index, own))
        return lax.broadcast_in_dim(x.astype(adder.dtype), [shape[a] for a in long], dimensions)

    pairs = zip(factors[:half], factors[half:], strict=True)
    terms = [spread(a, axes[0]) * spread(b, axes[1]) for a, b in pairs]
    if salt is not None:
        terms = [hints.rounded(term, salt) for term in terms]
    return unrolling.total(terms, adder, is_stored).reshape(shape)


def _objection_to_unrolling(op: Op, sides: list[_Side], target: Target) -> str | None:
    shape = op.result.shape
    if sides[0].terms > _MAX_TERMS:
        return f"unrolling a product pays only for {_MAX_TERMS} terms or fewer"
    if op.result.size < xla_cpu.MIN_LIBRARY_SIZE:
        return f"unrolling a product pays only from {xla_cpu.MIN_LIBRARY_SIZE} results"
    is_matrix = all(side.value.size > side.terms for side in sides)
    shared = {*sides[0].places.values()} & {*sides[1].places.values()}
    batch = math.prod(shape[place] for place in shared)
    if is_matrix and batch == 1 and shape[long_axes(shape)[-1]] >= xla_cpu.MAX_SHORT_AXIS:
        return "its rows are long enough for the matrix library"
    lengths = [sides[0].terms, *(side.value.size // batch // side.terms for side in sides)]
    if target.jax_version >= (0, 11) and all(1 < n <= _MAX_TINY_SIDE for n in lengths):
        return "XLA has a fast loop of its own for a batch of such small matrices"
    if op.result.dtype.kind in "iu":  # which the library does not take
        return None
    if is_matrix and batch == 1 and (sides[0].terms < 3 or op.result.size < _MIN_UNBATCHED_SIZE):
        return "one call of the matrix library is as fast"
    is_paying = sides[0].terms == _MAX_TERMS or target.jax_version < (0, 11)
    if min(lengths) > 1 and batch > 1 and (op.result.size > _MAX_ENTRIES * batch or not is_paying):
        return "the matrix library is as fast on a batch of such matrices"
    is_slight = sides[0].terms == _MAX_TERMS or op.result.size < _MIN_UNBATCHED_SIZE
    if not is_matrix and batch == 1 and is_slight:
        return "XLA's own loop for a matrix and a vector is as fast"
    return None


@rule("stablehlo.dot_general", numerics="exact", only=_has_thin_result)
def contraction_as_sum(op: Op, rw: Rewriter) -> Value:
    """einsum("ij,ijk->ik", w, f(x)) -> (w[..., None] * f(x)).sum(1)"""
    small, large = sorted(_sides(op), key=lambda side: side.value.size)
    if large.value.size != op.result.size * large.terms:
        rw.decline("both operands have axes of their own")
    rw.weigh(_objection_to_summing, op, large.value)
    adder = _adder(op, rw)
    by_place = {place: axis for axis, place in large.places.items()}
    twins = dict(zip(small.contracted, large.contracted, strict=True))
    twins |= {axis: by_place[place] for axis, place in small.places.items() if place in by_place}
    kept = sorted(large.places)
    rw.note("multiplies and sums, so that its larger operand need not be stored")
    return rw.emit(
        _summed,
        small.value,
        large.value,
        adder=adder,
        twins=tuple(sorted(twins.items())),
        contracted=large.contracted,
        order=tuple(map(int, np.argsort([large.places[axis] for axis in kept]))),
        shape=op.result.shape,
    )


def _summed(
    small: jax.Array,
    large: jax.Array,
    adder: Combiner,
    twins: tuple[tuple[int, int], ...],
    contracted: tuple[int, ...],
    order: tuple[int, ...],
    shape: tuple[int, ...],
) -> jax.Array:
    small = small.reshape([small.shape[own] for own, _ in twins])
    theirs = [twin for _, twin in twins]
    spread = lax.broadcast_in_dim(small.transpose(np.argsort(theirs)), large.shape, sorted(theirs))
    terms = spread.astype(adder.dtype) * large.astype(adder.dtype)
    return adder.reduce(terms, contracted).transpose(order).reshape(shape)


def _objection_to_summing(op: Op, large: Value) -> str | None:
    if large.size <= op.result.size * xla_cpu.MAX_FUSED_AXIS:
        return f"a sum of {xla_cpu.MAX_FUSED_AXIS} terms or fewer would not vectorize"
    if large.size < xla_cpu.MIN_FOLD_SIZE:
        return f"a sum beats a product only from {xla_cpu.MIN_FOLD_SIZE} terms"
    graph, axis = ProducerGraph([large], [op], copies.can_agree), long_axes(large.shape)[-1]
    is_stored = any(axis in axes and v.size * 8 > large.size for v, axes in graph.reads())
    if is_stored or large.shape[axis] >= xla_cpu.MAX_SHORT_AXIS:
        return "its larger operand is stored anyway"
    return None
