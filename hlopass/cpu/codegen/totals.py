"""Running totals of long lines, as a function in LLVM IR.

Each line is taken in order, so its result depends on neither the lanes nor the threads. Floats
are summed in twice their precision, which keeps a long sum as accurate as XLA's tree.
"""

import math
from collections.abc import Sequence

from . import dtypes, elementwise, instructions
from .builder import Builder, Register, constant
from .frames import MIN_LANES
from .instructions import element
from .nests import RunningTotal

State = Sequence[Register]


def function(name: str, total: RunningTotal, declarations: dict[str, str]) -> str:
    """`void name(ptr buffers, i64 first_task, i64 end)`."""
    b = Builder(declarations)
    lines = _Lines(b, total)
    with b.loop(Register("i64", 0, "%first"), Register("i64", 0, "%end")) as task:
        if total.inner >= MIN_LANES:
            lines.columns(task)
        else:
            lines.rows(task)
    return b.function(f"private void @{name}(ptr %buffers, i64 %first, i64 %end) #0")


class _Lines:
    def __init__(self, b: Builder, total: RunningTotal) -> None:
        self.b, self.total, table = b, total, Register("ptr", 0, "%buffers")
        self.source, self.target = (
            b.load(b.offset(table, "ptr", buffer.number or 0), "ptr")
            for buffer in (total.source, total.target)
        )
        stored = dtypes.COMPUTED[total.target.dtype]
        self.op = elementwise.primitive(total.combiner, stored)
        self.wide = "f64" if stored == "f32" and self.op in ("add", "mul") else stored
        self.element, identity = (
            element(stored),
            elementwise.identity(total.combiner, total.target.dtype),
        )
        parts = 1 + (stored == "f64" and self.op == "add")  # the second has the rounding errors
        self.fresh = [constant(identity, element(self.wide))] * parts

    def rows(self, task: Register) -> None:
        """A few lines side by side hide each step's latency. The last row may be done twice."""
        b, total, starts = self.b, self.total, list[Register]()
        for k in range(total.rows):
            row = b.binary("add", b.binary("mul", task, total.rows), k)
            row = b.intrinsic("smin", row, constant(total.outer - 1))
            start = b.binary("mul", row, total.length * total.inner)
            starts += (b.binary("add", start, column) for column in range(total.inner))
        states = [list(map(b.variable, self.fresh)) for _ in starts]
        with b.loop(constant(0), constant(total.length)) as step:
            places = [b.binary("add", start, self.along(step)) for start in starts]
            terms = [self.term(place) for place in places]  # before any is overwritten
            for place, term, state in zip(places, terms, states, strict=True):
                new = self.advance([part.get() for part in state], term, place)
                for part, x in zip(state, new, strict=True):
                    part.set(x)

    def columns(self, task: Register) -> None:
        """It reads whole rows of a block, whose totals are on the stack."""
        b, total, wide = self.b, self.total, element(self.wide)
        first = b.binary("mul", b.binary("urem", task, total.blocks), total.width)
        count = b.binary("sub", constant(total.inner), first)
        count = b.intrinsic("smin", count, constant(total.width))
        start = b.binary("mul", b.binary("udiv", task, total.blocks), total.length * total.inner)
        start, seam = b.binary("add", start, first), b.binary("and", count, -MIN_LANES)
        states = [b.allocate(8 * total.width) for _ in self.fresh]
        with b.loop(constant(0), count) as column:
            for state, x in zip(states, self.fresh, strict=True):
                b.store(x, b.offset(state, wide, column))
        with b.loop(constant(0), constant(total.length)) as step:
            row = b.binary("add", start, self.along(step))
            for low, high, lanes in (constant(0), seam, MIN_LANES), (seam, count, 0):
                with b.loop(low, high, lanes or 1) as column:
                    place = b.binary("add", row, column)
                    slots = [b.offset(state, wide, column) for state in states]
                    old = [b.load(slot, wide, lanes) for slot in slots]
                    new = self.advance(old, self.term(place, lanes), place)
                    for slot, x in zip(slots, new, strict=True):
                        b.store(x, slot)

    def along(self, step: Register) -> Register:
        b, total = self.b, self.total
        step = b.binary("sub", constant(total.length - 1), step) if total.is_reversed else step
        return b.binary("mul", step, total.inner)

    def term(self, place: Register, lanes: int = 0) -> Register:
        x = self.b.load(self.b.offset(self.source, self.element, place), self.element, lanes)
        return x if x.element == element(self.wide) else self.b.cast("fpext", x, "double")

    def advance(self, state: State, term: Register, place: Register) -> State:
        """Stores the total, and returns the new state."""
        b = self.b
        result = new = instructions.apply(b, self.op, self.wide, state[0], term)
        errors = [b.binary("fadd", error, self.lost(state[0], term, new)) for error in state[1:]]
        for error in errors:
            limit = b.splat(constant(math.inf, "double"), term.lanes)
            is_finite = b.binary("fcmp olt", b.intrinsic("fabs", error), limit)
            result = b.select(is_finite, b.binary("fadd", new, error), new)
        if result.element != self.element:
            result = b.cast("fptrunc", result, self.element)
        b.store(result, b.offset(self.target, self.element, place))
        return [new, *errors]

    def lost(self, x: Register, y: Register, total: Register) -> Register:
        """In rounding `x + y`, by Knuth's two-sum."""
        b = self.b
        own = b.binary("fsub", total, x)
        of_x = b.binary("fsub", x, b.binary("fsub", total, own))
        return b.binary("fadd", of_x, b.binary("fsub", y, own))
