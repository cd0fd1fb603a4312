"""Which loops become one kernel each, with all that is in them."""

import functools
import math
from collections.abc import Iterator, Sequence

from hlopass import Declined, Op, Rewriter
from hlopass.analysis import value_numbering
from hlopass.analysis.connected import components
from hlopass.cpu import kernels
from hlopass.cpu.kernels import Group
from hlopass.cpu.thresholds import Kernels, WholeLoops
from hlopass.ir.kinds import CONTROL_FLOW, TRANSCENDENTAL
from hlopass.ops import CustomCall, Dot, Function, Loop, Reduce, Scatter, Sort, Window, long_axes

from . import copies, legality, profit


class Contents:
    """The ops of a loop, through calls, each with how often it runs. Declines unless a kernel can
    hold them all."""

    def __init__(self, loop: Loop, rw: Rewriter) -> None:
        self.loop, self._rw = loop, rw
        self.runs: list[tuple[Op, float]] = []
        self.code: list[Op] = []  # without what is in the loops that are unrolled
        legality.require_selected(loop, rw)
        with kernels.in_a_loop():
            self._add(loop, 1, (), False)
            self.instructions = sum(map(kernels.code_size, self.code))

    def _add(self, op: Op, runs: float, through: tuple[Op, ...], is_unrolled: bool) -> None:
        rw = self._rw
        if len(self.runs) > WholeLoops.max_ops:
            rw.decline(f"it has more than {WholeLoops.max_ops} ops")
        legality.require_legal(op, rw)
        if op.name == "func.call":
            callee = rw.callee(op)
            if callee in through or callee.is_kept_apart or len(callee.blocks) != 1:
                rw.decline(f"its call of @{callee.symbol} must stay a call")
            for inner in callee.blocks[0][:-1]:
                self._add(inner, runs, (*through, callee), is_unrolled)
            return
        kernels.require_support_in_loop(op)
        if legality.is_dissolved(op) and any(map(kernels.is_mask, op.walk())):
            rw.decline("XLA simplifies a part of it with what is around that")
        self.runs.append((op, runs))
        is_whole = not is_unrolled and isinstance(op, Loop) and kernels.is_unrolled(op)
        self.code += [op] * (is_whole or not (is_unrolled or op.name in CONTROL_FLOW))
        if isinstance(op, Loop):
            runs *= WholeLoops.usual_steps if op.trip_count is None else op.trip_count
        for block in op.blocks if op.name in CONTROL_FLOW else ():
            for inner in block[:-1]:
                self._add(inner, runs, through, is_unrolled or is_whole)

    @functools.cached_property
    def nanoseconds(self) -> float:
        """XLA's, roughly."""
        return sum(_nanoseconds(op) * runs for op, runs in self.runs)

    @property
    def seconds(self) -> float:
        """What it adds to a first call."""
        each = WholeLoops.seconds_an_op - Kernels.seconds_an_op
        own = self.instructions * WholeLoops.seconds_an_instruction + Kernels.seconds_a_kernel
        return own + len(self.runs) * each

    def objection(self) -> str | None:
        stacked = self.loop.stacked
        carries = (c.start for c in self.loop.carries if not c.is_invariant and c not in stacked)
        copied = sum(value.size * value.dtype.itemsize for value in carries)
        if self.nanoseconds < WholeLoops.min_nanoseconds or self.loop.trip_count == 1:
            return "XLA takes too little time over it"
        if self.nanoseconds < copied * WholeLoops.copied_byte:
            return "XLA updates its carries in place, where a kernel would copy them once"
        ops = [op for op, _ in self.runs]
        if self._rw.target.jax_version >= (0, 12) and _is_better_vectorized(ops[1:]):
            return "XLA compiles it whole, and vectorizes its tiny arrays better"
        is_brief = self.loop.trip_count is None and self._rw.is_nested(self.loop)
        if self._rw.target.jax_version >= (0, 12) and is_brief and _is_compiled_whole(ops[1:]):
            return "XLA compiles it whole, and perhaps the loop around it, but not with a kernel"
        with kernels.in_a_loop():
            if reason := next(filter(None, map(_is_for_xla, ops)), None):
                return reason
            if max(map(_size, ops)) > WholeLoops.max_size and not kernels.batch_of(ops):
                return "its arrays are so large that each step can have kernels of its own"
        return None


