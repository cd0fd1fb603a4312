"""One program and one way of rewriting it, checked on case after case."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence

from jax.extend.mlir import ir

from .. import deadlines
from ..errors import Error
from ..ir import raw
from ..pipeline import remarks as remarking
from ..pipeline.remarks import Remark
from ..pipeline.runner import Pipeline
from ..pipeline.target import Target
from . import progress
from .comparing import Comparer
from .effort import Effort
from .harness import Unrunnable
from .inputs import Case
from .programs import Callbacks, Program
from .report import Result

ANY_INPUTS = "any inputs"


@dataclasses.dataclass(frozen=True)
class Subject:
    module: ir.Module
    callbacks: Callbacks = ()
    remarks: tuple[Remark, ...] = ()  # of the pipelines that made it


@dataclasses.dataclass(frozen=True)
class Failure:
    """`case` and `rewritten` are None if the pipeline itself failed."""

    result: Result
    case: Case | None = None
    rewritten: Subject | None = None


@dataclasses.dataclass
class Check:
    original: Subject
    rewrite: Callable[[], Subject]  # gives a new module each time
    level: str
    effort: Effort = dataclasses.field(default_factory=Effort)

    @staticmethod
    def of_module(module: ir.Module, pipeline: Pipeline, target: Target) -> Check:
        return Check.of_subject(Subject(module), pipeline, target)

    @staticmethod
    def of_subject(original: Subject, pipeline: Pipeline, target: Target) -> Check:
        def rewrite() -> Subject:
            with original.module.context, ir.Location.unknown():
                copy = raw.clone_module(original.module)
            return Subject(copy, original.callbacks, tuple(pipeline.run(copy, target)))

        return Check(original, rewrite, pipeline.numerics)

    @functools.cached_property
    def _program(self) -> Program:
        program = Program(self.original.module, self.original.callbacks, is_original=True)
        if not program.outputs:
            raise Unrunnable("it has no results to compare")
        return program

    @functools.cached_property
    def comparer(self) -> Comparer:
        """Raises Unrunnable."""
        return Comparer(self._program, self.level, self.effort)

    def start_compiling(self) -> None:
        """The original, in the helper, while this process rewrites. `run` meets any error again."""

        def load(program: Program) -> None:
            with contextlib.suppress(Error, deadlines.OutOfTime), deadlines.within(deadline):
                program.load()

        deadline = self.effort.deadline
        with contextlib.suppress(Error):
            threading.Thread(target=load, args=(self._program,), daemon=True).start()

    def try_rewrite(self) -> Subject | Failure:
        try:
            return self.rewrite()
        except Error as error:
            return Failure(Result(ANY_INPUTS, "failed", str(error)))

    def run(
        self, rewritten: Subject | Failure, cases: Callable[[Comparer], Iterable[Case]]
    ) -> tuple[list[Result], Failure | None]:
        """A result for each kind of input, up to the first that fails."""
        if isinstance(rewritten, Failure):
            return [rewritten.result], rewritten
        try:
            comparer, program = self.comparer, Program(rewritten.module, rewritten.callbacks)
            comparer.original.load()
        except Error as error:
            return [Result(ANY_INPUTS, "not checked", str(error))], None
        except deadlines.OutOfTime:
            return [Result(ANY_INPUTS, "not checked", self.effort.excuse)], None

        results: list[Result] = []
        tolerance = remarking.tolerance(rewritten.remarks)
        # Awkward inputs make any loss of precision as large as one likes.
        chosen = itertools.islice(cases(comparer), 1 if tolerance or self.effort.is_quick else None)
        for name, draws in itertools.groupby(chosen, lambda case: case.name):
            for case in draws:
                try:
                    with progress.showing(f"checking {name}", self.effort.deadline.spent):
                        result = comparer.compare(program, case, tolerance)
                except deadlines.OutOfTime:
                    result = Result(name, "not checked", self.effort.excuse)
                if result.status == "failed":
                    return [*results, result], Failure(result, case, rewritten)
                if result.status != "passed":  # the next draw would only wait as long again
                    break
            results.append(result)
        return results, None

    def first_failure(self, cases: Sequence[Case], generate: bool = True) -> Failure | None:
        def every(comparer: Comparer) -> Iterable[Case]:
            fitting = (case for case in cases if comparer.original.accepts(case.inputs))
            return itertools.chain(fitting, comparer.cases() if generate else ())

        failure = self.run(self.try_rewrite(), every)[1]
        deadlines.check()  # or no failure would read as innocence
        return failure
