"""A JAX function's ops without types, attributes and constants, and finding them in a program.

A skeleton says which values of the program may be the function's arguments. It proves nothing:
that takes the function traced at those values' types, and `sameness`.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..analysis import equivalence
from ..analysis.equivalence import Spread
from ..errors import Miss
from ..ir import kinds
from ..ir.handles import Op, Value
from ..ops import is_move

_MAX_STEPS = 10_000


class Place(NamedTuple):
    """Where a node is read: the value, and its layout in the elementwise graph around it."""

    spread: Spread
    frame: tuple[int, ...]

    @staticmethod
    def whole(value: Value) -> Place:
        return Place(Spread.whole(value), value.shape)

    def operand(self, value: Value) -> Place:
        op = self.spread.value.owner
        is_same_frame = op is not None and (equivalence.keeps_frame(op) or is_move(op))
        return Place(self.spread.operand(value), self.frame) if is_same_frame else self.whole(value)

    def without_glue(self) -> Place:
        return functools.reduce(Place.operand, chain(self.spread.value)[1:], self)


Places = dict["Node", tuple[Place, ...]]


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """An op, or with no name an argument. None among the operands is any constant expression."""

    name: str = ""
    operands: tuple[Node | None, ...] = ()


def is_glue(op: Op) -> bool:
    """Whether JAX writes it or not depending on shapes and dtypes."""
    if op.name == "stablehlo.reshape":
        return is_move(op)
    return op.name in (kinds.BROADCAST, "stablehlo.convert", equivalence.CONSTRAINT)


def chain(value: Value) -> list[Value]:
    """The value, and each that it is made from by glue alone."""
    found = [value]
    while (op := found[-1].owner) is not None and is_glue(op):
        found.append(op.operands[0])
    return found


@dataclasses.dataclass(frozen=True)
class Skeleton:
    """Two are equal if they have the same ops, and their arguments the same kinds."""

    text: str
    kinds: tuple[str, ...]
    last: str  # the op that gives the result, which may be glue
    root: Node | None = dataclasses.field(compare=False)
    arguments: tuple[Node, ...] = dataclasses.field(compare=False)
    unread: tuple[int, ...] = dataclasses.field(compare=False)

    @staticmethod
    def of(function: Op, kinds: tuple[str, ...]) -> Skeleton:
        *ops, end = function.blocks[0]
        arguments = tuple(Node() for _ in function.arguments)
        nodes: dict[Value, Node | None] = dict(zip(function.arguments, arguments, strict=True))
        numbers: dict[Node | None, int] = {node: i for i, node in enumerate(arguments)}
        lines, read = [], {None}
        for op in ops:
            operands = tuple(nodes[value] for value in equivalence.operands_of(op))
            node = operands[0] if is_glue(op) else None
            if not is_glue(op) and any(operands):
                node = Node(equivalence.name_of(op), operands)
                numbers[node] = len(numbers)
                lines.append(f"{node.name}{[numbers.get(operand) for operand in operands]}")
            read |= {*operands}  # type: ignore[arg-type]
            nodes |= dict.fromkeys(op.results, node)
        (result,) = end.operands
        unread = tuple(index for index, node in enumerate(arguments) if node not in read)
        last = result.owner.name if result.owner else ""
        return Skeleton(" ".join(lines), kinds, last, nodes[result], arguments, unread)

    def may_end_at(self, op: Op) -> bool:
        if not is_glue(op):
            return self.root is not None and self.root.name == equivalence.name_of(op)
        core = chain(op.result)[-1].owner
        names = ("", equivalence.name_of(core) if core else "")
        return op.name == self.last and self.root is not None and self.root.name in names


class Search:
    """`miss` is the furthest that a failed way of placing the skeleton got."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.miss = Miss("it is too intricate to compare with the pattern", -0.5)
        self._skeleton, self._steps = skeleton, itertools.count()

    def arguments(self, value: Value, root: Op) -> Iterator[list[tuple[Place, ...]]]:
        """For each way that it fits, where each argument is read."""
        for places in self._place(self._skeleton.root, Place.whole(value), root, {}):
            yield [places[node] for node in self._skeleton.arguments]

    def _place(self, node: Node | None, place: Place, under: Op, at: Places) -> Iterator[Places]:
        core = place.without_glue()
        op = (source := core.spread.value).owner
        if node is None:
            yield at
        elif next(self._steps) > _MAX_STEPS:
            return
        elif not node.name:
            yield at | {node: (*at.get(node, ()), place)}
        elif op is None or equivalence.name_of(op) != node.name:
            self._fail(node.name, equivalence.described(source), under, at)
        elif len(equivalence.operands_of(op)) != len(node.operands):
            self._fail(f"{len(node.operands)} operands", str(len(op.operands)), op, at)
        elif node in at:
            yield at
        else:
            for order in equivalence.orders(op):
                places = list(map(core.operand, order))
                yield from self._place_all(node.operands, places, op, at | {node: (place,)})

    def _place_all(
        self, nodes: Sequence[Node | None], places: Sequence[Place], op: Op, at: Places
    ) -> Iterator[Places]:
        if not nodes:
            yield at
            return
        for further in self._place(nodes[0], places[0], op, at):
            yield from self._place_all(nodes[1:], places[1:], op, further)

    def _fail(self, wanted: str, found: str, under: Op, at: Places) -> None:
        if (nearness := sum(bool(node.name) for node in at)) > self.miss.nearness:
            self.miss = Miss(equivalence.difference(wanted, found, under), nearness)
