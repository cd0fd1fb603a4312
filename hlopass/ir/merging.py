"""Merging ops that compute the same value, as XLA is going to."""

from jax.extend.mlir import ir

from . import raw

_DEPTH = "hlopass.depth"


def merge_duplicates(module: ir.Module) -> None:
    """MLIR's `cse`, except that an op in a region is never swapped for its twin outside: XLA would
    then have to store a constant that it can now fuse. Marking each with its depth prevents that.
    """
    pending = [(op, 0) for op in raw.children(module.body)]
    while pending:
        holder, depth = pending.pop()
        mark = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), depth)
        for op in (op for region in holder.regions for block in region for op in block):
            if depth:
                op.attributes[_DEPTH] = mark
            if len(op.regions):
                pending.append((op, depth + 1))
    raw.run_native(module, "cse")
    for function in raw.children(module.body):
        for outer in (op for region in function.regions for block in region for op in block):
            for op in raw.walk(outer.operation)[1:] if len(outer.regions) else ():
                del op.attributes[_DEPTH]
