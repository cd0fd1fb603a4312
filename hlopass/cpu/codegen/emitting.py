"""A kernel's nests as functions in LLVM IR."""

import contextlib
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from . import accesses, instructions, radix, totals
from .addresses import Buffer
from .builder import Builder, Register, Variable, constant, integers
from .frames import MIN_LANES
from .indices import Counter
from .instructions import element
from .nests import MAX_LANES, Block, Loop, Nest, Part, RadixSort, RunningTotal
from .scalars import Node, bits
from .transfers import Rows

# A float sum starts afresh after this many terms, at each level, so its error grows slowly.
_TERMS = 16
# How many vectors go through a loop side by side, to hide latency: in a body of up to so many
# nodes, with up to so many loads, stores and totals to keep in registers.
_SIDE_BY_SIDE = (4, 128, 4), (2, 400, 12), (1, math.inf, math.inf)


def function(
    name: str,
    nest: Part,
    vector_bits: int,
    declarations: dict[str, str],
    is_brief: bool = False,
) -> str:
    """`void name(ptr buffers, i64 first_task, i64 end)`. One that is brief is kept short too."""
    if isinstance(nest, RadixSort):
        return radix.function(name, nest, declarations)
    if isinstance(nest, RunningTotal):
        return totals.function(name, nest, declarations)
    b, table = Builder(declarations), Register("ptr", 0, "%buffers")
    emitter = _Emitter(b, vector_bits, is_brief)
    emitter.begin(nest, lambda number: b.load(b.offset(table, "ptr", number), "ptr"))
    with b.loop(Register("i64", 0, "%first"), Register("i64", 0, "%end")) as number:
        emitter.task(nest, number)
    return b.function(f"private void @{name}(ptr %buffers, i64 %first, i64 %end) #0")


def inline(b: Builder, nest: Nest, vector_bits: int, pointer: Callable[[int], Register]) -> None:
    """For a nest of one task. `pointer` gives the buffer that has a number."""
    emitter = _Emitter(b, vector_bits, True)
    emitter.begin(nest, pointer)
    emitter.task(nest, constant(0))


