"""Attention: a product, scales, biases and masks, a softmax, and another product.

Each long axis of the scores gets a label, and so do the two that the products sum or leave over. An
array is then known by the labels that its elements run over, which no reshape changes.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ..errors import Declined
from ..ir.handles import Op, Value
from ..ops import Broadcast, Dot, Reduce, Structured, Transpose, before_loops
from ..transform.editor import Editor
from . import gradients, probing, rows

__all__ = ["DEPTH", "WIDTH", "Attention", "Change", "View", "find"]

Labels = tuple[int, ...]
Lengths = dict[int, int]

DEPTH, WIDTH = -1, -2  # the labels of a key's features, and of a value's
_LONGEST_CHAIN = 24


@dataclasses.dataclass(frozen=True)
class View:
    """A value whose elements, in row-major order, run over these labels."""

    value: Value
    labels: Labels

    def by_axis(self, lengths: Lengths) -> tuple[Labels, ...]:
        """Declines if an axis ends in the middle of a label's."""
        found, rest = [], [*self.labels]
        for length in self.value.shape:
            own: Labels = ()
            while math.prod(map(lengths.__getitem__, own)) < length:
                own += (rest.pop(0),)
            if math.prod(map(lengths.__getitem__, own)) != length:
                raise Declined("a reshape cuts across the axes of its scores")
            found.append(own)
        return tuple(found)

    def operands(self, lengths: Lengths) -> list["View"]:
        """Of its op, which is elementwise or only moves elements."""
        op = self.value.owner
        assert op is not None
        if isinstance(op, Broadcast | Transpose):
            (own,) = op.indexing.follow(self.by_axis(lengths))
            return [View(op.operands[0], tuple(x for axis in own for x in axis or ()))]
        return [View(x, self.labels if x.size == self.value.size else ()) for x in op.operands]

    def after(self, op: Op, lengths: Lengths) -> "View":
        """The result of an op that reads it, and keeps its number of elements."""
        if not isinstance(op, Broadcast | Transpose):
            return View(op.result, self.labels)
        own, sources = self.by_axis(lengths), op.indexing.source_axes
        return View(op.result, tuple(x for axis in sorted(sources) for x in own[sources[axis]]))

    def unmoved(self, lengths: Lengths) -> "View":
        """What it is a broadcast, a transpose or a reshape of, as far as that can be followed."""
        view = self
        while (op := view.value.owner) and probing.is_glue(op) and "convert" not in op.name:
            try:
                (view,) = view.operands(lengths)
            except Declined:
                break
        return view

    def source(self, lengths: Lengths) -> "View":
        """The same, and out of the loops that only carry it."""
        view = self.unmoved(lengths)
        start = before_loops(view.value)
        return view if start is view.value else View(start, view.labels).source(lengths)


@dataclasses.dataclass(frozen=True)
class Change:
    """To the scores. A `scale` multiplies by `number`, and a `bias` adds `number` times `array`. A
    `mask` keeps them where `array` is true, an `antimask` where it is false, and else gives
    `number`."""

    kind: str
    number: float
    array: View | None = None


@dataclasses.dataclass(frozen=True)
class Attention:
    """`batch` has the labels that queries and keys share, and `rows` the queries' others. `ops`
    lead from `inputs` to the result. Where only a gradient needs the result, they include a new
    product."""

    q: View
    k: View
    v: View
    result: View
    changes: tuple[Change, ...]
    lengths: Lengths
    batch: Labels
    rows: Labels
    key: int
    scores: Op
    inputs: tuple[Value, ...]
    ops: list[Op]

    @property
    def query(self) -> int:
        """The label along the sequence. The other rows are heads that share their keys."""
        return max(reversed(self.rows), key=self.lengths.__getitem__)

    def backward(self) -> gradients.Backward | None:
        """Declines if the scores would have to be computed all the same."""
        found = gradients.find(self.inputs, self.result.value, self.ops)
        terms = [x for own in found.terms.values() for x in own] if found else []
        ops = {*self.ops, *(found.ops if found else ())}
        if self.scores in (alive := gradients.survivors(ops, {self.result.value, *terms})):
            raise Declined(_why_kept(alive, ops))
        return found


def _why_kept(alive: set[Op], ops: set[Op]) -> str:
    users = [user for op in probing.in_order(alive) for user in op.result.users if user not in ops]
    while users and probing.is_glue(users[0]) and users[0].result.users:
        users[0] = users[0].result.users[0]
    if any(user.name == "stablehlo.dynamic_update_slice" for user in users):
        return "a scan saves its weights; with jax.checkpoint on the body it would apply"
    return f"its weights would be computed all the same, since a {users[0].name} needs them"


