"""What `export`, `explain` and `verify` share: a function taken apart into a jit and pipelines."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.mlir import ir

from .. import compat
from ..check import tuning
from ..errors import Error
from ..ir import callbacks, raw
from ..pipeline import numerics as levels
from ..pipeline import target as targets
from ..pipeline.building import PipelineSpec
from ..pipeline.remarks import Remark
from ..pipeline.runner import Pipeline
from ..pipeline.target import Target
from ..transform import sealing
from . import jitting, linking, reporting, splicing

compat.hide_from_tracebacks(__file__)


@dataclasses.dataclass(frozen=True)
class Plan:
    jitted: Any  # a jax.jit, which runs no pipeline itself
    bound: tuple[Any, ...]  # the `self` of a method
    own: Pipeline | None  # that of a hlopass.jit function; it runs first, and seals the module
    asked: Pipeline | None
    target: Target | None

    def trace(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any:
        with jax.disable_jit(False):
            return self.jitted.trace(*self.bound, *args, **(kwargs or {}))

    def rewrite(self, traced: Any) -> tuple[Any, ir.Module, list[Remark]]:
        """JAX's `Lowered`, the rewritten module, and the remarks, those of nested jits too."""
        with reporting.collecting() as remarks, jax.disable_jit(False):
            lowered = compat.lower_afresh(traced, self.target.platforms if self.target else None)
        if self.own is not None:  # or this would tell of passes that a call does not run
            splicing.require_hook(compat.function_name(self.jitted), compat.platforms(lowered))
        module = lowered.compiler_ir()
        with module.context, ir.Location.unknown():
            module = raw.clone_module(module)  # JAX keeps the original, so it is not ours to change
        with callbacks.kept_in(compat.host_callbacks(lowered)):
            remarks += self.run(module, linking.staying(self.target_for(compat.platforms(lowered))))
        return lowered, module, remarks

    def run(self, module: ir.Module, target: Target) -> list[Remark]:
        remarks = []
        if self.own is not None:
            remarks += self.own.run(module, target)
            sealing.seal(module)
        if self.asked is not None:
            remarks += self.asked.run(module, target)
        return remarks

    def target_for(self, platforms: Sequence[str]) -> Target:
        """With no architecture given, that of this machine's GPU if it has one."""
        is_open = tuple(platforms) == ("cuda",) and not (self.target and self.target.architecture)
        local = targets.architecture_of(jax.devices()[0]) if is_open else None
        return targets.for_platforms(platforms, self.target, local)


def plan(
    fun: Callable[..., Any],
    pipeline: PipelineSpec | None,
    numerics: str | None,
    target: str | Target | None,
    tune: bool,
) -> Plan:
    if not callable(fun):
        raise Error(f"expected a function, got {type(fun).__name__}")
    chosen = None if target is None else Target.parse(target)
    bound: tuple[Any, ...] = ()
    if inspect.ismethod(fun) and isinstance(fun.__func__, jax.stages.Wrapped):
        bound, fun = (fun.__self__,), fun.__func__

    parts = jitting.parts_of(fun)
    if parts is None:
        jitted = fun if isinstance(fun, jax.stages.Wrapped) else jax.jit(fun)
        return Plan(jitted, bound, None, tuning.pipeline(pipeline, numerics, tune), chosen)
    is_asked = pipeline is not None or numerics is not None
    own = parts.request.pipeline
    if numerics is not None and not levels.allows(levels.check(numerics), own.numerics):
        message = f'the function has numerics="{own.numerics}", and the innermost choice wins'
        reporting.report([Remark("warning", "numerics", message)])
    return Plan(
        jax.jit(parts.function, **parts.options),
        bound,
        dataclasses.replace(own, tuner=tuning.Tuner()) if tune else own,
        tuning.pipeline(pipeline, numerics, tune) if is_asked else None,
        chosen or parts.request.target,
    )