def _is_compiled_whole(ops: Sequence[Op]) -> bool:
    is_small = max(map(_size, ops), default=0) <= WholeLoops.max_compiled_whole
    return is_small and not any(isinstance(op, CustomCall | Scatter | Sort) for op in ops)


def _is_better_vectorized(ops: Sequence[Op]) -> bool:
    if any(op.name in CONTROL_FLOW for op in ops) or not _is_compiled_whole(ops):
        return False
    wide = (op for op in ops if op.name in TRANSCENDENTAL or isinstance(op, Reduce))
    matrices = (x for op in wide if len(long_axes((x := op.operands[0]).shape)) > 1)
    return any(x.size >= WholeLoops.min_vectorized for x in matrices)


def _size(op: Op) -> int:
    """Of what it computes."""
    if op.name in CONTROL_FLOW or kernels.is_trivial(op) or kernels.is_in_place(op):
        return 0
    return op.results[0].size


def _nanoseconds(op: Op) -> float:
    if isinstance(op, CustomCall) and op.lapack_routine:
        return WholeLoops.lapack * math.prod(op.operands[0].shape[:-2])
    return WholeLoops.op + (kernels.work(op) * WholeLoops.element if _size(op) else 0)


def _is_for_xla(op: Op) -> str | None:
    if isinstance(op, Dot):
        is_by_vector = 1 in op.sizes[1:3]
        limit = WholeLoops.max_product_by_vector if is_by_vector else WholeLoops.max_product
        return profit.is_for_xla(op) if kernels.work(op) > limit else None
    is_wide = isinstance(op, Window) and kernels.work(op) > WholeLoops.max_taps
    return profit.is_for_xla(op) if is_wide else None


