"""Values that must have the same bits each time that they are computed.

The last bits of a product depend on the shape of its tile, and those of an elementwise op on what
it fuses with. So what is computed in two sweeps is cut into tiles of one shape, and stored apart
from its readers. Cutting it along two axes is ruled out where it meets values picked from it: the
gradient of `min` looks for `d == d.min()`.
"""

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence

from hlopass import Op
from hlopass.cpu import fusion
from hlopass.ir.kinds import named
from hlopass.ops import is_move

_PICKING = {"chlo.top_k"} | named(
    "stablehlo", "dynamic_slice gather reduce reduce_window scatter slice sort"
)


def is_pick(op: Op) -> bool:
    """Whether it gives floats that are elements of its operand, as a maximum or a gather does."""
    if op.name not in _PICKING or not op.results[0].users:
        return False
    return op.results[0].is_inexact and fusion.may_select(op)


def fragile(reads: Mapping[Op, Sequence[Op]], virtual: Collection[Op]) -> set[Op]:
    """The ops upstream of picks from virtual values, if a pick meets such a value or another pick.
    `reads` has each op of the block in order, with those that it reads."""
    derived = set(virtual)
    for op, own in reads.items():
        if not derived.isdisjoint(own):
            derived.add(op)
    picks = {op for op in derived if not derived.isdisjoint(reads[op]) and is_pick(op)}
    picked, is_compared = set(picks), False
    for op, own in reads.items():
        if not picked.isdisjoint(own):
            picked.add(op)
            sides = {owner for owner in own if owner in derived}
            is_compared |= op.name == "stablehlo.compare" and len(sides) == 2
    comes_back = any(op in picked and op not in virtual for op in _upstream(virtual, reads))
    return _upstream(picks, reads) if comes_back or is_compared else set()


def _upstream(ops: Iterable[Op], reads: Mapping[Op, Sequence[Op]]) -> set[Op]:
    found, pending = set[Op](), list(ops)
    while pending:
        new = set(reads.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def is_rounded(op: Op) -> bool:
    """Whether two computations of it could differ."""
    is_float = any(v.is_inexact for v in op.results)
    return is_float and bool(op.operands) and not is_move(op)


def settled(computed: Iterable[Op]) -> set[Op]:
    """Of the ops that are computed more than once, those to keep from fusing onwards."""
    repeated = {op for op, count in collections.Counter(computed).items() if count > 1}
    found = set()
    for op in repeated:
        if not all(value.is_read_only_by(repeated) for value in op.results):
            while is_move(op) and (source := op.operands[0].owner) in repeated:
                op = source
            found.add(op)
    return set(filter(is_rounded, found))
