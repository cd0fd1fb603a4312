"""`tune`: the fastest program that a pipeline is found to make of a module, in a given time.

The best so far starts as the program without the passes that are there only for speed. It meets
the one that the thresholds make, then each variant of a pass, and then the one whose costliest
sites were timed. Each meeting times whole programs, and the newcomer has to win.
"""

import dataclasses
import functools
import math
from typing import Any

from jax.extend.mlir import ir

from .. import deadlines
from ..errors import Declined, Error
from ..ir import raw
from ..pipeline.building import PipelineSpec
from ..pipeline.registry import Registry
from ..pipeline.remarks import Kind, Remark
from ..pipeline.runner import Pipeline, Tuning
from ..pipeline.steps import PassStep, Step
from ..pipeline.target import Target
from . import progress, records, sites
from .records import Outcome
from .sites import Sites

SECONDS = 20
_NAME = "tune"
_SITE_SECONDS = 1.0  # until some have been timed


def pipeline(
    spec: PipelineSpec | None, level: str | None, tune: float, registry: Registry | None = None
) -> Pipeline:
    return Pipeline.build(spec, level, within(tune) if tune else None, registry)


def within(tune: float) -> Tuning:
    seconds = SECONDS if tune is True else deadlines.seconds_from(tune, "tune")
    return functools.partial(_settled, seconds, {})


def _settled(
    seconds: float, known: dict[str, Any], asked: Pipeline, module: ir.Module, target: Target
) -> tuple[Pipeline, list[Remark]]:
    job = _Job(dataclasses.replace(asked, tuning=None), module, target, known)
    usual = Outcome([0] * len(asked.steps))
    try:
        job.device = sites.device_for(target)
        job.usual = job.made(usual)
    except Error:  # the run itself will say why, at each op that it concerns
        return job.pipeline(usual), job.on_variants("this process cannot time the target")
    if not job.last.costs and _digest(job.usual) == _digest(module):
        return job.pipeline(usual), []

    names = (step.name for step in asked.steps)
    programs = _digest(module), _digest(job.usual)
    setting = str(seconds), asked.numerics, target.pinned, *sites.kind_of(job.device)
    key = records.key(*setting, *names, *programs)
    if (outcome := job.recorded(key)) is None:
        with records.exclusive():
            outcome = job.recorded(key) or job.search(key, deadlines.Deadline(seconds))
    return job.pipeline(outcome), job.remarks + job.verdicts(outcome, seconds)


