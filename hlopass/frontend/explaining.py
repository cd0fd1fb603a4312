"""`hlopass.explain`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.extend.mlir import ir

from ..ir import raw
from ..pipeline.building import PipelineSpec
from ..pipeline.remarks import Explanation
from ..pipeline.target import Target
from . import compat, planning, reporting

compat.hide_from_tracebacks(__file__)


def explain(
    fun: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    pipeline: PipelineSpec | None = None,
    numerics: str | None = None,
    target: str | Target | None = None,
) -> Explanation:
    """What the pipeline does to `fun(*args, **kwargs)`, what it declines, and why.

    The function is lowered, not run, so a `jax.ShapeDtypeStruct` can stand for an array. A
    `hlopass.jit` function brings its own pipeline and static arguments.
    """
    plan = planning.plan(fun, pipeline, numerics, target)
    platforms = plan.target.platforms if plan.target else None
    with reporting.collecting() as nested, jax.disable_jit(False):
        traced = plan.jitted.trace(*plan.bound, *args, **(kwargs or {}))
        lowered = compat.lower_afresh(traced, platforms)
    module = lowered.compiler_ir()
    with module.context, ir.Location.unknown():
        # JAX caches the module, so it is not ours to change.
        remarks = plan.run(raw.clone_module(module), plan.target_for(compat.platforms(lowered)))
    return Explanation((*nested, *remarks))
