"""A graph of operations on single numbers, in which equal nodes are one.

Each operation is one of LLVM's, with its meaning there: `elementwise` guards what that leaves
undefined. Only exact simplifications are made, so no value's bits depend on what is around it.
"""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...errors import Declined
from .indices import Counter

# A dtype is "f32", "f64", "u1" for a boolean, or an integer such as "i8" or "u64".
BOOL = "u1"
_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}
_ON_INTEGERS = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "min": min, "max": max,
    "and": operator.and_, "or": operator.or_, "xor": operator.xor,
}  # fmt: skip
_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "eq", "ne", "min", "max"}
# These bind a counter: they are a whole loop.
LOOPS = ("fold", "scan")


def bits(dtype: str) -> int:
    return int(dtype[1:])


def limits(dtype: str) -> tuple[int, int]:
    """Of an integer type."""
    least = -(1 << bits(dtype) - 1) if dtype[0] == "i" else 0
    return least, least + (1 << bits(dtype)) - 1


class Node:
    """`counters` are the loops that it must be inside, and `stage` counts those that it awaits."""

    __slots__ = ("args", "counters", "data", "dtype", "graph", "in_lanes", "op", "serial", "stage")
    args: tuple[Node, ...]
    counters: frozenset[Counter]
    data: Any
    dtype: str
    graph: Graph
    in_lanes: bool
    op: str
    serial: int
    stage: int

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    @property
    def number(self) -> Any:
        """None unless it is a constant."""
        return self.data[0] if self.op == "constant" else None

    def like(self, other: Node | float) -> Node:
        return other if isinstance(other, Node) else self.graph.constant(other, self.dtype)

    def apply(self, op: str, *others: Node | float) -> Node:
        return self.graph.apply(op, self, *map(self.like, others))

    def __add__(self, other: Node | float) -> Node:
        return self.apply("add", other)

    def __sub__(self, other: Node | float) -> Node:
        return self.apply("sub", other)

    def __rsub__(self, other: float) -> Node:
        return self.like(other) - self

    def __mul__(self, other: Node | float) -> Node:
        return self.apply("mul", other)

    def __truediv__(self, other: Node | float) -> Node:
        return self.apply("div", other)

    def __rtruediv__(self, other: float) -> Node:
        return self.like(other) / self

    def __and__(self, other: Node | int) -> Node:
        return self.apply("and", other)

    def __or__(self, other: Node | int) -> Node:
        return self.apply("or", other)

    def __xor__(self, other: Node | int) -> Node:
        return self.apply("xor", other)

    def __lshift__(self, other: Node | int) -> Node:
        return self.apply("shl", other)

    def __rshift__(self, other: Node | int) -> Node:
        return self.apply("shr", other)

    def __neg__(self) -> Node:
        return self.apply("neg") if self.is_float else 0 - self

    def __invert__(self) -> Node:
        return self ^ -1

    def __abs__(self) -> Node:
        return self.apply("fabs") if self.is_float else (self < 0).where(-self, self)

    def __lt__(self, other: Node | float) -> Node:
        return self.apply("lt", other)

    def __le__(self, other: Node | float) -> Node:
        return self.apply("le", other)

    def __gt__(self, other: Node | float) -> Node:
        return self.like(other) < self

    def __ge__(self, other: Node | float) -> Node:
        return self.like(other) <= self

    def __bool__(self) -> bool:
        raise TypeError("a node has no value until its kernel runs")

    def eq(self, other: Node | float) -> Node:
        return self.apply("eq", other)

    def ne(self, other: Node | float) -> Node:
        """True of a NaN."""
        return self.apply("ne", other)

    def fma(self, times: Node | float, plus: Node | float) -> Node:
        return self.apply("fma", times, plus)

    def where(self, yes: Any, no: Any) -> Node:
        """One of the two may be a plain number."""
        model = yes if isinstance(yes, Node) else no
        yes, no = model.like(yes), model.like(no)
        if self.number is not None or yes is no:
            return no if self.number == 0 else yes
        return self.graph.node("select", yes.dtype, (self, yes, no))

    def to(self, dtype: str) -> Node:
        """A float must be in the range of an integer type."""
        if dtype == self.dtype:
            return self
        if self.number is not None and not self.is_float and abs(self.number) < 1 << 53:
            return self.graph.constant(self.number, dtype)
        return self.graph.node("convert", dtype, (self,))

    def view(self, dtype: str) -> Node:
        if not self.is_float and dtype[0] != "f":
            return self.to(dtype)
        return self if dtype == self.dtype else self.graph.node("bitcast", dtype, (self,))


@dataclasses.dataclass
class Budget:
    """Of nodes, for one graph or several."""

    limit: int
    spent: int = 0


