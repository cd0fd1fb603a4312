"""Runs a pipeline over a module. Every way of using hlopass ends up here."""

import dataclasses
import time

from jax.extend.mlir import ir

from ..errors import Error, describe
from ..ir import sealing, text
from . import building, gate, numerics, remarks
from .registry import Registry
from .remarks import Remark
from .rewriter import Tuner
from .steps import Outcome, Step
from .target import Target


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
        steps = building.build(building.DEFAULT if spec is None else spec, registry)
        return Pipeline(steps, numerics.check(numerics.DEFAULT if level is None else level), tuner)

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
        observer = observer or Observer()
        found: list[Remark] = []
        with module.context, ir.Location.unknown():
            signature = str(text.signature(module))
            for step in self.steps:
                if not gate.allows(gate.StepStart(step, module, target, self.numerics)):
                    continue
                observer.before(step, module)
                start = time.perf_counter()
                outcome = self._run_step(step, module, target)
                if keep_signature and str(text.signature(module)) != signature:
                    raise Error(f"pass '{step.name}' changed the program's arguments or results")
                observer.after(step, module, outcome, time.perf_counter() - start)
                found += outcome.remarks
        return found

    def _run_step(self, step: Step, module: ir.Module, target: Target) -> Outcome:
        try:
            with sealing.hidden(module) as sealed:
                outcome = step.run(module, target, self.numerics, self.tuner)
            if outcome.changed:
                module.operation.verify()
        except ir.MLIRError as error:
            what = "produced invalid IR" if "Verification" in error.message else "failed"
            cause, place = text.diagnosis(error)
            where = f" at {place}" if place else ""
            raise Error(f"pass '{step.name}' {what}{where}: {cause}") from None
        except Exception as error:
            raise Error(f"pass '{step.name}': {describe(error)}") from error

        added = []
        if self.tuner and outcome.changed and not any(r.rule for r in outcome.remarks):
            added.append(Remark("declined", step.name, "not tuned: only rules can be timed"))
        if sealed and not outcome.changed:
            added.append(
                Remark("declined", step.name, "what an inner hlopass.jit produced is sealed")
            )
        if step.is_named and not outcome.changed:
            added.append(remarks.no_change(step.name, [*added, *outcome.remarks]))
        return Outcome(outcome.changed, (*outcome.remarks, *added))
