"""Links a module's kernels on its way to XLA, and keeps them out of a serialized executable."""

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from .. import compat
from ..cpu.codegen import linking
from ..pipeline.target import Target
from . import hooks, reporting

_is_leaving = contextvars.ContextVar("hlopass compiles for another process", default=False)


def staying(target: Target) -> Target:
    """For a module that is to run here, unless its kernels would not be linked."""
    if target.platform != "cpu" or _is_leaving.get():
        return target
    is_linked = not compat.has_backend() or hooks.is_compiling_hooked()
    return dataclasses.replace(target, stays_here=is_linked)


@functools.cache
def install() -> None:
    compat.hide_from_tracebacks(__file__)
    compat.before_compiling(_link, is_last=True)
    compat.around_executables(_made)


def _link(job: compat.Compilation) -> None:
    hooks.reached()
    if job.platform == "cpu" and not _is_leaving.get():
        job.module, warnings = linking.linked(job.module)
        reporting.report(warnings)


def _made(executable: Any, compile_again: Callable[[], Any]) -> None:
    def portable(hlo: str) -> Any:
        if linking.TARGET_PREFIX not in hlo:
            return None
        token = _is_leaving.set(True)
        try:
            return compile_again()
        finally:
            _is_leaving.reset(token)

    if linking.has_any() and not _is_leaving.get():
        compat.serialize_as(executable, portable)
