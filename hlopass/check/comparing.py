"""Runs a program before and after on one case, and gathers the evidence that judging needs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jax.extend.mlir import ir

from .. import deadlines, helper
from ..errors import Error, describe
from . import contract, inputs, reference, rough
from .contract import Output
from .effort import Effort
from .harness import Unrunnable
from .inputs import Arrays, Case
from .programs import Program
from .reference import Scope
from .report import Result

# Disturbed runs. A near tie falls the other way in about one of three, so after the most it is
# missed once in ten million. Only an unexplained difference needs more than the fewest.
_FEWEST_RUNS, _MOST_RUNS = 4, 40
_NEARBY_RUNS = 24
# A program with a loop is stopped after this long, and this many times its slowest run so far.
_SECONDS, _FIRST_SECONDS, _SLOWDOWN = 2, 10, 30
# With a first call this long, time may run out, so there is a rough verdict to fall back on.
_SLOW_SECONDS = 0.25
_FULL_COST = (
    6  # times as long as the original, the least that the disturbed program takes to compile
)


class Comparer:
    def __init__(self, original: Program, level: str, effort: Effort) -> None:
        self.original, self.effort = original, effort
        self.level = "fast" if level == "lossy" else level  # for all but the lossy rules
        self.notes: dict[str, None] = {}
        self._references: dict[tuple[Scope, Program | None], Program] = {}
        self._has_hung = self._has_judged = False

    def cases(self, given: Sequence[np.ndarray | None] | None = None) -> Iterator[Case]:
        specs, constants = self.original.inputs, inputs.constants_in(self.original.module)
        if given is None or not self.original.accepts(given):
            if given is not None:
                self.notes["it has state beside its arguments, so all inputs were generated"] = None
            given = [None] * len(specs)
        return inputs.cases(specs, given, constants, self.level)

    def compare(self, rewritten: Program, case: Case, tolerance: float) -> Result:
        """`tolerance` is that of the lossy rules that made it, if any did."""
        original = self.original
        if (rewritten.inputs, rewritten.outputs) != (original.inputs, original.outputs):
            return Result(case.name, "failed", "the arguments or results have changed")
        try:
            # The user's own run ends, however long it takes.
            before = original.run(case.inputs, None if case.name == inputs.GIVEN else self._limit())
        except Error as error:
            self._has_hung |= isinstance(error, helper.TimedOut)
            return Result(case.name, "not checked", f"running the original: {error}")
        self.effort.ran_original(original.compile_seconds + original.slowest)
        try:
            after = rewritten.run(case.inputs, self._limit() + _FIRST_SECONDS / 2)
        except Error as error:
            status = "not checked" if isinstance(error, Unrunnable) else "failed"
            return Result(case.name, status, f"running the rewritten program: {error}")
        with np.errstate(all="ignore"):
            if tolerance:
                return _within(tolerance, case, before, after)
            is_slow = original.compile_seconds + original.slowest > _SLOW_SECONDS * (
                1 if self.effort.is_quick else 4
            )
            is_first, self._has_judged = not self._has_judged, True
            if self.level != "exact" and is_slow and is_first:
                return self._roughly_first(rewritten, case, before, after)
            return self._fully(rewritten, case, before, after)

    def _roughly_first(
        self, rewritten: Program, case: Case, before: Arrays, after: Arrays
    ) -> Result:
        pairs = enumerate(zip(before, after, strict=True))
        every = {i: rough.Rough(*p) for i, p in pairs if not contract.identical(*p, False).all()}
        doubted = {i: output for i, output in every.items() if not output.holds()}
        if not every:
            return Result(case.name, "passed")
        runs = 0
        try:
            for results in self._other_runs(case.inputs) if doubted else ():
                runs += 1
                for index, output in doubted.items():
                    output.add(results[index])
                if not (doubted := {i: x for i, x in doubted.items() if not x.holds()}):
                    break
            is_hopeless = self.effort.deadline.left < _FULL_COST * self.original.compile_seconds
            if is_hopeless and self.effort.is_quick and not doubted:
                raise deadlines.OutOfTime
            return self._fully(rewritten, case, before, after)
        except deadlines.OutOfTime:
            for index, output in doubted.items():
                if runs > _FEWEST_RUNS and output.is_gross():
                    return Result(case.name, "failed", f"result {index}{output}")
            for index, output in doubted.items():
                detail = (
                    f"result {index}{output}; rounding may explain it, but {self.effort.excuse}"
                )
                return Result(case.name, "not checked", detail)
            self.notes[
                "for want of time, it was judged only by how far rounding moved the original"
            ] = None
        return Result(case.name, "passed")

    def _other_runs(self, given: Arrays) -> Iterator[Arrays]:
        """Of the original: on inputs that round otherwise, and then in float64."""
        with contextlib.suppress(Error):
            for seed in range(_FEWEST_RUNS):
                yield self.original.run(rough.nudged(given, seed), self._limit())
            yield self._wide(self._reference(Scope.NOWHERE), given, seed=0)

    def _fully(self, rewritten: Program, case: Case, before: Arrays, after: Arrays) -> Result:
        try:
            complaint = self._judge(rewritten, case, before, after)
        except Error as error:
            detail = f"the results differ, and there is no float64 run to judge by: {error}"
            return Result(case.name, "not checked", detail)
        floats = (x for x in case.inputs if inputs.is_inexact(x.dtype))
        if (
            complaint
            and rewritten.is_blind_to_nans
            and not all(np.isfinite(x).all() for x in floats)
        ):
            detail = "it orders NaNs by their signs, which emulation does not keep"
            return Result(case.name, "not checked", detail)
        return Result(case.name, "failed" if complaint else "passed", complaint or "")

    def _limit(self) -> float:
        slowest = self.original.slowest
        return _SECONDS + _SLOWDOWN * slowest if slowest or self._has_hung else _FIRST_SECONDS

    def _judge(self, rewritten: Program, case: Case, before: Arrays, after: Arrays) -> str | None:
        given, is_exact = case.inputs, self.level == "exact"
        pairs = enumerate(zip(before, after, strict=True))
        changed = [i for i, pair in pairs if not contract.identical(*pair, is_exact).all()]
        if not changed:
            return None
        truth = self._wide(self._reference(Scope.EVERYWHERE), given, seed=0)
        outputs = {i: Output(before[i], after[i], truth[i], self.level) for i in changed}

        # That some rounding could have done it excuses this only on inputs made to be awkward.
        if case.name == inputs.GIVEN and self.level != "fast":
            for index, output in outputs.items():
                if complaint := output.complaint_of_spoilt():
                    return f"result {index}{complaint}"

        def any_output(test: Callable[[Output], object]) -> bool:
            return any(test(output) for output in outputs.values())

        for seed in range(1, _MOST_RUNS + 1):
            if seed > _FEWEST_RUNS and not any_output(lambda output: output.strays().any()):
                break
            try:
                results = self._wide(self._reference(Scope.EVERYWHERE), given, seed)
            except helper.TimedOut:  # a loop that waits for a fixed point may never find it
                if any_output(Output.complaint):
                    raise
                break
            for index, output in outputs.items():
                output.add_disturbed(results[index])

        for seed in range(1, _MOST_RUNS + 1):
            if not any_output(lambda output: output.unprovoked().any()):
                break
            shifting = self._reference(Scope.CHOICES, None if is_exact else rewritten)
            results = self._wide(shifting, given, seed)
            for index, output in outputs.items():
                output.add_shifted(results[index])

        for seed in range(1, _FEWEST_RUNS + 1) if any_output(Output.typical_errors) else ():
            results = self._wide(self._reference(Scope.FUSIONS), given, seed)
            for index, output in outputs.items():
                output.add_fused(results[index])

        if any_output(lambda output: output.is_near_miss() and output.complaint()):
            for runs in self._nearby(rewritten, given):
                for index, output in outputs.items():
                    output.add_nearby(*(results[index] for results in runs))

        for index, output in outputs.items():
            if complaint := output.complaint():
                return f"result {index}{complaint}"
            if not output.is_float:
                self.notes[f"result {index} changed at a near tie, or where XLA had it wrong"] = (
                    None
                )
            if output.is_chaotic():
                note = f"result {index} depends so much on rounding that some cases say little"
                self.notes[note] = None
        return None

    def _nearby(self, rewritten: Program, given: Arrays) -> Iterator[tuple[Arrays, ...]]:
        """Scaling every float alike keeps the inputs' structure, and changes each rounding."""
        for scale in np.random.default_rng(0).uniform(0.9, 1, _NEARBY_RUNS):
            near = [
                np.asarray(x * scale, x.dtype) if inputs.is_inexact(x.dtype) else x for x in given
            ]
            try:
                pair = [program.run(near, self._limit()) for program in (self.original, rewritten)]
                yield *pair, self._wide(self._reference(Scope.EVERYWHERE), near, seed=0)
            except Error:
                return

    def _wide(self, program: Program, given: Arrays, seed: int) -> Arrays:
        return program.run([*given, np.array(seed)], self._limit() * 3)

    def _reference(self, scope: Scope, rewritten: Program | None = None) -> Program:
        if (scope, rewritten) not in self._references:
            self._references[scope, rewritten] = self._build(scope, rewritten)
        return self._references[scope, rewritten]

    def _build(self, scope: Scope, rewritten: Program | None) -> Program:
        after = None if rewritten is None else rewritten.module
        try:
            module = reference.build(self.original.module, scope, after)
        except (ir.MLIRError, TypeError, ValueError) as error:
            raise Error(describe(error).partition("\n")[0]) from error
        return Program(module, self.original.callbacks, is_reference=True)


def _within(tolerance: float, case: Case, before: Arrays, after: Arrays) -> Result:
    errors = list(map(rough.relative_error, before, after))
    worst = int(np.argmax(errors))
    detail = f"result {worst} has a relative error of {errors[worst]:.2g}; {tolerance:g} is allowed"
    return Result(
        case.name, "passed" if errors[worst] <= tolerance else "failed", detail, errors[worst]
    )
