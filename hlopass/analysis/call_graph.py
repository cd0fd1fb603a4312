"""Which functions call which."""

import contextlib
import graphlib

from jax.extend.mlir import ir

from ..ir import raw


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
