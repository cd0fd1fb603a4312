"""Along which axes the elements of an op have nothing to do with one another."""

from collections.abc import Iterable

from ..ir.handles import Op, Value
from ..ir.kinds import ELEMENTWISE
from ..ops import CustomCall, Elementwise, Loop, Reduce, Role, Structured, find, is_move, long_axes
from .equivalence import Comparison

__all__ = ["varying_axes", "without_idle_selects"]


def varying_axes(value: Value, depth: int = 8) -> set[int]:
    """Those along which it is not known to be a broadcast."""
    op = value.owner
    if depth and is_move(op):
        inner = varying_axes(op.operands[0], depth - 1)
        return {new for new, old in op.indexing.source_axes.items() if old in inner}
    if depth and op is not None and op.name in ELEMENTWISE:
        return set().union(*(varying_axes(x, depth - 1) for x in {*op.operands}))
    return set() if value.constant is not None else {*long_axes(value.shape)}


def without_idle_selects(value: Value) -> Value:
    """`x` for `select(p, x, x)`, which `vmap` makes of each operand of a `cond`."""
    while found := find(value, "select(_, x, x)"):
        value = found.x
    return value


def crossed_axes(op: Op) -> list[tuple[Value, int]]:
    """Those of its operands and results that it does not simply run along. Control flow has none:
    its ops are judged one by one."""
    values = (*op.operands, *op.results)
    if isinstance(op, CustomCall) and op.lapack_routine:
        batch_rank = op.operands[0].ndim - 2
        return [(value, axis) for value in values for axis in range(batch_rank, value.ndim)]
    if isinstance(op, Elementwise) or not isinstance(op, Structured) or not op.results[0].size:
        return []
    indexing, extra = op.indexing, len(op.results) - 1
    letters = (*indexing.letters, *[indexing.letters[-1]] * extra)
    indices = (*indexing.operands, *[indexing.result] * (1 + extra))
    axes = [
        (value, axis, letter, index)
        for value, own, places in zip(values, letters, indices, strict=True)
        for axis, (letter, index) in enumerate(zip(own, places, strict=True))
    ]
    bent = {dim for *_, letter, index in axes if letter is None for dim, _ in index.terms}
    bent |= {dim for dim, (_, role) in enumerate(indexing.dims) if role is not Role.PARALLEL}
    return [(value, axis) for value, axis, letter, _ in axes if letter is None or letter in bent]


def waiting_for_all(loop: Loop) -> Op | None:
    """Its condition, if it is a loop under `vmap`: it runs while any instance has to, and leaves
    the others as they are. So an instance's results do not depend on which others are there."""
    test = loop.blocks[0][-1].operands[0].owner
    if not (isinstance(test, Reduce) and test.combiner == "or" and test.inits[0].constant == 0):
        return None
    carries = loop.carries
    comparison = Comparison({c.tested: c.before for c in carries}, lambda _: True)
    for carry in (carry for carry in carries if not carry.is_invariant):
        if (found := find(carry.after, "select(mask, _, old)", old=carry.before)) is None:
            return None
        mask = found.mask
        while is_move(mask.owner) and mask.type != test.operands[0].type:
            mask = mask.owner.operands[0]
        if not comparison.is_same(test.operands[0], mask, test):
            return None
    return test


def batch_lengths(ops: Iterable[Op]) -> set[int]:
    """Those of which all axes can be cut alike, for each part to go through the ops alone.

    `ops` has those in loops and branches too, each after the op that holds it.
    """
    lengths, crossed, waits = set[int](), set[int](), set[Op | None]()
    for op in ops:
        waits.add(waiting_for_all(op) if isinstance(op, Loop) else None)
        for shape in {value.shape for value in (*op.operands, *op.results)}:
            lengths.update(shape)
            crossed.update(n for n in shape if shape.count(n) > 1)
        if op not in waits:
            crossed.update(value.shape[axis] for value, axis in crossed_axes(op))
    return lengths - crossed
