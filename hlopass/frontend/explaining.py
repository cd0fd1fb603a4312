"""`hlopass.explain`."""

from collections.abc import Callable, Mapping
from typing import Any

from .. import compat
from ..pipeline.building import PipelineSpec
from ..pipeline.explanation import Explanation
from ..pipeline.target import Target
from . import planning

compat.hide_from_tracebacks(__file__)


def explain(
    fun: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    pipeline: PipelineSpec | None = None,
    numerics: str | None = None,
    target: str | Target | None = None,
    tune: bool | float = False,
) -> Explanation:
    """What the pipeline does to `fun(*args, **kwargs)`, what it declines, and why.

    The function is lowered, not run, so a `jax.ShapeDtypeStruct` can stand for an array, except
    under `eqx.filter_jit`. A
    `hlopass.jit` function brings its own pipeline and static arguments.
    """
    plan = planning.plan(fun, pipeline, numerics, target, tune)
    return Explanation(plan.rewrite(plan.trace(args, kwargs)).remarks)
