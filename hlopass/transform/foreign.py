"""Ops of dialects that are not registered, which a pipeline passes through.

Without regions they need no care: whatever is unknown counts as having side effects. With regions,
no pass may look inside, and MLIR's own refuse the module, since they might be symbol tables.
"""

import contextlib
from collections.abc import Iterator

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func

from ..ir import raw
from . import inlining

_STAND_IN = "hlopass.foreign"


def ops(module: ir.Module) -> list[ir.Operation]:
    context = module.context
    every = raw.walk(module.operation) if context.allow_unregistered_dialects else []
    return [op for op in every if not context.is_registered_operation(op.name)]


@contextlib.contextmanager
def hidden(module: ir.Module) -> Iterator[None]:
    """Swaps each that has regions for one that has none, and reads and names all that it does."""
    holders = [op for op in ops(module) if len(op.regions)]
    inner = {raw.address(op) for holder in holders for op in raw.walk(holder)[1:]}
    vault = ir.Module.create()
    kept = [_put_away(op, vault) for op in holders if raw.address(op) not in inner]
    yield
    for stand_in in raw.walk(module.operation, {_STAND_IN}) if kept else ():
        function = raw.symbols(vault)[stand_in.attributes["kept_as"].value]
        _, results = inlining.paste(function, list(stand_in.operands), stand_in, relocate=None)
        for old, new in zip(stand_in.results, results, strict=True):
            old.replace_all_uses_with(new)
        stand_in.erase()


def _put_away(op: ir.Operation, vault: ir.Module) -> str:
    inside, name = raw.walk(op), f"kept_{len(vault.body.operations)}"
    blocks = [block for holder in inside for region in holder.regions for block in region]
    own = {*(v for o in inside for v in o.results), *(v for b in blocks for v in b.arguments)}
    read = list(dict.fromkeys(v for o in inside for v in o.operands if v not in own))
    types = [result.type for result in op.results]
    named = [ir.DictAttr.get(dict(o.attributes.items())) for o in inside]
    attributes = {"kept_as": ir.StringAttr.get(name), "names": ir.ArrayAttr.get(named)}
    stand_in = ir.Operation.create(
        _STAND_IN, types, read, attributes, loc=op.location, ip=ir.InsertionPoint(op)
    )
    for old, new in zip(op.results, stand_in.results, strict=True):
        old.replace_all_uses_with(new)

    signature = [value.type for value in read], types
    block = func.FuncOp(name, signature, ip=ir.InsertionPoint(vault.body)).add_entry_block()
    arguments = dict(zip(read, block.arguments, strict=True))
    for user in inside:
        for index, value in enumerate(user.operands):
            user.operands[index] = arguments.get(value, value)
    op.move_before(func.ReturnOp(list(op.results), ip=ir.InsertionPoint(block)))
    return name