class _Emitter:
    def __init__(self, b: Builder, vector_bits: int, is_brief: bool) -> None:
        self.b, self.vector_bits, self.is_brief = b, vector_bits, is_brief
        self.values: dict[Node, Register] = {}
        self.counters: dict[Counter, Register] = {}
        self.scanned: dict[Node, list[Register]] = {}
        self.pointers: dict[Buffer, Register] = {}
        self.lanes = 0

    def begin(self, nest: Nest, pointer: Callable[[int], Register]) -> None:
        before, task = nest.blocks
        for buffer in dict.fromkeys(_buffers([*before, *task])):
            number = buffer.number
            self.pointers[buffer] = self.table(buffer.table) if number is None else pointer(number)
        self.block(before)

    def task(self, nest: Nest, number: Register) -> None:
        for counter in reversed(nest.tasks[1:]):
            self.counters[counter] = self.b.binary("urem", number, counter.length)
            number = self.b.binary("udiv", number, counter.length)
        self.counters |= dict.fromkeys(nest.tasks[:1], number)
        self.block(nest.blocks[1])

    def table(self, array: np.ndarray | None) -> Register:
        data = np.ascontiguousarray(array).tobytes()
        name, text = f"table.{hashlib.sha256(data).hexdigest()}", "\\" + data.hex("\\")
        definition = f'@{name} = private constant [{len(data)} x i8] c"{text}", align 64'
        self.b.declarations[name] = definition
        return Register("ptr", 0, f"@{name}")

    def get(self, node: Node, in_lanes: bool) -> Register:
        return self.b.splat(self.values[node], self.lanes) if in_lanes else self.values[node]

    def block(self, block: Block) -> None:
        runs, finished = accesses.runs(block), set[int]()
        for item in block:
            if isinstance(item, Loop):
                self.loop(item)
            elif item not in runs:
                self.values[item] = self.node(item)
            elif id(runs[item]) not in finished:
                finished.add(id(runs[item]))
                self.transfer(item, runs[item])

    def node(self, node: Node) -> Register:
        match node.op:
            case "constant":
                return constant(node.number, element(node.dtype))
            case "counter":
                return self.counters[node.data]
            case "state":
                return self.values[node]
            case "pick":
                return self.scanned[node.args[0]][node.data]
        return instructions.compute(self.b, node, [self.get(x, node.in_lanes) for x in node.args])

    def transfer(self, node: Node, run: accesses.Run) -> None:
        base, *spread = (self.values[x] for x in node.args[node.op == "store" :])
        type = element(node.dtype)
        pointer = self.b.offset(self.pointers[node.data.buffer], type, base)
        rows = Rows(self.b, pointer, type, node.data.stride, spread[0] if spread else None)
        if node.op == "store":
            rows.store(run, {k: self.get(x.args[0], x.in_lanes) for k, x in run.nodes.items()})
        else:
            loaded = rows.load(run, self.lanes * node.in_lanes)
            self.values |= {x: loaded[offset] for offset, x in run.nodes.items()}

    # Loops

    def loop(self, loop: Loop) -> None:
        b, counter, outer_lanes = self.b, loop.counter, self.lanes
        step = self.width(loop) if counter.in_lanes else 1
        self.lanes = step if counter.in_lanes else outer_lanes
        start, stop = constant(counter.low), constant(counter.high + 1)
        if counter.blocks:
            block, length = counter.blocks
            start = b.binary("add", b.binary("mul", self.counters[block], length), counter.low)
            stop = b.intrinsic("smin", b.binary("add", start, length), stop)
        states = {x: self.start(x, x.in_lanes or counter.in_lanes) for x in loop.totals}
        sums = {x: own for x, own in states.items() if x.is_float and x.data[1] == "add"}
        steps = -(-min(counter.length, counter.blocks[1] if counter.blocks else math.inf) // step)
        with self.in_parts(sums, start, stop, step, int(steps)) as (now, own):
            self.step(loop, now, states | own)
        for total, state in states.items():
            if total.op == "scan":
                self.scanned[total] = [variable.get() for variable in state]
            else:
                self.values[total] = self.across(total, state[0].get(), counter.in_lanes)
        self.lanes = outer_lanes

    def width(self, loop: Loop) -> int:
        """That of a sum is the same on every processor, and so is its order."""
        nodes = [node for node in _nodes(loop.body) if node.in_lanes]
        widest = max((bits(node.dtype) for node in nodes if node.is_float), default=32)
        lanes = max(4, (256 if loop.totals else self.vector_bits) // widest)
        kept = len(loop.totals) + sum(node.op in ("load", "store") for node in nodes)
        if not self.is_brief or loop.totals or any(isinstance(item, Loop) for item in loop.body):
            lanes *= max(
                n for n, size, live in _SIDE_BY_SIDE if len(nodes) <= size and kept <= live
            )
        length, lanes = loop.counter.length, min(lanes, MAX_LANES)
        while lanes > MIN_LANES and -length % lanes > length // 8 * loop.may_overlap:
            lanes //= 2
        return min(lanes, MIN_LANES) if lanes > length else lanes

    def start(self, total: Node, in_lanes: bool) -> list[Variable]:
        count = len(total.args) // 3 if total.op == "scan" else 1
        return [self.b.variable(self.get(x, in_lanes)) for x in total.args[:count]]

    @contextlib.contextmanager
    def in_parts(
        self,
        sums: dict[Node, list[Variable]],
        start: Register,
        stop: Register,
        step: int,
        count: int,
    ) -> Iterator[tuple[Register, dict[Node, list[Variable]]]]:
        """A loop of `count` steps. Gives its counter, and the variables that take the terms."""
        b = self.b
        if not sums or count <= _TERMS:
            with b.loop(start, stop, step) as now:
                yield now, sums
            return
        inner = _TERMS
        while inner * _TERMS < count:
            inner *= _TERMS
        with b.loop(start, stop, step * inner) as first:
            parts = {x: self.start(x, bool(own.lanes)) for x, (own,) in sums.items()}
            end = b.intrinsic("smin", b.binary("add", first, step * inner), stop)
            with self.in_parts(parts, first, end, step, inner) as given:
                yield given
            for x, (own,) in sums.items():
                own.set(b.binary("fadd", own.get(), parts[x][0].get()))

    def step(self, loop: Loop, now: Register, states: dict[Node, list[Variable]]) -> None:
        b, counter, is_new = self.b, loop.counter, None
        self.counters[counter] = now
        if counter.in_lanes and counter.length % self.lanes:
            first = b.intrinsic("smin", now, constant(counter.high + 1 - self.lanes))
            self.counters[counter] = first
            if states:
                repeated = b.splat(b.cast("trunc", b.binary("sub", now, first), "i32"), self.lanes)
                is_new = b.binary("icmp sle", repeated, integers(range(self.lanes)))
        for total, state in states.items():
            for node, variable in zip(total.args[len(state) :], state, strict=False):
                self.values |= {node: variable.get()} if total.op == "scan" else {}
        self.block(loop.body)
        for total, state in states.items():
            if total.op == "scan":
                for node, variable in zip(total.args[-len(state) :], state, strict=True):
                    variable.set(self.get(node, total.in_lanes))
                continue
            old = state[0].get()
            terms = [self.get(x, bool(old.lanes)) for x in total.args[1:]]
            op = "fma" if len(terms) == 2 else total.data[1]
            new = instructions.apply(b, op, total.dtype, *terms, old)
            state[0].set(new if is_new is None else b.select(is_new, new, old))

    def across(self, total: Node, x: Register, is_in_lanes: bool) -> Register:
        while is_in_lanes and x.lanes > 1:
            halves = (range(k, k + x.lanes // 2) for k in (0, x.lanes // 2))
            parts = [self.b.shuffle(x, x, half) for half in halves]
            x = instructions.apply(self.b, total.data[1], total.dtype, *parts)
        return self.b.extract(x, 0) if is_in_lanes else x


def _nodes(block: Sequence[Node | Loop]) -> Iterator[Node]:
    for item in block:
        yield from _nodes(item.body) if isinstance(item, Loop) else [item]


def _buffers(block: Block) -> Iterator[Buffer]:
    return (node.data.buffer for node in _nodes(block) if node.op in ("load", "store"))
