"""Computing a part of a value alone, or the whole in another arrangement.

Slicing the value itself would make XLA compute and store all of it. Slicing the inputs of its
producer graph and repeating the graph on the pieces lets each piece fuse into its consumer.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import jax

from ..analysis.producers import ProducerGraph
from ..ir.handles import Value
from ..ir.kinds import BROADCAST
from ..ops import Concatenate, Constant, Iota, is_move, long_axes
from .editor import Editor

Finish = Callable[[Value, Value], Value]


@dataclasses.dataclass(frozen=True)
class Cut:
    """Merges axes into one, takes a range of it, and gives that range a new shape.

    An empty `shape` picks one index and drops the axis.
    """

    axes: tuple[int, ...]
    start: int
    shape: tuple[int, ...]


# A cut, and the first of the view's axes that it gives.
_Piece = tuple[Cut, int]


class View:
    """An array's axes in a new order, each whole or in a `Cut`. Those left out have size 1."""

    def __init__(self, shape: tuple[int, ...], parts: Iterable[int | Cut]) -> None:
        cuts = [p if isinstance(p, Cut) else Cut((p,), 0, (shape[p],)) for p in parts]
        places = itertools.accumulate((len(cut.shape) for cut in cuts), initial=0)
        self.pieces: tuple[_Piece, ...] = tuple(zip(cuts, places, strict=False))
        self.shape = _shape(self.pieces)

    @staticmethod
    def around(shape: tuple[int, ...], cut: Cut) -> "View":
        """The long axes in their order, with a cut in the place of its first axis."""
        axes = sorted({*long_axes(shape), cut.axes[0]} - {*cut.axes[1:]})
        return View(shape, [cut if axis == cut.axes[0] else axis for axis in axes])

    def picking(self, axis: int, index: int) -> "View":
        """At one index of an axis that this view leaves out."""
        return View((), [*(cut for cut, _ in self.pieces), Cut((axis,), index, ())])

    def places(self, axes: Collection[int]) -> tuple[int, ...]:
        """The view's axes that come from these."""
        return tuple(_places(piece for piece in self.pieces if piece[0].axes[0] in axes))


