"""A sort of which only the first or last few are read, as `top_k`."""

import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Target, Value, rule
from hlopass.analysis import constants
from hlopass.cpu import threads
from hlopass.cpu.thresholds import Selecting
from hlopass.ir import kinds
from hlopass.ops import DynamicSlice, Gather, Reverse, Slice, Sort, is_move
from hlopass.transform import hints

from . import sorting
from .sorting import Order

_MAX_STEPS, _MAX_POINTS = 16, 64
_SIGN = np.int32(-(2**31))


@rule(Sort, numerics="exact")
def sort_only_ends(op: Sort, rw: Rewriter) -> Sequence[Value]:
    """sort(x)[:k] -> x[top_k(-x, k)]"""
    sort = sorting.match(op, rw)
    if sort.key.dtype.itemsize > 4:
        rw.decline(f"XLA has a fast top_k only for keys of 32 bits, and these are {sort.key.dtype}")
    places = range(sort.length)
    spans = [
        span for result in op.results for span in _reads(result, sort.axis, places, _MAX_STEPS)
    ]
    head, tail = ends_of(np.concatenate([np.zeros((0, 2), int), *spans]), sort.length)
    if not 0 < head + tail < sort.length:
        rw.decline("all of its result may be used")
    rw.weigh(_objection, sort, head + tail, rw.target)
    rw.note(f"selects the {head + tail} of {sort.length} that are used, and sorts no others")
    return rw.emit(
        _selected,
        *op.operands,
        axis=sort.axis,
        head=head,
        tail=tail,
        is_descending=sort.is_descending,
        merges=sort.merges,
        counting=tuple(map(sort.counts, range(len(op.operands)))),
    )


def ends_of(spans: np.ndarray, length: int) -> tuple[int, int]:
    """How many from the start and from the end hold all these spans, with the fewest in all. Each
    row of `spans` is a first place and a last."""
    firsts, lasts = spans[np.argsort(spans[:, 0])].T
    before, after = np.append(-1, np.maximum.accumulate(lasts)), np.append(firsts, length)
    widest = int((after - before).argmax())
    return int(before[widest]) + 1, length - int(after[widest])


def too_small(sort: Order) -> str | None:
    return (
        f"it pays only from {Selecting.min_size} elements"
        if sort.key.size < Selecting.min_size
        else None
    )


def _objection(sort: Order, taken: int, target: Target) -> str | None:
    if reason := too_small(sort):
        return reason
    share = Selecting.max_narrow_share if sort.key.dtype.itemsize == 2 else Selecting.max_share
    if taken > share * sort.length:
        return f"it needs {taken} of {sort.length} in order, which is too many for top_k to pay"
    if sort.key.dtype.kind in "biu" and (
        taken > Selecting.max_integers or sort.length < Selecting.min_integer_length
    ):
        return "on integers that are in order already, top_k would be slower than the sort"
    return threads.objection(
        min(Selecting.gain * sort.length / taken, Selecting.max_gain), sort.threads(target)
    )


def _reads(value: Value, axis: int, places: range, steps: int) -> Iterator[np.ndarray]:
    """The spans of the sort's result that each reader takes. `places` has those along `axis`."""
    for user in value.users:
        follow = functools.partial(_reads, steps=steps - 1)
        if not steps or len(user.results) != 1 or not user.result.is_static:
            yield _spans(places)
        elif user.name in kinds.ELEMENTWISE:
            yield from follow(user.result, axis, places)
        elif isinstance(user, Reverse):
            yield from follow(user.result, axis, places[::-1] if axis in user.axes else places)
        elif isinstance(user, Slice):
            taken = user.ranges[axis]
            yield from follow(user.result, axis, places[taken.start : taken.stop : taken.step])
        elif is_move(user) and len(places) > 1:
            moved = {old: new for new, old in user.indexing.source_axes.items()}
            yield from follow(user.result, moved[axis], places)
        else:
            yield _spans(places, _indexed(user, value, axis))


