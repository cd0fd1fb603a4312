"""Which functions call which."""

import contextlib
import graphlib

from jax.extend.mlir import ir

from ..ir import locations, raw


def calls_by_function(module: ir.Module) -> dict[str, list[ir.Operation]]:
    return {name: raw.walk(op, {"func.call"}) for name, op in raw.symbols(module).items()}


def callees_first(calls: dict[str, list[ir.Operation]]) -> list[str]:
    """The functions, each after those it calls, less any that reach a recursion."""
    graph = {name: set(map(raw.callee_name, found)) for name, found in calls.items()}
    sorter = graphlib.TopologicalSorter(graph)
    with contextlib.suppress(graphlib.CycleError):  # it still yields all that no cycle blocks
        sorter.prepare()
    order: list[str] = []
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)
    return order


def locate_at_callers(module: ir.Module) -> None:
    """A library's function has no frame of the user's, so it is given that of its first call."""
    functions, calls, seen = raw.symbols(module), calls_by_function(module), set()
    for call in (call for name in reversed(callees_first(calls)) for call in calls[name]):
        place = locations.source_line(call)
        if place and not locations.is_library(place.file) and raw.callee_name(call) not in seen:
            seen.add(raw.callee_name(call))
            at = ir.Location.file(place.file, place.line, place.column, context=module.context)
            functions[raw.callee_name(call)].location = at
