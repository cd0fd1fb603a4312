"""What `explain`, `verify` and the like share: a function taken apart into a jit and pipelines."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir

from .. import compat
from ..analysis import call_graph
from ..check import blame, tuning
from ..check.checking import Subject
from ..errors import Error
from ..ir import callbacks, raw
from ..pipeline import gate
from ..pipeline import numerics as levels
from ..pipeline import target as targets
from ..pipeline.building import PipelineSpec
from ..pipeline.remarks import Remark
from ..pipeline.runner import Pipeline
from ..pipeline.target import Target
from ..transform import sealing
from . import frameworks, jitting, linking, reporting, splicing

compat.hide_from_tracebacks(__file__)


@dataclasses.dataclass(eq=False)
class Call:
    """A jit, traced on some arguments."""

    jitted: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def __post_init__(self) -> None:
        with jax.disable_jit(False):
            self.traced = self.jitted.trace(*self.args, **self.kwargs)
        names = compat.jit_names(self.traced.jaxpr)
        self.has_pipelines = any(isinstance(name, splicing.Tag) for name in names)
        self.lowered: Any = None  # the latest lowering

    def values(self) -> list[np.ndarray | None]:
        """For each argument of the lowered module; None where only its shape was given."""
        leaves = compat.kept_arguments(self.jitted, self.lowered, self.args, self.kwargs)
        return list(map(to_numpy, leaves))


def to_numpy(leaf: Any) -> np.ndarray | None:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return None
    if isinstance(leaf, jax.Ref):
        leaf = leaf[...]
    if isinstance(leaf, jax.core.Tracer):
        raise Error("this needs values, and was given a tracer; call it outside jit and grad")
    if jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    return np.asarray(leaf, jax.typeof(leaf).dtype)


@dataclasses.dataclass(frozen=True)
class Plan:
    jitted: Any  # a jax.jit, which runs no pipeline itself
    bound: tuple[Any, ...]  # the `self` of a method
    own: Pipeline | None  # that of a hlopass.jit function; it runs first, and seals the module
    asked: Pipeline | None
    target: Target | None
    step: Any = None  # a framework's function, around the jit
    keywords: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # bound to that

    @property
    def numerics(self) -> str:
        return next(found.numerics for found in (self.own, self.asked) if found is not None)

    def trace(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Call:
        args, kwargs = (*self.bound, *args), {**self.keywords, **(kwargs or {})}
        if self.step is None:
            return Call(self.jitted, args, kwargs)
        return frameworks.instead_of_calling(self.step, self.jitted, args, kwargs, Call)

    def original(self, call: Call) -> Subject:
        """With no hlopass in it, not even a nested `hlopass.jit`."""
        with gate.gated(blame.Budget(0)):
            return self.rewrite(call)

    def rewrite(self, call: Call) -> Subject:
        """Its remarks include those of nested jits."""
        with reporting.collecting() as remarks, jax.disable_jit(False):
            if call.lowered is None or call.has_pipelines:
                platforms = self.target.platforms if self.target else None
                call.lowered = compat.lower_afresh(call.traced, platforms)
        platforms = compat.platforms(call.lowered)
        if self.own is not None:  # or this would tell of passes that a call does not run
            splicing.require_hook(compat.function_name(self.jitted), platforms)
        module, functions = call.lowered.compiler_ir(), list(compat.host_callbacks(call.lowered))
        with module.context, ir.Location.unknown():
            module = raw.clone_module(module)  # JAX keeps the original, so it is not ours to change
        call_graph.locate_at_callers(module)
        with callbacks.kept_in(functions):
            remarks += self.run(module, linking.staying(self.target_for(platforms)))
        return Subject(module, functions, tuple(remarks))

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
    tune: bool | float,
    sees_steps: bool = True,
) -> Plan:
    """Unless it `sees_steps`, a framework's jitted function counts as a plain one."""
    if not callable(fun):
        raise Error(f"expected a function, got {type(fun).__name__}")
    chosen = None if target is None else Target.parse(target)
    bound: tuple[Any, ...] = ()
    if inspect.ismethod(fun) and isinstance(fun.__func__, jax.stages.Wrapped):
        bound, fun = (fun.__self__,), fun.__func__
    step, first, keywords = frameworks.unbound(fun)
    if sees_steps and (inner := frameworks.jit_in(step)) is not None:
        return dataclasses.replace(
            plan(inner, pipeline, numerics, target, tune), step=step, bound=first, keywords=keywords
        )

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
        parts.jit(parts.function),
        bound,
        dataclasses.replace(own, tuning=tuning.within(tune)) if tune else own,
        tuning.pipeline(pipeline, numerics, tune) if is_asked else None,
        chosen or parts.request.target,
    )
