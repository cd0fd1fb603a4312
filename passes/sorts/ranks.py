"""Sorts whose keys are a permutation, as in `argsort(argsort(x))`, which gives ranks."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Declined, Rewriter, Target, Value, rule
from hlopass.cpu import threads
from hlopass.cpu.thresholds import Selecting
from hlopass.ops import Reverse, Sort

from . import ends, masks, sorting
from .sorting import Order

_AFFINE = ("stablehlo.add", "stablehlo.subtract", "stablehlo.negate", "stablehlo.convert")


@dataclasses.dataclass(frozen=True)
class _Inversion:
    """A sort that puts each element at the place which `permutation` gives it."""

    sort: Order
    permutation: Value  # an argsort
    keys: tuple[int, int]  # sorted: the first, and the step to the next

    @property
    def carries_only_ranks(self) -> bool:
        """Whether each result after the keys is the inverse permutation, or is unused."""
        results = list(enumerate(self.sort.op.results))[1:]
        return all(self.sort.counts(index) or not value.users for index, value in results)


def _inversion(sort: Order) -> _Inversion:
    """The keys may be shifted, converted, and negated twice."""
    value, steps = sort.key, []
    while (op := value.owner) is not None and op.name in _AFFINE:
        varying = [operand for operand in op.operands if operand.constant is None]
        if len(varying) != 1:
            break
        steps.append((op, value := varying[0]))
    if not _is_permutation(value, sort.axis):
        raise Declined("its keys are not an argsort along the same axis")

    keys: Any = np.arange(sort.length).astype(value.dtype)
    for step, operand in reversed(steps):
        keys = masks.applied(step, {operand: keys})
        if keys is None or keys.dtype.kind not in "iu":
            raise Declined("its keys are not an argsort")
    gaps = set(np.diff(keys.astype(float)))
    if gaps - {-1 if sort.is_descending else 1}:
        raise Declined("its keys are an argsort, but not in the order of the sort")
    return _Inversion(sort, value, (int(keys[0]), -1 if sort.is_descending else 1))


def _is_permutation(value: Value, axis: int) -> bool:
    """Of 0, 1, 2... along the axis. A descending argsort has a reversal on either side."""
    while (op := value.owner) is not None:
        is_sorted = isinstance(op, Sort) and op.axis == axis
        if not is_sorted and not isinstance(op, Reverse):
            return sorting.counts(value, axis)
        value = op.operands[op.results.index(value)]
    return False


def _match(op: Sort, rw: Rewriter) -> _Inversion:
    with rw.screening():
        found = _inversion(sorting.read(op))
    rw.require_unsharded(op)
    return found


@rule(Sort, numerics="exact")
def reuse_ranks(op: Sort, rw: Rewriter) -> Sequence[Value]:
    """argsort(argsort(p)) -> p, for a permutation p"""
    inversion = _match(op, rw)
    with rw.screening():
        inverse = next(_inverses(inversion), None) if inversion.carries_only_ranks else None
        if inverse is None:
            rw.decline("the inverse of its keys is not at hand")
    return _results(inversion, inverse, rw)


def _inverses(inversion: _Inversion) -> Iterator[Value]:
    """What the permutation was itself sorted from, or an earlier sort of the same."""
    permutation, op = inversion.permutation, inversion.sort.op
    own = [permutation.owner] if isinstance(permutation.owner, Sort) else []
    for other in own + _sorts_after(permutation):
        try:
            found = _inversion(sorting.read(other))
        except Declined:
            continue
        if other is permutation.owner:
            yield from [found.permutation] * found.sort.counts(other.results.index(permutation))
        elif other.precedes(op) and found.permutation is permutation:
            yield from (x for index, x in enumerate(other.results) if found.sort.counts(index))


def _sorts_after(value: Value) -> list[Sort]:
    shifted = (user.result for user in value.users if user.name in _AFFINE)
    own = [user for user in value.users if isinstance(user, Sort)]
    return own + [sort for result in shifted for sort in _sorts_after(result)]


@rule(Sort, numerics="exact")
def rank_only_ends(op: Sort, rw: Rewriter) -> Sequence[Value]:
    """where(argsort(p) < k, ...) -> where(full(k).at[p[:k]].set(arange(k)) < k, ...)"""
    inversion = _match(op, rw)
    sort = inversion.sort
    with rw.screening():
        if not inversion.carries_only_ranks:
            rw.decline("it sorts more than ranks")
        head, tail = masks.ranks_that_matter(op.results[1:], sort.length)
    rw.weigh(_objection, sort, head + tail, rw.target)
    rw.note(f"ranks the {head + tail} of {sort.length} that a mask lets through, and no others")
    ranks = rw.emit(_ranks_of_ends, inversion.permutation, axis=sort.axis, head=head, tail=tail)
    return _results(inversion, ranks, rw)


def _ranks_of_ends(permutation: jax.Array, axis: int, head: int, tail: int) -> jax.Array:
    """All between get the rank `head`."""
    length, ranks = permutation.shape[axis], jnp.full_like(permutation, head)
    for start, stop in filter(lambda span: span[0] < span[1], [(0, head), (length - tail, length)]):
        places = lax.slice_in_dim(permutation, start, stop, axis=axis)
        counted = lax.broadcasted_iota(places.dtype, places.shape, axis) + np.array(
            start, places.dtype
        )
        ranks = _scattered(ranks, places, counted, axis)
    return ranks


@rule(Sort, numerics="exact")
def invert_by_scatter(op: Sort, rw: Rewriter) -> Sequence[Value]:
    """argsort(p) -> zeros.at[p].set(arange(n)), for a permutation p"""
    inversion = _match(op, rw)
    rw.weigh(_objection, inversion.sort, inversion.sort.length, rw.target)
    rw.note("puts each element in its place, since the keys are a permutation")
    permutation, axis = inversion.permutation, inversion.sort.axis
    moved = [rw.emit(_permuted, permutation, x, axis=axis) for x in op.operands[1:]]
    return [_sorted_keys(inversion, rw), *moved]


def _objection(sort: Order, placed: int, target: Target) -> str | None:
    gain = Selecting.scatter_gain * sort.length / placed
    return ends.too_small(sort) or threads.objection(gain, sort.threads(target))


def _permuted(permutation: jax.Array, x: jax.Array, axis: int) -> jax.Array:
    return _scattered(jnp.zeros_like(x), permutation, x, axis)


def _scattered(base: jax.Array, places: jax.Array, values: jax.Array, axis: int) -> jax.Array:
    """Flat, which XLA is fastest with."""
    wide = np.int32 if base.size < 2**31 else np.int64
    strides = np.cumprod([1, *base.shape[:0:-1]])[::-1].astype(wide)
    flat = sum(
        (places.astype(wide) if a == axis else lax.broadcasted_iota(wide, places.shape, a)) * stride
        for a, stride in enumerate(strides)
    )
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
    return lax.scatter(
        base.ravel(), jnp.reshape(flat, (-1, 1)), values.ravel(), numbers,
        unique_indices=True, mode="promise_in_bounds",
    ).reshape(base.shape)  # fmt: skip


def _results(inversion: _Inversion, inverse: Value, rw: Rewriter) -> list[Value]:
    """What stands for an unused result does not matter."""
    others = inversion.sort.op.results[1:]
    ranks = (rw.emit(lax.convert_element_type, inverse, new_dtype=x.dtype) for x in others)
    return [_sorted_keys(inversion, rw), *ranks]


def _sorted_keys(inversion: _Inversion, rw: Rewriter) -> Value:
    key, axis = inversion.sort.key, inversion.sort.axis
    return rw.emit(_counted, shape=key.shape, dtype=key.dtype, axis=axis, keys=inversion.keys)


def _counted(shape: tuple[int, ...], dtype: Any, axis: int, keys: tuple[int, int]) -> jax.Array:
    first, count = np.array(keys[0], dtype), lax.broadcasted_iota(dtype, shape, axis)
    return first + count if keys[1] > 0 else first - count