class _Job:
    def __init__(self, asked: Pipeline, module: ir.Module, target: Target, known: dict[str, Any]):
        self.asked, self.module, self.target, self.known = asked, module, target, known
        self.device: Any = None
        self.usual, self.last = module, Sites(known)
        self.remarks: list[Remark] = []

    def pipeline(self, outcome: Outcome, **timing: Any) -> Pipeline:
        pairs = zip(self.asked.steps, outcome.variants, strict=True)
        steps = (self.variants(step)[index] for step, index in pairs)
        kept = tuple(step for step in steps if outcome.is_kept or not self.is_for_speed(step))
        self.last = Sites(
            self.known, math.inf if outcome.floor is None else outcome.floor, **timing
        )
        return dataclasses.replace(self.asked, steps=kept, tuner=self.last)

    def made(self, outcome: Outcome, **timing: Any) -> ir.Module:
        return self.pipeline(outcome, **timing).rehearse(self.module, self.target)

    def digest(self, outcome: Outcome) -> str:
        return f"{_digest(self.made(outcome))}/{self.last.decided}"

    def variants(self, step: Step) -> list[Step]:
        if not isinstance(step, PassStep) or not (
            step.is_named or step.options.is_default(self.target)
        ):
            return [step]
        return [dataclasses.replace(step, options=x) for x in step.options.variants()] or [step]

    def is_for_speed(self, step: Step) -> bool:
        if not isinstance(step, PassStep) or step.options.force or step.options.avoids_residuals:
            return False
        is_default = step.options.default_position is not None and self.target.platform == "cpu"
        return is_default or bool(step.options.rules)

    def recorded(self, key: str) -> Outcome | None:
        """Unless a rule has been edited, or a site's record lost."""
        found = self.known.get(key) or records.load_outcome(key)
        counts = [len(self.variants(step)) for step in self.asked.steps]
        if found is None or len(found.variants) != len(counts):
            return None
        fits = all(0 <= index < n for index, n in zip(found.variants, counts, strict=True))
        return found if fits and self.digest(found) == found.digest else None

    def search(self, key: str, deadline: deadlines.Deadline) -> Outcome:
        self.deadline, usual = deadline, Outcome([0] * len(self.asked.steps))
        self.best = dataclasses.replace(usual, is_kept=False)
        self.champion = self.made(self.best)
        self.met = {_digest(self.champion)}
        self.meet(usual, self.usual)  # however long it takes
        reserve = deadline.spent
        try:
            with deadlines.within(deadline):
                for place, step in enumerate(self.asked.steps):
                    for index in range(1, len(self.variants(step))):
                        if deadline.left > 2 * reserve:
                            chosen = [*self.best.variants]
                            chosen[place] = index
                            self.meet(other := Outcome(chosen), self.made(other))
                tuned = self.with_sites_timed(Outcome(self.best.variants), reserve)
            self.meet(tuned, self.made(tuned))
        except deadlines.OutOfTime:
            pass
        self.known[key] = outcome = dataclasses.replace(self.best, digest=self.digest(self.best))
        try:
            records.store_outcome(key, outcome)
        except OSError as error:
            problem = f"cannot keep tuning records in {records.folder()}: {error.strerror}"
            self.remarks.append(Remark("warning", _NAME, problem))
        return outcome

    def with_sites_timed(self, outcome: Outcome, reserve: float) -> Outcome:
        """The pipeline meets sites in the program's order, so it is run over and over, each time
        with as many more of the costliest as half of the time that is left should cover."""
        self.made(outcome)
        costs, count, each = sorted(self.last.costs, reverse=True), 0, _SITE_SECONDS
        while count < len(costs) and (left := self.deadline.left - reserve) > each:
            more = math.ceil(min(left / each / 2, len(costs)))
            count, start = count + more, self.deadline.spent
            outcome = dataclasses.replace(
                outcome, floor=costs[count - 1] if count < len(costs) else 0
            )
            self.made(outcome, deadline=self.deadline, reserve=reserve)
            each = (self.deadline.spent - start) / more
        return outcome

    def meet(self, outcome: Outcome, module: ir.Module) -> None:
        """A program that cannot be timed whole stands on the times of its parts."""
        digest, best = _digest(module), self.best
        if digest == _digest(self.champion):
            self.best = dataclasses.replace(outcome, speedup=best.speedup, refused=best.refused)
        elif digest not in self.met:
            self.met.add(digest)
            try:
                with progress.showing("timing the whole program", self.deadline.spent):
                    ((median, sure),) = sites.measure([self.champion, module], self.device)
            except Declined as reason:
                if not any(outcome.variants):
                    self.best, self.champion = outcome, module
                self.remarks = self.on_variants(str(reason))
                self.remarks.append(Remark("declined", _NAME, f"not timed whole: {reason}"))
                return
            speedup = median * (best.speedup or 1)
            if sure > sites.MIN_SPEEDUP:
                self.best, self.champion = dataclasses.replace(outcome, speedup=speedup), module
            else:
                self.best = dataclasses.replace(best, refused=max(speedup, best.refused or 0))

    def on_variants(self, reason: str) -> list[Remark]:
        found = []
        for step in self.asked.steps:
            if isinstance(step, PassStep) and len(self.variants(step)) > 1:
                is_asked = step.is_named or step.options.default_position is None
                kind: Kind = "warning" if is_asked else "declined"
                found.append(Remark(kind, step.name, f"not tuned: {reason}"))
        return found

    def verdicts(self, outcome: Outcome, seconds: float) -> list[Remark]:
        found = []
        if outcome.speedup:
            found.append(Remark("fired", _NAME, f"the whole measured at {outcome.speedup:.2f}x"))
        elif outcome.refused:
            verdict = f"the whole measured at {outcome.refused:.2f}x, no gain beyond the noise"
            is_asked = not outcome.is_kept and any(
                s.is_named for s in self.asked.steps if self.is_for_speed(s)
            )
            found.append(Remark("warning" if is_asked else "declined", _NAME, verdict))
        if outcome.floor and outcome.is_kept:
            verdict = f"{seconds:g} s timed only the costliest sites; thresholds decided the others"
            found.append(Remark("declined", _NAME, verdict))
        return found


def _digest(module: ir.Module) -> str:
    with module.context, ir.Location.unknown():
        return raw.fingerprint(module, with_locations=False).hex()
