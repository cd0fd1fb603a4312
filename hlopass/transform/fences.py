"""Barriers around a cuTile launch, without which XLA:GPU makes it unsafe.

XLA fuses slices and updates into any custom call. A kernel then writes over rows that its other
blocks still read, or gets a pointer without the alignment that its cubin was promised. A barrier on
each operand and result stops both, and is still there after an export.
"""

from jax.extend.mlir import ir

from ..ir import raw
from ..ir.kinds import BARRIER
from . import inlining

LAUNCH = "cutile_launch"


def launches(module: ir.Module) -> list[ir.Operation]:
    calls = raw.walk(module.operation, {"stablehlo.custom_call"})
    return [call for call in calls if call.attributes["call_target_name"].value == LAUNCH]


def add_missing(module: ir.Module) -> list[ir.Operation]:
    """For the launches that came with the program, or were built by hand. Returns those."""
    return [launch for launch in launches(module) if _fence(launch)]


def _fence(launch: ir.Operation) -> bool:
    added = []
    for index, value in enumerate(launch.operands):
        if (owner := raw.defining_op(value)) is None or owner.name != BARRIER:
            added.append(_barrier(value, launch))
            launch.operands[index] = added[-1].result
    for value in launch.results:
        if any(use.owner.operation.name != BARRIER for use in value.uses):
            added.append(barrier := _barrier(value, launch))
            barrier.move_after(launch)
            value.replace_all_uses_except(barrier.result, barrier)
    inlining.inherit(added, raw.frontend_attributes(launch))
    return bool(added)


def _barrier(value: ir.Value, launch: ir.Operation) -> ir.Operation:
    place = ir.InsertionPoint(launch)
    return ir.Operation.create(
        BARRIER, [value.type], [value], loc=launch.location, ip=place
    ).operation
