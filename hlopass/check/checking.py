"""One program and one way of rewriting it, checked on case after case."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

from jax.extend.mlir import ir

from ..errors import Error
from ..ir import raw
from ..pipeline.runner import Pipeline
from ..pipeline.target import Target
from .comparing import Comparer
from .harness import Unrunnable
from .inputs import Case
from .programs import Callbacks, Program
from .report import Result

ANY_INPUTS = "any inputs"


@dataclasses.dataclass(frozen=True)
class Subject:
    module: ir.Module
    callbacks: Callbacks = ()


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

    @staticmethod
    def of_module(module: ir.Module, pipeline: Pipeline, target: Target) -> Check:
        def rewrite() -> Subject:
            with module.context, ir.Location.unknown():
                copy = raw.clone_module(module)
            pipeline.run(copy, target)
            return Subject(copy)

        return Check(Subject(module), rewrite, pipeline.numerics)

    @functools.cached_property
    def comparer(self) -> Comparer:
        """Raises Unrunnable."""
        program = Program(self.original.module, self.original.callbacks, is_original=True)
        if not program.outputs:
            raise Unrunnable("it has no results to compare")
        return Comparer(program, self.level)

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

        results: list[Result] = []
        for _, draws in itertools.groupby(cases(comparer), lambda case: case.name):
            for case in draws:
                result = comparer.compare(program, case)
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

        return self.run(self.try_rewrite(), every)[1]
