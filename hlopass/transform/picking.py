"""Computing some entries of a value alone, by taking them from what it is made of."""

import dataclasses
import itertools
from collections.abc import Container, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..ir.handles import Op, Value
from ..ops import Reshape, Structured, is_move
from ..ops.indexing import Labels
from .arrays import Labelled
from .editor import Editor

# The label of the axis that lists the points.
POINTS = "points"


@dataclasses.dataclass(frozen=True)
class Points:
    """An index for each point. `index` is a vector within bounds, or else a constant."""

    index: Value | tuple[int, ...] | range


@dataclasses.dataclass(frozen=True)
class Stretch:
    """`length` entries from a scalar `start`, which is clamped as in a dynamic slice."""

    start: Value
    length: int


# By the label of an axis. The axes that have `Points` become one.
Picks = Mapping[Any, Points | Stretch | range]


class Picker:
    """Builds picks of values. Those of `ops` are computed from picks of their operands, along
    their indexing maps. A subclass that gives it more than elementwise ops overrides `rebuild`."""

    def __init__(self, editor: Editor, ops: Container[Op], picks: Picks) -> None:
        self._editor, self._ops, self._picks = editor, ops, picks
        self._done: dict[tuple[Value, Labels], Value] = {}

    def pick(self, value: Value, labels: Labels) -> Value:
        """Of a value whose axes have these labels. Any points are its first axis."""
        if (value, labels) not in self._done:
            self._done[value, labels] = self._build(value, labels)
        return self._done[value, labels]

    def rebuild(
        self, op: Op, parts: Sequence[Value], labels: Sequence[Labels], shape: tuple[int, ...]
    ) -> Value:
        """The op, on picks of its operands. `labels` has theirs, and then its own."""
        return self._editor.clone(op, parts, shape)

    def _build(self, value: Value, labels: Labels) -> Value:
        op = value.owner
        if not any(label in self._picks for label in labels):
            return value
        is_moved = value.is_static and is_move(op) and not isinstance(op, Reshape)
        if not isinstance(op, Structured) or not (is_moved or op in self._ops):
            return self._taken(value, labels)
        sides = op.indexing.follow(labels, (("summed", n) for n in itertools.count()))
        if is_move(op):  # which may drop an axis of length 1, or repeat it
            pairs = enumerate(zip(sides[0], op.operands[0].shape, strict=True))
            sides = [tuple(x if n != 1 else ("unit", len(labels), a) for a, (x, n) in pairs)]
        parts, shape = list(map(self.pick, op.operands, sides)), self._shape(value, labels)
        picked = [*map(self._labels, (*sides, labels))]
        if is_move(op):
            return self._editor.emit(_moved, *parts, own=picked[0], labels=picked[1], shape=shape)
        return self.rebuild(op, parts, picked, shape)

    def _labels(self, labels: Labels) -> Labels:
        others = tuple(x for x in labels if not isinstance(self._picks.get(x), Points))
        return others if others == labels else (POINTS, *others)

    def _shape(self, value: Value, labels: Labels) -> tuple[int, ...]:
        lengths = dict(zip(labels, value.shape, strict=True))
        for label, pick in self._picks.items():
            if isinstance(pick, Points):
                index = pick.index
                lengths[POINTS] = index.size if isinstance(index, Value) else len(index)
            else:
                lengths[label] = pick.length if isinstance(pick, Stretch) else len(pick)
        return tuple(lengths[label] for label in self._labels(labels))

    def _taken(self, value: Value, labels: Labels) -> Value:
        editor, pointed = self._editor, {}
        for axis, pick in enumerate(map(self._picks.get, labels)):
            if isinstance(pick, Points):
                pointed[axis] = pick.index
            elif isinstance(pick, Stretch):
                value = editor.emit(_stretch, value, pick.start, length=pick.length, axis=axis)
            elif pick is not None:
                value = editor.emit(_range, value, taken=pick, axis=axis)
        if len(pointed) == 1 and isinstance(index := next(iter(pointed.values())), range):
            (axis,) = pointed
            value = editor.emit(_range, value, taken=index, axis=axis)
            return editor.emit(jnp.moveaxis, value, source=axis, destination=0)
        indices = [
            x if isinstance(x, Value) else editor.emit(_listed, index=x) for x in pointed.values()
        ]
        return editor.emit(_gathered, value, *indices, axes=tuple(pointed)) if pointed else value


def constant_points(index: np.ndarray) -> Points:
    """As a range, if they are evenly spaced."""
    step = int(index[1] - index[0]) if len(index) > 1 else 1
    if step > 0 and (np.diff(index) == step).all():
        return Points(range(int(index[0]), int(index[-1]) + 1, step))
    return Points(tuple(map(int, index)))


def _listed(index: tuple[int, ...] | range) -> jax.Array:
    if isinstance(index, range):
        return lax.iota(np.int32, len(index)) * np.int32(index.step) + np.int32(index.start)
    return jnp.asarray(np.array(index, np.int32))


def _range(x: jax.Array, taken: range, axis: int) -> jax.Array:
    return lax.slice_in_dim(x, taken.start, taken[-1] + 1, taken.step, axis)


def _stretch(x: jax.Array, start: jax.Array, length: int, axis: int) -> jax.Array:
    return lax.dynamic_slice_in_dim(x, start, length, axis, allow_negative_indices=False)


def _gathered(x: jax.Array, *indices: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    numbers = lax.GatherDimensionNumbers(tuple(range(1, x.ndim - len(axes) + 1)), axes, axes)
    sizes = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    return lax.gather(x, jnp.stack(indices, 1), numbers, sizes, mode="promise_in_bounds")


def _moved(x: jax.Array, own: Labels, labels: Labels, shape: tuple[int, ...]) -> jax.Array:
    units = [axis for axis, label in enumerate(own) if label not in labels]
    return Labelled(x.squeeze(units), tuple(x for x in own if x in labels)).to(labels, shape)
