"""A batch of products that has only one or two different matrices, as `vmap` makes of a `cond`."""

from typing import Any

import jax
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value, rule
from hlopass.analysis import costs
from hlopass.analysis.batching import varying_axes, without_idle_selects
from hlopass.cpu.thresholds import Unbatching
from hlopass.ops import Dot, find, long_axes
from hlopass.transform.arrays import Labelled

from . import einsums
from .einsums import Labels


def _choices(op: Op) -> tuple[int, list[Value]] | None:
    """A side, and its one matrix, or a mask along the batch and the two that it picks from."""
    for side, axes in enumerate(op.axes if isinstance(op, Dot) else ()):
        value = without_idle_selects(op.operands[side])
        if not (batch := {*axes.batch} & {*long_axes(value.shape)}) or value.constant is not None:
            continue
        if batch.isdisjoint(varying_axes(value)):
            return side, [value]
        found = find(value, "select(mask, a, b)")
        is_by_batch = found and found.mask.ndim and varying_axes(found.mask) <= batch
        if (
            found
            and is_by_batch
            and batch.isdisjoint(varying_axes(found.a) | varying_axes(found.b))
        ):
            return side, [found.mask, found.a, found.b]
    return None


@rule(Dot, numerics="exact", for_floats="rounding", only=_choices)
def select_after_product(op: Dot, rw: Rewriter) -> Value:
    """vmap(lambda p, x: where(p, a, b) @ x) -> where(p, x @ a.T, x @ b.T)"""
    found = _choices(op)
    assert found is not None
    (side, values), labels = found, op.indexing.letters
    if not (op.result.size and op.terms) or op.sizes[1:3] == (1, 1):
        rw.decline("it has no matrix")
    # A product of matrices adds its terms in longer chains than one with a vector does.
    is_widened = (
        op.result.dtype == "float32" and rw.target.platform == "cpu" and not rw.allows("fast")
    )
    if op.result.is_inexact and op.result.dtype.itemsize > 2 and not is_widened:
        rw.require_numerics("fast", "its sums would be less accurate")
    rw.weigh(_objection, op, side)
    rw.require_unsharded(op)
    rw.note(
        f"multiplies all {op.sizes[0]} of the batch by {'each' if values[1:] else 'one'} matrix"
    )
    return rw.emit(
        _unbatched,
        without_idle_selects(op.operands[1 - side]),
        *values,
        sides=(labels[side], labels[1 - side]),
        batch=len(op.axes[0].batch),
        shape=op.result.shape,
        precision=einsums.precision_of(op),
        dtype=op.result.dtype,
        total=np.dtype(float) if is_widened else None,
    )


def _objection(op: Dot, side: int) -> str | None:
    if op.sizes[0] < Unbatching.min_batch or costs.flops(op) < Unbatching.min_flops:
        return "the batch is too small to gain"
    if op.sizes[2 - side] > Unbatching.min_side or op.sizes[1 + side] < Unbatching.min_side:
        return "it pays only for a matrix times a few vectors"
    return None


def _unbatched(
    x: jax.Array,
    *choices: jax.Array,
    sides: tuple[Labels, Labels],
    batch: int,
    shape: tuple[int, ...],
    precision: str,
    dtype: Any,
    total: Any,
) -> jax.Array:
    result = tuple(range(len(shape)))

    def first(array: jax.Array, of_batch: bool) -> Labelled:
        """Along the batch, or along all else."""
        dropped = [(label < batch) == of_batch for label in sides[0]]
        kept = tuple(label for label, drops in zip(sides[0], dropped, strict=True) if not drops)
        return Labelled(array[tuple(0 if drops else slice(None) for drops in dropped)], kept)

    def product(a: jax.Array) -> jax.Array:
        y, a = (z.astype(total or z.dtype) for z in (x, a))
        found = einsums.product(
            Labelled(y, sides[1]), first(a, True), result, precision, total or dtype
        )
        return found.to(result, shape).astype(dtype)

    a, *others = map(product, choices[-2:])
    return lax.select(first(choices[0], False).to(result, shape), a, *others) if others else a
