"""Merging ops that compute the same value, as XLA is going to."""

from jax.extend.mlir import ir

from ..ir import raw
from ..ir.kinds import CONTROL_FLOW

_DEPTH = "hlopass.depth"


def merge_duplicates(module: ir.Module) -> None:
    """MLIR's `cse`, except that an op in a region is never swapped for its twin outside: XLA would
    then have to store a constant that it can now fuse. Marking each with its depth prevents that.

    Unused ops go first. JAX leaves some, as in `abs` of a complex array, and they count as readers.
    """
    for op in (nested := _nested(module)):
        depth = sum(1 for _ in raw.ancestors(op))
        op.attributes[_DEPTH] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), depth)
    raw.run_native(module, "trivial-dce,cse")
    for op in _nested(module) if nested else ():  # afresh, since cse has erased some
        del op.attributes[_DEPTH]


def _nested(module: ir.Module) -> list[ir.Operation]:
    """The ops in regions that could have a twin outside. A reducer reads nothing from there."""
    found: dict[int, ir.Operation] = {}
    for op in raw.walk(module.operation, {"stablehlo.constant", *CONTROL_FLOW}):
        if op.name in CONTROL_FLOW:
            found |= {raw.address(inner): inner for inner in raw.walk(op)[1:]}
        elif op.parent.name != "func.func":
            found[raw.address(op)] = op
    return list(found.values())
