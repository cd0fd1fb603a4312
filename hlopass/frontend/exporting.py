"""Re-injection through `jax.export`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.export import DisabledSafetyCheck, Exported
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .. import compat
from ..ir import compiler_options, raw
from ..pipeline.building import PipelineSpec
from ..pipeline.remarks import Remark
from ..pipeline.target import Target
from . import artifacts, planning, reporting

compat.hide_from_tracebacks(__file__)


def export(
    fun: Callable[..., Any],
    /,
    *,
    pipeline: PipelineSpec | None = None,
    numerics: str | None = None,
    target: str | Target | None = None,
    tune: bool = False,
    platforms: Sequence[str] | None = None,
    disabled_checks: Sequence[DisabledSafetyCheck] = (),
) -> Callable[..., Exported]:
    """`jax.export.export`, with a pipeline run on the program and on each of its VJPs.

    `fun` is a plain function, a `jax.jit` or a `hlopass.jit`, which brings its own pipeline. The
    result is an ordinary `Exported`, and loading it does not need hlopass.
    """
    plan = planning.plan(fun, pipeline, numerics, target, tune)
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
    blob = exported.mlir_module_serialized
    with mlir.make_ir_context(), ir.Location.unknown():
        module = artifacts.deserialize(blob, name)
        before = _custom_calls(module)
        known = compiler_options.needed(module)
        remarks = run(module)
        if (needed := compiler_options.needed(module)) != known:
            reporting.advise(needed, exported.fun_name)
        added = sorted(_custom_calls(module) - before)
        blob = artifacts.serialize(module, artifacts.version_of(blob))

    @functools.cache
    def vjp() -> Exported:
        return rewrite_exported(exported.vjp(), run, name)[0]

    # JAX checks custom calls when it exports, which is before us. Record what it did not see.
    checks = (*exported.disabled_safety_checks, *map(DisabledSafetyCheck.custom_call, added))
    rewritten = dataclasses.replace(
        exported,
        mlir_module_serialized=blob,
        disabled_safety_checks=tuple(dict.fromkeys(checks)),
        _get_vjp=(lambda _: vjp()) if exported.has_vjp() else None,
    )
    return rewritten, remarks


def _custom_calls(module: ir.Module) -> set[str]:
    calls = raw.walk(module.operation, {"stablehlo.custom_call"})
    return {call.attributes["call_target_name"].value for call in calls}
