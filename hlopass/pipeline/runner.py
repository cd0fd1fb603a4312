"""Runs a pipeline over a module. Every way of using hlopass ends up here."""

import dataclasses
import time

from jax.extend.mlir import ir

from ..errors import Declined, Error, describe
from ..formats import text
from ..ir import locations, raw
from ..transform import fences, sealing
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
    tuner: Tuner | None = None

    @staticmethod
    def build(
        spec: building.PipelineSpec | None,
        level: str | None,
        tuner: Tuner | None = None,
        registry: Registry | None = None,
    ) -> "Pipeline":
        warn_of_untested_jax()
        steps = building.build(building.DEFAULT if spec is None else spec, registry)
        return Pipeline(steps, numerics.check(numerics.DEFAULT if level is None else level), tuner)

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
        observer = observer or Observer()
        found: list[Remark] = []
        setting = Setting(target, self.numerics, self.tuner, Templates(target.platforms))
        space = Workspace(module, setting)
        with module.context, ir.Location.unknown():
            signature = str(text.signature(module))
            if is_fenced := self.steps and "cuda" in target.platforms:  # streams must see them
                found += map(_fenced, fences.add_missing(module))
            for index, step in enumerate(self.steps):
                if not gate.allows(gate.StepStart(step, module, target, self.numerics)):
                    continue
                observer.before(step, module)
                start = time.perf_counter()
                step, verdicts = self._tuned(step, self.steps[index + 1 :], module, target)
                outcome = self._run_step(step, space, is_tuned=verdicts is not None)
                outcome = Outcome(outcome.changed, (*outcome.remarks, *(verdicts or ())))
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

    def _tuned(
        self, step: Step, later: tuple[Step, ...], module: ir.Module, target: Target
    ) -> tuple[Step, list[Remark] | None]:
        """The variant of a pass with which the whole pipeline gives the fastest program."""
        if self.tuner is None or not isinstance(step, PassStep) or not step.options.variants():
            return step, None
        if not (step.is_named or step.options.is_default(target)):
            return step, None
        outcomes: dict[str, tuple[Step, ir.Module]] = {}
        for setting in step.options.variants():
            variant, copy = dataclasses.replace(step, options=setting), raw.clone_module(module)
            with gate.gated(None):
                Pipeline((variant, *later), self.numerics).run(copy, target, keep_signature=False)
            outcomes.setdefault(text.to_text(copy), (variant, copy))
        variants, modules = zip(*outcomes.values(), strict=True)
        if len(variants) == 1:
            return variants[0], []
        try:
            winner, speedup = self.tuner.race(modules, target)
        except Declined as reason:
            is_asked = step.is_named or step.options.default_position is None
            kind: remarks.Kind = "warning" if is_asked else "declined"
            return step, [Remark(kind, step.name, f"not tuned: {reason}")]
        verdict = f"timed {len(variants)} settings; the best measured at {speedup:.2f}x the usual"
        return variants[winner], [Remark("fired", step.name, verdict)]

    def _run_step(self, step: Step, space: Workspace, is_tuned: bool) -> Outcome:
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
        if (
            self.tuner
            and outcome.changed
            and not (is_tuned or any(r.rule for r in outcome.remarks))
        ):
            added.append(Remark("declined", step.name, "not tuned: only rules can be timed"))
        if any(sealed) and not outcome.changed:
            added.append(
                Remark("declined", step.name, "what an inner hlopass.jit produced is sealed")
            )
        if step.is_named and not outcome.changed:
            added.append(remarks.no_change(step.name, [*added, *outcome.remarks]))
        return Outcome(outcome.changed, (*outcome.remarks, *added))


def _fenced(launch: ir.Operation) -> Remark:
    message = "put barriers around a launch, or XLA could fuse a slice or an update into it"
    return Remark("fired", "fence-launches", message, source=locations.source_line(launch))