def _spans(places: range, taken: np.ndarray | None = None) -> np.ndarray:
    """What these spans of `places`, or all of it, are in the sort's result."""
    if taken is None:  # a few places far apart, such as the two ends, are not one span
        is_few = len(places) <= _MAX_POINTS
        taken = np.arange(len(places)).repeat(2) if is_few else np.array([0, len(places) - 1])
    return np.sort(places.start + places.step * taken.reshape(-1, 2), 1)


def _indexed(user: Op, value: Value, axis: int) -> np.ndarray | None:
    """The spans that a gather or a dynamic slice reads, if its indices are known."""
    if not isinstance(user, Gather | DynamicSlice) or value in user.operands[1:]:
        return None
    lookup = user.indexing.operands[0][axis].lookup
    starts = constants.known(user.operands[lookup.operand]) if lookup else None
    if lookup is None or lookup.last is None or starts is None:
        return None
    for own, index in enumerate(lookup.at):
        starts = starts if index.terms else starts.take([index.offset], own, mode="clip")
    first = np.unique(np.clip(starts.astype(float), 0, lookup.last).astype(int))
    size = value.shape[axis] - lookup.last
    return np.stack([first, first + max(size - 1, 0)], 1)


def _selected(
    *operands: jax.Array,
    axis: int,
    head: int,
    tail: int,
    is_descending: bool,
    merges: bool,
    counting: tuple[bool, ...],
) -> list[jax.Array]:
    """The places that nothing reads are zeros, which XLA never makes."""
    # The keys are read twice, and XLA could otherwise compute them differently for each.
    operands = (hints.stored(operands[0]), *operands[1:])
    moved = [jnp.moveaxis(x, axis, -1) for x in operands]
    shape, length = moved[0].shape, moved[0].shape[-1]
    rows = [x.reshape(-1, length) for x in moved]
    order = _order(rows[0], merges)
    order = ~order if is_descending else order

    def part(count: int, is_tail: bool) -> list[jax.Array]:
        # Of equal keys, `top_k` takes the first, and the end of a sort has the last.
        found = lax.top_k(_as_floats(order[:, ::-1] if is_tail else ~order), count)[1]
        found = length - 1 - found[:, ::-1] if is_tail else found
        return [
            found.astype(x.dtype) if counts else _taken(x, found)
            for x, counts in zip(rows, counting, strict=True)
        ]

    gap = [jnp.zeros((len(x), length - head - tail), x.dtype) for x in rows]
    parts = [*([part(head, False)] if head else []), gap, *([part(tail, True)] if tail else [])]
    joined = (jnp.concatenate(pieces, 1).reshape(shape) for pieces in zip(*parts, strict=True))
    return [jnp.moveaxis(x, -1, axis) for x in joined]


def _taken(rows: jax.Array, places: jax.Array) -> jax.Array:
    numbers = lax.GatherDimensionNumbers((), (1,), (1,), (0,), (0,))
    return lax.gather(rows, places[..., None], numbers, (1, 1), mode="promise_in_bounds")


def _order(x: jax.Array, merges: bool) -> jax.Array:
    """Integers that compare as the keys do."""
    if x.dtype == np.uint32:
        return lax.bitcast_convert_type(x, np.int32) ^ _SIGN
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x.astype(np.int32)
    width = 8 * x.dtype.itemsize
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{width}")).astype(np.int32)
    order = jnp.where(bits < 0, bits ^ (2 ** (width - 1) - 1), bits)
    return jnp.where(x != x, ~_SIGN, jnp.where(x == 0, 0, order)) if merges else order


def _as_floats(order: jax.Array) -> jax.Array:
    """Whose total order is that of the integers. `top_k` only compares their bits."""
    return lax.bitcast_convert_type(jnp.where(order < 0, order ^ ~_SIGN, order), np.float32)
