"""A small builder of LLVM IR, as text."""

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Register(NamedTuple):
    """A value or a constant. `lanes` is 0 for a scalar."""

    element: str
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_of(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def constant(number: Any, element: str = "i64") -> Register:
    is_float = element in ("float", "double")
    return Register(element, 0, "0x" + struct.pack(">d", number).hex() if is_float else str(number))


def integers(numbers: Sequence[int]) -> Register:
    return Register("i32", len(numbers), f"<{', '.join(f'i32 {n}' for n in numbers)}>")


class Builder:
    """The body of one function. `declarations` is shared by those of a module."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations
        self._variables: list[str] = []
        self._lines: list[str] = []
        self._names = itertools.count()

    def function(self, head: str, result: Register | None = None) -> str:
        end = f"ret {result or 'void'}\n}}"
        return "\n".join([f"define {head} {{", *self._variables, *self._lines, end])

    def do(self, line: str) -> None:
        self._lines.append(line)

    def new(self, element: str, lanes: int, instruction: str) -> Register:
        name = f"%v{next(self._names)}"
        self._lines.append(f"{name} = {instruction}")
        return Register(element, lanes, name)

    def binary(self, op: str, x: Register, y: Register | int) -> Register:
        other = y if isinstance(y, Register) else self.splat(constant(y, x.element), x.lanes)
        return self.new("i1" if "cmp" in op else x.element, x.lanes, f"{op} {x}, {other.name}")

    def cast(self, op: str, x: Register, element: str) -> Register:
        return self.new(element, x.lanes, f"{op} {x} to {type_of(element, x.lanes)}")

    def select(self, test: Register, yes: Register, no: Register) -> Register:
        return self.new(yes.element, yes.lanes, f"select {test}, {yes}, {no}")

    def call(self, name: str, *args: Register, like: Register | None = None) -> Register:
        like = like or args[0]
        if name not in self.declarations:
            types = ", ".join(arg.type for arg in args)
            self.declarations[name] = f"declare {like.type} @{name}({types})"
        given = ", ".join(map(str, args))
        return self.new(like.element, like.lanes, f"call {like.type} @{name}({given})")

    def intrinsic(self, name: str, x: Register, *others: Register) -> Register:
        element = {"float": "f32", "double": "f64"}.get(x.element, x.element)
        return self.call(f"llvm.{name}.{f'v{x.lanes}' * bool(x.lanes)}{element}", x, *others)

    def splat(self, x: Register, lanes: int) -> Register:
        if x.lanes == lanes:
            return x
        if not x.name.startswith("%"):
            return Register(x.element, lanes, f"splat ({x})")
        first = self.insert(Register(x.element, lanes, "poison"), x, 0)
        return self.shuffle(first, first, [0] * lanes)

    def insert(self, vector: Register, x: Register, lane: int) -> Register:
        return self.new(x.element, vector.lanes, f"insertelement {vector}, {x}, i32 {lane}")

    def extract(self, vector: Register, lane: int) -> Register:
        return self.new(vector.element, 0, f"extractelement {vector}, i32 {lane}")

    def shuffle(self, x: Register, y: Register, picks: Sequence[int]) -> Register:
        return self.new(x.element, len(picks), f"shufflevector {x}, {y}, {integers(picks)}")

    def joined(self, parts: Sequence[Register]) -> Register:
        """Of a power of two of them."""
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle(x, y, range(2 * x.lanes)) for x, y in pairs]
        return parts[0]

    def offset(self, pointer: Register, element: str, by: Register | int) -> Register:
        step = by if isinstance(by, Register) else constant(by)
        return (
            pointer
            if by == 0
            else self.new("ptr", 0, f"getelementptr {element}, {pointer}, {step}")
        )

    def load(self, pointer: Register, element: str, lanes: int = 0) -> Register:
        return self.new(element, lanes, f"load {type_of(element, lanes)}, {pointer}, align 1")

    def store(self, x: Register, pointer: Register) -> None:
        self.do(f"store {x}, {pointer}, align 1")

    def variable(self, start: Register) -> "Variable":
        slot = Register("ptr", 0, f"%v{next(self._names)}")
        self._variables.append(f"{slot.name} = alloca {start.type}")
        self.store(start, slot)
        return Variable(self, slot, start.element, start.lanes)

    def allocate(self, size: int) -> Register:
        """So many bytes of the stack."""
        memory = Register("ptr", 0, f"%v{next(self._names)}")
        self._variables.append(
            f"{memory.name} = alloca [{size} x i8], align {64 if size > 64 else 8}"
        )
        return memory

    def copy(self, source: Register, target: Register, size: int) -> None:
        self._on_memory("memcpy.p0.p0", target, source, size)

    def clear(self, target: Register, size: int) -> None:
        self._on_memory("memset.p0", target, constant(0, "i8"), size)

    def _on_memory(self, name: str, target: Register, source: Register, size: int) -> None:
        self.declarations[name] = f"declare void @llvm.{name}.i64(ptr, {source.type}, i64, i1)"
        self.do(f"call void @llvm.{name}.i64({target}, {source}, i64 {size}, i1 0)")

    def label(self) -> str:
        return f"b{next(self._names)}"

    @contextlib.contextmanager
    def when(self, test: Register, is_rare: bool = True) -> Iterator[None]:
        label, odds = self.label(), ', !prof !{!"branch_weights", i32 1, i32 9999}'
        self.do(f"br {test}, label %{label}, label %{label}.end" + odds * is_rare)
        self.do(f"{label}:")
        yield
        self.do(f"br label %{label}.end\n{label}.end:")

    @contextlib.contextmanager
    def loop(self, start: Register, stop: Register, step: int = 1) -> Iterator[Register]:
        label, counter = self.label(), self.variable(start)
        self.do(f"br {self.binary('icmp slt', start, stop)}, label %{label}, label %{label}.end")
        self.do(f"{label}:")
        yield (now := counter.get())
        counter.set(following := self.binary("add nsw", now, step))
        self.do(
            f"br {self.binary('icmp slt', following, stop)}, label %{label}, label %{label}.end"
        )
        self.do(f"{label}.end:")


class Variable(NamedTuple):
    """LLVM turns it into registers."""

    builder: Builder
    slot: Register
    element: str
    lanes: int

    def get(self) -> Register:
        return self.builder.load(self.slot, self.element, self.lanes)

    def set(self, x: Register) -> None:
        self.builder.store(x, self.slot)
