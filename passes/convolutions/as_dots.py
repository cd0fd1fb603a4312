"""Convolutions that are matrix products."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from hlopass import Rewriter, Value, rule
from hlopass.cpu.thresholds import Patches
from hlopass.ops import Convolution
from hlopass.transform import hints

from . import emitting, geometry
from .geometry import Axis, Geometry, padded, windows


def _is_pointwise(op: Convolution) -> bool:
    """Or the gradient of such a kernel, which has a single result in space."""
    return all(1 in (axis.taps, axis.results) for axis in geometry.read(op).axes)


@rule(Convolution, numerics="exact", only=_is_pointwise)
def pointwise_as_dot(op: Convolution, rw: Rewriter) -> Value:
    """conv(x, k), with one tap or one result along each axis -> x @ k"""
    found = geometry.match(op, rw)
    rw.weigh(_objection_to_pointwise, found, op, rw)
    y = emitting.emit(op, rw, _pointwise, found)
    # XLA makes a bare product of a dot with one term, and that may be -0.
    return y if rw.allows("rounding") or y.dtype.kind in "iu" else rw.emit(hints.from_plus_zero, y)


def _objection_to_pointwise(found: Geometry, op: Convolution, rw: Rewriter) -> str | None:
    is_gradient = found.taps > 1 and (len(found.axes) > 1 or found.groups > 1)
    is_strided = any(axis.stride > 1 for axis in found.axes)
    is_wide = len(found.axes) == 2 and found.groups == 1 and found.fan_in >= Patches.min_fan_in
    is_plain = not (is_gradient or (found.has_fast_layout and (is_strided or is_wide)))
    if is_plain and (found.has_fast_layout or not geometry.has_nested_twin(op, rw)):
        return "XLA's own convolution is about as fast"
    if any(axis.spread > 1 and axis.taps == 1 for axis in found.axes):
        return "its input would have to be stored with zeros between, which ran at 0.7x"
    return geometry.too_small(found)


def _pointwise(x: jax.Array, kernel: jax.Array, found: Geometry) -> jax.Array:
    x, kernel = (array.astype(found.wide) for array in found.arranged(x, kernel))
    rank = len(found.axes)
    summed = [index for index, axis in enumerate(found.axes) if axis.taps > 1]
    single = [axis.swapped() if axis.taps > 1 else axis for axis in found.axes]
    ((_, x),) = windows(padded(x, single), single)
    kernel = kernel.squeeze([index for index in range(rank) if index not in summed])
    count = len(summed)
    sums = (*(index + 1 for index in summed), rank + 2), range(count + 1)
    if found.groups == 1:
        sums = (*sums[0][:-1], rank + 1), sums[1]
        return found.restored(_dot(x[..., 0, :], kernel[..., 0, :], sums, ((), ())))
    return found.restored(jnp.moveaxis(_dot(x, kernel, sums, ((rank + 1,), (count + 1,))), 0, -2))


def _dot(a: jax.Array, b: jax.Array, *numbers: tuple) -> jax.Array:
    """XLA:CPU has one precision for each dtype."""
    return lax.dot_general(a, b, numbers, precision="highest")  # type: ignore[arg-type]


def _is_dilated_gradient(op: Convolution) -> bool:
    found = geometry.read(op)
    return found.taps > found.positions and any(axis.spread > 1 for axis in found.axes)


@rule(Convolution, numerics="rounding", only=_is_dilated_gradient)
def dilated_gradient_as_dot(op: Convolution, rw: Rewriter) -> Value:
    """conv(x with zeros between, g) -> x.T @ patches(g)"""
    found = geometry.match(op, rw)
    if any(axis.dilation > 1 for axis in found.axes):
        rw.decline("both its operands are dilated")
    rw.weigh(_objection_to_patches, found)
    skipped = math.prod(axis.spread for axis in found.axes)
    rw.note(f"multiplies patches, and skips the zeros that are {skipped - 1} in {skipped} terms")
    return emitting.emit(op, rw, _by_patches, found, pads_kernel=True)


def _objection_to_patches(found: Geometry) -> str | None:
    rows = found.fan_in * math.prod(axis.length for axis in found.axes)
    size = rows * found.positions * found.features * found.wide.itemsize
    if found.positions > Patches.max_count or size > Patches.max_bytes:
        return f"its {found.positions} patches would take {size >> 20} MiB"
    if found.dtype.itemsize > 4:
        return "in float64, copying patches can cost more than it saves"
    is_thin = found.batch < Patches.min_channels and found.features > 2 * found.batch
    if is_thin or found.batch * found.features < Patches.min_pairs:
        return f"copying patches costs more than multiplying them by {found.batch} channels"
    return geometry.too_small(found)


def _by_patches(x: jax.Array, gradient: jax.Array, found: Geometry) -> jax.Array:
    """Result `p` pairs `x[i]` with `gradient[low + i * spread - p * stride]`. So `x` is the kernel
    of a convolution over the gradient, whose results come backwards."""
    x, gradient = (array.astype(found.wide) for array in found.arranged(x, gradient))
    axes = [
        Axis(a.taps, a.results, a.length, a.spread, a.stride, 1, (a.results - 1) * a.stride - a.low)
        for a in found.axes
    ]
    rank = len(axes)
    gradient = hints.boundary(padded(gradient, axes, first=0))
    patches = hints.boundary(jnp.stack([w for _, w in windows(gradient, axes, first=0)][::-1], -2))
    sums = (*range(1, rank + 1), rank + 2), range(rank + 1)
    y = _dot(x, patches, sums, ((rank + 1,), (rank + 1,)))  # [groups, batch, position, features]
    return found.restored(jnp.moveaxis(y, 0, -2))
