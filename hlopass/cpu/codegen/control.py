"""A kernel's functions in LLVM IR; for a whole loop, one that runs its steps."""

import hashlib
import math
from collections.abc import Iterable
from typing import Any

from . import costs, emitting, runtime
from .allocation import Case, Copy, Slot, Swap, While
from .builder import Builder, Register, Variable, constant
from .nests import Kernel, Nest, Part
from .routines import Call, Routine

# Larger nests are called. LLVM takes more than linear time over one long block.
_MAX_INLINED = 400
# Vectors go side by side only in a nest that takes longer, as that is slow to compile.
_BRIEF = 2_000


def functions(
    kernel: Kernel | Routine, vector_bits: int, declarations: dict[str, str]
) -> list[runtime.Launch]:
    """Adds them to the declarations. Returns those to run, one after another."""
    if isinstance(kernel, Routine):
        declarations["steps"] = _Steps(kernel, vector_bits, declarations).function("steps")
        return [runtime.Launch("steps", kernel.task_count, kernel.nanoseconds, kernel.is_nested)]
    return [_function(nest, vector_bits, declarations, 0) for nest in kernel.nests]


def _function(
    nest: Part, vector_bits: int, declarations: dict[str, str], brief: float
) -> runtime.Launch:
    """Equal nests are one function."""
    time = costs.estimate(nest).nanoseconds
    text = emitting.function("NAME", nest, vector_bits, declarations, time < brief)
    name = f"nest.{hashlib.sha256(text.encode()).hexdigest()[:24]}"
    declarations[name] = text.replace("NAME", name, 1)
    return runtime.Launch(name, nest.task_count, time)


class _Steps:
    def __init__(self, routine: Routine, vector_bits: int, declarations: dict[str, str]) -> None:
        self.routine, self.vector_bits, self.b = routine, vector_bits, Builder(declarations)
        self.given = Register("ptr", 0, "%buffers")
        self.pointers: dict[Slot, Register | Variable] = {}
        self.origin = self.b.allocate(8)

    def function(self, name: str) -> str:
        b, routine = self.b, self.routine
        (_, batch, tile), (offsets, size) = routine.setting, routine.offsets
        count = 1 + max(slot.number or 0 for slot in routine.layouts)
        arena = self.buffer(count) if routine.scratch else b.allocate(size)
        with b.loop(Register("i64", 0, "%first"), Register("i64", 0, "%end")) as task:
            origin = b.intrinsic("smin", b.binary("mul", task, tile), constant(batch - tile))
            b.store(origin, self.origin)
            for slot, layout in routine.layouts.items():
                if slot in offsets:
                    self.pointers[slot] = b.variable(b.offset(arena, "i8", offsets[slot]))
                elif slot.number is None:
                    self.pointers[slot] = b.allocate(layout.bytes)
                else:
                    after = slot.shape[slot.shape.index(batch) + 1 :] if layout.extents else (0,)
                    start = b.binary("mul", origin, math.prod(after) * slot.dtype.itemsize)
                    self.pointers[slot] = b.offset(self.buffer(slot.number), "i8", start)
            self.steps(routine.steps)
        return b.function(f"private void @{name}(ptr %buffers, i64 %first, i64 %end) #0")

    def buffer(self, number: int) -> Register:
        return self.b.load(self.b.offset(self.given, "ptr", number), "ptr")

    def pointer(self, slot: Slot) -> Register:
        found = self.pointers[slot]
        return found.get() if isinstance(found, Variable) else found

    def steps(self, steps: Iterable[Any]) -> None:
        for step in steps:
            match step:
                case Call():
                    self.call(step)
                case Copy(source, target):
                    size = self.routine.layouts[source].bytes
                    self.b.copy(self.pointer(source), self.pointer(target), size)
                case Swap(one, other):
                    self.swap(one, other)
                case While():
                    self.loop(step)
                case Case():
                    self.case(step)

    def call(self, call: Call) -> None:
        b, is_tiled = self.b, bool(self.routine.setting.batch)
        pointers = [*map(self.pointer, call.slots), self.origin]  # which is number -1
        for nest in call.kernel.nests:
            is_short = costs.estimate(nest).instructions <= _MAX_INLINED
            if isinstance(nest, Nest) and nest.is_straight and is_short:
                emitting.inline(b, nest, self.vector_bits, pointers.__getitem__)
                continue
            table = b.offset(b.allocate(8 * len(pointers)), "ptr", 1)
            for number in range(-1, len(call.slots)):
                b.store(pointers[number], b.offset(table, "ptr", number))
            job = _function(nest, self.vector_bits, b.declarations, _BRIEF)
            job = job._replace(is_repeated=True, nanoseconds=0 if is_tiled else job.nanoseconds)
            runtime.launch(b, job, self.buffer(-1) if job.threads > 1 else table, table)

    def swap(self, one: Slot, other: Slot) -> None:
        b, (p, q) = self.b, map(self.pointer, (one, other))
        first, second = self.pointers[one], self.pointers[other]
        if isinstance(first, Variable) and isinstance(second, Variable):
            first.set(q)
            second.set(p)
            return
        size = self.routine.layouts[one].bytes
        spare = b.allocate(size)
        for source, target in ((p, spare), (q, p), (spare, q)):
            b.copy(source, target, size)

    def loop(self, loop: While) -> None:
        b, label = self.b, self.b.label()
        b.do(f"br label %{label}\n{label}:")
        self.steps(loop.test)
        with b.when(b.binary("icmp ne", b.load(self.pointer(loop.flag), "i8"), 0), is_rare=False):
            self.steps(loop.body)
            b.do(f"br label %{label}\n{label}.never:")

    def case(self, case: Case) -> None:
        """A number out of range picks the last branch."""
        b, label, count = self.b, self.b.label(), len(case.branches)
        ways = " ".join(f"i32 {k}, label %{label}.{k}" for k in range(count - 1))
        selector = b.load(self.pointer(case.selector), "i32")
        b.do(f"switch {selector}, label %{label}.{count - 1} [{ways}]")
        for number, steps in enumerate(case.branches):
            b.do(f"{label}.{number}:")
            self.steps(steps)
            b.do(f"br label %{label}.end")
        b.do(f"{label}.end:")
