"""A `stablehlo.convolution` in one form, whatever its layout."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Declined, Rewriter
from hlopass.cpu.thresholds import Shifting
from hlopass.ops import Convolution
from hlopass.transform.arrays import wide

from ..common import guards

_FLOATS = frozenset(map(jnp.dtype, ("bfloat16", "float16", "float32", "float64")))


@dataclasses.dataclass(frozen=True)
class Axis:
    """A spatial axis. Result `p` reads tap `t` at `p * stride + t * dilation` of the input, after
    that is spread out by `spread` and padded."""

    length: int
    taps: int
    results: int
    stride: int
    dilation: int
    spread: int
    low: int  # padding, which may be negative

    @property
    def reach(self) -> int:
        """How much of the padded input is read."""
        return (self.results - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def padding(self) -> tuple[int, int, int]:
        """For `lax.pad`, to give exactly that much."""
        high = self.reach - self.low - (self.length - 1) * self.spread - 1
        return self.low, high, self.spread - 1

    def swapped(self) -> "Axis":
        """With the roles of taps and results exchanged, which reads the same elements."""
        return dataclasses.replace(
            self, taps=self.results, results=self.taps, stride=self.dilation, dilation=self.stride
        )


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The orders transpose its arrays to `[batch, *space, features]` and `[*space, in, out]`."""

    input_order: tuple[int, ...]
    kernel_order: tuple[int, ...]
    result_order: tuple[int, ...]
    axes: tuple[Axis, ...]
    reversed_axes: tuple[int, ...]
    batch: int  # of the result
    fan_in: int  # the input's features that each of the result's reads
    features: int  # of the result
    feature_groups: int
    batch_groups: int
    dtype: np.dtype

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def positions(self) -> int:
        return math.prod(axis.results for axis in self.axes)

    @property
    def groups(self) -> int:
        return self.feature_groups * self.batch_groups

    @property
    def has_fast_layout(self) -> bool:
        orders = self.input_order, self.kernel_order, self.result_order
        return all(list(order) == sorted(order) for order in orders)

    @property
    def work(self) -> int:
        return self.batch * self.positions * self.features * self.taps * self.fan_in

    @property
    def wide(self) -> np.dtype:
        """To sum in, as XLA does."""
        return wide(self.dtype)

    def arranged(self, x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`[batch, *space, groups, fan_in]` and `[*space, fan_in, groups, features of a group]`."""
        x, kernel = x.transpose(self.input_order), kernel.transpose(self.kernel_order)
        kernel = jnp.flip(kernel, self.reversed_axes).reshape(*kernel.shape[:-1], self.groups, -1)
        if self.batch_groups > 1:
            return jnp.moveaxis(x.reshape(self.groups, -1, *x.shape[1:]), 0, -2), kernel
        return x.reshape(*x.shape[:-1], self.groups, -1), kernel

    def restored(self, y: jax.Array) -> jax.Array:
        """From `[batch, *space, features]`, or any shape with the elements in that order."""
        y = y.reshape(self.batch, *(axis.results for axis in self.axes), self.features)
        return y.astype(self.dtype).transpose(np.argsort(self.result_order))


def read(op: Convolution) -> Geometry:
    if not all(value.size for value in (*op.operands, op.result)):
        raise Declined("it is empty")
    guards.require_usual(op)
    (_, *lengths, _), (*_, fan_in, _), (batch, *results, features) = op.shapes
    axes = tuple(
        Axis(length, span.size, count, span.stride, span.dilation, span.spacing, span.low)
        for length, span, count in zip(lengths, op.spans, results, strict=True)
    )
    sizes = batch, fan_in, features, op.feature_groups, op.batch_groups
    return Geometry(*op.orders, axes, op.reversed_axes, *sizes, op.result.dtype)


def match(op: Convolution, rw: Rewriter) -> Geometry:
    """Declines unless it is a plain sum of products, which may be computed in another way."""
    found = read(op)
    is_float = found.dtype in _FLOATS
    for value in op.operands:
        is_plain = (
            value.dtype in _FLOATS if is_float else {value.dtype.kind, found.dtype.kind} <= {*"iu"}
        )
        if not is_plain or value.dtype.itemsize > found.dtype.itemsize:
            rw.decline(f"a convolution of {value.dtype} into {found.dtype} is not supported")
    if any(min(axis.padding[:2]) + (axis.length - 1) * axis.spread < 0 for axis in found.axes):
        rw.decline("it reads only padding")
    rw.require_unsharded(op)
    return found


def has_nested_twin(op: Convolution, rw: Rewriter) -> bool:
    """Whether it, or one of the same types, is in a loop or a branch. Twins are rewritten alike or
    not at all, and the one inside has much to gain."""
    types = [value.type for value in op.operands]
    alike = (other for other in rw.ops(Convolution) if [v.type for v in other.operands] == types)
    return rw.is_nested(op) or any(map(rw.is_nested, alike))


def too_small(convolution: Geometry) -> str | None:
    return (
        f"it pays only from {Shifting.min_work} multiply-adds"
        if convolution.work < Shifting.min_work
        else None
    )


def padded(x: jax.Array, axes: Sequence[Axis], first: int = 1) -> jax.Array:
    """`x` has these axes, from its `first` on."""
    config = [(0, 0, 0)] * x.ndim
    config[first : first + len(axes)] = [axis.padding for axis in axes]
    return lax.pad(x, np.zeros((), x.dtype), config) if any(map(any, config)) else x


def windows(x: jax.Array, axes: Sequence[Axis], first: int = 1) -> Iterator[tuple[Any, jax.Array]]:
    """Each tap, and what it reads of a padded array for all results."""
    for tap in itertools.product(*(range(axis.taps) for axis in axes)):
        starts, limits, strides = [0] * x.ndim, list(x.shape), [1] * x.ndim
        for place, (index, axis) in enumerate(zip(tap, axes, strict=True), first):
            starts[place], strides[place] = index * axis.dilation, axis.stride
            limits[place] = starts[place] + (axis.results - 1) * axis.stride + 1
        yield tap, lax.slice(x, starts, limits, strides)
