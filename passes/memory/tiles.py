"""The ops of one tile of a sweep."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value

from ..common import arithmetic, fusion
from ..common.pinning import Pin
from .factors import Factor, Kind
from .sweeps import Sweep


class Tile:
    """The last tile of a sweep overlaps the one before, so that all have one shape.

    `pins` has what to do to an op's results, for them to have the same bits in every sweep.
    """

    def __init__(self, sweep: Sweep, index: Value, pins: Mapping[Op, Pin], rw: Rewriter) -> None:
        self._sweep, self._index, self._pins, self._rw = sweep, index, pins, rw
        self._zero = rw.emit(jnp.zeros, shape=(), dtype=np.int32)
        self._parts: dict[tuple[Value, int | None], Value] = {}
        self._starts: dict[int, Value] = {}

    def width(self, length: int) -> int:
        return length // self._sweep.units * self._sweep.tile

    def start(self, length: int) -> Value:
        if length not in self._starts:
            width = self.width(length)
            self._starts[length] = self._rw.emit(_start, self._index, width=width, length=length)
        return self._starts[length]

    def spec(self, value: Value, axis: int | None) -> jax.ShapeDtypeStruct:
        shape = [self.width(n) if own == axis else n for own, n in enumerate(value.shape)]
        return jax.ShapeDtypeStruct(tuple(shape), value.dtype)

    def _corner(self, value: Value, axis: int) -> list[Value]:
        return [self.start(n) if own == axis else self._zero for own, n in enumerate(value.shape)]

    def part(self, value: Value, axis: int | None) -> Value:
        if axis is None:
            return value
        if (value, axis) not in self._parts and value.constant is not None:
            # XLA simplifies around a constant that it can see, and must do so in every copy.
            shape = self.spec(value, axis).shape
            self._parts[value, axis] = self._rw.emit(
                arithmetic.filled, shape=shape, number=value.constant, dtype=value.dtype
            )
        elif (value, axis) not in self._parts:
            spec = self.spec(value, axis)
            self._parts[value, axis] = self._rw.create(
                "stablehlo.dynamic_slice",
                [value, *self._corner(value, axis)],
                [spec],
                {"slice_sizes": spec.shape},
            ).result
        return self._parts[value, axis]

    def written(self, whole: Value, value: Value, axis: int) -> Value:
        """`whole`, with this tile of `value` in its place."""
        operands = [whole, self.part(value, axis), *self._corner(value, axis)]
        return self._rw.create("stablehlo.dynamic_update_slice", operands, [whole]).result

    def compute(self, op: Op, factor: Factor) -> None:
        """Its operands' tiles must have been computed, unless they are to be cut from the whole."""
        axis, operands = factor.result, list(map(self.part, op.operands, factor.operands))
        assert axis is not None
        if factor.kind is Kind.INDEXED:  # a scatter drops the updates that belong to other tiles
            operands[1] = self.rebased(op, axis, clamps=False)[0]
        specs = [self.spec(value, axis) for value in op.results]
        if op.name == "stablehlo.constant":
            parts = [self.part(op.result, axis)]
        elif op.name == "stablehlo.iota" and op.attr("iota_dimension") == axis:
            start = self.start(op.result.shape[axis])
            parts = [self._rw.emit(_counted, start, spec=specs[0], axis=axis)]
        else:
            parts = list(self._rw.copy(op, operands, specs, **self.resized(op, factor)).results)
        for value, part in zip(op.results, parts, strict=True):
            is_pinned = op in self._pins and fusion.is_inexact(value)
            self._parts[value, axis] = self._pins[op](part, self._rw) if is_pinned else part

    def resized(self, op: Op, factor: Factor) -> dict[str, Any]:
        """The attributes that hold the length of the operand's axis."""
        name = "limit_indices" if op.name == "stablehlo.slice" else "slice_sizes"
        sizes, axis = op.attr(name), factor.operands[0] if op.operands else None
        if sizes is None or axis is None or sizes[axis] != op.operands[0].shape[axis]:
            return {}
        return {name: (*sizes[:axis], self.width(sizes[axis]), *sizes[axis + 1 :])}

    def rebased(self, op: Op, axis: int, clamps: bool) -> tuple[Value, Value]:
        """A gather's or a scatter's indices from this tile's start, and which point into it."""
        if op.name == "stablehlo.gather":
            numbers = op.attr("dimension_numbers")
            pointed = numbers.start_index_map
        else:
            numbers = op.attr("scatter_dimension_numbers")
            pointed = numbers.scattered_dims_to_operand_dims
        length = op.operands[0].shape[axis]
        return self._rw.emit(
            _rebased,
            op.operands[1],
            self.start(length),
            vector=numbers.index_vector_dim,
            place=list(pointed).index(axis),
            width=self.width(length),
            last=length - 1 if clamps else None,
        )

    def fresh(self, value: Value, axis: int | None, filler: Value) -> Value:
        """This tile of a value, with `filler` where the tile before has been, and in its dtype."""
        part = self.part(value, axis)
        if part.dtype != filler.dtype:
            part = self._rw.emit(signed, part)
        if axis is None or self._sweep.units % self._sweep.tile == 0:
            return part
        return self._rw.emit(
            _masked, part, filler, self._index, axis=axis, length=value.shape[axis]
        )


def _start(index: jax.Array, width: int, length: int) -> jax.Array:
    return index * width if length % width == 0 else jnp.minimum(index * width, length - width)


def _counted(start: jax.Array, spec: jax.ShapeDtypeStruct, axis: int) -> jax.Array:
    return (start + lax.broadcasted_iota(np.int32, spec.shape, axis)).astype(spec.dtype)


def _masked(x: jax.Array, filler: jax.Array, index: jax.Array, axis: int, length: int) -> jax.Array:
    width = x.shape[axis]
    overlap = index * width - _start(index, width, length)
    return jnp.where(lax.broadcasted_iota(np.int32, x.shape, axis) >= overlap, x, filler)


def signed(indices: jax.Array) -> jax.Array:
    """Indices in a type that has room to point outside any array."""
    if indices.dtype.kind == "u" and indices.dtype.itemsize >= 4:
        indices = jnp.minimum(indices, np.iinfo(np.int32).max)
    return indices if indices.dtype == np.int64 else indices.astype(np.int32)


def _rebased(
    indices: jax.Array, start: jax.Array, vector: int, place: int, width: int, last: int | None
) -> tuple[jax.Array, jax.Array]:
    indices = signed(indices)
    is_listed = vector < indices.ndim
    own = lax.index_in_dim(indices, place, vector) if is_listed else indices
    own = (jnp.maximum(own, -1) if last is None else jnp.clip(own, 0, last)) - start
    is_inside = (own >= 0) & (own < width)
    if not is_listed:
        return own, is_inside
    is_ours = lax.broadcasted_iota(np.int32, indices.shape, vector) == place
    return jnp.where(is_ours, own, indices), is_inside.squeeze(vector)
