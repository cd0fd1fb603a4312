"""Where the partitioner still has work to do."""

import functools
import math
import re

from jax.extend.mlir import ir

from ..ir import raw
from . import call_graph

ATTRIBUTES = ("sdy.sharding", "mhlo.sharding")

_MESH_AXIS = re.compile(r'("(?:\\.|[^"\\])*")=(\d+)')
_MESH_SYMBOL = re.compile(r"<@([\w$.-]+)")


class Partitioning:
    """Shardings propagate inside XLA, after us. So on several devices any value may end up
    sharded along any axis, unless it is inside a `shard_map` over the whole mesh."""

    def __init__(self, module: ir.Module, symbols: dict[str, ir.Operation]) -> None:
        self._module = module
        self._symbols = symbols

    def devices(self, op: ir.Operation) -> int:
        """Over how many devices the values around `op` may be spread."""
        if self.total == 1:
            return 1
        return max(1, self.total // self._manual_devices(op, self._manual_at_calls))

    @functools.cached_property
    def total(self) -> int:
        declared = self._module.operation.attributes.get(raw.NUM_PARTITIONS)
        meshes = [op for op in self._symbols.values() if op.name == "sdy.mesh"]
        sizes = [math.prod(_axes(str(mesh.attributes["mesh"])).values()) for mesh in meshes]
        return max(getattr(declared, "value", 1), *sizes, 1)

    def _manual_devices(self, op: ir.Operation, at_calls: dict[str, int]) -> int:
        count = 1
        for holder in raw.ancestors(op):
            if holder.name == "sdy.manual_computation":
                count *= self._manual_size(holder)
            elif holder.name == "func.func":
                count *= at_calls.get(raw.symbol_name(holder), 1)
        return count

    def _manual_size(self, op: ir.Operation) -> int:
        text = f"{op.attributes['in_shardings']} {op.attributes['out_shardings']}"
        if (named := _MESH_SYMBOL.search(text)) and named[1] in self._symbols:
            text = str(self._symbols[named[1]].attributes["mesh"])
        manual = str(op.attributes["manual_axes"])
        return math.prod(size for axis, size in _axes(text).items() if axis in manual)

    @functools.cached_property
    def _manual_at_calls(self) -> dict[str, int]:
        """A function is as manual as the least manual of its calls."""
        found: dict[str, int] = {}
        calls = call_graph.calls_by_function(self._module)
        for name in reversed(call_graph.callees_first(calls)):
            for call in calls[name]:
                here, callee = self._manual_devices(call, found), raw.callee_name(call)
                found[callee] = min(here, found.get(callee, here))
        return found


def _axes(text: str) -> dict[str, int]:
    return {axis: int(size) for axis, size in _MESH_AXIS.findall(text)}
