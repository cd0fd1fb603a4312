"""The jitted functions of Flax NNX and Equinox. Neither library is imported.

Each is an object that takes a model apart into arrays, calls a `jax.jit` that it holds, and puts
the results back. A copy of it can hold another.
"""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from .. import compat
from ..errors import Error

T = TypeVar("T")

_HOLDERS = {"flax": "jitted_fn", "equinox": "_cached"}

compat.hide_from_tracebacks(__file__)


def _attribute(step: Any) -> str:
    return _HOLDERS.get(type(step).__module__.partition(".")[0], "")


def jit_in(step: Any) -> Any:
    """None for any other function."""
    return getattr(step, "__dict__", {}).get(_attribute(step))


def changes_arguments(step: Any) -> bool:
    return jit_in(step) is not None and _attribute(step) == _HOLDERS["flax"]


def unbound(fun: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Both libraries bind a jitted method as a partial. Gives the step, and what is bound to it."""
    is_partial = isinstance(fun, functools.partial) or _attribute(fun)
    if is_partial and jit_in(getattr(fun, "func", None)) is not None:
        return fun.func, tuple(fun.args), dict(fun.keywords)
    if getattr(fun, "__code__", None) and fun.__code__.co_qualname.startswith("_cached_partial."):
        raise Error("give hlopass the step itself, and then call nnx.cached_partial on the result")
    return fun, (), {}


def holding(step: Any, jitted: Any, wrap: Callable[[Any], Any]) -> Any:
    """A copy of the step, which calls `wrap(jitted)`."""
    twin, fun = copy.copy(step), jitted.__wrapped__
    if links := [key for key, value in getattr(fun, "__dict__", {}).items() if value is step]:
        fun = copy.copy(fun)  # NNX finds the model's identities again by the step
        vars(fun).update(dict.fromkeys(links, twin))
        jitted = compat.jit_like(jitted, fun)
    vars(twin)[_attribute(step)] = wrap(jitted)
    return twin


class _Reached(BaseException):
    pass


def instead_of_calling(
    step: Any, jitted: Any, args: Sequence[Any], kwargs: Mapping[str, Any], work: Callable[..., T]
) -> T:
    """`work(jitted, args, kwargs)`, with what the step would hand its jit. The model is left as it
    is, since the step gets no results to put back."""

    def stop(inner: Any, /, *args: Any, **kwargs: Any) -> None:
        raise _Reached(work(inner, args, kwargs))

    try:
        holding(step, jitted, lambda inner: functools.partial(stop, inner))(*args, **kwargs)
    except _Reached as reached:
        return reached.args[0]
    raise AssertionError("the step did not call its jit")
