"""Checks that JAX still calls our hooks. If it did not, no pass would run and nothing would say so.

Another library may wrap a hook or take its place, and a later JAX may go round it. Only a trial
tells these apart, so one is made whenever what is registered has changed.
"""

import concurrent.futures
import contextlib
import contextvars
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .. import compat
from ..errors import Error

_is_trial = contextvars.ContextVar("hlopass tries a hook", default=False)
_CAUSE = f"another library has taken its place, or JAX {jax.__version__} no longer calls it"


class _Reached(Exception):
    pass


def reached() -> None:
    """Each hook starts with this, which ends a trial."""
    if _is_trial.get():
        raise _Reached


def is_lowering_hooked(name: str, platforms: tuple[str, ...] | None) -> bool:
    """Whether a nested jit with this kind of name comes to our rule."""
    return _is_trial.get() or _try_lowering(name, platforms, compat.jit_lowerings())


def lowering_error(name: str) -> Error:
    return Error(f"no pass can run on {name}: our hook on the lowering of jit is lost; {_CAUSE}")


def is_compiling_hooked() -> bool:
    return _is_trial.get() or _try_compiling(compat.compile_function())


def require_compiling() -> None:
    if not is_compiling_hooked():
        raise Error(f"the installed pipeline cannot run: our hook on compiling is lost; {_CAUSE}")


@functools.lru_cache(maxsize=16)
def _try_lowering(name: str, platforms: tuple[str, ...] | None, registered: Any) -> bool:
    def inner(x: jax.Array) -> jax.Array:
        return -x

    inner.__name__ = name
    return _reaches(lambda: _traced(jax.jit(inner)).lower(lowering_platforms=platforms))


@functools.lru_cache(maxsize=16)
def _try_compiling(registered: Any) -> bool:
    return _reaches(lambda: _traced(jax.lax.neg).lower().compile())


def _traced(function: Callable[..., Any]) -> Any:
    return jax.jit(lambda x: function(x)).trace(jax.ShapeDtypeStruct((), np.int32))


def _reaches(trial: Callable[[], object]) -> bool:
    """In another thread, which is outside whatever trace or mesh the user has entered."""

    def run() -> bool:
        _is_trial.set(True)
        with contextlib.suppress(_Reached), jax.disable_jit(False):
            trial()
            return False
        return True

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()
