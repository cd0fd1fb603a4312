"""An expression that is written more than once, in places where the copies cannot be merged.

Programs rely on such copies being equal: a `custom_vjp` looks for the minimum that its forward pass
found. With their inputs and results stored, the copies are the same ops in the same surroundings,
so that rules and XLA treat them alike.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from hlopass import Op, Rewriter, Value
from hlopass.analysis import value_numbering
from hlopass.analysis.connected import components
from hlopass.cpu import fusion
from hlopass.ir.kinds import CONTROL_FLOW, ELEMENTWISE, named
from hlopass.ops import (
    Barrier,
    Broadcast,
    Loop,
    Marker,
    Reduce,
    Reshape,
    Rounded,
    Stored,
    Transpose,
    Window,
)
from hlopass.transform.arrays import filled

from . import pinning

_VIEWS = Broadcast | Reshape | Transpose | Rounded
_JOINING = fusion.FUSIBLE | Reduce.names | Window.names
_SUMMING = named("stablehlo", "convolution dot_general select_and_scatter")


@dataclasses.dataclass(frozen=True)
class Group:
    """Classes of twins that XLA may fuse with one another."""

    classes: Sequence[Sequence[Op]]
    inputs: Sequence[Value]
    outputs: Sequence[Value]  # in every copy, those that anything else reads in any copy

    @property
    def ops(self) -> list[Op]:
        return [op for own in self.classes for op in own]

    def isolate(self, rw: Rewriter) -> list[Value]:
        """Returns the values on either side of each store."""
        for op in (op for op in self.ops if op.is_alive):
            _sink_constants(op, rw)
        sides = []
        for value in (v for v in (*self.inputs, *self.outputs) if v.is_alive and v.users):
            if not all(isinstance(user, Stored) for user in value.users):
                rw.redirect(value, functools.partial(pinning.store, rw=rw))
            sides += [value, *(user.results[-1] for user in value.users)]
        return sides


def groups(rw: Rewriter, is_merged: bool = True, ops: Sequence[Op] | None = None) -> list[Group]:
    """Those in which anything rounds, among `ops` or else in the whole module. `is_merged` is
    whether no block has duplicates."""
    if is_merged and not rw.ops(*CONTROL_FLOW, "func.call", Barrier, Marker):
        return []
    ops = rw.ops() if ops is None else ops
    classes = [own for own in value_numbering.twins(ops) if _is_plain(own[0])]
    class_of = {op: index for index, own in enumerate(classes) for op in own}
    links, loose = list[tuple[int, int]](), set[int]()
    for index, own in enumerate(classes):
        joined = {class_of[v.owner] for op in own for v in _sources(op) if _joins(v, op, class_of)}  # type: ignore[index]
        if rounds(own[0]) or not loose.isdisjoint(joined):
            loose.add(index)
        links += ((other, index) for other in joined)
    return [
        _group([classes[i] for i in own], [classes[i] for i in own if i in loose])
        for own in components(range(len(classes)), links)
        if not loose.isdisjoint(own)
    ]


def _group(classes: list[list[Op]], loose: list[list[Op]]) -> Group:
    inside = {op: None for own in classes for op in own}
    read = (v for op in inside for v in _sources(op) if not _joins(v, op, inside))
    inputs = [
        value
        for value in dict.fromkeys(read)
        if (op := value.owner) is not None and op.name in _JOINING | _SUMMING and op not in inside
        if value.is_inexact and not fusion.is_constant(value)
    ]

    def leaves(op: Op, value: Value) -> bool:
        return any(
            user not in inside or not _joins(value, user, inside) for user in _readers(value)
        )

    outputs = [
        op.results[index]
        for own in loose
        for index in range(len(own[0].results))
        if any(leaves(op, op.results[index]) for op in own)
        for op in own
    ]
    return Group(classes, inputs, outputs)


def _sink_constants(op: Op, rw: Rewriter) -> None:
    """JAX may hoist a constant out of one loop and not another. LLVM vectorizes a sum, and so
    orders its terms, by what it can see."""
    for carry in op.parent.carries if isinstance(op.parent, Loop) else ():
        start = carry.start
        if carry.is_invariant and carry.before in op.operands and start.constant is not None:
            with rw.at(op):
                own = rw.emit(filled, shape=start.shape, number=start.constant, dtype=start.dtype)
                rw.substitute([op], {carry.before: own})


def _is_plain(op: Op) -> bool:
    is_known = op.name in _JOINING | _SUMMING
    return is_known and all(v.is_static and v.has_dtype for v in (*op.operands, *op.results))


def _joins(value: Value, reader: Op, twins: dict[Op, int] | dict[Op, None]) -> bool:
    op = value.owner
    return (
        op in twins
        and op is not None
        and {op.name, reader.name} <= _JOINING
        and op.is_beside(reader)
    )


def rounds(op: Op) -> bool:
    """Whether its bits could depend on what is around it, or on a rule."""
    if not any(value.is_inexact for value in op.results):
        return False
    if isinstance(op, Reduce | Window):
        return op.rounds
    if op.name in fusion.SUMS and fusion.is_wide(op.result):
        return fusion.has_constant(op)  # XLA gathers the constants of a chain of them
    if op.name == "stablehlo.convert":
        return fusion.rounds_loosely(op.result)
    return op.name in _SUMMING or op.name in ELEMENTWISE - fusion.EXACT


def _sources(op: Op) -> Iterator[Value]:
    for value in op.operands:
        while isinstance(owner := value.owner, _VIEWS):
            value = owner.operands[0]
        yield value


def _readers(value: Value) -> Iterator[Op]:
    for user in value.users:
        yield from _readers(user.result) if isinstance(user, _VIEWS) else [user]
