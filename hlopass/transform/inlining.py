"""The inliner. MLIR's own does nothing to `func.call` in jaxlib."""

import collections
from collections.abc import Callable, Sequence

from jax.extend.mlir import ir

from ..analysis.call_graph import callees_first, calls_by_function
from ..ir import locations, raw

# A function with several callers is copied into them up to this many ops. JAX's helpers
# (`where`, `softplus`, `var`) are below it, and the module grows at most linearly.
MAX_SHARED_OPS = 64

Relocate = Callable[[ir.Location], ir.Location]


def obstacle(call: ir.Operation, callee: ir.Operation | None) -> str | None:
    """Why a call must stay a call, if it must. Frontend attributes are the caller's to judge."""
    if callee is None or raw.body(callee) is None:
        return "its callee has no body here"
    inlineable = raw.frontend_attributes(call).get("inlineable")
    if "no_inline" in callee.attributes or "no_inline" in call.attributes or inlineable:
        return "it is marked as not to be inlined"
    extra = set(call.attributes) - {"callee", raw.FRONTEND_ATTRIBUTES}
    for name in ("arg_attrs", "res_attrs"):
        for entries in callee.attributes.get(name) or ():
            extra.update(entry.name for entry in entries if not entry.name.startswith("jax."))
    return f"it carries {', '.join(sorted(extra))}" if extra else None


def paste(
    function: ir.Operation,
    arguments: Sequence[ir.Value],
    before: ir.Operation,
    relocate: Relocate | None,
) -> tuple[list[ir.Operation], list[ir.Value]]:
    """Copies a function's body in front of an op. Returns the new ops and the returned values."""
    copy = function.clone(ip=False).operation
    block = copy.regions[0].blocks[0]
    for parameter, argument in zip(block.arguments, arguments, strict=True):
        parameter.replace_all_uses_with(argument)
    if relocate is not None:
        for op in raw.walk(copy)[1:]:
            op.location = relocate(op.location)
    return _move_body(block, before)


def _move_body(block: ir.Block, before: ir.Operation) -> tuple[list[ir.Operation], list[ir.Value]]:
    *ops, terminator = raw.children(block)
    for op in ops:
        op.move_before(before)
    results = list(terminator.operands)
    terminator.erase()
    return ops, results


def _replace_results(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)


def inline(call: ir.Operation, callee: ir.Operation) -> list[ir.Operation]:
    """Puts the callee's ops in the call's place. The call is left unused, for the caller."""
    site = call.location
    ops, results = paste(callee, list(call.operands), call, lambda at: locations.inlined(at, site))
    _replace_results(call, results)
    return ops


def inherit(ops: Sequence[ir.Operation], entries: dict[str, ir.Attribute]) -> None:
    """Gives each op the frontend attributes that it does not set itself. JAX skips constants."""
    for op in ops if entries else ():
        if op.name != "stablehlo.constant":
            raw.set_frontend_attributes(op, entries | raw.frontend_attributes(op))


def _unwrap_sole_branches(module: ir.Module) -> None:
    """`lax.platform_dependent` leaves a `case` with one branch, as in JAX 0.10's `diagonal`."""
    for case in reversed(raw.walk(module.operation, {"stablehlo.case"})):
        if len(case.regions) == 1 and not len(case.attributes):
            _replace_results(case, _move_body(case.regions[0].blocks[0], case)[1])
            case.erase()


def expose(module: ir.Module, max_shared_ops: float = MAX_SHARED_OPS) -> None:
    """Inlines the plain calls of small functions and of those called once, so that rules can
    match across them. A mark for a stream passes to the ops."""
    _unwrap_sole_branches(module)
    functions = raw.symbols(module)
    calls = calls_by_function(module)
    uses = collections.Counter(raw.callee_name(call) for found in calls.values() for call in found)
    sizes: dict[str, int] = {}
    inlined = set()
    for name in callees_first(calls):
        for call in calls[name]:
            target = raw.callee_name(call)
            callee = functions[target]
            if target not in sizes:
                sizes[target] = len(raw.walk(callee))
            if uses[target] > 1 and sizes[target] > max_shared_ops:
                continue
            marks = raw.frontend_attributes(call)
            if marks.keys() <= {raw.STREAM_ANNOTATION} and not obstacle(call, callee):
                inherit(inline(call, callee), marks)
                call.erase()
                inlined.add(target)
    raw.erase_unreferenced(module, inlined)
