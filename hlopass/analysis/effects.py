"""Which ops may be removed when unused, and moved past others."""

from jax.extend.mlir import ir

from ..ir import raw

# On the declaration that stands in for a hidden function with no effects.
PURE = "hlopass.pure"

_KNOWN_DIALECTS = ("stablehlo.", "chlo.", "sdy.", "func.")
_EFFECTFUL = frozenset(
    "stablehlo." + name
    for name in (
        *("infeed", "outfeed", "send", "recv", "rng", "async_start", "async_done"),
        # Every device must reach the collectives, and in the same order.
        *("all_gather", "all_reduce", "all_to_all", "reduce_scatter"),
        *("collective_broadcast", "collective_permute"),
    )
) | {"func.call_indirect", "sdy.sharding_group"}
_CALLEE_ATTRIBUTE = {"func.call": "callee", "stablehlo.composite": "decomposition"}


class Effects:
    def __init__(self, symbols: dict[str, ir.Operation]) -> None:
        self._symbols = symbols
        self._functions: dict[str, bool] = {}

    def is_pure(self, op: ir.Operation) -> bool:
        callees: list[str] = []
        return _is_locally_pure(op, callees) and all(map(self._is_pure_function, callees))

    def _is_pure_function(self, name: str) -> bool:
        if name not in self._functions:
            seen, pending, pure = {name}, [name], True
            while pending and pure:
                callees: list[str] = []
                function = self._symbols.get(pending.pop())
                pure = function is not None and _is_locally_pure(function, callees)
                pending += (new := {c for c in callees if not self._functions.get(c)} - seen)
                seen |= new
            self._functions.update(dict.fromkeys(seen if pure else [name], pure))
        return self._functions[name]


def _is_locally_pure(root: ir.Operation, callees: list[str]) -> bool:
    """Looks at `root` and inside it, and adds the functions that it calls to `callees`."""
    if root.name == "func.func" and not len(root.regions[0].blocks):
        return PURE in root.attributes
    for op in raw.walk(root):
        name = op.name
        if name in _EFFECTFUL or not name.startswith(_KNOWN_DIALECTS):
            return False
        if name == "stablehlo.custom_call":
            flag = op.attributes.get("has_side_effect")
            if flag is not None and flag.value:
                return False
        elif name in _CALLEE_ATTRIBUTE:
            callees.append(op.attributes[_CALLEE_ATTRIBUTE[name]].value)
    return True
