"""The MLIR passes that jaxlib ships."""

import functools
import re

from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo

from . import options
from .steps import NativeStep
from .syntax import Item

# MLIR cannot list its passes. These are offered in listings and suggestions; any other that
# jaxlib has registered works too.
SUMMARIES = {
    "canonicalize": "Apply each op's own folds and remove unused ops",
    "chlo-legalize-to-stablehlo": "Expand CHLO ops",
    "cse": "Merge equal ops",
    "loop-invariant-code-motion": "Hoist invariant ops out of loops that MLIR knows",
    "sccp": "Propagate constants",
    "stablehlo-canonicalize-dynamism": "Make dynamic ops static where their shapes are constant",
    "stablehlo-legalize-composite-to-call": "Turn composites into calls of their decompositions",
    "stablehlo-refine-shapes": "Propagate static shapes",
    "strip-debuginfo": "Remove locations",
    "symbol-dce": "Remove unused private functions",
}


@functools.cache
def register() -> None:
    stablehlo.register_stablehlo_passes()


def find(item: Item) -> NativeStep | None:
    """The native pass that `item` names, anchored where it can run."""
    register()
    name = item.name.value
    for anchor in ("{}", "func.func({})"):
        if (printed := _parse(anchor.format(name))) is not None:
            break
    else:
        return None

    defaults = dict(re.findall(r"([\w-]+)=(\S*?)(?=[\s}])", printed))
    settings = []
    for option in item.options:
        key, value = option.key.value, option.value
        # MLIR prints no list option that is empty, so an unlisted key may still be right.
        setting = key if value is None else f"{key}={{{value.value}}}"
        if _parse(anchor.format(f"{name}{{{setting}}}")) is None:
            if key not in defaults:
                raise options.unknown(item, option, list(defaults))
            raise (value or option.key).error(f"bad value for '{key}' (default: {defaults[key]})")
        settings.append(setting)
    spelling = name + options.braced(
        {o.key.value: o.value.value if o.value else None for o in item.options}
    )
    in_mlir = f"{name}{{{' '.join(settings)}}}" if settings else name
    return NativeStep(name, spelling, anchor.format(in_mlir))


def _parse(pipeline: str) -> str | None:
    try:
        return str(
            passmanager.PassManager.parse(f"builtin.module({pipeline})", context=ir.Context())
        )
    except (ValueError, TypeError):
        return None
