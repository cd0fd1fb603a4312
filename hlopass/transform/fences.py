"""Barriers around a cuTile launch, without which XLA:GPU makes it unsafe.

XLA fuses slices and updates into any custom call. A kernel then writes over rows that its other
blocks still read, or gets a pointer without the alignment that its cubin was promised. A barrier on
each operand and result stops both, and is still there after an export.

XLA cannot compile a barrier in a stream's region from JAX 0.12.1. There a launch goes without those
that are idle, because nothing near it could be fused. For the others the region's edge stands in.
"""

from jax.extend.mlir import ir

from ..ir import kinds, raw
from ..ir.kinds import BARRIER
from . import inlining

LAUNCH = "cutile_launch"

# What XLA fuses, what it can turn into such an op, and what hides one.
_FUSED = kinds.named("func", "call") | kinds.named(
    "stablehlo",
    "case composite concatenate dynamic_slice dynamic_update_slice gather get_tuple_element if pad "
    "scatter slice tuple while",
)
# XLA may simplify these away, like an elementwise op of one array.
_VIEWS = {BARRIER, "sdy.sharding_constraint"} | kinds.named(
    "stablehlo", "bitcast_convert broadcast_in_dim reduce reshape reverse transpose"
)


def launches(module: ir.Module) -> list[ir.Operation]:
    return list(filter(_is_launch, raw.walk(module.operation, {"stablehlo.custom_call"})))


def add_missing(module: ir.Module) -> list[ir.Operation]:
    """For the launches that came with the program, or were built by hand. Returns those."""
    found = launches(module)
    on_streams = _in_regions(module) if found else set()
    return [launch for launch in found if _fence(launch, raw.address(launch) in on_streams)]


def is_idle(op: ir.Operation) -> bool:
    """Whether it is the barrier of a launch that would be safe without it."""
    if op.name != BARRIER or len(op.results) != 1:
        return False
    follows = _is_launch(raw.defining_op(op.operands[0]))
    readers = [use.owner.operation for use in op.result.uses]
    if follows:
        return not _may_be_updated(op.result)
    return bool(readers) and all(map(_is_launch, readers)) and not _may_be_slice(op.result)


def _is_launch(op: ir.Operation | None) -> bool:
    is_call = op is not None and op.name == "stablehlo.custom_call"
    return is_call and op.attributes["call_target_name"].value == LAUNCH  # type: ignore[union-attr]


def _in_regions(module: ir.Module) -> set[int]:
    functions, found = raw.symbols(module), set[int]()
    calls = raw.walk(module.operation, {"func.call"})
    pending = [call for call in calls if raw.STREAM_ANNOTATION in raw.frontend_attributes(call)]
    while pending:
        if raw.address(callee := functions[raw.callee_name(pending.pop())]) not in found:
            found.update(map(raw.address, raw.walk(callee)))
            pending += raw.walk(callee, {"func.call"})
    return found


def _may_be_slice(value: ir.Value) -> bool:
    while (op := raw.defining_op(value)) is not None:
        if (source := _viewed(op)) is None:
            return op.name in _FUSED
        value = source
    return not _is_kept_apart(value.owner.owner.operation)


def _may_be_updated(value: ir.Value) -> bool:
    pending = [value]
    while pending:
        for op in (use.owner.operation for use in pending.pop().uses):
            if op.name in _FUSED or (op.name.endswith(".return") and not _is_kept_apart(op.parent)):
                return True
            pending += op.results if _viewed(op) is not None else ()
    return False


def _viewed(op: ir.Operation) -> ir.Value | None:
    """The one array that the op's result could come down to."""
    if op.name in _VIEWS:
        return op.operands[0]
    arrays = [x for x in op.operands if not _is_constant(x)] if op.name in kinds.ELEMENTWISE else []
    return arrays[0] if len(arrays) == 1 else None


def _is_constant(value: ir.Value) -> bool:
    op = raw.defining_op(value)
    while op is not None and op.name in _VIEWS:
        op = raw.defining_op(op.operands[0])
    return op is not None and op.name == "stablehlo.constant"


def _is_kept_apart(holder: ir.Operation) -> bool:
    """Whether XLA never sees across the arguments and results of a function."""
    is_function = holder.name == "func.func"
    return is_function and (raw.is_public(holder) or "no_inline" in holder.attributes)


def _fence(launch: ir.Operation, is_on_stream: bool) -> bool:
    added = []
    for index, value in enumerate(launch.operands):
        is_bare = (owner := raw.defining_op(value)) is None or owner.name != BARRIER
        if is_bare and (not is_on_stream or _may_be_slice(value)):
            added.append(_barrier(value, launch))
            launch.operands[index] = added[-1].result
    for value in launch.results:
        is_bare = any(use.owner.operation.name != BARRIER for use in value.uses)
        if is_bare and (not is_on_stream or _may_be_updated(value)):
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