class Loops:
    def __init__(self, rw: Rewriter) -> None:
        self.rw, self.made, self.seconds = rw, list[Op](), profit.seconds_allowed(rw)
        self._inlined: set[Op] = set()

    def outline(self) -> None:
        """The slowest under XLA come first, while there is time to compile them."""
        rw, found = self.rw, dict[Op, Contents]()
        for loop in rw.ops(Loop):
            if not legality.is_inside(loop, found) and (contents := self._candidate(loop)):
                found[loop] = contents
        if not found:
            return
        if rw.target.stays_here:
            kernels.require_host()
        found = {loop: contents for loop, contents in found.items() if self._inline(loop)}
        ops = self.ops()
        live = {*ops}
        found = {loop: contents for loop, contents in found.items() if loop in live}
        classes = value_numbering.twins(ops)
        alike = {op for own in classes for op in own}
        rounding = [own for own in classes if copies.rounds(own[0])]
        for loops, others in _families(found, rounding):
            try:
                self._outline([found[loop] for loop in loops], others, alike)
            except Declined as reason:
                self._explain(reason, *loops)

    def _explain(self, reason: Declined, *loops: Op) -> None:
        for loop in loops:
            self.rw.remark("declined", f"the loop is not one kernel: {reason}", loop.source)

    def ops(self) -> list[Op]:
        """The module's, without those of kernels and of functions that are no longer called."""
        rw = self.rw
        if not (self.made or self._inlined):
            return rw.ops()
        doubtful = {*self._inlined, *map(rw.callee, self.made)}
        live = {function: None for function in rw.ops(Function) if function not in doubtful}
        pending = list(live)
        while pending:
            calls = (op for op in pending.pop().walk() if op.name == "func.call")
            pending += (new := {rw.callee(call) for call in calls} - live.keys())
            live |= dict.fromkeys(new)
        return [op for function in rw.ops(Function) if function in live for op in function.walk()]

    def _candidate(self, loop: Loop) -> Contents | None:
        rw = self.rw
        if rw.holds_scalar_code(loop) or kernels.is_unrolled(loop) or not rw.is_pure(loop):
            return None
        try:
            contents = Contents(loop, rw)
            rw.weigh(contents.objection)
            rw.weigh(self._objection, contents.seconds)
        except Declined as reason:
            self._explain(reason, loop)
            return None
        return contents

    def _objection(self, seconds: float) -> str | None:
        if self.rw.options.min_gain > WholeLoops.max_gain:
            return "it is not expected to gain as much as min_gain"
        return "it would take too long to compile" if seconds > self.seconds else None

    def _inline(self, loop: Op) -> bool:
        pending = [op for op in loop.walk() if op.name == "func.call"]
        while pending:
            self._inlined.add(self.rw.callee(call := pending.pop()))
            try:
                pasted = self.rw.inline(call)
            except Declined as reason:
                self._explain(reason, loop)
                return False
            pending += (op for outer in pasted for op in outer.walk() if op.name == "func.call")
        return True

    def _outline(self, loops: list[Contents], others: list[Op], alike: set[Op]) -> None:
        rw = self.rw
        blocks = [[(g, kernels.best(g)) for g in own] for own in self._groups(others, alike)]
        seconds = sum(contents.seconds for contents in loops)
        for _, choice in (pair for block in blocks for pair in block):
            seconds += choice.estimate.instructions * WholeLoops.seconds_an_instruction
            seconds += Kernels.seconds_a_kernel
        rw.weigh(self._objection, seconds)
        self.seconds -= seconds
        for block in blocks:
            self.made += kernels.outline(rw, block)
        for contents in loops:
            source, count = contents.loop.source, len(contents.runs)
            self.made.append(kernels.outline_loop(rw, contents.loop, alike))
            rw.remark("fired", f"put a whole loop of {count} ops in one kernel", source)

    def _groups(self, others: Sequence[Op], alike: set[Op]) -> Iterator[list[Group]]:
        """Of the copies outside, for each block."""
        rw = self.rw
        for op in others:
            try:
                kernels.require_support(op)
                legality.require_legal(op, rw)
                rw.weigh(_is_for_xla, op)
            except Declined as reason:
                rw.decline(f"the program computes a part of it elsewhere too, where {reason}")
        for holder in dict.fromkeys(op.parent for op in others):
            for block in holder.blocks if holder else ():
                if held := {*others}.intersection(block):
                    held.update(filter(_is_light, block[:-1]))
                    found = kernels.partition(block, held, alike, rw.is_pure)
                    yield [group for group in found if not {*others}.isdisjoint(group.ops)]


def _is_light(op: Op) -> bool:
    """Whether it is exact and tiny, and so may join the copies on either side in one kernel."""
    try:
        kernels.require_support(op)
    except Declined:
        return False
    is_plain = not (op.blocks or op.frontend_attributes or copies.rounds(op))
    return is_plain and (kernels.is_trivial(op) or not profit.is_large(op))


def _families(
    found: dict[Op, Contents], classes: Sequence[Sequence[Op]]
) -> Iterator[tuple[list[Op], list[Op]]]:
    """Loops that have copies of one another's ops, and the copies of theirs that are in none."""
    homes = {op: loop for loop in found for op in loop.walk()}
    links = ((homes.get(op, op), own[0]) for own in classes for op in own)
    outside = [op for own in classes for op in own if op not in homes]
    loops = sorted(found, key=lambda loop: -found[loop].nanoseconds)
    for members in components([*loops, *outside], [(a, ("class", b)) for a, b in links]):
        if members[0] in found:
            yield [op for op in members if op in found], [op for op in members if op not in found]
