"""Keeps what one pipeline produced out of the reach of an enclosing one."""

import contextlib
from collections.abc import Iterator
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func

from ..analysis import call_graph, effects
from ..ir import raw
from ..ir.handles import Op

SEALED = "hlopass.sealed"
# On the declaration that stands in for a hidden function: the frontend attributes of the calls
# under it. XLA cannot nest some kinds of call, so a pass that makes them has to know.
INNER_CALLS = "hlopass.inner_calls"
_DECOMPOSITION = "decomposition"


def seal(module: ir.Module) -> None:
    for op in raw.children(module.body):
        if op.name == "func.func" and SEALED not in op.attributes:
            op.attributes[SEALED] = ir.BoolAttr.get(True, module.context)


def seal_decomposition(function: ir.Operation) -> None:
    """It defines a kernel, and is no part of the program that a pass could be asked to change."""
    function.attributes[SEALED] = ir.StringAttr.get(_DECOMPOSITION)


@contextlib.contextmanager
def hidden(module: ir.Module) -> Iterator[list[bool]]:
    """Swaps each sealed function for a declaration. Yields whether each is from an inner pipeline.

    With the bodies gone, no kind of pass can reach them: native ones and callables neither.
    """
    symbols = raw.symbols(module)
    sealed = {name: op for name, op in symbols.items() if SEALED in op.attributes}
    if not sealed:
        yield []
        return

    analysis = effects.Effects(symbols)
    pure = {name for name, function in sealed.items() if analysis.is_pure(function)}
    under = _calls_under(module)
    vault = ir.Module.create()
    # Only the hidden bodies may refer to a mesh, and then a pass is free to erase it.
    for op in symbols.values():
        if op.name == "sdy.mesh":
            op.clone(ir.InsertionPoint(vault.body))
    for name, function in sealed.items():
        signature = function.attributes["function_type"].value
        stand_in = func.FuncOp(
            name, signature, visibility="private", loc=function.location,
            ip=ir.InsertionPoint(function),
        )  # fmt: skip
        if name in pure:
            stand_in.attributes[effects.PURE] = ir.UnitAttr.get()
        stand_in.attributes[INNER_CALLS] = ir.ArrayAttr.get(list(under.get(name, ())))
        vault.body.append(function)
    try:
        yield [isinstance(op.attributes[SEALED], ir.BoolAttr) for op in sealed.values()]
    finally:
        remaining = raw.symbols(module)
        for name, op in raw.symbols(vault).items():
            if name not in remaining:
                module.body.append(op)
            elif name in sealed:
                op.move_before(remaining[name])
                remaining[name].erase()


def inner_calls(function: Op) -> tuple[dict[str, Any], ...]:
    """Of a sealed function, the frontend attributes of each call inside it."""
    return function.attr(INNER_CALLS, ())


def _calls_under(module: ir.Module) -> dict[str, set[ir.Attribute]]:
    found: dict[str, set[ir.Attribute]] = {}
    calls = call_graph.calls_by_function(module)
    for name in call_graph.callees_first(calls):
        found[name] = set()
        for call in calls[name]:
            found[name] |= found.get(raw.callee_name(call), set())
            if raw.FRONTEND_ATTRIBUTES in call.attributes:
                found[name].add(call.attributes[raw.FRONTEND_ATTRIBUTES])
    return found
