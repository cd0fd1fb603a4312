"""`hlopass.profile`."""

from collections.abc import Callable, Mapping
from typing import Any

from .. import compat
from ..check import profiling
from ..check.profiles import Profile
from ..errors import Error
from ..pipeline.building import PipelineSpec
from . import planning

compat.hide_from_tracebacks(__file__)


def profile(
    fun: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    pipeline: PipelineSpec | None = None,
    numerics: str | None = None,
    tune: bool | float = False,
) -> Profile:
    """Times `fun(*args, **kwargs)` under `jax.jit` and under hlopass, by source line.

    It runs on the CPU, in another process, and changes no argument. A `hlopass.jit` function brings
    its own pipeline and static arguments.
    """
    plan = planning.plan(fun, pipeline, numerics, None, tune)
    call = plan.trace(args, kwargs)
    original = plan.original(call)
    if (platforms := compat.platforms(call.lowered)) != ("cpu",):
        raise Error(f"profile times programs for the CPU, and this is for {', '.join(platforms)}")
    return profiling.profile(original, lambda: plan.rewrite(call), call.values())
