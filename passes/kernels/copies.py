"""Expressions that the program writes twice. The copies go in kernels together, or none does.

A later pass cannot see into a kernel. So if a copy that rounds stays with XLA, all the copies that
it is computed from stay too, and that pass still finds it and keeps it equal.
"""

from collections.abc import Iterator, Sequence

from hlopass import Op, Rewriter, Value
from hlopass.analysis import value_numbering
from hlopass.cpu import fusion, kernels
from hlopass.ops import Barrier, Convolution, CustomCall, Loop, Marker

from ..common import twins


class Copies:
    def __init__(self, ops: Sequence[Op], rw: Rewriter) -> None:
        has_copies = rw.ops(CustomCall) or twins.groups(rw, ops=ops)
        self.classes = value_numbering.twins(ops) if has_copies else []
        self.names = {op: own[0] for own in self.classes for op in own}

    def without_strays(self, held: set[Op]) -> set[Op]:
        left = set[Op]()
        for own in reversed(self.classes):
            first = own[0]
            is_whole = held.issuperset(own) and not kernels.is_ordered_by_context(first)
            if first in left or (not is_whole and rounds(first)):
                left |= {first, *(source for op in own for source in self._sources(op))}
        return {op for op in held if self.names.get(op) not in left}

    def links(self) -> Iterator[tuple[Op, Op]]:
        """From the name of each class to those of the classes that it reads."""
        return ((name, source) for op, name in self.names.items() for source in self._sources(op))

    def _sources(self, op: Op) -> Iterator[Op]:
        pending, seen = list(op.operands), set[Value]()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            if (owner := value.owner) in self.names:
                yield self.names[owner]  # type: ignore[index]
            elif owner is None:
                pending += _starts(value, op)
            elif (
                isinstance(owner, Barrier | Marker) or kernels.is_trivial(owner) or _is_idle(owner)
            ):
                pending += owner.operands


def rounds(op: Op) -> bool:
    is_known = all(value.is_static and value.has_dtype for value in (*op.operands, *op.results))
    return is_known and (fusion.may_round(op) or isinstance(op, Convolution))


def _is_idle(op: Op) -> bool:
    return op.name == "stablehlo.convert" and op.operands[0].type == op.result.type


def _starts(argument: Value, reader: Op | None) -> Iterator[Value]:
    """What a loop around the reader was given for it, if that does not change."""
    while reader is not None:
        carries = reader.carries if isinstance(reader, Loop) else ()
        yield from (c.start for c in carries if c.is_invariant and argument in (c.before, c.tested))
        reader = reader.parent
