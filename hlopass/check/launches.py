"""Swaps a module's cuTile launches for what the CPU can run."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from ..errors import Error, describe
from ..gpu import emulator, generated, handler
from ..ir import locations, raw, values
from ..ir.callbacks import set_index
from ..transform import inlining, tracing
from .harness import Unrunnable

_CALLBACK = "xla_ffi_python_cpu_callback"
_ALIASES = "output_operand_aliases"


def emulate(module: ir.Module, first_index: int) -> list[Callable[..., Any]]:
    """Each launch becomes a callback that runs its kernel's source, on the launch's own grid."""
    callbacks: list[Callable[..., Any]] = []
    for op in handler.launches(module):
        source, outputs = _kernel(op).source, _specs(op, op.results)
        try:
            config = values.to_python(op.attributes["mhlo.backend_config"])
            grid = [int(config[f"grid_{axis}"]) for axis in "xyz"]
            is_in_order = list(config["buffer_ids"]) == [*range(len(op.operands) + len(outputs))]
        except (KeyError, TypeError, ValueError) as error:
            raise _unrunnable(op, f"has damaged attributes ({describe(error)})") from None
        if not is_in_order:
            raise _unrunnable(op, "does not take its inputs and then its outputs")
        aliases = {}
        for alias in map(stablehlo.OutputOperandAlias, op.attributes.get(_ALIASES) or ()):
            aliases[[*alias.output_tuple_indices, 0][0]] = alias.operand_index
        if aliases:
            del op.attributes[_ALIASES]
        op.attributes["call_target_name"] = ir.StringAttr.get(_CALLBACK)
        set_index(op, first_index + len(callbacks))
        callbacks.append(functools.partial(_run, source, grid, outputs, aliases))
    return callbacks


def define(module: ir.Module) -> None:
    """Each launch becomes the ordinary ops that it stands for."""
    for op in handler.launches(module):
        definition = _kernel(op).definition
        try:
            template, _ = tracing.trace(definition, _specs(op, op.operands), ("cpu",), x64=False)
        except (TypeError, ValueError, LookupError) as error:
            raise _unrunnable(op, f"does not fit its description ({describe(error)})") from None
        main = raw.symbols(template)["main"]
        if main.attributes["function_type"].value.results != [r.type for r in op.results]:
            raise _unrunnable(op, "does not fit its description")
        _, results = inlining.paste(main, list(op.operands), op, relocate=None)
        for old, new in zip(op.results, results, strict=True):
            old.replace_all_uses_with(new)
        op.erase()


def _run(
    source: str, grid: list[int], outputs: list[Any], aliases: dict[int, int], *inputs: Any
) -> tuple[Any, ...]:
    return tuple(emulator.run(source, grid, list(map(np.asarray, inputs)), outputs, aliases))


def _kernel(op: ir.Operation) -> generated.Generated:
    record = op.attributes.get(generated.ATTRIBUTE)
    if not isinstance(record, ir.StringAttr):
        raise _unrunnable(op, "has no description from which to make its kernel's source")
    try:
        return generated.regenerate(values.to_python(record))
    except Error as error:
        raise _unrunnable(op, f"has a description that cannot be used: {error}") from None


def _specs(op: ir.Operation, arrays: Any) -> list[Any]:
    specs = [values.spec_of(array.type) for array in arrays]
    if any(spec is None for spec in specs):
        raise _unrunnable(op, "takes or returns what is no array of a fixed shape")
    return specs


def _unrunnable(op: ir.Operation, problem: str) -> Unrunnable:
    where = f" at {place}" if (place := locations.source_line(op)) else ""
    return Unrunnable(f"the {handler.CUSTOM_CALL}{where} {problem}")
