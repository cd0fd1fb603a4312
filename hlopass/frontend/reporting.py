"""Where remarks go when hlopass is called from Python."""

import contextlib
import contextvars
import os
import sys
import warnings
from collections.abc import Iterator, Sequence

import jax

from ..errors import OptionsWarning, PassWarning
from ..ir import compiler_options
from ..pipeline.remarks import Remark

_collected: contextvars.ContextVar[list[Remark] | None] = contextvars.ContextVar(
    "hlopass remarks", default=None
)
_NOT_THE_USER = tuple(
    folder + os.sep for folder in (jax.__path__[0], os.path.dirname(os.path.dirname(__file__)))
)


@contextlib.contextmanager
def collecting() -> Iterator[list[Remark]]:
    """Gathers the remarks of every pipeline that runs inside, in place of their warnings."""
    remarks: list[Remark] = []
    token = _collected.set(remarks)
    try:
        yield remarks
    finally:
        _collected.reset(token)


def report(remarks: Sequence[Remark], program: str | None = None) -> None:
    collected = _collected.get()
    if collected is not None:
        collected += remarks
        return
    for remark in remarks:
        if remark.kind == "warning":
            message = f"in {program}: {remark}" if program else str(remark)
            warnings.warn(message, PassWarning, stacklevel=_user_depth())


def advise(options: compiler_options.Options, program: str) -> None:
    """Of the options that cannot be set for the user."""
    if options and _collected.get() is None:
        message = f"in {program}: {compiler_options.advice(options)}"
        warnings.warn(message, OptionsWarning, stacklevel=_user_depth())


def _user_depth() -> int:
    frame, depth = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USER):
        frame, depth = frame.f_back, depth + 1
    return depth
