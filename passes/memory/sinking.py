"""Brings large values and their readers into one block, where they can be tiled together."""

import contextlib
from collections.abc import Iterable

from jax.extend.mlir import ir

from hlopass import Declined, Op, Rewriter, Value
from hlopass.analysis import memory
from hlopass.analysis.memory import Block
from hlopass.ir.kinds import CONTROL_FLOW
from hlopass.ops import Composite, Loop
from hlopass.transform import tiling

from .picks import is_pick


def _is_large(value: Value, budget: int) -> bool:
    return memory.size_of(value) * 16 > budget


def open_calls(block: Block, budget: int, rw: Rewriter) -> bool:
    """Inlines those that take or give a large value. In an exported module, ops such as
    `top_k` are composites. Returns whether there were any."""
    pending, changed = list(block), False
    while pending:
        op = pending.pop()
        if op.name not in ("func.call", "stablehlo.composite") or op.frontend_attributes:
            continue
        if not any(_is_large(value, budget) for value in (*op.operands, *op.results)):
            continue
        with contextlib.suppress(Declined):
            pending += rw.inline(op) if not isinstance(op, Composite) else [_uncomposed(op, rw)]
            changed = True
    return changed


def _uncomposed(op: Composite, rw: Rewriter) -> Op:
    name, attributes = op.stands_for, op.settings
    if not name.startswith("chlo."):
        name, attributes = (
            "func.call",
            {"callee": ir.FlatSymbolRefAttr.get(op.decomposition)},
        )
    with rw.at(op):
        plain = rw.create(name, op.operands, op.results, attributes)
        rw.replace(op, plain.results)
    return plain


def recompute_in_regions(block: Block, budget: int, rw: Rewriter) -> dict[Op, Op]:
    """Has each loop and branch compute the large values that it reads from outside, such as the
    kernel of Sinkhorn's iteration. Returns the original of each new op."""
    places, originals = {op: place for place, op in enumerate(block)}, dict[Op, Op]()

    def is_recomputed(value: Value) -> bool:
        op = value.owner
        return (
            op is not None
            and op in places
            and _is_large(value, budget)
            and bool(tiling.factors(op))
        )

    def cone_of(readers: Iterable[Op]) -> list[Op]:
        cone, pending = set[Op](), [value for op in readers for value in memory.reads(op)]
        while pending:
            if is_recomputed(value := pending.pop()) and value.owner and value.owner not in cone:
                cone.add(value.owner)
                pending += value.owner.operands
        return sorted(cone, key=places.__getitem__)

    for op in block:
        cone = cone_of([op]) if op.is_alive and op.name in CONTROL_FLOW else []
        if cone and not _may_meet_own_pick(cone, op, budget):
            holder = rw.capture_invariants(op) if isinstance(op, Loop) else op
            for inner in holder.blocks:
                originals |= _copy_into(inner, cone_of(inner), rw)
    return originals


def _may_meet_own_pick(cone: list[Op], holder: Op, budget: int) -> bool:
    """A copy could differ in the last bit, and not equal the maximum that was taken outside."""
    floats = (v for op in cone for v in op.results if v.is_inexact)
    compared = (op.operands[0] for op in holder.walk() if op.name == "stablehlo.compare")
    return any(is_pick(user) for value in floats for user in value.users) and any(
        _is_large(value, budget) and value.dtype.kind not in "iub" for value in compared
    )


def _copy_into(block: Block, ops: list[Op], rw: Rewriter) -> dict[Op, Op]:
    copies: dict[Value, Value] = {}
    originals = {}
    with rw.at(block[0]):
        for op in ops:
            operands = [copies.get(value, value) for value in op.operands]
            originals[copy := rw.copy(op, operands, op.results)] = op
            copies |= zip(op.results, copy.results, strict=True)
        rw.substitute(block, copies)
    return originals
