"""Gets XLA the compiler options that passes need. Only the outermost jit can carry any."""

import contextvars
import functools
from typing import Any

from .. import compat
from ..ir import compiler_options
from . import reporting


class Name(str):
    """The name of the jit that `hlopass.jit` returns. JAX hands it on under `grad` and `vmap`."""


_is_ours = contextvars.ContextVar("hlopass is outermost", default=False)


def is_ours() -> bool:
    """Whether the jit that is being lowered, or is around all that are, is a `hlopass.jit`."""
    return _is_ours.get()


def _lower(name: str, is_for_export: bool, lower: Any) -> Any:
    token = _is_ours.set(isinstance(name, Name))
    try:
        lowering = lower()
    finally:
        _is_ours.reset(token)
    needed = compiler_options.needed(lowering.stablehlo())
    if needed and isinstance(name, Name) and not is_for_export:
        compat.add_compiler_options(lowering, compiler_options.unset(needed))
    elif needed:
        given = () if is_for_export else compat.compiler_options(lowering)
        reporting.advise(compiler_options.unset(needed, given), name)
    return lowering


@functools.cache
def install() -> None:
    compat.hide_from_tracebacks(__file__)
    compat.around_lowering(_lower)
