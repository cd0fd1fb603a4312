"""`hlopass.verify`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from .. import compat
from ..check import verifying
from ..check.checking import Check
from ..check.effort import Effort
from ..check.report import Verification
from ..pipeline.building import PipelineSpec
from ..pipeline.target import Target
from . import planning

compat.hide_from_tracebacks(__file__)


def verify(
    fun: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    pipeline: PipelineSpec | None = None,
    numerics: str | None = None,
    target: str | Target | None = None,
    tune: bool | float = False,
    reproducer: str | os.PathLike[str] | None = None,
    quick: bool = False,
    seconds: float | None = None,
) -> Verification:
    """Runs `fun(*args, **kwargs)` before and after the pipeline, on these and on awkward inputs.

    If the results break the numerics contract, or a pass fails, it names the firing at fault and
    writes a reproducer: to `reproducer`, or else to a temporary folder. A `hlopass.jit` function
    brings its own pipeline and static arguments.

    Args:
        quick: only these inputs. It takes at most 10 s, or four times
            the first call of `jax.jit` if that is more.
        seconds: the time that it may take; by default 120. The report lists what was left out.
    """
    effort = Effort(quick, seconds)
    plan = planning.plan(fun, pipeline, numerics, target, tune)
    call = plan.trace(args, kwargs)
    check = Check(plan.original(call), lambda: plan.rewrite(call), plan.numerics, effort)
    return verifying.verify(check, call.values(), reproducer)
