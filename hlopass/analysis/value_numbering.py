"""Value numbering across regions and functions: which ops may compute the same thing.

Merging duplicates cannot reach a copy in a branch, a loop or a callee, or behind the barrier of a
checkpoint. What a loop carries or saves, and what a function or a branch takes or gives, is not
followed, so any two such values of one type count as equal. That pairs a backward scan with its
forward one.
"""

import collections
import dataclasses
from collections.abc import Hashable, Iterable

from ..ir import kinds, raw
from ..ir.handles import Op, Value
from ..ops import Barrier, Composite, DynamicSlice, DynamicUpdateSlice, Function, Loop, Marker
from . import equivalence

_RESHAPING = "stablehlo.reshape", kinds.BROADCAST
_SHAPES_ONLY = {*_RESHAPING, *kinds.named("stablehlo", "constant iota transpose")}


@dataclasses.dataclass(frozen=True)
class _Number:
    """Values are equal if their `sure` is, and may be if their `likely` is."""

    likely: int
    sure: int
    is_guess: bool = False  # it depends on something that could not be followed
    is_constant: bool = False


def twins(ops: Iterable[Op]) -> list[list[Op]]:
    """The classes of two or more ops, each after those that it reads.

    `ops` is the whole module, in order.
    """
    ops = [op for op in ops if op.parent is not None and op.parent.name in kinds.BLOCK_HOLDERS]
    numbering = _Numbering(ops)
    classes: dict[int, dict[Op, int]] = collections.defaultdict(dict)
    for op in ops:
        number = numbering.visit(op)
        if number is not None and not number.is_constant and op.name not in _SHAPES_ONLY:
            classes[number.likely][op] = number.sure
    return [[*own] for own in classes.values() if len(own) > 1 and _may_repeat(own)]


def _may_repeat(numbers: dict[Op, int]) -> bool:
    """Within one block, two values that a loop carries are as distinct as two arguments."""
    first = next(iter(numbers))
    return len({*numbers.values()}) < len(numbers) or not all(op.is_beside(first) for op in numbers)


class _Numbering:
    def __init__(self, ops: list[Op]) -> None:
        self._numbers: dict[Value, _Number] = {}
        self._known: dict[Hashable, int] = {}
        self._sliced: set[Value] = set()
        self._handed_on = {value for op in ops for value in self._hands_on(op)}

    def _hands_on(self, op: Op) -> Iterable[Value]:
        """What may come up again elsewhere as a value that cannot be followed."""
        if op.name == "func.call" or _ends_a_branch_or_callee(op):
            yield from op.operands
        elif isinstance(op, DynamicUpdateSlice):
            owner = op.operands[1].owner  # a scan gives what it saves a first axis of 1
            yield owner.operands[0] if owner and owner.name in _RESHAPING else op.operands[1]
        elif isinstance(op, Loop):
            yield from (v for c in op.carries if not c.is_invariant for v in (c.start, c.after))

    def visit(self, op: Op) -> _Number | None:
        """Numbers its results. Returns its own number, unless it only passes values on."""
        for carry in op.carries if isinstance(op, Loop) else ():
            for value in (carry.tested, carry.before, carry.result):
                is_kept = carry.is_invariant
                self._numbers[value] = self._of(carry.start) if is_kept else self._guess(value)
        is_idle = op.name == "stablehlo.convert" and op.operands[0].type == op.result.type
        if is_idle or isinstance(op, Barrier | Marker):
            self._numbers |= zip(op.results, map(self._of, op.operands), strict=True)
            return None
        if not op.results or op.name in kinds.BLOCK_HOLDERS:
            return None
        read = [self._of(value) for value in equivalence.operands_of(op)]
        is_guess = any(number.is_guess for number in read)
        is_sliced = isinstance(op, DynamicSlice) and is_guess
        if is_sliced or (op.name == "stablehlo.reshape" and op.operands[0] in self._sliced):
            self._sliced.update(op.results * is_sliced)
            self._numbers[op.result] = self._guess(op.result, self._keys(op, read)[1])
            return None
        likely, sure = self._keys(op, read)
        flags = is_guess, all(number.is_constant for number in read)
        for index, value in enumerate(op.results):
            number = _Number(self._index((likely, index)), self._index((sure, index)), *flags)
            is_lost = _is_opaque(op) or (value in self._handed_on and value.constant is None)
            self._numbers[value] = self._guess(value, (sure, index)) if is_lost else number
        return _Number(likely, sure, *flags)

    def _keys(self, op: Op, read: list[_Number]) -> tuple[int, int]:
        kind, order = self._index(kind_of(op)), sorted if op.name in kinds.COMMUTATIVE else list
        likely = self._index((kind, "likely", *order(number.likely for number in read)))
        return likely, self._index((kind, "sure", *order(number.sure for number in read)))

    def _of(self, value: Value) -> _Number:
        if value not in self._numbers:  # an argument, or what a branch gives
            is_lost = value in self._handed_on or value.owner is not None or _is_passed_in(value)
            own = self._index(value)
            self._numbers[value] = self._guess(value) if is_lost else _Number(own, own)
        return self._numbers[value]

    def _guess(self, value: Value, sure: Hashable = None) -> _Number:
        key = value if sure is None else sure
        return _Number(self._index(value.type), self._index(key), is_guess=True)

    def _index(self, key: Hashable) -> int:
        return self._known.setdefault(key, len(self._known))


def _is_opaque(op: Op) -> bool:
    return op.name == "func.call" or (isinstance(op, Composite) and op.is_kernel)


def _ends_a_branch_or_callee(op: Op) -> bool:
    holder = op.parent
    if holder is None or op.name not in ("stablehlo.return", "func.return"):
        return False
    is_callee = isinstance(holder, Function) and not holder.is_public
    return is_callee or holder.name in ("stablehlo.case", "stablehlo.if")


def _is_passed_in(argument: Value) -> bool:
    holder = argument._unwrap().owner.owner.operation
    return holder.name != "func.func" or not raw.is_public(holder)


def kind_of(op: Op) -> Hashable:
    """All about it but its operands."""
    behind = op._unwrap()
    names = sorted(set(behind.attributes) - equivalence.INCIDENTAL)
    attributes = (op if (found := raw.attribute(behind, n)) is None else found for n in names)
    body = (inner.name for inner in raw.walk(behind)[1:])
    return (
        equivalence.name_of(op),
        *names,
        *map(hash, attributes),
        *body,
        *(v.type for v in op.results),
    )
