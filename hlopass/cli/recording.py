"""`hlopass-run --profile`: counts a script's calls, and then profiles what took the longest."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir

from .. import compat
from ..check import profiles, profiling
from ..check.checking import Check, Subject
from ..errors import Error
from ..frontend.planning import to_numpy
from ..ir import raw
from ..pipeline.runner import Pipeline
from ..pipeline.target import Target

_MOST_PROGRAMS, _COVERED = 8, 0.95
_MOST_BYTES = 1 << 30  # of the arguments that are kept


@dataclasses.dataclass(eq=False)
class _Program:
    original: Subject
    recorder: "Recorder"
    calls: int = 0
    seconds: float = 0.0
    inputs: list[np.ndarray | None] | None = None  # of its first call

    def __call__(self, run: Callable[[], Any], args: Sequence[Any]) -> Any:
        self.calls += 1
        size = sum(getattr(x, "nbytes", 0) for x in args) if self.calls == 1 else math.inf
        if size <= self.recorder.room and not any(isinstance(x, jax.Ref) for x in args):
            self.recorder.room -= int(size)
            self.inputs = [np.array(to_numpy(x)) for x in args]  # the call may take them over
        start = time.perf_counter()
        results = jax.block_until_ready(run())
        self.seconds += time.perf_counter() - start
        return results


class Recorder:
    def __init__(self) -> None:
        self.programs: list[_Program] = []
        self.room = _MOST_BYTES
        compat.watch_calls(self._add)

    def _add(self, module: ir.Module, callbacks: list[Any]) -> _Program:
        self.programs.append(_Program(Subject(module, callbacks), self))
        return self.programs[-1]

    def profile(self, pipeline: Pipeline) -> profiles.Profile:
        """Its times are for all of the script's calls together."""
        ran = sorted((p for p in self.programs if p.calls), key=lambda p: p.seconds, reverse=True)
        if not ran or jax.default_backend() != "cpu":
            raise Error("there is nothing to profile: the script ran no JAX program on the CPU")
        total, covered, parts, notes = sum(p.seconds for p in ran), 0.0, [], []
        for program in ran[:_MOST_PROGRAMS]:
            if covered > _COVERED * total:
                break
            module = program.original.module
            check = Check.of_subject(program.original, pipeline, Target(stays_here=True))
            try:
                parts.append(
                    (
                        profiling.profile(check.original, check.rewrite, program.inputs),
                        program.calls,
                    )
                )
                covered += program.seconds
            except Error as error:
                notes.append(f"{raw.symbol_name(module.operation)}: {error}")
        if not parts:
            raise Error("; ".join(notes))
        scope = (
            f"these are {sum(calls for _, calls in parts)} calls of {len(parts)} of the script's "
            f"{len(ran)} programs, with {covered / total:.0%} of the time that they all ran for"
        )
        return profiles.merged(parts, [scope, *notes])
