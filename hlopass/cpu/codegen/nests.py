"""A kernel as loops, with each node in the outermost one that it can be in."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .addresses import Buffer
from .indices import Counter
from .scalars import LOOPS, Node

# The most lanes that a loop steps by. A block of a loop in lanes is a multiple of it.
MAX_LANES = 64
_LONG_ROW = 1 << 12
_LINES, _WIDEST = 4, 1 << 10  # of a running total


class Sweep(NamedTuple):
    """Loops, one inside the other, around some stores. If they `may_overlap`, a last vector that
    is not full steps back, and stores some elements again."""

    counters: Sequence[Counter]
    stores: Sequence[Node]
    may_overlap: bool = True


@dataclasses.dataclass
class Loop:
    """It gives the values of `totals`, which are the folds and scans on its counter."""

    counter: Counter
    body: list[Node | Loop]
    totals: Sequence[Node] = ()
    may_overlap: bool = True


Block = list[Node | Loop]


@dataclasses.dataclass
class Nest:
    """The points of `tasks` can run on any threads."""

    tasks: Sequence[Counter]
    sweeps: Sequence[Sweep]

    @property
    def task_count(self) -> int:
        return math.prod(counter.length for counter in self.tasks)

    @property
    def is_straight(self) -> bool:
        """Whether it has no loop at all."""
        before, task = self.blocks
        return not self.tasks and not any(isinstance(item, Loop) for item in (*before, *task))

    def __str__(self) -> str:
        before, task = self.blocks
        tasks = " x ".join(str(counter.length) for counter in self.tasks) or "1"
        return "\n".join([*_lines(before, ""), f"{tasks} tasks", *_lines(task, "  ")])

    @functools.cached_property
    def blocks(self) -> tuple[Block, Block]:
        """What comes before the tasks, and one of them."""
        stores, done = [store for sweep in self.sweeps for store in sweep.stores], set[Node]()
        before = _place(stores, frozenset(), done) if self.tasks else []
        task = _place(stores, frozenset(self.tasks), done)
        for sweep in self.sweeps:
            block, opened, own = task, frozenset(self.tasks), set(done)
            for counter in sweep.counters:
                opened |= {counter}
                block.append(Loop(counter, body := _place(sweep.stores, opened, own)))
                block[-1].may_overlap, block = sweep.may_overlap, body  # type: ignore[union-attr]
        return before, task


class RadixSort(NamedTuple):
    """Fills each row of `order` with the places that sort those of `words`. Rows lie in memory
    one after another, and `pairs` has room for two of each."""

    words: Sequence[Buffer]
    order: Buffer
    pairs: Buffer
    length: int

    @property
    def task_count(self) -> int:
        return math.prod(self.order.shape) // self.length

    @property
    def digit_bits(self) -> int:
        return 11 if self.length >= _LONG_ROW else 8

    def __str__(self) -> str:
        bits = f"{32 * len(self.words)} bits, {self.digit_bits} at a time"
        return f"{self.task_count} tasks\n  radix sort of {self.length} keys of {bits}"


class RunningTotal(NamedTuple):
    """Along the middle axis of `outer` x `length` x `inner` elements. The buffers may be one."""

    source: Buffer
    target: Buffer
    combiner: str
    is_reversed: bool
    outer: int
    length: int
    inner: int

    @property
    def rows(self) -> int:
        """Of a task."""
        return min(self.outer, max(1, _LINES // self.inner))

    @property
    def width(self) -> int:
        """How many columns a task has. If there are few rows, threads share each."""
        shared = -(-self.inner * self.outer // (_LINES * MAX_LANES)) * MAX_LANES
        return min(shared, _WIDEST)

    @property
    def blocks(self) -> int:
        return -(-self.inner // self.width)

    @property
    def task_count(self) -> int:
        return -(-self.outer // self.rows) * self.blocks

    def __str__(self) -> str:
        lines = self.rows * min(self.inner, self.width)
        return (
            f"{self.task_count} tasks\n  running {self.combiner} of {lines} lines of {self.length}"
        )


Part = Nest | RadixSort | RunningTotal


class Kernel(NamedTuple):
    """Its buffers are the group's inputs, its outputs, and `scratch`."""

    nests: Sequence[Part]
    scratch: Sequence[Buffer]

    def __str__(self) -> str:
        return "\n".join(map(str, self.nests))


def _place(roots: Iterable[Node], opened: frozenset[Counter], done: set[Node]) -> Block:
    """All that the roots need and that these loops allow, less what is `done`, to which it adds."""
    pending = [root for root in roots if root not in done]
    seen = set(pending)
    while pending:
        for arg in pending.pop().args:
            if arg not in seen and arg not in done:
                seen.add(arg)
                pending.append(arg)
    ready = sorted((node for node in seen if node.counters <= opened), key=_order)
    block: Block = []
    sharing = collections.defaultdict(list)
    for node in (node for node in ready if node.op in LOOPS):
        sharing[node.stage, node.data[0]].append(node)
    for node in (node for node in ready if node not in done):
        if node.op not in LOOPS:
            block.append(node)
            done.add(node)
        elif node not in done:
            counter, totals = node.data[0], sharing[node.stage, node.data[0]]
            terms = [arg for total in totals for arg in total.args]
            block.append(Loop(counter, _place(terms, opened | {counter}, set(done)), totals))
            done.update(totals)
    return block


def _order(node: Node) -> tuple[bool, int, bool, int]:
    """Loops of one stage do not need one another. Stores are last, so that they can be joined."""
    return node.op == "store", node.stage, node.op not in LOOPS, node.serial


def _lines(block: Block, indent: str) -> Iterable[str]:
    kinds = (item.op for item in block if isinstance(item, Node) and item.op != "constant")
    counts = collections.Counter(op if op in ("load", "store") else "op" for op in kinds)
    if counts:
        yield indent + ", ".join(f"{n} {kind}{'s' * (n > 1)}" for kind, n in sorted(counts.items()))
    for loop in (item for item in block if isinstance(item, Loop)):
        counter = loop.counter
        head = f"{'reduce' if loop.totals else 'for'} {counter.low}..{counter.high}"
        head += f", a block of {counter.blocks[1]}" if counter.blocks else ""
        yield indent + head + ", in lanes" * counter.in_lanes
        yield from _lines(loop.body, indent + "  ")
