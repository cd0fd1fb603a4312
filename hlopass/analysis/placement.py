"""Where an op will run, through calls too: on the host, inside control flow, or in a reducer."""

import re
from collections.abc import Callable

from jax.extend.mlir import ir

from ..ir import kinds, raw
from . import call_graph, propagation

DONATED = re.compile("aliasing_output|buffer_donor")

_COMPUTE_TYPE = "_xla_compute_type"
_ON_SCALARS = kinds.named(
    "stablehlo",
    "all_reduce map reduce reduce_scatter reduce_window scatter select_and_scatter sort",
)

Test = Callable[[ir.Operation], bool]


class Placement:
    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._functions: dict[Test, set[str]] = {}

    def is_on_host(self, op: ir.Operation) -> bool:
        return self._is_under(op, _is_for_host)

    def is_nested(self, op: ir.Operation) -> bool:
        return self._is_under(op, _is_control_flow)

    def holds_scalar_code(self, op: ir.Operation) -> bool:
        """Whether what is inside the op is a part of a reducer, a comparator or the like."""
        return self._is_under(op, _works_on_scalars)

    def may_be_nested(self, op: ir.Operation) -> bool:
        boundary = self._module.operation.attributes.get(propagation.BOUNDARY)
        return isinstance(boundary, ir.UnitAttr) or self.is_nested(op)

    def is_recycled(self, value: ir.Value) -> bool:
        if raw.defining_op(value) is not None:
            return False
        holder, index = value.owner.owner.operation, ir.BlockArgument(value).arg_number
        if holder.name == propagation.MANUAL:
            return self.is_recycled(holder.operands[index])
        if holder.name == "stablehlo.while":
            return [*raw.children(value.owner)[-1].operands][index : index + 1] != [value]
        boundary = self._module.operation.attributes.get(propagation.BOUNDARY)
        is_cut_out = (
            isinstance(boundary, ir.DictAttr) and "arg_attrs" in boundary and raw.is_public(holder)
        )
        notes = boundary["arg_attrs"] if is_cut_out else holder.attributes.get("arg_attrs")
        return notes is not None and bool(DONATED.search(str(notes[index])))

    def _is_under(self, op: ir.Operation, test: Test) -> bool:
        """Whether the op, one around it, or a call that leads to it passes the test."""
        if test not in self._functions:
            found = self._functions[test] = set()
            calls = call_graph.calls_by_function(self._module)
            for name in reversed(call_graph.callees_first(calls)):
                found |= {raw.callee_name(c) for c in calls[name] if self._is_under(c, test)}
        return any(
            test(holder)
            or (holder.name == "func.func" and raw.symbol_name(holder) in self._functions[test])
            for holder in raw.ancestors(op)
        )


def _is_for_host(op: ir.Operation) -> bool:
    return str(raw.frontend_attributes(op).get(_COMPUTE_TYPE)) == '"host"'


def _is_control_flow(op: ir.Operation) -> bool:
    return op.name in kinds.CONTROL_FLOW


def _works_on_scalars(op: ir.Operation) -> bool:
    return op.name in _ON_SCALARS
