"""The hook on an outermost jit's lowering. Only there can XLA get the options that passes need."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

from .. import compat
from ..ir import compiler_options
from . import reporting


class Name(str):
    """The name of the jit that `hlopass.jit` returns. JAX hands it on under `grad` and `vmap`."""


_is_ours = contextvars.ContextVar("hlopass is outermost", default=False)
_checks: list[Callable[[Any, tuple[str, ...]], None]] = []


def is_ours() -> bool:
    """Whether the jit that is being lowered, or is around all that are, is a `hlopass.jit`."""
    return _is_ours.get()


def _lower(jaxpr: Any, name: str, is_for_export: bool, lower: Any) -> Any:
    token = _is_ours.set(isinstance(name, Name))
    try:
        lowering = lower()
    finally:
        _is_ours.reset(token)
    for check in _checks:
        check(jaxpr, compat.platforms(lowering))
    needed = compiler_options.needed(lowering.stablehlo())
    if needed and isinstance(name, Name) and not is_for_export:
        compat.add_compiler_options(lowering, compiler_options.unset(needed))
    elif needed:
        given = () if is_for_export else compat.compiler_options(lowering)
        reporting.advise(compiler_options.unset(needed, given), name)
    return lowering


def install(check: Callable[[Any, tuple[str, ...]], None]) -> None:
    """`check(jaxpr, platforms)` is called after each lowering, and may raise."""
    _checks.append(check)
    _hook()


@functools.cache
def _hook() -> None:
    compat.hide_from_tracebacks(__file__)
    compat.around_lowering(_lower)
