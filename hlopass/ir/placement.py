"""Which ops the user has moved off the device, as by `compute_on("device_host")`."""

import functools

from jax.extend.mlir import ir

from . import inlining, raw

_COMPUTE_TYPE = "_xla_compute_type"


class Placement:
    def __init__(self, module: ir.Module) -> None:
        self._module = module

    def is_on_host(self, op: ir.Operation) -> bool:
        return _is_on_host(op, self._functions)

    @functools.cached_property
    def _functions(self) -> set[str]:
        found: set[str] = set()
        calls = inlining.calls_by_function(self._module)
        for name in reversed(inlining.callees_first(calls)):
            found |= {raw.callee_name(call) for call in calls[name] if _is_on_host(call, found)}
        return found


def _is_on_host(op: ir.Operation, functions: set[str]) -> bool:
    return any(
        str(raw.frontend_attributes(holder).get(_COMPUTE_TYPE)) == '"host"'
        or (holder.name == "func.func" and raw.symbol_name(holder) in functions)
        for holder in raw.ancestors(op)
    )
