"""Computing ops a tile at a time, along the dimensions of their indexing maps."""

import dataclasses
import enum
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..errors import Declined
from ..ir.handles import Op, Value
from ..ops import Constant, Indexed, Iota, Role, Scatter, Structured
from . import arrays
from .loop_editor import LoopEditor


class Kind(enum.Enum):
    """What the tiles along a factor give."""

    KEPT = enum.auto()  # each tile gives a part of the results
    REDUCED = enum.auto()  # each tile gives terms of all of them
    INDEXED = enum.auto()  # the axis is one that a gather's or a scatter's indices point into


@dataclasses.dataclass(frozen=True)
class Factor:
    """A dimension that an op can be tiled along: its axis in each operand and in the results.

    All of these axes are cut into the same number of tiles. Across a reshape their lengths differ.
    """

    operands: tuple[int | None, ...]
    result: int | None
    kind: Kind = Kind.KEPT

    def lengths(self, op: Op) -> set[int]:
        """Of its axes."""
        pairs = zip((*op.operands, op.results[0]), (*self.operands, self.result), strict=True)
        return {value.shape[axis] for value, axis in pairs if axis is not None}


def factors(op: Op) -> list[Factor]:
    """None for an op that can only run whole."""
    try:
        values = *op.operands, *op.results
        if not isinstance(op, Structured) or not all(v.size * v.dtype.itemsize for v in values):
            return []
        return [factor for factor in _factors(op) if math.gcd(*factor.lengths(op)) > 1]
    except Declined:  # a token, a dtype that NumPy lacks, or no map
        return []


def _factors(op: Structured) -> Iterator[Factor]:
    indexing = op.indexing
    everything = list(zip((*indexing.operands, indexing.result), indexing.letters, strict=True))
    for dim, (_, role) in enumerate(indexing.dims):
        axes, is_free = list[int | None](), role is not Role.WHOLE
        for indices, letters in everything:
            own = (axis for axis, index in enumerate(indices) if dim in dict(index.terms))
            axes.append(axis := next(own, None))
            # A reshape spreads a dimension over several axes, of which the first is cut.
            is_free &= axis is None or letters[axis] == dim or indices[axis].inner > 1
        if is_free:
            yield Factor(
                tuple(axes[:-1]), axes[-1], Kind.REDUCED if axes[-1] is None else Kind.KEPT
            )
    for axis in op.indexed_axes if isinstance(op, Indexed) else ():
        if all(indexing.dims[dim].size == 1 for dim, _ in indexing.operands[0][axis].terms):
            others = (None,) * (len(op.operands) - 1)
            yield Factor((axis, *others), axis if isinstance(op, Scatter) else None, Kind.INDEXED)


class Tile:
    """Tile number `index`, which has `taken` of the `units` into which each axis is divided. The
    last overlaps the one before, so that all have one shape.

    `finish(op, part)` may wrap the tile of each result that is computed.
    """

    def __init__(
        self,
        editor: LoopEditor,
        index: Value,
        taken: int,
        units: int,
        finish: Callable[[Op, Value], Value] = lambda op, part: part,
    ) -> None:
        self._editor, self._index, self._finish = editor, index, finish
        self._taken, self._units = taken, units
        self._zero = editor.emit(jnp.zeros, shape=(), dtype=np.int32)
        self._parts: dict[tuple[Value, int | None], Value] = {}
        self._starts: dict[int, Value] = {}

    def _width(self, length: int) -> int:
        return length // self._units * self._taken

    def _start(self, length: int) -> Value:
        if length not in self._starts:
            width = self._width(length)
            self._starts[length] = self._editor.emit(
                _start, self._index, width=width, length=length
            )
        return self._starts[length]

    def _spec(self, value: Value, axis: int | None) -> jax.ShapeDtypeStruct:
        shape = [self._width(n) if own == axis else n for own, n in enumerate(value.shape)]
        return jax.ShapeDtypeStruct(tuple(shape), value.dtype)

    def _corner(self, value: Value, axis: int) -> list[Value]:
        return [self._start(n) if own == axis else self._zero for own, n in enumerate(value.shape)]

    def part(self, value: Value, axis: int | None) -> Value:
        """This tile of a value along an axis, or with None all of it."""
        if axis is None:
            return value
        if (value, axis) not in self._parts and value.constant is not None:
            # XLA simplifies around a constant that it can see, and must do so in every copy.
            shape = self._spec(value, axis).shape
            self._parts[value, axis] = self._editor.emit(
                arrays.filled, shape=shape, number=value.constant, dtype=value.dtype
            )
        elif (value, axis) not in self._parts:
            spec = self._spec(value, axis)
            self._parts[value, axis] = self._editor.create(
                "stablehlo.dynamic_slice",
                [value, *self._corner(value, axis)],
                [spec],
                {"slice_sizes": spec.shape},
            ).result
        return self._parts[value, axis]

    def written(self, whole: Value, value: Value, axis: int) -> Value:
        """`whole`, with this tile of `value` in its place."""
        operands = [whole, self.part(value, axis), *self._corner(value, axis)]
        return self._editor.create("stablehlo.dynamic_update_slice", operands, [whole]).result

    def compute(self, op: Op, factor: Factor) -> None:
        """Its operands' tiles must have been computed, unless they are to be cut from the whole."""
        axis, operands = factor.result, list(map(self.part, op.operands, factor.operands))
        assert axis is not None
        assert isinstance(op, Structured)
        if isinstance(op, Scatter) and factor.kind is Kind.INDEXED:
            operands[1] = self.rebased(op, axis)[0]  # it drops the updates for other tiles
        specs = [self._spec(value, axis) for value in op.results]
        if isinstance(op, Constant):
            parts = [self.part(op.result, axis)]
        elif isinstance(op, Iota) and op.axis == axis:
            start = self._start(op.result.shape[axis])
            parts = [self._editor.emit(_counted, start, spec=specs[0], axis=axis)]
        else:
            cut = factor.operands[0] if operands else None
            resized = {} if cut is None else op.resized(cut, operands[0].shape[cut])
            parts = list(self._editor.copy(op, operands, specs, **resized).results)
        for value, part in zip(op.results, parts, strict=True):
            self._parts[value, axis] = self._finish(op, part)

    def rebased(self, op: Indexed, axis: int) -> tuple[Value, Value]:
        """A gather's or a scatter's indices from this tile's start, and which point into it."""
        length = op.operands[0].shape[axis]
        return self._editor.emit(
            _rebased,
            op.operands[1],
            self._start(length),
            vector=op.vector_axis,
            place=op.indexed_axes.index(axis),
            width=self._width(length),
            last=None if isinstance(op, Scatter) else length - 1,
        )

    def fresh(self, value: Value, axis: int | None, filler: Value) -> Value:
        """This tile of a value, with `filler` where the tile before has been, and in its dtype."""
        part = self.part(value, axis)
        if part.dtype != filler.dtype:
            part = self._editor.emit(signed, part)
        if axis is None or self._units % self._taken == 0:
            return part
        return self._editor.emit(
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