class Graph:
    def __init__(self, budget: Budget) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self._budget = budget
        self._constants: dict[Hashable, Node] = {}

    def constant(self, number: Any, dtype: str) -> Node:
        if type(number) is not int:
            return self._new_constant(number, dtype)
        if (number, dtype) not in self._constants:
            self._constants[number, dtype] = self._new_constant(number, dtype)
        return self._constants[number, dtype]

    def _new_constant(self, number: Any, dtype: str) -> Node:
        if dtype[0] == "f":
            with np.errstate(over="ignore"):
                number = float(np.float32(number) if dtype == "f32" else number)
        else:
            least, _ = limits(dtype)
            number = (int(number) - least) % (1 << bits(dtype)) + least
        if number != number:
            number = math.copysign(math.nan, number)
            return self.node(
                "constant", dtype, (), (number,), key=("nan", math.copysign(1, number))
            )
        return self.node("constant", dtype, (), (number,), key=(number, math.copysign(1, number)))

    def apply(self, op: str, *args: Node) -> Node:
        first = args[0]
        if op in _COMMUTATIVE and _rank(first) > _rank(args[1]):
            args = args[::-1]
        simpler = _on_floats(op, *args) if first.is_float else _on_integers(op, *args)
        if simpler is not None:
            return simpler
        return self.node(op, BOOL if op in _COMPARISONS else first.dtype, args)

    def node(
        self,
        op: str,
        dtype: str,
        args: tuple[Node, ...],
        data: Hashable = None,
        counters: frozenset[Counter] = frozenset(),
        in_lanes: bool = False,
        key: Hashable = None,
    ) -> Node:
        """Its counters and lanes are those given and its arguments'. A loop's `data` starts with
        the counter that it binds."""
        key = op, dtype, args, data if key is None else key
        if (node := self._nodes.get(key)) is not None:
            return node
        self._budget.spent += 1
        if self._budget.spent > self._budget.limit:
            raise Declined(f"its kernel would have more than {self._budget.limit} instructions")
        stage = 0
        for arg in args:
            counters = counters if arg.counters <= counters else counters | arg.counters
            in_lanes, stage = in_lanes or arg.in_lanes, max(stage, arg.stage)
        if op in LOOPS:
            own = data[0]  # type: ignore[index]
            counters = counters - {own} | {*(own.blocks or ())[:1]}
            in_lanes, stage = in_lanes and not own.in_lanes, stage + 1
        node = self._nodes[key] = Node()
        node.op, node.dtype, node.args, node.data, node.graph = op, dtype, args, data, self
        node.counters, node.in_lanes, node.stage = counters, in_lanes, stage
        node.serial = len(self._nodes)
        return node


def _rank(node: Node) -> tuple[bool, int]:
    return node.op == "constant", node.serial


def _on_integers(op: str, x: Node, y: Node | None = None) -> Node | None:
    if y is None or y.number is None:
        return None
    if x.number is not None and op in _COMPARISONS:
        return x.graph.constant(_COMPARISONS[op](x.number, y.number), BOOL)
    if x.number is not None and op in _ON_INTEGERS:
        return x.like(_ON_INTEGERS[op](x.number, y.number))  # type: ignore[operator]
    if x.number is not None and op in ("div", "rem") and x.number >= 0 and y.number > 0:
        return x.like(divmod(x.number, y.number)[op == "rem"])
    is_full = y is y.like(-1)
    if (y.number == 0 and op in ("mul", "and")) or (is_full and op == "or"):
        return y
    is_idle = op in ("add", "sub", "or", "xor", "shl", "shr") and y.number == 0
    return x if is_idle or (op == "mul" and y.number == 1) or (op == "and" and is_full) else None


def _on_floats(op: str, x: Node, y: Node | None = None, z: Node | None = None) -> Node | None:
    """A gradient adds many arrays that are padded with zeros. Adding +0 only turns -0 into +0, and
    doing that once, at the end of a sum, gives the same."""
    if y is None:
        return x.args[0] if op == "neg" and x.op == "neg" else None
    if op == "max" and y.number is None:  # see `instructions._minimum`
        return -(-x).apply("min", -y)
    if op == "ne" and None not in (x.number, y.number):
        return x.graph.constant(x.number != y.number, BOOL)
    if op == "mul" and y.number == 1:
        return x
    if op == "add" and z is None:
        zero = x.like(0.0)
        a, b = (v.args[0] if v.op == "add" and v.args[1] is zero else v for v in (x, y))
        if y is zero:
            return x if a is not x or x is zero else None
        if a is not x or b is not y:
            return a + b + zero
    return None
