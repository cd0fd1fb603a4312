"""Products with a matrix that is mostly zeros, as lookups.

A product spreads a NaN or an infinity through those zeros. So below `fast` the other operand is
tested at run time, and the product is kept as the other branch.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Rewriter, Value, rule
from hlopass.analysis import batching, constants, costs
from hlopass.cpu.thresholds import Sparse
from hlopass.ops import Dot, find, is_move
from hlopass.transform.arrays import Labelled, wide

from ..common import guards
from ..common.arithmetic import pairwise
from . import einsums
from .einsums import Labels

# Weights that differ by this share of the greatest, when worked out in two precisions, have a jump
# in them that XLA might take the other way.
_MAX_DOUBT = 1e-3


class _Product(NamedTuple):
    """`sparse` and `dense` are the labels of the operands. The result's are its axes."""

    sparse: Labels
    dense: Labels
    sparse_shape: tuple[int, ...]
    shape: tuple[int, ...]
    precision: str
    dtype: Any
    is_guarded: bool

    @staticmethod
    def of(op: Dot, side: int, rw: Rewriter) -> "_Product":
        guards.require_usual(op)
        labels, shape = op.indexing.letters, op.operands[side].shape
        precision, is_guarded = einsums.precision_of(op), not rw.allows("fast")
        if len(op.axes[0].contracting) != 1 or not (op.result.size and op.terms):
            rw.decline("it does not sum along just one axis")
        if op.result.dtype.kind == "c" or op.sizes[1:3] == (1, 1):
            rw.decline("it is complex, or has no matrix")
        rw.require_unsharded(op)
        result = op.result
        return _Product(
            labels[side], labels[1 - side], shape, result.shape, precision, result.dtype,
            is_guarded and result.is_inexact,
        )  # fmt: skip

    @property
    def summed(self) -> Any:
        return len(self.shape)

    def finish(
        self,
        x: jax.Array,
        quickly: Callable[[jax.Array], Labelled],
        matrix: Callable[[], jax.Array],
    ) -> jax.Array:
        result = tuple(range(len(self.shape)))

        def in_full(x: jax.Array) -> Labelled:
            with guards.as_written():
                a, b = Labelled(matrix().astype(x.dtype), self.sparse), Labelled(x, self.dense)
                return einsums.product(a, b, result, self.precision, self.dtype)

        def by(way: Callable[[jax.Array], Labelled]) -> Callable[[jax.Array], jax.Array]:
            return lambda x: way(x).to(result, self.shape).astype(self.dtype)

        if not self.is_guarded:
            return by(quickly)(x)
        is_finite = jnp.isfinite(x.sum(dtype=wide(x.dtype)))  # which is quicker than to test each
        return lax.cond(is_finite, by(quickly), by(in_full), x)


def _one_hot(value: Value) -> tuple[Value, int, dict[int, int]] | None:
    """What is compared with a count, the axis of that, and the comparison's axis for each."""
    axes = {axis: axis for axis in range(value.ndim)}
    while is_move(op := value.owner) and op.operands[0].size == value.size:
        axes = {a: op.indexing.source_axes[b] for a, b in axes.items() if value.shape[b] > 1}
        value = op.operands[0]
    found = find(value, "convert(a == b)")
    for classes, counts in ((found.a, found.b), (found.b, found.a)) if found else ():
        along = batching.varying_axes(counts) - batching.varying_axes(classes)
        line = constants.known(counts) if len(along) == 1 else None
        if line is not None and line.size == value.shape[axis := along.pop()]:
            own = [a for a, b in axes.items() if b == axis]
            if line.dtype != bool and (line.ravel() == np.arange(line.size)).all():
                return classes, own[0], axes
    return None


@rule(Dot, only=lambda op: any(map(_one_hot, op.operands)), once=True)
def look_up_one_hot(op: Dot, rw: Rewriter) -> Value:
    """one_hot(i) @ table -> table[i], and one_hot(i).T @ x -> segment_sum(x, i)"""
    side, (classes, hot, axes) = next(
        (k, x) for k, v in enumerate(op.operands) if (x := _one_hot(v))
    )
    product = _Product.of(op, side, rw)
    label, count = product.sparse[hot], op.operands[side].shape[hot]
    if label != product.summed and label in product.dense:
        rw.decline("its classes are a batch")
    others = [x for x, n in zip(product.sparse, product.sparse_shape, strict=True) if n > 1]
    if label != product.summed and {*others} - {label, *product.dense}:
        rw.decline("it sums for several sets of classes at once")
    least = Sparse.min_terms_a_tap if label == product.summed else Sparse.min_classes_scattered
    rw.weigh(_objection, op, side, count, least, rw.target.platform)
    labels = {b: product.sparse[a] for a, b in axes.items() if a != hot}
    rw.note(f"{'looks up' if label == product.summed else 'adds to'} one of {count} rows")
    return rw.emit(
        _by_classes,
        classes,
        op.operands[1 - side],
        labels=tuple(map(labels.get, range(classes.ndim))),
        hot=hot,
        product=product,
        total=np.dtype(float) if rw.target.platform == "cpu" else wide(op.result.dtype),
    )


def _objection(op: Dot, side: int, terms: float, least: int, platform: str | None) -> str | None:
    if platform != "cpu":
        return "it is known to pay only on CPU"
    if terms < least:
        return f"it pays only if one term in {least} is left, or fewer"
    if costs.flops(op) < Sparse.min_flops or op.sizes[1 + side] < Sparse.min_rows:
        return "the product is about as quick as reading its operands"
    return None


