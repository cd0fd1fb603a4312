"""Runs a pipeline over a module. Every way of using hlopass ends up here."""

import dataclasses
import time
from collections.abc import Callable

from jax.extend.mlir import ir

from ..errors import Error, describe
from ..formats import text
from ..ir import locations, raw
from ..transform import fences, foreign, sealing
from ..transform.tracing import Templates
from . import building, gate, numerics, options, remarks
from .registry import Registry
from .remarks import Remark
from .rewriter import Setting, Tuner
from .steps import Outcome, PassStep, Step, Workspace
from .target import Target, warn_of_untested_jax


class Observer:
    """Instrumentation: called around each step."""

    def before(self, step: Step, module: ir.Module) -> None:
        pass

    def after(self, step: Step, module: ir.Module, outcome: Outcome, seconds: float) -> None:
        pass


@dataclasses.dataclass(frozen=True)
class Pipeline:
    steps: tuple[Step, ...]
    numerics: str
    # It does all the timing for a module, and gives the pipeline to run, with remarks on the whole.
    tuning: "Tuning | None" = None
    tuner: Tuner | None = None  # in that pipeline, it chooses at each op

    @staticmethod
    def build(
        spec: building.PipelineSpec | None,
        level: str | None,
        tuning: "Tuning | None" = None,
        registry: Registry | None = None,
    ) -> "Pipeline":
        warn_of_untested_jax()
        steps = building.build(building.DEFAULT if spec is None else spec, registry)
        return Pipeline(steps, numerics.check(numerics.DEFAULT if level is None else level), tuning)

    def within(self, memory_limit: object) -> "Pipeline":
        """With `fit-memory` first, while the ops are as JAX wrote them. It need change nothing."""
        (step,) = building.build("fit-memory" + options.braced({"limit": str(memory_limit)}))
        assert isinstance(step, PassStep)
        return dataclasses.replace(self, steps=(PassStep(step.options, False), *self.steps))

    @property
    def avoids_residuals(self) -> bool:
        return any(isinstance(s, PassStep) and s.options.avoids_residuals for s in self.steps)

    def run(
        self,
        module: ir.Module,
        target: Target,
        observer: Observer | None = None,
        keep_signature: bool = True,
    ) -> list[Remark]:
        """Changes `module` in place. After an error the module is of no further use."""
        if any(op.operation.name.startswith("vhlo.") for op in module.body):
            raise Error(
                "the module is raw VHLO: a portable artifact that is damaged or was printed"
            )
        if self.avoids_residuals:  # a kernel stores values that a plan for memory has not counted
            target = dataclasses.replace(target, stays_here=False)
        settled, verdicts = (self, []) if self.tuning is None else self.tuning(self, module, target)
        return settled._run(module, target, observer or Observer(), keep_signature) + verdicts

    def rehearse(self, module: ir.Module, target: Target) -> ir.Module:
        """What it makes of a copy, with the measurements that there are."""
        with module.context, ir.Location.unknown(), gate.gated(None):
            copy = raw.clone_module(module)
            self._run(copy, target, Observer(), keep_signature=False)
        return copy

    def _run(
        self, module: ir.Module, target: Target, observer: Observer, keep_signature: bool
    ) -> list[Remark]:
        found: list[Remark] = []
        setting = Setting(target, self.numerics, self.tuner, Templates(target.platforms))
        space = Workspace(module, setting)
        with module.context, ir.Location.unknown(), foreign.hidden(module):
            signature = str(text.signature(module))
            if is_fenced := self.steps and "cuda" in target.platforms:  # streams must see them
                found += map(_fenced, fences.add_missing(module))
            for step in self.steps:
                if not gate.allows(gate.StepStart(step, module, target, self.numerics)):
                    continue
                observer.before(step, module)
                start = time.perf_counter()
                outcome = self._run_step(step, space)
                if keep_signature and str(text.signature(module)) != signature:
                    raise Error(f"pass '{step.name}' changed the program's arguments or results")
                observer.after(step, module, outcome, time.perf_counter() - start)
                found += outcome.remarks
            space.forget()
            if self.steps:
                setting.spell_out_markers(module)
            if is_fenced:
                found += map(_fenced, fences.add_missing(module))
        return found

    def _run_step(self, step: Step, space: Workspace) -> Outcome:
        is_spender = isinstance(step, PassStep) and step.options.spends_memory
        if is_spender and self.avoids_residuals and not step.is_named:
            return Outcome(
                False, (Remark("declined", step.name, "it could pass the memory limit"),)
            )
        try:
            with sealing.hidden(space.module) as sealed:
                outcome = step.run(space)
                if outcome.changed or sealed:  # whose stand-ins are about to go
                    space.forget()
            if outcome.changed:
                space.module.operation.verify()
        except ir.MLIRError as error:
            what = "produced invalid IR" if "Verification" in error.message else "failed"
            cause, place = text.diagnosis(error)
            where = f" at {place}" if place else ""
            raise Error(f"pass '{step.name}' {what}{where}: {cause}") from None
        except Exception as error:
            raise Error(f"pass '{step.name}': {describe(error)}") from error

        added = []
        has_variants = isinstance(step, PassStep) and step.options.variants()
        if (
            self.tuner
            and outcome.changed
            and not (has_variants or any(r.rule for r in outcome.remarks))
        ):
            added.append(Remark("declined", step.name, "not tuned: only rules can be timed"))
        if any(sealed) and not outcome.changed:
            added.append(
                Remark("declined", step.name, "what an inner hlopass.jit produced is sealed")
            )
        if step.is_named and not outcome.changed:
            added.append(remarks.no_change(step.name, [*added, *outcome.remarks]))
        # Whoever forces or times the members of `default` wants to hear from them too.
        is_asked = step.is_named or self.tuner or _is_notable(step, space.setting.target)
        own = outcome.remarks if is_asked else map(remarks.unasked, outcome.remarks)
        return Outcome(outcome.changed, (*own, *added))


Tuning = Callable[[Pipeline, ir.Module, Target], tuple[Pipeline, list[Remark]]]


def _is_notable(step: Step, target: Target) -> bool:
    if not isinstance(step, PassStep):
        return False
    own = step.options
    return bool(own.force or own.unsupported(target) or own.default_position is None)


def _fenced(launch: ir.Operation) -> Remark:
    message = "put barriers around a launch, or XLA could fuse a slice or an update into it"
    return Remark("fired", "fence-launches", message, source=locations.source_line(launch))
