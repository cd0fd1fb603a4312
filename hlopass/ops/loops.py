"""`stablehlo.while`, and what `lax.scan` and `lax.fori_loop` make of one."""

from typing import NamedTuple

import numpy as np

from ..ir.handles import Op, Value
from .matcher import find
from .moves import DynamicSlice, DynamicUpdateSlice


class Carry(NamedTuple):
    """One part of a loop's state, in each place where it appears."""

    start: Value  # the operand
    tested: Value  # the condition's argument
    before: Value  # the body's argument
    after: Value  # what the body returns
    result: Value

    @property
    def is_invariant(self) -> bool:
        return self.before is self.after


class Loop(Op, names=["stablehlo.while"]):
    @property
    def body(self) -> tuple[Op, ...]:
        """Its ops, with the terminator."""
        return self.blocks[1]

    @property
    def carries(self) -> list[Carry]:
        count, taken, given = len(self.operands), self.arguments, self.body[-1].operands
        return list(map(Carry, self.operands, taken[:count], taken[count:], given, self.results))

    @property
    def counter(self) -> Carry | None:
        """The integer that goes up by 1 until it reaches a limit, which is all that is tested."""
        test = find(self.blocks[0][-1].operands[0], "i < _")
        carry = next((c for c in self.carries if test and c.tested is test.i), None)
        is_stepped = carry and find(carry.after, "i + 1", i=carry.before)
        return carry if carry and is_stepped and carry.start.dtype.kind in "iu" else None

    @property
    def trip_count(self) -> int | None:
        """How often the body runs, if the counter's start and limit are constants."""
        counter, test = self.counter, find(self.blocks[0][-1].operands[0], "_ < limit")
        if counter is None or test is None:
            return None
        held = (c.start for c in self.carries if c.is_invariant and c.tested is test.limit)
        first, limit = _integer(counter.start), _integer(next(held, test.limit))
        return None if first is None or limit is None else max(0, limit - first)

    @property
    def sliced(self) -> list[Carry]:
        """The invariants of which each step reads only its own row, as of a scan's inputs."""
        invariants = (c for c in self.carries if c.is_invariant and not c.tested.users)
        read = ((c, {*c.before.users} - {self.body[-1]}) for c in invariants)
        return [
            c
            for c, users in read
            if users and all(isinstance(u, DynamicSlice) and self.direction(u) for u in users)
        ]

    @property
    def stacked(self) -> list[Carry]:
        """Those of which each step writes its own row and reads none, as of a scan's outputs."""
        end = self.body[-1]
        return [
            c
            for c in self.carries
            if isinstance(op := c.after.owner, DynamicUpdateSlice) and not c.tested.users
            if op.operands[0] is c.before and c.before.only_user is op and self.direction(op)
            if c.after.only_user is end and end.operands.count(c.after) == 1
        ]

    def direction(self, op: DynamicSlice | DynamicUpdateSlice) -> int:
        """1 if the steps take the rows of its array in turn, -1 if backwards, and otherwise 0."""
        whole, counter, count = op.operands[0], self.counter, self.trip_count
        row = op.result if isinstance(op, DynamicSlice) else op.operands[1]
        if counter is None or not whole.ndim or whole.shape[0] != count:
            return 0
        if count - 1 > np.iinfo(counter.start.dtype).max:  # the number of a row would wrap around
            return 0
        in_turn: dict[object, int] = {(1, 0): 1, (-1, count - 1): -1}
        return in_turn.get(_line(op.starts[0], counter), 0) * (row.shape == (1, *whole.shape[1:]))


def _integer(value: Value) -> int | None:
    """`Value.constant` may spell an unsigned number as a negative one."""
    number = value.constant
    if number is None or value.dtype.kind not in "iu":
        return None
    return int(number) % 256**value.dtype.itemsize if value.dtype.kind == "u" else int(number)


def _line(index: Value, counter: Carry, depth: int = 4) -> tuple[int, int] | None:
    """The slope and the first value of an index, over the steps."""
    if index is counter.before or (number := _integer(index)) is not None:
        return (1, _integer(counter.start) or 0) if index is counter.before else (0, number or 0)
    for pattern, sign in (("a + b", 1), ("a - b", -1)) if depth else ():
        if terms := find(index, pattern):
            a, b = (_line(term, counter, depth - 1) for term in (terms.a, terms.b))
            return a and b and (a[0] + sign * b[0], a[1] + sign * b[1])
    return None


def before_loops(value: Value) -> Value:
    """Itself, or if a loop carries it unchanged, what it starts as. JAX hoists constants and
    masks."""
    holder = value.users[0].parent if value.owner is None and value.users else None
    while holder is not None and value not in holder.arguments:
        holder = holder.parent
    carries = holder.carries if isinstance(holder, Loop) else ()
    return next(
        (before_loops(c.start) for c in carries if c.before is value and c.is_invariant), value
    )
