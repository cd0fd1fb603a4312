"""Re-injection through `jax.export`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.export import DisabledSafetyCheck, Exported
from jax.extend.mlir import ir

from .. import compat
from ..formats.exports import edited
from ..ir import compiler_options
from ..pipeline.building import PipelineSpec
from ..pipeline.remarks import Remark
from ..pipeline.target import Target
from . import planning, reporting

compat.hide_from_tracebacks(__file__)


def export(
    fun: Callable[..., Any],
    /,
    *,
    pipeline: PipelineSpec | None = None,
    numerics: str | None = None,
    target: str | Target | None = None,
    tune: bool | float = False,
    platforms: Sequence[str] | None = None,
    disabled_checks: Sequence[DisabledSafetyCheck] = (),
) -> Callable[..., Exported]:
    """`jax.export.export`, with a pipeline run on the program and on each of its VJPs.

    `fun` is a plain function, a `jax.jit` or a `hlopass.jit`, which brings its own pipeline. The
    result is an ordinary `Exported`, and loading it does not need hlopass.
    """
    plan = planning.plan(fun, pipeline, numerics, target, tune, sees_steps=False)
    if platforms is None and plan.target is not None:
        platforms = plan.target.platforms

    @functools.wraps(fun, updated=())
    def run(*args: Any, **kwargs: Any) -> Exported:
        exporter = jax.export.export(
            plan.jitted, platforms=platforms, disabled_checks=disabled_checks
        )
        exported = exporter(*plan.bound, *args, **kwargs)
        chosen = plan.target_for(exported.platforms)
        exported, remarks = rewrite_exported(exported, functools.partial(plan.run, target=chosen))
        reporting.report(remarks, exported.fun_name)
        return exported

    return run


def rewrite_exported(
    exported: Exported, run: Callable[[ir.Module], list[Remark]], name: str = "the Exported"
) -> tuple[Exported, list[Remark]]:
    """Applies `run` to the module now, and to each VJP when it is first asked for."""
    remarks: list[Remark] = []

    def edit(module: ir.Module) -> None:
        known = compiler_options.needed(module)
        remarks.extend(run(module))
        if (needed := compiler_options.needed(module)) != known:
            reporting.advise(needed, exported.fun_name)

    vjp = functools.cache(lambda: rewrite_exported(exported.vjp(), run, name)[0])
    return edited(exported, edit, vjp, name), remarks
