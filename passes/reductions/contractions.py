"""Products that are too thin for a matrix library."""

from typing import Any

import jax
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Target, Value, rule
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu import fusion, ynnpack
from hlopass.cpu.thresholds import Folding, Machine, ThinProducts
from hlopass.ops import Dot, long_axes
from hlopass.transform import hints
from hlopass.transform.arrays import Labelled
from hlopass.transform.slicing import Cut, Slicer, View

from . import copies, unrolling
from .combiners import FLOATS, Combiner


def _places(op: Dot, side: int) -> dict[int, int]:
    """For each axis of an operand that is not summed, the result's, in the order of those."""
    letters, (batch, free, _) = op.indexing.letters[side], op.axes[side]
    return {axis: letters[axis] or 0 for axis in batch + free}


def _has_few_terms(op: Dot) -> bool:
    return min(op.operands[0].shape, default=0) <= 8 and 1 < op.terms <= 8


def _has_thin_result(op: Dot) -> bool:
    shape = op.result.shape
    axes = long_axes(shape)
    return bool(axes) and shape[axes[-1]] < Machine.max_short_axis and not _has_few_terms(op)


def _adder(op: Dot, rw: Rewriter) -> Combiner:
    """Declines unless the op is a plain sum of products."""
    values, dtype = (*op.operands, op.result), op.result.dtype
    if any(value.size == 0 for value in values):
        rw.decline("it is empty")
    if op.algorithm is not None:
        rw.decline("it asks for a particular algorithm")
    is_float = dtype in FLOATS
    for value in values:
        is_plain = value.dtype in FLOATS if is_float else value.dtype.kind in "iu"
        if not is_plain or not 1 < value.dtype.itemsize <= dtype.itemsize:
            rw.decline(f"a product of {value.dtype} into {dtype} is not supported")
        if is_float and fusion.rounds_loosely(value):
            rw.decline(f"XLA rounds a {value.dtype} for a product, but might not for a loop")
    rw.require_unsharded(op)
    return Combiner("add", dtype)


@rule(Dot, numerics="exact", for_floats="rounding", only=_has_few_terms)
def unroll_contraction(op: Dot, rw: Rewriter) -> Value:
    """a @ b -> a[:, 0, None] * b[0] + a[:, 1, None] * b[1] + ..."""
    rw.weigh(_objection_to_unrolling, op, rw.target)
    adder, size = _adder(op, rw), op.result.size * op.terms
    graphs = [ProducerGraph([value], [op], copies.can_agree) for value in op.operands]
    is_stored = adder.rounds and unrolling.is_stored(op.result, graphs, size)
    factors, axes = list[Value](), []
    for side, (value, graph) in enumerate(zip(op.operands, graphs, strict=True)):
        kept = {axis: place for axis, place in _places(op, side).items() if value.shape[axis] > 1}
        slicer = Slicer(graph, rw, unrolling.finish(graph, size, rw, pins_all=True))
        cuts = (Cut(op.axes[side].contracting, index, ()) for index in range(op.terms))
        factors += (slicer.cut(value, View(value.shape, [*kept, cut])) for cut in cuts)
        axes.append(tuple(kept.values()))
    rw.note(f"unrolls a sum of {op.terms} products, so that it fuses and vectorizes")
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


def _objection_to_unrolling(op: Dot, target: Target) -> str | None:
    shape = op.result.shape
    if op.terms > ThinProducts.max_terms:
        return f"unrolling a product pays only for {ThinProducts.max_terms} terms or fewer"
    if op.result.size < ynnpack.MIN_SIZE:
        return f"unrolling a product pays only from {ynnpack.MIN_SIZE} results"
    is_matrix = all(value.size > op.terms for value in op.operands)
    batch, *lengths = op.sizes
    if is_matrix and batch == 1 and shape[long_axes(shape)[-1]] >= Machine.max_short_axis:
        return "its rows are long enough for the matrix library"
    if target.jax_version >= (0, 11) and all(1 < n <= ThinProducts.max_tiny_side for n in lengths):
        return "XLA has a fast loop of its own for a batch of such small matrices"
    if op.result.dtype.kind in "iu":  # which the library does not take
        return None
    if (
        is_matrix
        and batch == 1
        and (op.terms < 3 or op.result.size < ThinProducts.min_unbatched_size)
    ):
        return "one call of the matrix library is as fast"
    is_paying = op.terms == ThinProducts.max_terms or target.jax_version < (0, 11)
    if (
        min(lengths) > 1
        and batch > 1
        and (op.result.size > ThinProducts.max_entries * batch or not is_paying)
    ):
        return "the matrix library is as fast on a batch of such matrices"
    is_slight = (
        op.terms == ThinProducts.max_terms or op.result.size < ThinProducts.min_unbatched_size
    )
    if not is_matrix and batch == 1 and is_slight:
        return "XLA's own loop for a matrix and a vector is as fast"
    return None


@rule(Dot, numerics="exact", for_floats="rounding", only=_has_thin_result)
def contraction_as_sum(op: Dot, rw: Rewriter) -> Value:
    """einsum("ij,ijk->ik", w, f(x)) -> (w[..., None] * f(x)).sum(1)"""
    side = int(op.lhs.size <= op.rhs.size)
    small, large = op.operands[1 - side], op.operands[side]
    if large.size != op.result.size * op.terms:
        rw.decline("both operands have axes of their own")
    rw.weigh(_objection_to_summing, op, large)
    adder, letters = _adder(op, rw), op.indexing.letters
    rw.note("multiplies and sums, so that its larger operand need not be stored")
    return rw.emit(
        _summed,
        small,
        large,
        adder=adder,
        sides=(letters[1 - side], letters[side]),
        shape=op.result.shape,
    )


def _summed(
    small: jax.Array,
    large: jax.Array,
    adder: Combiner,
    sides: tuple[Any, Any],
    shape: tuple[int, ...],
) -> jax.Array:
    """The letters of the summed axes come after the result's."""
    own, letters = sides
    small = small.squeeze([axis for axis, x in enumerate(own) if x not in letters])
    spread = Labelled(small, tuple(x for x in own if x in letters)).to(letters, large.shape)
    terms = spread.astype(adder.dtype) * large.astype(adder.dtype)
    total = adder.reduce(terms, tuple(a for a, x in enumerate(letters) if x >= len(shape)))
    return total.transpose(np.argsort([x for x in letters if x < len(shape)])).reshape(shape)


def _objection_to_summing(op: Op, large: Value) -> str | None:
    if large.size <= op.result.size * fusion.MAX_FUSED_AXIS:
        return f"a sum of {fusion.MAX_FUSED_AXIS} terms or fewer would not vectorize"
    if large.size < Folding.min_size:
        return f"a sum beats a product only from {Folding.min_size} terms"
    graph, axis = ProducerGraph([large], [op], copies.can_agree), long_axes(large.shape)[-1]
    is_stored = any(axis in axes and v.size * 8 > large.size for v, axes in graph.reads())
    if is_stored or large.shape[axis] >= Machine.max_short_axis:
        return "its larger operand is stored anyway"
    return None
