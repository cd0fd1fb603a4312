"""The options of XLA's that a module's passes rely on, kept in an attribute of the module."""

import os
from collections.abc import Iterable, Mapping

from jax.extend.mlir import ir

from . import values

ATTRIBUTE = "hlopass.compiler_options"

Options = dict[str, str | int]


def needed(module: ir.Module) -> Options:
    found = module.operation.attributes.get(ATTRIBUTE)
    return values.to_python(found) if isinstance(found, ir.DictAttr) else {}


def require(module: ir.Module, options: Mapping[str, str | int]) -> None:
    """Of two numbers for one option, the larger holds."""
    merged = needed(module)
    for name, value in options.items():
        old = merged.get(name)
        merged[name] = max(old, value) if isinstance(old, int) and isinstance(value, int) else value
    if merged:
        module.operation.attributes[ATTRIBUTE] = values.to_attribute(merged)


def unset(options: Options, given: Iterable[str] = ()) -> Options:
    """Those that the user has not chosen, whether in `given` or in `XLA_FLAGS`."""
    flags = os.environ.get("XLA_FLAGS", "").split()
    chosen = {*given, *(flag.lstrip("-").partition("=")[0] for flag in flags)}
    return {name: value for name, value in options.items() if name not in chosen}


def advice(options: Options) -> str:
    return f"its passes take full effect only if the outermost jit gets compiler_options={options}"
