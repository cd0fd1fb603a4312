"""Windows, one axis at a time. XLA visits every element of every window, without vectors."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Target, Value, rule
from hlopass.cpu import threads
from hlopass.cpu.thresholds import Machine, Separating
from hlopass.ir.kinds import ELEMENTWISE
from hlopass.ops import Span, Window
from hlopass.transform import hints

from . import combiners, legality
from .combiners import Combiner, with_float64

# The most shifted copies that one loop combines.
_MAX_TAPS = 16


@rule(Window, numerics="exact", only=lambda op: not op.scan)
def separate_window(op: Window, rw: Rewriter) -> Value:
    """reduce_window(x, (h, w)) -> reduce_window(reduce_window(x, (h, 1)), (1, w))

    `rounding` for a sum or a product
    """
    operand = op.operands[0]
    combiner = combiners.of(op, operand, op.operands[-1], rw)
    spans = op.spans
    wide = [span for span in spans if span.size > 1]
    if not wide or (len(wide) == 1 and _is_left_to_xla(wide[0]) and not _is_one_loop(spans)):
        rw.decline("its windows have nothing to separate")
    tile = _tile(operand, op.result, spans, rw.target)
    rw.weigh(_objection, op, combiner, spans, tile is not None)
    rw.weigh(_objection_of_threads, operand, wide, rw.target)
    if combiner.rounds:
        rw.require_numerics("rounding", "it regroups floating-point work")
    # What follows is elementwise, so XLA may copy it into each consumer.
    is_open = legality.may_be_copied(operand)
    rw.note(
        f"combines each window of {' x '.join(str(s.size) for s in wide)} by shifting the array"
    )
    return rw.emit(
        _windowed,
        operand,
        combiner=combiner,
        spans=spans,
        is_open=is_open,
        tile=rw.choose(tile, None),
        shape=op.result.shape,
    )


def _is_one_loop(spans: Sequence[Span]) -> bool:
    """Small windows that do not overlap have no work to share."""
    is_apart = all(span.stride >= span.size and span.padding == (0, 0, 0) for span in spans)
    return is_apart and math.prod(span.size for span in spans) <= _MAX_TAPS


def _is_left_to_xla(span: Span) -> bool:
    """With a stride, a padded copy costs more than shifting it saves."""
    return span.stride > 1


def _tile(
    operand: Value, result: Value, spans: Sequence[Span], target: Target
) -> tuple[int, int] | None:
    """The axis to loop along, and how many of its results to compute at a time."""
    size = operand.size * max(operand.dtype.itemsize, 4 * (operand.dtype.kind not in "iub"))
    first = next(span for span in spans if span != Span())
    between = size // first.stride if _is_left_to_xla(first) else 2 * size
    if between < Machine.max_kept_bytes * 3 // 4 or _is_one_loop(spans):
        return None
    budget = Separating.tile_bytes_per_core * target.cores
    for axis, span in enumerate(spans):
        fitting = span.count(budget * operand.shape[axis] // size)
        rows = max(fitting, 4 * (span.reach - 1) // span.stride, 1)  # the overlap is done twice
        taken = (rows - 1) * span.stride + span.reach
        is_small = size * taken // operand.shape[axis] < Separating.max_tile_bytes
        if span.spacing == 1 and is_small and rows < result.shape[axis]:
            return axis, -(-result.shape[axis] // -(-result.shape[axis] // rows))
    return None


@with_float64
def _windowed(
    x: jax.Array,
    combiner: Combiner,
    spans: tuple[Span, ...],
    is_open: bool,
    tile: tuple[int, int] | None,
    shape: tuple[int, ...],
) -> jax.Array:
    if tile is None:
        result = _passes(hints.stored(x) if is_open else x, combiner, spans)
        return hints.stored(result) if combiner.rounds and not _is_plain_sum(combiner) else result

    axis, rows = tile
    span = spans[axis]
    inner = (*spans[:axis], dataclasses.replace(span, low=0, high=0), *spans[axis + 1 :])
    taken = (rows - 1) * span.stride + span.reach

    def step(index: jax.Array, out: jax.Array) -> jax.Array:
        row = jnp.minimum(index * rows, shape[axis] - rows)  # the last tile overlaps
        start = row * span.stride - span.low
        if span.low <= 0 and span.high <= 0:
            part = lax.dynamic_slice_in_dim(x, start, taken, axis)
        else:
            at = start + jnp.arange(taken, dtype=np.int32)
            is_inside = lax.broadcast_in_dim((at >= 0) & (at < x.shape[axis]), part_shape, (axis,))
            part = jnp.where(is_inside, jnp.take(x, at, axis, mode="clip"), combiner.start(x))
            part = hints.stored(part)
        done = _passes(part, combiner, inner)
        return lax.dynamic_update_slice_in_dim(out, done, row, axis)

    part_shape = (*x.shape[:axis], taken, *x.shape[axis + 1 :])
    count = np.int32(-(-shape[axis] // rows))
    return lax.fori_loop(np.int32(0), count, step, jnp.zeros(shape, x.dtype))


def _is_plain_sum(combiner: Combiner) -> bool:
    return combiner.is_sum and combiner.dtype.itemsize >= 4


def _passes(x: jax.Array, combiner: Combiner, spans: Sequence[Span]) -> jax.Array:
    wide = combiner.widen(x)
    if _is_one_loop(spans):
        wide = combiner.combine_pairwise(taps(wide, spans))
    else:
        moving = [(axis, span) for axis, span in enumerate(spans) if span != Span()]
        for index, (axis, span) in enumerate(moving):
            wide = _pass(wide, combiner, axis, span, is_stored=index == 0)
    return (hints.from_plus_zero(wide) if combiner.is_sum else wide).astype(x.dtype)


def _pass(x: jax.Array, combiner: Combiner, axis: int, span: Span, is_stored: bool) -> jax.Array:
    def only(own: object, other: object) -> list:
        return [own if a == axis else other for a in range(x.ndim)]

    if _is_left_to_xla(span) and span.size > 1:
        return lax.reduce_window(
            x if is_stored else hints.stored(x),
            combiner.start(x),
            combiner.combine_opaquely,
            *(only(n, 1) for n in (span.size, span.stride)),
            only((span.low, span.high), (0, 0)),
            *(only(n, 1) for n in (span.spacing, span.dilation)),
        )
    if span.padding != (0, 0, 0):
        x, is_stored = lax.pad(x, combiner.start(x), only(span.padding, (0, 0, 0))), False
    x = x if is_stored or span.size == 1 else hints.stored(x)
    return _shifted(x, combiner, axis, span)


def _shifted(x: jax.Array, combiner: Combiner, axis: int, span: Span) -> jax.Array:
    """Windows of a padded array. A long one is made of shorter ones, and what they leave over."""
    count, terms = span.count(x.shape[axis]), list[jax.Array]()
    size, step = span.size, span.dilation  # `size` terms are left, `step` apart in `x`

    def shifted(x: jax.Array, start: int, count: int, stride: int = 1) -> jax.Array:
        return lax.slice_in_dim(x, start, start + (count - 1) * stride + 1, stride, axis)

    while size > _MAX_TAPS:
        group = min(_MAX_TAPS, math.isqrt(size - 1) + 1)
        terms += (shifted(x, i * step, count) for i in range(size - size % group, size))
        length = x.shape[axis] - (group - 1) * step
        groups = combiner.combine_pairwise(shifted(x, i * step, length) for i in range(group))
        x, size, step = hints.stored(groups), size // group, step * group
    terms += (shifted(x, i * step, count, span.stride) for i in range(size))
    return combiner.combine_pairwise(terms)


def taps(x: jax.Array, spans: Sequence[Span]) -> Iterator[jax.Array]:
    """For each place in a window, in row-major order, that element of every window."""
    counts = [span.count(length) for span, length in zip(spans, x.shape, strict=True)]
    for starts in itertools.product(*(range(0, span.reach, span.dilation) for span in spans)):
        ends = [i + (n - 1) * s.stride + 1 for i, n, s in zip(starts, counts, spans, strict=True)]
        yield lax.slice(x, starts, ends, [span.stride for span in spans])


def _objection(op: Op, combiner: Combiner, spans: Sequence[Span], is_tiled: bool) -> str | None:
    operand, result = op.operands[0], op.result
    if result.size * math.prod(span.size for span in spans) < Separating.min_work:
        return f"separating pays only from {Separating.min_work} terms in all"
    is_computed = operand.owner is not None and operand.owner.name in ELEMENTWISE
    if _is_one_loop(spans) and is_computed and spans[-1].size == 1:
        return "XLA already vectorizes it along the last axis, in one loop with its producer"
    if not _is_one_loop(spans) and all(span.stride >= span.size for span in spans):
        return "its windows do not overlap, so they have no work to share"
    if not _is_one_loop(spans) and math.prod(span.size for span in spans) < Separating.min_taps:
        return f"separating pays only for windows of {Separating.min_taps} elements or more"
    least = Separating.min_tiled_sum_overlap if combiner.is_sum else Separating.min_tiled_overlap
    if is_tiled and math.prod(span.size / span.stride for span in spans) < least:
        return "its windows overlap too little to pay for tiling so large an array"
    if any(span.reach > 2 * n * span.stride for span, n in zip(spans, result.shape, strict=True)):
        return "its windows are larger than its result, so there is little to share"
    return None


def _objection_of_threads(operand: Value, wide: Sequence[Span], target: Target) -> str | None:
    """A pass over the array mostly moves bytes, where XLA's windows count as arithmetic."""
    overlaps = [span.size / span.stride for span in wide]
    gain = Separating.vector_gain * max(1, math.prod(overlaps) / sum(overlaps))
    is_shared = operand.size >= threads.MIN_SHARED_SIZE and not _is_one_loop(wide)
    return (
        threads.objection(gain, target.cores, threads.of_streaming(target)) if is_shared else None
    )
