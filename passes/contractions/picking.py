"""Computing some entries of a value alone, by taking them from what it is made of."""

import dataclasses
import math
from collections.abc import Container, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value
from hlopass.ir import kinds, producers

from ..common import hints
from . import einsums
from .einsums import DOT, Labelled, Labels

# The label of the axis that lists the points.
POINTS = "points"

_MAX_OPS = 32
# XLA:CPU sums a product with a vector in one chain, and one of matrices in blocks. The chain had
# 5-14 times the error at 2,048 terms, and 200 times at a million. A reduction is no cure:
# with AVX2, YNNPACK's had up to 45 ulp.
_MAX_CHAIN = 512


@dataclasses.dataclass(frozen=True)
class Points:
    """An index for each point. `index` is a vector within bounds, or else a constant."""

    index: Value | tuple[int, ...] | range


@dataclasses.dataclass(frozen=True)
class Window:
    """`length` entries from a scalar `start`, which is clamped as in a dynamic slice."""

    start: Value
    length: int


# By the label of an axis. The axes that have `Points` become one.
Picks = Mapping[Any, Points | Window | range]


def path(value: Value, readers: Container[Op]) -> list[Op]:
    """The ops on the way to a product that nothing else needs, ending with it; or none."""
    seen, pending, found = list[Op](), [value], dict[Op, None]()
    inside = {*readers}  # type: ignore[misc]
    while pending and len(seen) < _MAX_OPS:
        op = (value := pending.pop(0)).owner
        if op is None or op in seen or not value.is_read_only_by(inside) or not value.is_static:
            continue
        is_passed = op.name in kinds.ELEMENTWISE or _only_moves(op)
        if (is_passed or op.name == DOT) and all(op.is_beside(user) for user in value.users):
            inside |= {op} if is_passed else set()  # a product needs whole rows of what it reads
            seen.append(op)
            pending += [operand for operand in op.operands if operand.ndim] * is_passed
    for op in reversed(seen):  # so that each comes after what it reads
        if op.name == DOT or any(operand.owner in found for operand in op.operands):
            found[op] = None
    return list(found)[::-1]


def _only_moves(op: Op) -> bool:
    return (
        op.operands[0].is_static and producers.is_move(op) and op.result.size == op.operands[0].size
        if op.operands
        else False
    )