def find(exponential: Op, editor: Editor) -> Attention:
    softmax = rows.softmax(exponential)
    chain = next(_ways_up(softmax.x, exponential), None)
    if chain is None:
        raise Declined("its softmax is not of a product that is only scaled, biased and masked")
    scores, *steps = chain
    assert isinstance(scores, Dot)
    long = [axis for axis, n in enumerate(scores.result.shape) if n > 1]
    lengths = {axis: scores.result.shape[axis] for axis in long} | {DEPTH: scores.terms}
    view, changes = View(scores.result, tuple(long)), list[Change]()
    for op in steps:
        changes += _changes(op, view, lengths)
        view = view.after(op, lengths)
    keys = [x for axis in softmax.axes for x in view.by_axis(lengths)[axis]]
    if len(keys) != 1 or sum(scores.lhs.shape[a] > 1 for a in scores.axes[0].contracting) != 1:
        raise Declined("its keys or their features do not lie along one long axis")

    (key,), sides = keys, _operands(scores, View(scores.result, tuple(long)), lengths, DEPTH)
    q, k = sides if key in sides[1].labels else sides[::-1]
    batch = tuple(x for x in q.labels if x in k.labels and x != DEPTH)
    own = tuple(x for x in q.labels if x not in k.labels)
    if {*k.labels} != {*batch, key, DEPTH} or key in batch or not own:
        raise Declined("it has one query for each set of keys, or several sets for a query")
    (q, first), (k, second) = (_unscaled(side, scores, lengths) for side in (q, k))
    if changes and _is_maximum_of(chain, changes[-1], key):
        changes.pop()
    changes = [Change("scale", first * second)] * (first * second != 1) + changes

    weights = View(softmax.result, view.labels)
    v, result = _with_values(weights, key, lengths) or _for_gradient(
        weights, softmax, key, lengths, editor
    )
    if {*v.labels} != {*batch, key, WIDTH}:
        raise Declined("its values are not laid out as its keys are")
    arrays = (change.array.value for change in changes if change.array)
    inputs = tuple(dict.fromkeys((q.value, k.value, v.value, *arrays)))
    ops = probing.between(inputs, [result.value])
    return Attention(q, k, v, result, tuple(changes), lengths, batch, own, key, scores, inputs, ops)


def _ways_up(value: Value, anchor: Op, depth: int = 0) -> Iterator[list[Op]]:
    op = value.owner
    if op is None or depth > _LONGEST_CHAIN or not op.is_beside(anchor) or not probing.can_run(op):
        return
    if isinstance(op, Dot):
        yield [op]
        return
    name, (first, *others) = probing.short_name(op), op.operands
    varying = [x for x in op.operands if probing.number(x) is None and x.size == value.size]
    is_scale = name == "multiply" or (name == "divide" and probing.number(first) is None)
    if name == "select":
        varying = [x for x in others if probing.number(x) is None] * any(
            probing.number(x) is not None for x in others
        )
    elif name == "subtract":
        varying = varying[:1] * (probing.number(first) is None)
    elif not (name == "add" or probing.is_glue(op) or (is_scale and len(varying) == 1)):
        return
    if not (is_scale and len({*op.operands}) == 1):
        yield from ([*way, op] for x in varying for way in _ways_up(x, anchor, depth + 1))


def _changes(op: Op, scores: View, lengths: Lengths) -> list[Change]:
    if probing.is_glue(op):
        return []
    name, other = (
        probing.short_name(op),
        next((x for x in reversed(op.operands) if x is not scores.value), None),
    )
    if other is None:
        if name != "add":
            raise Declined(f"its scores are both operands of a {op.name}")
        return [Change("scale", 2)]
    if name in ("multiply", "divide"):
        if (factor := _factor(name, other)) is None:
            raise Declined("its scores are scaled by what is no finite constant other than 0")
        return [Change("scale", factor)]
    array = View(
        op.operands[0] if name == "select" else other, scores.labels * (op.operands[0].ndim > 0)
    )
    if name != "select":
        return [Change("bias", 1 if name == "add" else -1, array.unmoved(lengths))]
    kind = "mask" if op.operands[1] is scores.value else "antimask"
    return [Change(kind, float(probing.number(other) or 0), array.unmoved(lengths))]


def _factor(name: str, operand: Value) -> float | None:
    number = probing.number(operand) if name in ("multiply", "divide") else None
    return number ** (1 if name == "multiply" else -1) if number and math.isfinite(number) else None