class Slicer:
    """Builds views of a graph's values. What two views have in common is built once.

    `finish(whole, part)` may wrap the part of each input and of each op's result.
    """

    def __init__(
        self, graph: ProducerGraph, editor: Editor, finish: Finish = lambda whole, part: part
    ) -> None:
        self._graph, self._editor, self._finish = graph, editor, finish
        self._done: dict[tuple[Value, tuple[_Piece, ...]], Value] = {}

    def cut(self, value: Value, view: View) -> Value:
        return self._part(value, view.pieces)

    def _part(self, value: Value, pieces: tuple[_Piece, ...]) -> Value:
        if (value, pieces) not in self._done:
            self._done[value, pieces] = self._build(value, pieces)
        return self._done[value, pieces]

    def _build(self, value: Value, pieces: tuple[_Piece, ...]) -> Value:
        op = value.owner
        if op is not None and op in self._graph.ops:
            operands = [self._part(v, pieces if v.ndim else ()) for v in op.operands]
            return self._finish(value, self._editor.clone(op, operands, _shape(pieces)))
        if op in self._graph.moves and is_move(op):
            inner = _translated(pieces, value.shape, op.indexing.source_axes)
            if inner is not None:
                return self._broadcast(self._part(op.operands[0], inner), inner, pieces)
        elif isinstance(op, Iota):
            axis = op.axis
            line = self._editor.clone(op, [], value.shape[axis : axis + 1], iota_dimension=0)
            if (inner := _translated(pieces, value.shape, {axis: 0})) is not None:
                return self._broadcast(self._cut_stored(line, inner), inner, pieces)
        elif isinstance(op, Concatenate) and (joined := self._cut_joined(op, pieces)) is not None:
            return self._finish(value, joined)
        # A constant may come later in the block than the op that is being replaced.
        is_splat = isinstance(op, Constant) and op.is_splat
        whole = self._editor.clone(op, [], value.shape) if op and is_splat else value
        return self._finish(value, self._cut_stored(whole, pieces))

    def _cut_joined(self, op: Concatenate, pieces: tuple[_Piece, ...]) -> Value | None:
        """Of a concatenation, its operands' parts; unless the view reshapes the joined axis."""
        axis = op.axis
        found = [piece for piece in pieces if axis in piece[0].axes]
        if not found or len(found[0][0].axes) > 1 or len(found[0][0].shape) > 1:
            return None
        (cut, place), parts = found[0], []
        for operand, offset in zip(op.operands, op.seams, strict=False):
            length = operand.shape[axis]
            start, stop = cut.start - offset, cut.start + math.prod(cut.shape) - offset
            if (taken := min(stop, length) - max(start, 0)) > 0:
                own = Cut(cut.axes, max(start, 0), (taken,) if cut.shape else ()), place
                parts.append(
                    self._cut_stored(operand, [own if p == found[0] else p for p in pieces])
                )
        if len(parts) == 1:
            return parts[0]
        return self._editor.clone(op, parts, _shape(pieces), dimension=_places(pieces).index(place))

    def _broadcast(self, part: Value, own: Sequence[_Piece], pieces: Sequence[_Piece]) -> Value:
        places = _places(pieces)
        if part.ndim == len(places):
            return part
        dimensions = tuple(map(places.index, _places(own)))
        return self._create(BROADCAST, part, _shape(pieces), broadcast_dimensions=dimensions)

    def _cut_stored(self, value: Value, pieces: Sequence[_Piece]) -> Value:
        by_source = sorted(pieces, key=lambda piece: piece[0].axes)
        cuts = [cut for cut, _ in by_source]
        lengths = tuple(math.prod(value.shape[axis] for axis in cut.axes) for cut in cuts)
        value = self._transposed(value, [axis for cut in cuts for axis in cut.axes])
        taken = tuple(math.prod(cut.shape) for cut in cuts)
        if taken != lengths:
            value = self._create(
                "stablehlo.slice",
                self._reshaped(value, lengths),
                taken,
                start_indices=tuple(cut.start for cut in cuts),
                limit_indices=tuple(cut.start + n for cut, n in zip(cuts, taken, strict=True)),
                strides=(1,) * len(cuts),
            )
        places = _places(by_source)
        value = self._reshaped(value, _shape(by_source))
        return self._transposed(value, sorted(range(len(places)), key=places.__getitem__))

    def _transposed(self, value: Value, order: list[int]) -> Value:
        if order == sorted(order):
            return value
        order = order + [axis for axis in range(value.ndim) if axis not in order]
        shape = tuple(value.shape[axis] for axis in order)
        return self._create("stablehlo.transpose", value, shape, permutation=tuple(order))

    def _reshaped(self, value: Value, shape: tuple[int, ...]) -> Value:
        return value if shape == value.shape else self._create("stablehlo.reshape", value, shape)

    def _create(
        self, name: str, value: Value, shape: tuple[int, ...], **attributes: object
    ) -> Value:
        result = jax.ShapeDtypeStruct(shape, value.dtype)
        return self._editor.create(name, [value], [result], attributes).result


def _shape(pieces: Iterable[_Piece]) -> tuple[int, ...]:
    return tuple(n for cut, _ in pieces for n in cut.shape)


def _places(pieces: Iterable[_Piece]) -> list[int]:
    return [place + offset for cut, place in pieces for offset in range(len(cut.shape))]


def _translated(
    pieces: Iterable[_Piece], shape: tuple[int, ...], source: Mapping[int, int]
) -> tuple[_Piece, ...] | None:
    """The same view of a move's operand; None if that varies along only part of a merged axis."""
    kept = []
    for cut, place in pieces:
        long = [axis for axis in cut.axes if shape[axis] > 1]
        axes = tuple(source[axis] for axis in long if axis in source)
        if axes and len(axes) < len(long):
            return None
        if axes:
            kept.append((Cut(axes, cut.start, cut.shape), place))
    return tuple(kept)