class Picker:
    """Builds picks of values. Those of `ops` are computed from picks of their operands."""

    def __init__(self, rw: Rewriter, ops: Container[Op], picks: Picks) -> None:
        self._rw, self._ops, self._picks = rw, ops, picks
        self._done: dict[tuple[Value, Labels], Value] = {}

    def labels(self, labels: Labels) -> Labels:
        """Those of a pick: the points first."""
        others = tuple(x for x in labels if not isinstance(self._picks.get(x), Points))
        return others if others == labels else (POINTS, *others)

    def pick(self, value: Value, labels: Labels) -> Value:
        if (value, labels) not in self._done:
            self._done[value, labels] = self._build(value, labels)
        return self._done[value, labels]

    def _build(self, value: Value, labels: Labels) -> Value:
        rw, op = self._rw, value.owner
        if not any(label in self._picks for label in labels):
            return value
        if (
            op is not None
            and value.is_static
            and producers.is_move(op)
            and (op in self._ops or op.name != "stablehlo.reshape")
        ):
            return self._through_move(op, labels)
        if op is None or op not in self._ops:
            return self._taken(value, labels)
        shape, ours = self._shape(value, labels), self.labels(labels)
        if op.name != DOT:
            operands = [self.pick(x, labels) if x.ndim else x for x in op.operands]
            return rw.clone(op, operands, shape)
        sides = einsums.labels_of(
            op, labels, [("summed", axis) for axis in range(op.operands[0].ndim)]
        )
        return rw.emit(
            _product,
            *map(self.pick, op.operands, sides),
            sides=tuple(map(self.labels, sides)),
            labels=ours,
            shape=shape,
            precision=einsums.precision_of(op),
            dtype=value.dtype,
            keeps_signs=not rw.allows("rounding"),
            total=_total_dtype(value.dtype, rw.target.platform),
        )

    def _through_move(self, op: Op, labels: Labels) -> Value:
        (source,), names = (
            op.operands,
            {old: labels[new] for new, old in producers.source_axes(op).items()},
        )
        theirs = tuple(names.get(axis, ("unit", len(labels), axis)) for axis in range(source.ndim))
        part, shape = self.pick(source, theirs), self._shape(op.result, labels)
        return self._rw.emit(
            _moved, part, own=self.labels(theirs), labels=self.labels(labels), shape=shape
        )

    def _shape(self, value: Value, labels: Labels) -> tuple[int, ...]:
        lengths = dict(zip(labels, value.shape, strict=True))
        for label, pick in self._picks.items():
            if isinstance(pick, Points):
                index = pick.index
                lengths[POINTS] = index.size if isinstance(index, Value) else len(index)
            else:
                lengths[label] = pick.length if isinstance(pick, Window) else len(pick)
        return tuple(lengths[label] for label in self.labels(labels))

    def _taken(self, value: Value, labels: Labels) -> Value:
        rw, pointed = self._rw, {}
        for axis, pick in enumerate(map(self._picks.get, labels)):
            if isinstance(pick, Points):
                pointed[axis] = pick.index
            elif isinstance(pick, Window):
                value = rw.emit(_window, value, pick.start, length=pick.length, axis=axis)
            elif pick is not None:
                value = rw.emit(_range, value, taken=pick, axis=axis)
        if len(pointed) == 1 and isinstance(index := next(iter(pointed.values())), range):
            (axis,) = pointed
            value = rw.emit(_range, value, taken=index, axis=axis)
            return rw.emit(jnp.moveaxis, value, source=axis, destination=0)
        indices = [
            x if isinstance(x, Value) else rw.emit(_listed, index=x) for x in pointed.values()
        ]
        return rw.emit(_gathered, value, *indices, axes=tuple(pointed)) if pointed else value


def constant_points(index: np.ndarray) -> Points:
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


def _window(x: jax.Array, start: jax.Array, length: int, axis: int) -> jax.Array:
    return lax.dynamic_slice_in_dim(x, start, length, axis, allow_negative_indices=False)


def _gathered(x: jax.Array, *indices: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    numbers = lax.GatherDimensionNumbers(tuple(range(1, x.ndim - len(axes) + 1)), axes, axes)
    sizes = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    return lax.gather(x, jnp.stack(indices, 1), numbers, sizes, mode="promise_in_bounds")


def _moved(x: jax.Array, own: Labels, labels: Labels, shape: tuple[int, ...]) -> jax.Array:
    units = [axis for axis, label in enumerate(own) if label not in labels]
    return Labelled(x.squeeze(units), tuple(x for x in own if x in labels)).to(labels, shape)


def _total_dtype(dtype: np.dtype, platform: str | None) -> np.dtype:
    """For the sum of a long product's blocks. Not every platform has 64-bit floats."""
    is_widened = platform == "cpu" and dtype in (np.float32, np.complex64)
    return np.promote_types(dtype, np.float64) if is_widened else einsums.wide(dtype)


def _product(
    a: jax.Array,
    b: jax.Array,
    sides: tuple[Labels, Labels],
    labels: Labels,
    shape: tuple[int, ...],
    precision: str,
    dtype: Any,
    keeps_signs: bool,
    total: np.dtype,
) -> jax.Array:
    operands = Labelled(a, sides[0]), Labelled(b, sides[1])
    shared = {x: n for x, n in zip(sides[0], a.shape, strict=True) if x in sides[1]}
    terms = math.prod(n for label, n in shared.items() if label not in labels)
    is_inexact = np.dtype(dtype).kind not in "iu"
    has_vector = math.prod(shared.values()) in (a.size, b.size)
    if is_inexact and has_vector and terms > _MAX_CHAIN:
        y = einsums.blocked_product(*operands, labels, precision, dtype, total).to(labels, shape)
    else:
        y = einsums.product(*operands, labels, precision, dtype).to(labels, shape)
    return hints.from_plus_zero(y) if keeps_signs and is_inexact and terms > 1 else y
