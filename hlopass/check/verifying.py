"""The whole of `verify`: check, and on a failure blame, shrink and write a reproducer."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from .. import deadlines
from ..gpu import handler
from ..pipeline import gate, numerics, remarks
from . import blame, inputs, progress, reproducers, shrinking
from .checking import Check, Failure, Subject
from .comparing import Comparer
from .inputs import Case
from .report import Result, Verification

Given = Sequence[np.ndarray | None] | None
Path = str | os.PathLike[str] | None


def verify(check: Check, given: Given = None, reproducer: Path = None) -> Verification:
    """`given` has a value or None for each argument of the module."""
    budget, effort = blame.Budget(), check.effort
    effort.lowered()
    check.start_compiling()
    with gate.gated(budget):
        rewritten = check.try_rewrite()
    # A nested jit may allow more than the outer one does.
    levels = [check.level, *(start.numerics for start in budget.starts)]
    check.level = max(levels, key=numerics.LEVELS.index)

    with deadlines.within(effort.deadline):
        results, failure = check.run(rewritten, lambda comparer: comparer.cases(given))
    notes = _notes(check, rewritten)
    for platform in {start.target.platform for start in budget.starts} - {"cpu"}:
        notes.append(f"the module is for {platform or 'several platforms'}; checks run on the CPU")
    report = Verification(_status(results), check.level, tuple(results), tuple(notes))
    if failure is None:
        return report
    with deadlines.within(effort.deadline if effort.is_bounded else None):
        try:
            with progress.showing("looking for the fault", effort.deadline.spent):
                return _blamed(report, check, failure, budget.count, reproducer)
        except deadlines.OutOfTime:
            return dataclasses.replace(report, notes=(*notes, f"no blame, as {effort.excuse}"))


def replay(check: Check, case: Case | None) -> Verification:
    """On the recorded case; with none, as when the pipeline failed, on generated ones."""

    def cases(comparer: Comparer) -> Sequence[Case]:
        fits = case is not None and comparer.original.accepts(case.inputs)
        return [case] if case is not None and fits else list(comparer.cases())

    results, _ = check.run(check.try_rewrite(), cases)
    return Verification(_status(results), check.level, tuple(results))


def _status(results: Sequence[Result]) -> str:
    own = [result for result in results if result.inputs == inputs.GIVEN]
    if any(result.status == "failed" for result in results):
        return "failed"
    return "passed" if any(r.status == "passed" for r in own or results) else "not checked"


def _notes(check: Check, rewritten: Subject | Failure) -> list[str]:
    comparer = vars(check).get("comparer")  # unless the original could not be run
    if comparer is None or isinstance(rewritten, Failure):
        return []
    notes = list(comparer.notes)
    has_fired = any(remark.kind == "fired" for remark in rewritten.remarks)
    if not has_fired and str(rewritten.module) == str(check.original.module):
        notes.append("the pipeline changed nothing")
    notes += (str(remark) for remark in rewritten.remarks if remark.kind == "warning")
    if remarks.tolerance(rewritten.remarks):
        notes.append("a lossy rule fired: all results get its tolerance, on one set of inputs")
    elif check.effort.is_quick:
        notes.append("this was a quick check, so no awkward inputs were tried")
    if handler.launches(rewritten.module):
        notes.append("cuTile kernels are emulated from their source; their cubins are not run")
    if comparer.original.muted:
        notes.append("callbacks with side effects, such as prints, were left out and not checked")
    if comparer.original.calls_back:
        notes.append("pure callbacks were called many times, on generated inputs too")
    return notes


def _blamed(
    report: Verification, check: Check, failure: Failure, total: int, path: Path
) -> Verification:
    def fails() -> bool:
        if failure.case is None:
            return isinstance(check.try_rewrite(), Failure)
        return check.first_failure([failure.case], generate=False) is not None

    def noting(note: str) -> Verification:
        return dataclasses.replace(report, notes=(*report.notes, note))

    scene = blame.find(total, fails)
    if scene is None:
        return noting(
            "no firing can be blamed: the pipeline or the program differs from run to run"
        )
    report = dataclasses.replace(report, culprit=scene.culprit)
    try:
        small = shrinking.shrink(scene, failure)
    except deadlines.OutOfTime:
        return noting(f"no reproducer, as {check.effort.excuse}")
    if small is None and failure.rewritten is not None:
        report = noting(
            "the fault needs more than that pass, so the reproducer is the whole program"
        )
        small = shrinking.Small(check.original.module, None, failure)
    if small is None:
        return noting("there is no reproducer: the fault does not show with that pass alone")
    try:
        written, command = reproducers.write(small, scene.start, path)
    except OSError as error:
        return noting(f"cannot write the reproducer {path or ''}: {error.strerror}")
    return dataclasses.replace(report, reproducer=written, command=command)