def _is_maximum_of(chain: Sequence[Op], change: Change, key: int) -> bool:
    """Of each row, which a softmax subtracts and which does not change it."""
    if change.kind != "bias" or change.array is None or key in change.array.labels:
        return False
    op, is_reduced = change.array.value.owner, False
    while op and op not in chain and probing.is_smooth(op):
        is_maximum = isinstance(op, Reduce) and op.combiner == "maximum"
        if not (is_maximum or probing.is_glue(op) or probing.short_name(op) == "maximum"):
            return False
        is_reduced |= is_maximum
        op = next((x.owner for x in op.operands if probing.number(x) is None), None)
    return is_reduced and op in chain


def _operands(dot: Dot, result: View, lengths: Lengths, summed: int) -> list[View]:
    fresh = ((summed,) * (dot.lhs.shape[axis] > 1) for axis in dot.axes[0].contracting)
    followed = dot.indexing.follow(result.by_axis(lengths), fresh)
    pairs = zip(dot.operands, followed, strict=True)
    return [View(value, tuple(x for axis in own for x in axis or ())) for value, own in pairs]


def _unscaled(view: View, scores: Op, lengths: Lengths) -> tuple[View, float]:
    """What it is a multiple of, or a wider copy of."""
    scale = 1.0
    while (op := view.value.owner) and op.is_beside(scores) and probing.can_run(op):
        name, first, last = probing.short_name(op), op.operands[0], op.operands[-1]
        first, last = (
            (last, first) if name == "multiply" and probing.number(first) else (first, last)
        )
        if (factor := _factor(name, last)) is not None:
            scale *= factor
        elif not (
            name == "convert"
            and probing.is_rounding(op)
            and first.dtype.itemsize < op.result.dtype.itemsize
        ):
            break
        view = View(first, view.labels)
    return view, scale


def _with_values(weights: View, key: int, lengths: Lengths) -> tuple[View, View] | None:
    """The values, and their product with the weights."""
    pending = [weights]
    while pending:
        view = pending.pop()
        for op in view.value.users:
            if not (
                weights.value.owner and op.is_beside(weights.value.owner) and probing.can_run(op)
            ):
                continue
            if probing.is_glue(op) and op.result.size == view.value.size:
                pending.append(view.after(op, lengths))
            elif isinstance(op, Dot) and op.lhs is not op.rhs:
                side = op.operands.index(view.value)
                *inputs, output = op.indexing.letters
                names = dict(zip(inputs[side], view.by_axis(lengths), strict=True))
                new = [
                    dim
                    for dim in output
                    if dim not in names and op.indexing.dims[dim or 0].size > 1
                ]
                if [x for dim in names if dim not in output for x in names[dim]] == [key] and len(
                    new
                ) == 1:
                    lengths[WIDTH], names[new[0]] = op.indexing.dims[new[0] or 0].size, (WIDTH,)
                    v, result = (
                        tuple(x for dim in own for x in names.get(dim, ()))
                        for own in (inputs[1 - side], output)
                    )
                    return View(op.operands[1 - side], v), View(op.result, result)
    return None


def _for_gradient(
    weights: View, softmax: rows.Found, key: int, lengths: Lengths, editor: Editor
) -> tuple[View, View]:
    """Under `jax.checkpoint` the gradient may compute the weights again, and not their product with
    the values. The values are then in the product that gives the weights' cotangent."""
    alike = (op.result for op in softmax.ops if op.result.shape == weights.value.shape)
    readers = (
        op for x in alike for op in x.users if op not in softmax.ops and isinstance(op, Structured)
    )
    for value in (
        x
        for op in readers
        if op.name in ("stablehlo.multiply", "stablehlo.divide")
        for x in op.operands
    ):
        view = View(value, weights.labels)
        while (
            (op := view.value.owner) and probing.is_glue(op) and op.operands[0].size == value.size
        ):
            (view,) = view.operands(lengths)
        if isinstance(op, Dot) and softmax.ops[-1].precedes(op):
            lengths[WIDTH] = op.terms
            dy, v = sorted(_operands(op, view, lengths, WIDTH), key=lambda side: key in side.labels)
            if dy.labels.count(WIDTH) == 1:
                editor.move_to(op)
                labels = weights.labels, v.labels, dy.labels
                shapes = tuple(tuple(map(lengths.__getitem__, own)) for own in labels)
                made = editor.emit(_product, weights.value, v.value, labels=labels, shapes=shapes)
                return v, View(made, dy.labels)
    raise Declined(
        "its weights are not multiplied with values, or are changed first, as by dropout"
    )


def _product(weights: jax.Array, v: jax.Array, labels: Sequence[Labels], shapes: Any) -> jax.Array:
    a, b, c = ([x - WIDTH for x in own] for own in labels)
    return jnp.einsum(weights.astype(v.dtype).reshape(shapes[0]), a, v.reshape(shapes[1]), b, c)
