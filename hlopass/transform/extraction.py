"""Copies the ops around one op into a module of their own, to run them apart from the rest."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func

from ..ir import raw
from . import outlining

Neighbours = Callable[[ir.Operation], Iterable[ir.Operation]]

_SYMBOL_ATTRIBUTES = ("callee", "decomposition")


@dataclasses.dataclass(frozen=True)
class Extract:
    module: ir.Module
    site: int  # the op's position in the block of `main`
    inputs: list[ir.Value]  # what the arguments stand for, in the original module


def producers(op: ir.Operation) -> Iterator[ir.Operation]:
    return filter(None, map(raw.defining_op, outlining.reads(op)))


def users(op: ir.Operation) -> Iterator[ir.Operation]:
    return (use.owner.operation for result in op.results for use in result.uses)


def extract(module: ir.Module, site: ir.Operation, neighbours: Neighbours, most: int) -> Extract:
    """Takes up to `most` ops of the site's block, the nearest first.

    What they read becomes an argument, and what others read of them a result. Splat constants
    stay constants, because rules and XLA look at them.
    """
    block = site.block
    chosen, pending = {raw.address(site): site}, collections.deque([site])
    while pending:
        for other in neighbours(pending.popleft()):
            is_eligible = other.block == block and not other.has_trait(ir.IsTerminatorTrait)
            is_splat = len(other.results) == 1 and outlining.is_splat_value(other.result)
            if is_eligible and not is_splat and len(chosen) < most:
                pending += [other] * (raw.address(other) not in chosen)
                chosen[raw.address(other)] = other
    ops = [op for op in raw.children(block) if raw.address(op) in chosen]
    read, outputs = outlining.boundary(ops)
    inputs = [value for value in read if not outlining.is_splat_value(value)]
    outputs = outputs or list(site.results)

    copy = ir.Module.create()
    signature = [value.type for value in inputs], [value.type for value in outputs]
    entry = func.FuncOp("main", signature, ip=ir.InsertionPoint(copy.body)).add_entry_block()
    end = func.ReturnOp([], ip=ir.InsertionPoint(entry)).operation
    local = dict(zip(inputs, entry.arguments, strict=True))
    local |= {value: outlining.copy_splat(value, end) for value in read if value not in local}
    for op in ops:
        twin = op.clone(ir.InsertionPoint(end)).operation
        outlining.redirect(twin, local)
        local |= dict(zip(op.results, twin.results, strict=True))
    func.ReturnOp([local[value] for value in outputs], ip=ir.InsertionPoint(end))
    end.erase()

    _copy_symbols(module, copy)
    position = len(entry.operations) - 1 - len(ops) + ops.index(site)
    return Extract(copy, position, inputs)


def _copy_symbols(source: ir.Module, copy: ir.Module) -> None:
    symbols, seen = raw.symbols(source), {"main"}
    pending = raw.children(copy.body)
    while pending:
        for op in raw.walk(pending.pop()):
            names = [op.attributes[key].value for key in _SYMBOL_ATTRIBUTES if key in op.attributes]
            if op.name.startswith("sdy.") or "sdy.sharding" in op.attributes:
                names += [name for name, symbol in symbols.items() if symbol.name == "sdy.mesh"]
            for name in names:
                if name in symbols and name not in seen:
                    seen.add(name)
                    pending.append(symbols[name].clone(ir.InsertionPoint(copy.body)).operation)
