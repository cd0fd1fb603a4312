"""From a description to the kernel's source. Lengths are read at run time, so a cubin serves many.

A block keeps one tile of queries and walks the keys, with the softmax's maximum and sum so far. The
two are saved apart: in a row that is wholly masked, the logarithm of the sum would be lost beside
the maximum. The gradient's kernels compute the weights again from them, and neither needs atomics.
"""

import math
from collections.abc import Iterator

from . import formulas
from .description import FORWARD, KEYS, Kernel, Node

_MINUS_INFINITY, _LOG2_E = 'float("-inf")', math.log2(math.e)


def source(kernel: Kernel) -> str:
    return "".join(f"{line}\n" for line in _Writer(kernel).lines())


def _indented(lines: Iterator[str], depth: int = 1) -> Iterator[str]:
    return ("    " * depth + line for line in lines)


class _Writer:
    """Scores have the block's own axis first, so that no tile of them is transposed."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.problem = kernel, kernel.problem
        self.own, self.walked = self.frame = "st" if kernel.kind == KEYS else "ts"
        self.half = f"ct.{self.problem.dtype}"

    def lines(self) -> Iterator[str]:
        kind, problem = self.kernel.kind, self.problem
        names = ["q", "k", "v", *(f"leaf{index}" for index in range(len(problem.leaves)))]
        names += ["dy", "tops", "inverses", "deltas"] * (kind != FORWARD)
        names += ["starts", "stops"] * problem.skips
        names += {FORWARD: ["out", "tops", "inverses"], KEYS: ["dk", "dv"]}.get(kind, ["dq"])
        yield f"def attention_{kind}({', '.join(names)}):"
        yield from _indented(self.position())
        yield from _indented({FORWARD: self.forward, KEYS: self.keys}.get(kind, self.queries)())

    def length(self, axis: str) -> str:
        name, axes = ("k", self.problem.k) if axis == "s" else ("q", self.problem.q)
        return f"{name}.shape[{axes.index(axis)}]"

    def tiles(self, axis: str) -> str:
        return f"ct.cdiv({self.length(axis)}, {self.kernel.side(axis)})"

    def position(self) -> Iterator[str]:
        """Sets a variable for each axis, named by its letter, to the tile's index along it."""
        axes = self.problem.k if self.own == "s" else self.problem.q
        yield f"{self.own} = ct.bid(0) % {self.tiles(self.own)}"
        yield f"rest = ct.bid(0) // {self.tiles(self.own)}"
        for axis in reversed([axis for axis in axes if axis not in "tsd"]):
            yield f"{axis} = rest % {self.length(axis)}"
            yield f"rest = rest // {self.length(axis)}"
        if self.problem.skips:
            yield f"start = ct.load(starts, ({self.own},), (1,)).item()"
            yield f"stop = ct.load(stops, ({self.own},), (1,)).item()"

    def loop(self) -> str:
        steps = "start, stop" if self.problem.skips else self.tiles(self.walked)
        return f"for {self.walked} in range({steps}):"

    def shape(self, axes: str) -> tuple[int, ...]:
        return tuple(map(self.kernel.side, axes)) or (1,)

    def index(self, axes: str) -> str:
        return f"({', '.join('0' if axis in 'de' else axis for axis in axes) or '0'},)"

    def load(self, name: str, axes: str, wanted: str) -> str:
        """A tile with the two wanted axes, of length 1 where the array lacks one."""
        place = f"{self.index(axes)}, {self.shape(axes)}"
        tile = f"ct.load({name}, {place}, padding_mode=ct.PaddingMode.ZERO)"
        if [axis for axis in axes if axis in wanted] == [*reversed(wanted)]:
            return f"ct.transpose(ct.reshape({tile}, {self.shape(wanted[::-1])}))"
        return (
            f"ct.reshape({tile}, {tuple(self.kernel.side(x) if x in axes else 1 for x in wanted)})"
        )

    def store(self, name: str, axes: str, tile: str) -> str:
        return f"ct.store({name}, {self.index(axes)}, ct.reshape({tile}, {self.shape(axes)}))"

    def zeros(self, axes: str) -> str:
        return f"ct.zeros({self.shape(axes)}, ct.float32)"

    def is_inside(self) -> str:
        side = self.kernel.side(self.walked)
        count = f"ct.reshape(ct.arange({side}, dtype=ct.int32), (1, {side}))"
        return f"({self.walked} * {side} + {count} < {self.length(self.walked)})"

    def clipped(self, name: str, otherwise: str) -> Iterator[str]:
        """What overhangs the block's own axis is dropped by the store."""
        if self.walked in self.kernel.ragged:
            yield f"{name} = ct.where({self.is_inside()}, {name}, {otherwise})"

    def scores(self, left: str, right: str) -> Iterator[str]:
        yield f"x = ct.mma({left}, ct.transpose({right}), {self.zeros(self.frame)})"
        for index, node in enumerate(self.problem.nodes):
            yield f"n{index} = {self.value(node)}"
        for kind, number, index in self.problem.changes:
            yield {
                "scale": f"x = x * {_literal(number)}",
                "bias": f"x = x {'+' if number > 0 else '-'} n{index}",
                "mask": f"x = ct.where(n{index}, x, {_literal(number)})",
                "antimask": f"x = ct.where(n{index}, {_literal(number)}, x)",
            }[kind]

    def value(self, node: Node) -> str:
        """Floats are held in 32 bits."""
        held = "float32" if node.dtype in formulas.FLOATS else node.dtype.replace("bool", "bool_")
        if node.op == formulas.NUMBER:
            return f"ct.full((1, 1), {_literal(node.arguments[0])}, ct.{held})"
        if node.op == formulas.LEAF:
            (index,) = node.arguments
            tile = self.load(f"leaf{index}", self.problem.leaves[index][1], self.frame)
            return f"ct.astype({tile}, ct.{held})"
        templates = formulas.WRAPPING if node.dtype.startswith("int") else {}
        text = templates.get(node.op, formulas.TABLE[node.op][0]).format(
            *(f"n{i}" for i in node.arguments)
        )
        if node.op == "convert" and node.dtype != "bool":
            return f"ct.astype(ct.astype({text}, ct.{node.dtype}), ct.{held})"
        return text

    def forward(self) -> Iterator[str]:
        problem, column = self.problem, (self.kernel.side("t"), 1)

        def step() -> Iterator[str]:
            yield f"keys = {self.load('k', problem.k, 'sd')}"
            yield from self.scores("queries", "keys")
            yield from self.clipped("x", _MINUS_INFINITY)
            yield "higher = ct.maximum(top, ct.max(x, axis=1, keepdims=True))"
            yield f"base = ct.where(higher == {_MINUS_INFINITY}, 0.0, higher)"
            yield f"fade = ct.exp2((top - base) * {_LOG2_E})"
            yield f"p = ct.exp2((x - base) * {_LOG2_E})"
            yield "total = total * fade + ct.sum(p, axis=1, keepdims=True)"
            yield f"values = {self.load('v', problem.v, 'se')}"
            yield f"y = ct.mma(ct.astype(p, {self.half}), values, y * fade)"
            yield "top = higher"

        yield f"queries = {self.load('q', problem.q, 'td')}"
        yield f"top = ct.full({column}, {_MINUS_INFINITY}, ct.float32)"
        yield f"total = ct.zeros({column}, ct.float32)"
        yield f"y = {self.zeros('te')}"
        yield self.loop()
        yield from _indented(step())
        yield "inverse = 1.0 / total"
        yield self.store("out", problem.out, f"ct.astype(y * inverse, {self.half})")
        yield self.store("tops", problem.rows, f"ct.where(top == {_MINUS_INFINITY}, 0.0, top)")
        yield self.store("inverses", problem.rows, "inverse")

    def of_queries(self) -> Iterator[str]:
        yield f"queries = {self.load('q', self.problem.q, 'td')}"
        yield f"pulls = {self.load('dy', self.problem.out, 'te')}"
        for name in "top", "inverse", "delta":
            yield f"{name} = {self.load(f'{name}s', self.problem.rows, self.frame)}"

    def of_keys(self) -> Iterator[str]:
        yield f"keys = {self.load('k', self.problem.k, 'sd')}"
        yield f"values = {self.load('v', self.problem.v, 'se')}"

    def gradient(self, order: int) -> Iterator[str]:
        """Sets `p` to the weights, and `dx` to the gradient for the product that they come from."""
        yield from self.scores(*("queries", "keys")[::order])
        yield f"p = ct.exp2((x - top) * {_LOG2_E}) * inverse"
        left, right = ("pulls", "values")[::order]
        yield f"dx = p * (ct.mma({left}, ct.transpose({right}), {self.zeros(self.frame)}) - delta)"
        for kind, _, index in self.problem.changes:
            if kind.endswith("mask"):
                yield f"dx = ct.where(n{index}, {'dx, 0.0' if kind == 'mask' else '0.0, dx'})"
        yield from self.clipped("dx", "0.0")

    def scaled(self, name: str) -> str:
        scale = math.prod(number for kind, number, _ in self.problem.changes if kind == "scale")
        return f"ct.astype({name} * {_literal(float(scale))}, {self.half})"

    def queries(self) -> Iterator[str]:
        yield from self.of_queries()
        yield f"total = {self.zeros('td')}"
        yield self.loop()
        yield from _indented(self.of_keys())
        yield from _indented(self.gradient(1))
        yield f"    total = ct.mma(ct.astype(dx, {self.half}), keys, total)"
        yield self.store("dq", self.problem.q, self.scaled("total"))

    def keys(self) -> Iterator[str]:
        def step() -> Iterator[str]:
            yield from self.of_queries()
            yield from self.gradient(-1)
            yield from self.clipped("p", "0.0")
            yield f"for_values = ct.mma(ct.astype(p, {self.half}), pulls, for_values)"
            yield f"for_keys = ct.mma(ct.astype(dx, {self.half}), queries, for_keys)"

        yield from self.of_keys()
        yield f"for_keys = {self.zeros('sd')}"
        yield f"for_values = {self.zeros('se')}"
        sharing = [axis for axis in self.problem.q if axis not in self.problem.k + "t"]
        loops = [*(f"for {axis} in range({self.length(axis)}):" for axis in sharing), self.loop()]
        yield from ("    " * depth + loop for depth, loop in enumerate(loops))
        yield from _indented(step(), len(loops))
        yield self.store("dk", self.problem.k, self.scaled("for_keys"))
        yield self.store("dv", self.problem.v, f"ct.astype(for_values, {self.half})")


def _literal(number: float) -> str:
    return repr(number) if math.isfinite(number) else f'float("{number}")'