def _by_classes(
    spread: jax.Array, x: jax.Array, labels: Labels, hot: int, product: _Product, total: Any
) -> jax.Array:
    """`spread` has the classes, broadcast along the axes that have no label."""
    first = spread[tuple(0 if label is None else slice(None) for label in labels)]
    classes = Labelled(first, tuple(label for label in labels if label is not None))
    lengths = dict(zip(product.sparse, product.sparse_shape, strict=True))
    count = lengths.pop(label := product.sparse[hot])
    batch = [b for b in lengths if b in product.dense and b != product.summed]
    listed = [b for b in lengths if b not in batch]
    rest = [b for b in product.dense if b not in (*batch, product.summed)]
    order = (*batch, *listed)
    rows = classes.to(order, [lengths[b] for b in order])
    rows = jnp.where(
        (rows >= 0) & (rows <= np.array(count - 1, rows.dtype)), rows.astype("i4"), count
    )

    def quickly(x: jax.Array) -> Labelled:
        table = x.transpose([product.dense.index(b) for b in (*batch, product.summed, *rest)])
        each: Any = _taken if label == product.summed else _added
        if label != product.summed and jnp.issubdtype(x.dtype, jnp.floating):
            table = table.astype(total)  # a long chain of additions
        each = functools.partial(each, count=count, dtype=product.dtype)
        for _ in batch:
            each = jax.vmap(each)
        own = listed if label == product.summed else [label]
        return Labelled(each(table, rows), (*batch, *own, *rest))

    def matrix() -> jax.Array:
        places = lax.broadcasted_iota(np.int32, product.sparse_shape, hot)
        return Labelled(rows, order).to(product.sparse, product.sparse_shape) == places

    return product.finish(x, quickly, matrix)


def _taken(table: jax.Array, rows: jax.Array, count: int, dtype: Any) -> jax.Array:
    clipped = jnp.clip(rows, 0, min(len(table) - 1, jnp.iinfo(rows.dtype).max))
    taken = table.at[clipped].get(mode="promise_in_bounds", wrap_negative_indices=False)
    is_inside = lax.broadcast_in_dim(clipped == rows, taken.shape, range(rows.ndim))
    return lax.select(is_inside, taken, jnp.zeros_like(taken))


def _added(terms: jax.Array, rows: jax.Array, count: int, dtype: Any) -> jax.Array:
    terms = terms if jnp.issubdtype(dtype, jnp.floating) else terms.astype(dtype)
    return jax.ops.segment_sum(terms, rows.ravel(), count)


def _is_a_formula(value: Value) -> bool:
    return value.ndim == 2 and value.dtype.kind == "f" and constants.is_closed(value)


@rule(Dot, only=lambda op: any(map(_is_a_formula, op.operands)), once=True)
def apply_band(op: Dot, rw: Rewriter) -> Value:
    """banded @ x -> w[0] * x[i] + w[1] * x[i + 1] + ..."""
    side = next(k for k, value in enumerate(op.operands) if _is_a_formula(value))
    product, value = _Product.of(op, side, rw), op.operands[side]
    if op.axes[side].batch:
        rw.decline("its matrix has a row for each of a batch")
    rw.weigh(_objection, op, side, op.terms, Sparse.min_terms_a_tap, rw.target.platform)
    matrix = _rows(value, op.axes[side].contracting[0], False, rw)
    is_used, length = matrix != 0, matrix.shape[1]
    firsts, lasts = is_used.argmax(1), length - is_used[:, ::-1].argmax(1)
    taps = int((lasts - firsts)[is_used.any(1)].max(initial=1))
    if taps > min(Sparse.max_taps, length - 1):
        rw.decline(f"its band is {taps} wide")
    rw.weigh(_objection, op, side, length / taps, Sparse.min_terms_a_tap, rw.target.platform)
    doubt = np.abs(matrix - _rows(value, op.axes[side].contracting[0], True, rw)).max()
    if not doubt <= _MAX_DOUBT * np.abs(matrix).max():
        rw.decline("its weights depend too much on how they are rounded")
    firsts = np.minimum(firsts, length - taps).astype(np.int32)
    weights = np.take_along_axis(matrix, firsts[:, None] + np.arange(taps), 1).T.copy()
    band = (
        rw.create("stablehlo.constant", [], [x], {"value": x}).result for x in (firsts, weights)
    )
    rw.note(f"reads a band of {taps} in each {length} terms")
    return rw.emit(_by_band, *band, op.operands[1 - side], product=product)


def _rows(value: Value, summed: int, is_precise: bool, rw: Rewriter) -> np.ndarray:
    if (found := constants.approximated(value, is_precise)) is None:
        rw.decline("its matrix cannot be worked out beforehand")
    return np.moveaxis(np.broadcast_to(found, value.shape), summed, 1)


def _by_band(firsts: jax.Array, weights: jax.Array, x: jax.Array, product: _Product) -> jax.Array:
    (row,), axis = {*product.sparse} - {product.summed}, product.dense.index(product.summed)
    labels = (*product.dense[:axis], row, *product.dense[axis + 1 :])

    def quickly(x: jax.Array) -> Labelled:
        terms = []
        for k, own in enumerate(weights.astype(wide(product.dtype))):
            taken = jnp.take(x, firsts + k, axis, mode="clip").astype(own.dtype)
            terms.append(taken * Labelled(own, (row,)).to(labels, taken.shape))
        return Labelled(pairwise(lax.add, terms), labels)

    def matrix() -> jax.Array:
        rows, zeros = jnp.arange(len(firsts)), jnp.zeros((len(firsts), x.shape[axis]), x.dtype)
        full = zeros.at[rows, firsts + jnp.arange(len(weights))[:, None]].set(weights)
        return Labelled(full, (row, product.summed)).to(product.sparse, product.sparse_shape)

    return product.finish(x, quickly, matrix)
