"""Printing IR around passes, their differences, timing and statistics."""

import argparse
import collections
import sys
from collections.abc import Callable, Sequence

from jax.extend.mlir import ir

from ..errors import UsageError, suggestion
from ..pipeline.remarks import Remark
from ..pipeline.runner import Observer, Pipeline
from ..pipeline.steps import Outcome, Step
from . import diffs


class Instruments(Observer):
    def __init__(
        self, flags: argparse.Namespace, pipeline: Pipeline, to_text: Callable[[ir.Module], str]
    ) -> None:
        names = {step.name for step in pipeline.steps}
        everything_after = flags.after_all or (flags.after_change and not flags.after)
        self._before = names if flags.before_all else _chosen(flags.before, names)
        self._after = names if everything_after else _chosen(flags.after, names)
        self._only_changes = flags.after_change
        self._to_text = to_text
        self._diffs, self._previous = flags.diff, ""
        self._seconds: dict[str, float] = collections.defaultdict(float)

    def before(self, step: Step, module: ir.Module) -> None:
        self._previous = self._to_text(module) if self._diffs else ""
        if step.name in self._before:
            self._dump(f"Before {step.name}", module)

    def after(self, step: Step, module: ir.Module, outcome: Outcome, seconds: float) -> None:
        self._seconds[step.name] += seconds
        if step.name in self._after and (outcome.changed or not self._only_changes):
            self._dump(f"After {step.name}", module)
        if self._diffs:
            lines = diffs.unified(self._previous, self._to_text(module), step.name)
            print("\n".join(lines) or f"// {step.name} changed nothing", file=sys.stderr)

    def _dump(self, title: str, module: ir.Module) -> None:
        print(f"// -----// IR Dump {title} //----- //\n{self._to_text(module)}", file=sys.stderr)

    def timing(self, total: float) -> str:
        rest = total - sum(self._seconds.values())
        rows = [*self._seconds.items(), ("reading and writing", rest), ("total", total)]
        lines = (f"  {seconds:8.4f} s {seconds / total:6.1%}  {name}" for name, seconds in rows)
        return "\n".join(["Pass timing:", *lines])


def statistics(pipeline: Pipeline, remarks: Sequence[Remark]) -> str:
    counts = collections.Counter((remark.origin, remark.kind) for remark in remarks)
    origins = []
    for name in dict.fromkeys(step.name for step in pipeline.steps):
        origins += sorted({r.origin for r in remarks if r.pass_name == name}) or [name]
    lines = (f"  {counts[o, 'fired']:6} {counts[o, 'declined']:9}  {o}" for o in origins)
    return "\n".join(["Pass statistics:", "   fired  declined", *lines])


def _chosen(lists: Sequence[str], names: set[str]) -> set[str]:
    chosen = {name.strip() for entry in lists for name in entry.split(",")}
    for name in sorted(chosen - names):
        raise UsageError(f"the pipeline has no pass '{name}' to print{suggestion(name, names)}")
    return chosen
