"""Convolutions that mix no channels, and their kernels' gradients, as products of shifted slices.

XLA takes a depthwise convolution one channel at a time, and a single channel leaves its matrix
library with nothing to vectorize over.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Rewriter, Target, Value, rule
from hlopass.cpu import threads
from hlopass.cpu.thresholds import Shifting
from hlopass.ops import Convolution
from hlopass.transform import hints

from ..common import arithmetic
from . import emitting, geometry
from .geometry import Axis, Geometry, padded, windows

# With more than this, the loop's running sum would have twice XLA's error unless it is widened.
_MAX_NARROW_TAPS = 256


def _is_thin(op: Convolution) -> bool:
    """Whether a group has one channel going in, or one coming out."""
    found = geometry.read(op)
    is_into_one = found.features == found.groups and found.taps > 1
    return found.batch_groups == 1 and (found.fan_in == 1 or is_into_one)


@rule(Convolution, numerics="exact", for_floats="rounding", only=_is_thin)
def shift_and_add(op: Convolution, rw: Rewriter) -> Value:
    """depthwise_conv(x, k) -> x[0:] * k[0] + x[1:] * k[1] + ..."""
    found = geometry.match(op, rw)
    rw.weigh(_objection_to_adding, found, rw.target)
    rw.note(f"adds {found.taps} shifted products for each of {found.features} channels")
    is_long = found.wide == np.float32 and found.taps * found.fan_in > _MAX_NARROW_TAPS
    carried = np.dtype(np.float64) if is_long else found.wide
    return emitting.emit(op, rw, _added, found, carried=carried)


def _objection_to_adding(found: Geometry, target: Target) -> str | None:
    if (fan := found.fan_in * found.features // found.groups) > Shifting.max_fan:
        return f"with {fan} channels to a group, it suits the matrix library"
    if found.taps > found.batch * found.positions <= Shifting.max_sums:
        return "it has many taps, and too few results to fill a loop"
    # Each step of the loop over taps copies the whole input, whatever part of it is read.
    stride = math.prod(axis.stride for axis in found.axes)
    is_looped = found.taps * found.fan_in > Shifting.max_unrolled
    if stride > 1 and (
        fan > 1
        or stride > Shifting.max_stride
        or (is_looped and (found.groups == 1 or stride > Shifting.max_looped_stride))
    ):
        return f"shifted slices would read {stride} times as much as its strides do"
    if found.groups == 1 and found.taps > found.positions:
        return "with more taps than results, it suits the matrix library"
    if found.features > found.groups and any(axis.spread > 1 for axis in found.axes):
        return "its input would be stored with zeros between, once for each channel that it gives"
    if found.groups == 1 and fan > 1 and found.work >= threads.MIN_SHARED_SIZE:
        return threads.objection(
            Shifting.max_fan * 4 / fan, target.cores, threads.of_streaming(target)
        )
    return geometry.too_small(found)


def _added(x: jax.Array, kernel: jax.Array, found: Geometry, carried: np.dtype) -> jax.Array:
    """The channels stay where the input has them, first or last."""
    x, kernel = (array.astype(found.wide) for array in found.arranged(hints.stored(x), kernel))
    # The channels that are summed are one more axis, with a single result.
    axes = [Axis(found.fan_in, found.fan_in, 1, 1, 1, 1, 0), *found.axes]
    rank = len(axes)
    x = jnp.repeat(jnp.moveaxis(x, -1, 1), found.features // found.groups, -1)
    kernel = jnp.moveaxis(kernel, rank - 1, 0).reshape(*(axis.taps for axis in axes), -1)
    is_last = found.input_order[-1] > max(found.input_order[1:-1], default=0)
    is_few = found.features < Shifting.few_channels
    is_last &= not is_few or kernel.size * axes[-1].results <= Shifting.max_merged_weights
    if not is_last or found.features == 1:
        weights = kernel.reshape(*kernel.shape[:rank], 1, -1, *[1] * rank)
        x = hints.boundary(padded(jnp.moveaxis(x, -1, 1), axes, 2))
        y = _sum_of_taps(x, weights, axes, 2, carried)
        return found.restored(jnp.moveaxis(hints.stored(y), 1, -1))

    if found.axes and is_few and axes[-1].stride == axes[-1].spread == 1:
        last, count = axes[-1], found.features
        axes[-1] = Axis(
            last.length * count, last.taps, last.results * count, 1, last.dilation * count, 1,
            last.low * count,
        )  # fmt: skip
        x, kernel = x.reshape(*x.shape[:-2], -1), hints.boundary(jnp.tile(kernel, last.results))
    y = _sum_of_taps(hints.boundary(padded(x, axes)), kernel, axes, 1, carried)
    return found.restored(hints.stored(y))


def _sum_of_taps(
    x: jax.Array, weights: jax.Array, axes: Sequence[Axis], first: int, carried: np.dtype
) -> jax.Array:
    """`weights` is indexed by the tap, and the rest of it broadcasts against a window."""
    rank, counts = len(axes), _chunk([axis.taps for axis in axes])
    part = [dataclasses.replace(axis, taps=n) for axis, n in zip(axes, counts, strict=True)]

    def chunk(x: jax.Array, weights: jax.Array, axes: Sequence[Axis]) -> jax.Array:
        return arithmetic.pairwise(
            jnp.add, (part * weights[tap] for tap, part in windows(x, axes, first))
        )

    whole = [axis.taps // n for axis, n in zip(axes, counts, strict=True)]
    if math.prod(whole) == 1 and part == list(axes):
        return chunk(x, weights, axes)

    def at(starts: Sequence[jax.Array], part: Sequence[Axis]) -> jax.Array:
        piece, own = x, weights
        for index, (start, axis) in enumerate(zip(starts, part, strict=True)):
            offset = start * axis.dilation
            piece = lax.dynamic_slice_in_dim(
                piece, offset, axis.reach, first + index, allow_negative_indices=False
            )
            own = lax.dynamic_slice_in_dim(
                own, start, axis.taps, index, allow_negative_indices=False
            )
        return chunk(piece, own, part)

    # Only one axis is cut unevenly, and its last taps are a loop of their own.
    loops = [(whole, part, [0] * rank)]
    for index, (axis, n) in enumerate(zip(axes, counts, strict=True)):
        if rest := axis.taps % n:
            short = [
                dataclasses.replace(p, taps=rest) if i == index else p for i, p in enumerate(part)
            ]
            trips = [1 if i == index else trip for i, trip in enumerate(whole)]
            loops.append((trips, short, [(axis.taps - rest) * (i == index) for i in range(rank)]))
    total = jnp.zeros_like(jax.eval_shape(lambda: at([np.int32(0)] * rank, part)), carried)
    for trips, taken, offsets in loops:
        starts = np.indices(trips, np.int32).reshape(rank, -1).T * counts + offsets
        step = functools.partial(
            lambda total, row, taken: (total + at(row, taken), None), taken=taken
        )
        total = lax.scan(step, total, starts.astype(np.int32))[0]
    return total.astype(x.dtype)


def _chunk(taps: Sequence[int]) -> list[int]:
    """How many taps along each axis are unrolled: the last axes whole, then part of one."""
    counts, room = [], Shifting.max_unrolled
    for n in reversed(taps):
        counts.append(-(-n // -(-n // room)))
        room = room // n if n <= room else 1
    return counts[::-1]


def _is_kernel_gradient(op: Convolution) -> bool:
    found = geometry.read(op)
    return found.batch == 1 and found.feature_groups == 1 and found.taps > found.positions


@rule(Convolution, numerics="exact", for_floats="rounding", only=_is_kernel_gradient)
def shift_and_sum(op: Convolution, rw: Rewriter) -> Value:
    """depthwise_kernel_gradient(x, g) -> stack([(x[0:] * g).sum(), (x[1:] * g).sum(), ...])"""
    found = geometry.match(op, rw)
    rw.weigh(_objection_to_summing, found)
    rw.note(
        f"takes {found.positions} sums of shifted products for each of {found.features} channels"
    )
    return emitting.emit(op, rw, _summed, found)


def _objection_to_summing(found: Geometry) -> str | None:
    if found.positions > Shifting.max_sums and len(found.axes) == 1 == found.groups:
        return f"{found.positions} sums along one axis suit the matrix library"
    if found.groups <= 2 and any(axis.stride > 1 or axis.dilation > 1 for axis in found.axes):
        return "with so few channels, strided slices ran at 0.3-0.9x"
    if found.features > found.groups == 1:
        return f"one channel into {found.features} suits the matrix library"
    return geometry.too_small(found)


def _summed(x: jax.Array, gradient: jax.Array, found: Geometry) -> jax.Array:
    """What the convolution takes for features is the batch, and its batch the channels."""
    x, gradient = (array.astype(found.wide) for array in found.arranged(x, gradient))
    axes, rank = [axis.swapped() for axis in found.axes], len(found.axes)
    x = jnp.repeat(jnp.moveaxis(x[0], -1, 0), found.features // found.groups, -1)
    gradient = jnp.moveaxis(gradient.reshape(*gradient.shape[: rank + 1], -1), rank, 0)
    is_last = found.input_order[0] > max(found.input_order[1:-1], default=0)
    is_last &= found.features >= Shifting.few_channels
    first = 1 if is_last else 2
    if not is_last:
        x, gradient = jnp.moveaxis(x, -1, 1), jnp.moveaxis(gradient, -1, 1)
    x, gradient = hints.boundary(padded(x, axes, first)), hints.boundary(gradient)
    summed = (0, *range(first, first + rank))
    single = [dataclasses.replace(axis, taps=1) for axis in axes]

    def one(tap: jax.Array) -> jax.Array:
        piece = x
        for index, axis in enumerate(single):
            start = tap[index] * axis.dilation
            piece = lax.dynamic_slice_in_dim(
                piece, start, axis.reach, first + index, allow_negative_indices=False
            )
        ((_, window),) = windows(piece, single, first)
        return (window * gradient).sum(summed, found.wide)

    if found.positions <= Shifting.max_sums:
        sums = [
            (window * gradient).sum(summed, found.wide) for _, window in windows(x, axes, first)
        ]
        return found.restored(jnp.stack(sums))
    taps = np.indices([axis.taps for axis in axes], np.int32).reshape(rank, -1).T
    return found.restored(lax.map(one, taps))
