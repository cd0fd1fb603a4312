"""Ops that are done whole, in registers, for each instance of a batch.

Those are LAPACK's routines on tiny matrices, sorts of short rows, and loops of a few steps.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from ...ir.handles import Op, Value
from ...ops import CustomCall, DynamicSlice, Gather, Loop, Slice, Sort
from . import frames

# For each axis of an array, the main result's that it runs along; None if it is needed whole.
Axes = tuple[int | None, ...]


class Instances(NamedTuple):
    """`main` is the largest result. The arrays in `reads` are in the order of the operands."""

    main: Value
    reads: list[tuple[Value, Axes]]
    results: dict[Value, Axes]

    def looped(self, result: Value) -> tuple[int, ...]:
        """Its axes that are loops, if each instance is to be computed only once."""
        axes = zip(self.results[result], result.shape, strict=True)
        own = [k for k, (axis, n) in enumerate(axes) if axis is not None and n > frames.TINY_AXIS]
        return frames.looped_axes(result.shape) if self.is_aligned else tuple(own)

    @property
    def is_aligned(self) -> bool:
        """Whether its results have one frame, which has none of their whole axes."""
        used = [(value, axes) for value, axes in self.results.items() if value.users]
        looped = {tuple(axes[k] for k in frames.looped_axes(value.shape)) for value, axes in used}
        return len(looped) == 1 and None not in looped.pop()


def is_lapack(op: Op | None) -> TypeGuard[CustomCall]:
    return isinstance(op, CustomCall) and op.lapack_routine is not None


def is_long_sort(op: Op | None) -> TypeGuard[Sort]:
    return isinstance(op, Sort) and op.length > frames.SHORT_AXIS


def main(op: Op) -> Value:
    """The result that stands for all."""
    if isinstance(op, Loop):
        return max(op.results, key=lambda value: (bool(value.users), value.size))
    return op.results[0]


def of(op: Op | None) -> Instances | None:
    if isinstance(op, Loop):
        return _of_loop(op)
    if is_lapack(op):
        return _of_lapack(op)
    if not isinstance(op, Sort) or op.length > frames.SHORT_AXIS:
        return None
    axes = tuple(None if axis == op.axis else axis for axis in range(op.results[0].ndim))
    return Instances(main(op), [(x, axes) for x in op.operands], dict.fromkeys(op.results, axes))


def _of_lapack(op: CustomCall) -> Instances:
    rank = op.operands[0].ndim - 2
    values = *op.operands, *op.results
    axes: list[Axes] = [(*range(rank), *[None] * (value.ndim - rank)) for value in values]
    if op.lapack_routine == "trsm":  # each right-hand side is an instance
        is_left = op.settings["side"] == ord("L")
        axes[1] = axes[2] = (*range(rank), *((None, rank + 1) if is_left else (rank, None)))
    pairs, count = list(zip(values, axes, strict=True)), len(op.operands)
    return Instances(main(op), pairs[:count], dict(pairs[count:]))


def _of_loop(loop: Loop) -> Instances:
    """Axes are paired by their lengths. That only guides grouping: lowering follows each op."""
    shape = main(loop).shape
    looped = frames.looped_axes(shape)

    def axes(value: Value) -> Axes:
        alike = (
            [a for a in (k, *looped) if a in looped and shape[a] == n]
            for k, n in enumerate(value.shape)
        )
        return tuple(next(iter(found), None) for found in alike)

    reads = [(value, axes(value)) for value in (*loop.operands, *loop.captures)]
    return Instances(main(loop), reads, {value: axes(value) for value in loop.results})


def tables(loop: Loop) -> Iterator[Value]:
    """What its steps look elements up in and do not change, as known inside it and outside."""
    starts = {carry.before: carry.start for carry in loop.carries if carry.is_invariant}
    starts |= {value: value for value in loop.captures}
    for op in loop.body:
        if isinstance(op, Gather | DynamicSlice | Slice) and (table := op.operands[0]) in starts:
            yield from (table, starts[table]) if frames.frame(table.shape) else ()
