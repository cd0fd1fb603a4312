"""The elementwise graph that produces a value, and computing a part of that value alone.

Slicing the value itself would make XLA compute and store all of it. Slicing the graph's inputs
and repeating the graph on the pieces lets each piece fuse into its consumer.
"""

import dataclasses
import math
from collections.abc import Callable

import jax

from . import sharding
from .editor import Editor
from .handles import Op, Value


def named(dialect: str, names: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{name}" for name in names.split())


TRANSCENDENTAL = named(
    "stablehlo",
    "atan2 cbrt cosine exponential exponential_minus_one log log_plus_one logistic power sine "
    "tan tanh",
) | named(
    "chlo",
    "acos acosh asin asinh atan atanh bessel_i1e cosh digamma erf erf_inv erfc lgamma polygamma "
    "sinh tan zeta",
)
ELEMENTWISE = (
    TRANSCENDENTAL
    | named("chlo", "conj is_inf is_neg_inf is_pos_inf next_after square")
    | named(
        "stablehlo",
        "abs add and ceil clamp compare complex convert count_leading_zeros divide floor imag "
        "is_finite maximum minimum multiply negate not or popcnt real reduce_precision remainder "
        "round_nearest_afz round_nearest_even rsqrt select shift_left shift_right_arithmetic "
        "shift_right_logical sign sqrt subtract xor",
    )
)
BROADCAST = "stablehlo.broadcast_in_dim"

# Bounds the work per rule, so that time stays linear in the module's size.
MAX_GRAPH_OPS = 96

Finish = Callable[[Value, Value], Value]


@dataclasses.dataclass(frozen=True)
class Cut:
    """Merges adjacent axes into one, takes a range of it, and gives that range a new shape.

    An empty `shape` picks one index and drops the axis.
    """

    axes: range
    start: int
    shape: tuple[int, ...]

    def applied_to(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[: self.axes.start], *self.shape, *shape[self.axes.stop :])


class ProducerGraph:
    """The elementwise ops that compute `root` in the block of its `consumer`.

    An op that something else needs too is part of the graph only if `recompute` allows it.
    """

    def __init__(
        self, root: Value, consumer: Op, recompute: Callable[[Op], bool] = lambda op: False
    ) -> None:
        self.root = root
        self.ops: dict[Op, None] = {}
        readers = {consumer}
        pending = [root]
        while pending and len(self.ops) < MAX_GRAPH_OPS:
            value = pending.pop()
            op = value.owner
            if op is None or op in readers or not _is_sliceable(op, consumer):
                continue
            # A value that is refused now comes up again with each further reader.
            if is_private := value.is_read_only_by(readers):
                readers.add(op)
            if is_private or (op not in self.ops and recompute(op)):
                self.ops[op] = None
                pending += (operand for operand in op.operands if operand.ndim)

    @property
    def inputs(self) -> list[Value]:
        """The values that the graph reads and does not compute."""
        read = [self.root, *(operand for op in self.ops for operand in op.operands)]
        return [value for value in dict.fromkeys(read) if value.owner not in self.ops]

    def is_split_by_broadcast(self, axes: range) -> bool:
        """Whether an input varies along some of these axes and is repeated along others."""
        long = {axis for axis in axes if self.root.shape[axis] > 1}
        return any(set() < _varying(value) & long < long for value in self.inputs)

    def cut(self, editor: Editor, cut: Cut, finish: Finish = lambda whole, part: part) -> Value:
        """Builds the ops that compute only this part of the root.

        `finish(whole, part)` may wrap the part of each op's result and each broadcast's operand.
        """
        done: dict[Value, Value] = {}

        def part(value: Value) -> Value:
            if value not in done:
                op = value.owner
                if op is not None and op in self.ops:
                    operands = [part(v) if v.ndim else v for v in op.operands]
                    copy = editor.clone(op, operands, cut.applied_to(value.shape))
                    done[value] = finish(value, copy)
                elif op is not None and op.name == BROADCAST:
                    done[value] = _cut_broadcast(editor, op, cut, finish)
                else:
                    done[value] = _cut_stored(editor, value, cut)
            return done[value]

        return part(self.root)


def _is_sliceable(op: Op, consumer: Op) -> bool:
    return (
        op.name in ELEMENTWISE
        and op.is_beside(consumer)
        and all(value.is_static for value in op.operands)
        and all(op.attr(name) is None for name in sharding.ATTRIBUTES)
    )


def _varying(value: Value) -> set[int]:
    """The axes along which a value is not known to repeat."""
    op = value.owner
    if op is None or op.name != BROADCAST:
        return set(range(value.ndim))
    sizes = op.operands[0].shape
    return {axis for axis, n in zip(op.attr("broadcast_dimensions"), sizes, strict=True) if n > 1}


def _cut_broadcast(editor: Editor, op: Op, cut: Cut, finish: Finish) -> Value:
    (source,), shape = op.operands, op.result.shape
    dims = op.attr("broadcast_dimensions")
    varying = _varying(op.result).intersection(cut.axes)
    is_whole = varying == {axis for axis in cut.axes if shape[axis] > 1}
    if list(dims) != sorted(dims) or (varying and not is_whole):
        return _cut_stored(editor, op.result, cut)

    before = [axis for axis in dims if axis < cut.axes.start]
    after = [axis for axis in dims if axis >= cut.axes.stop]
    own = range(len(before), len(dims) - len(after))
    inner = Cut(own, cut.start, cut.shape) if varying else Cut(own, 0, ())
    middle = range(cut.axes.start, cut.axes.start + len(inner.shape))
    shift = len(cut.shape) - len(cut.axes)
    return editor.clone(
        op,
        [finish(source, _cut_stored(editor, source, inner))],
        cut.applied_to(shape),
        broadcast_dimensions=(*before, *middle, *(axis + shift for axis in after)),
    )


def _cut_stored(editor: Editor, value: Value, cut: Cut) -> Value:
    def reshaped(value: Value, shape: tuple[int, ...]) -> Value:
        if shape == value.shape:
            return value
        result = jax.ShapeDtypeStruct(shape, value.dtype)
        return editor.create("stablehlo.reshape", [value], [result]).result

    shape, axis = value.shape, cut.axes.start
    length, taken = math.prod(shape[axis : cut.axes.stop]), math.prod(cut.shape)
    if taken < length:
        merged = Cut(cut.axes, 0, (length,)).applied_to(shape)
        start, limit = [0] * len(merged), list(merged)
        start[axis], limit[axis] = cut.start, cut.start + taken
        bounds = {
            "start_indices": tuple(start),
            "limit_indices": tuple(limit),
            "strides": (1,) * len(merged),
        }
        result = jax.ShapeDtypeStruct(Cut(cut.axes, 0, (taken,)).applied_to(shape), value.dtype)
        value = editor.create("stablehlo.slice", [reshaped(value, merged)], [result], bounds).result
    return reshaped(value, cut.applied_to(shape))
