"""Which way of rewriting an op is fastest here, if any beats leaving it alone.

A site is timed together with the ops that XLA could fuse with it, as they stand after the earlier
decisions. So each rewrite that is kept improves on the program before it.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from .. import deadlines, host
from ..analysis import costs
from ..cpu.thresholds import Kernels
from ..errors import Declined, Error
from ..formats import text
from ..gpu import cubins
from ..ir import kinds, raw, values
from ..ir.handles import Op
from ..ops import Loop
from ..pipeline import driver, gate
from ..pipeline.rewriter import Rewriter
from ..pipeline.rules import Candidate, Rule
from ..pipeline.target import Target
from ..transform import extraction
from . import devices, inputs, progress, records, timing
from .programs import Program
from .records import Speedups

# Two compilations of one program differ by a few percent, which no number of rounds shows.
MIN_SPEEDUP = 1.05
_SECONDS_EACH, _ROUNDS, _MOST_RACES = 0.1, 9, 4
LOOP_SECONDS = 10
_MAX_CONTEXT_OPS = 256
_SLOW_SECONDS, _FEWEST_ROUNDS = 0.3, 3  # for programs whose round takes that long

_FUSIBLE = kinds.ELEMENTWISE | kinds.named(
    "stablehlo",
    "bitcast_convert broadcast_in_dim composite concatenate constant dynamic_slice "
    "dynamic_update_slice gather iota optimization_barrier pad reshape reverse slice transpose",
)
_DOT = "stablehlo.dot_general"
# These take in their producers, and XLA stores their results.
_ROOTS = kinds.named("stablehlo", "reduce reduce_window")


@dataclasses.dataclass
class Sites:
    """Decides the ops that cost at least `floor`. It times them only while the deadline leaves more
    than `reserve`, and otherwise goes by what is recorded."""

    known: dict[str, Speedups | Declined]  # also when the cache cannot be written
    floor: float = math.inf
    deadline: deadlines.Deadline | None = None
    reserve: float = 0.0
    costs: list[int] = dataclasses.field(default_factory=list)  # of each that it was asked about
    timed: int = 0
    decided: int = 0

    def choose(
        self, op: Op, candidates: Sequence[Candidate], rw: Rewriter
    ) -> tuple[Candidate | None, dict[Rule, str]] | None:
        device = device_for(rw.target)
        if not rw.is_pure(op):
            raise Declined("timing it would repeat its side effects")
        names = {f"{i}:{c.rule.name}/{c.variant}": c for i, c in enumerate(candidates)}
        self.costs.append(costs.work(op) * runs(op))
        speedups = self._speedups(op, names, rw, device) if self.costs[-1] >= self.floor else None
        if speedups is None:
            return None
        self.decided += 1

        ranked = sorted(names, key=lambda name: speedups[name][0], reverse=True)
        winner = next((name for name in ranked if speedups[name][1] > MIN_SPEEDUP), None)
        verdicts: dict[Rule, str] = {}
        for name in (winner, *ranked) if winner else ranked:
            median, sure = speedups[name]
            because = "no gain beyond the noise" if sure <= MIN_SPEEDUP else "slower than another"
            verdict = f"measured at {median:.2f}x" + f", {because}" * (name != winner)
            verdicts.setdefault(names[name].rule, verdict)
        return names[winner] if winner else None, verdicts

    def _speedups(
        self, op: Op, candidates: dict[str, Candidate], rw: Rewriter, device: Any
    ) -> Speedups | None:
        site = op._unwrap()
        context = extraction.extract(rw._module, site, _fused_with(site), _MAX_CONTEXT_OPS)

        def build() -> list[ir.Module]:
            return [context.module, *(_rewritten(context, c, rw) for c in candidates.values())]

        if device is not None:
            cubins.compile_ahead(build)
        modules = build()
        for module in modules:
            rw._setting.spell_out_markers(module)
        # The candidates' own text is in the key, so a record cannot outlive a change to a rule.
        setting = rw.options.name, rw.numerics, rw.target.pinned, *kind_of(device)
        key = records.key(*setting, *candidates, *map(text.to_text, modules))
        found = self.known.get(key) or records.load(key, candidates)
        if found is None and self.deadline and self.deadline.left > self.reserve:
            self.timed += 1
            try:
                with progress.showing(f"tuning site {self.timed}: {op.name}", self.deadline.spent):
                    found = dict(zip(candidates, measure(modules, device), strict=True))
                with contextlib.suppress(OSError):  # which the program's own record will tell of
                    records.store(key, found)
            except Declined as reason:
                found = reason
            self.known[key] = found
        if isinstance(found, Declined):
            raise found
        return found


def runs(op: Op) -> int:
    """How often the loops around it repeat it, as far as can be told."""
    count, holder = 1, op.parent
    while holder is not None:
        count *= (holder.trip_count or Kernels.usual_steps) if isinstance(holder, Loop) else 1
        holder = holder.parent
    return count


def device_for(target: Target) -> Any:
    """None for the CPU, whose programs run in the helper process."""
    if host.is_one_of_several():
        raise Declined(
            "the processes of this job could each measure another winner, and their replicas "
            "would drift apart; tune in one process, and export the result"
        )
    return None if target.platform == "cpu" else devices.gpu_for(target)


def kind_of(device: Any) -> list[str]:
    return [] if device is None else [device.device_kind]


def measure(modules: Sequence[ir.Module], device: Any = None) -> list[tuple[float, float]]:
    """How much faster than the first module each other one is: the median, and at least."""
    try:
        race = _on_cpu(modules) if device is None else devices.Race(modules, device)
        rows = np.zeros((0, len(modules)))
        for _ in range(_MOST_RACES):
            more = race(_SECONDS_EACH * len(modules), _ROUNDS)
            rows, columns = np.concatenate([rows, more]), range(1, len(modules))
            found = [(timing.speedup(rows, i), timing.sure_speedup(rows, i)) for i in columns]
            if not max(found)[1] <= MIN_SPEEDUP < max(found)[0]:  # the best is no longer in doubt
                break
    except Error as error:
        raise Declined(f"it cannot be run by itself: {error}") from None
    return found


def _on_cpu(modules: Sequence[ir.Module]) -> Callable[[float, int], np.ndarray]:
    original, *rivals = programs = [Program(module) for module in modules]
    given = inputs.for_timing(original.inputs)
    for program in programs:
        program.run(given, LOOP_SECONDS)
    is_slow = sum(program.slowest for program in programs) > _SLOW_SECONDS
    return lambda seconds, n: original.race(
        rivals, given, seconds, _FEWEST_ROUNDS if is_slow else n
    )


def _fused_with(site: ir.Operation) -> extraction.Neighbours:
    def neighbours(op: ir.Operation) -> Iterator[ir.Operation]:
        found = [other for other in extraction.producers(op) if other.name in _FUSIBLE]
        if op == site or op.name not in _ROOTS:
            found += (other for other in extraction.users(op) if other.name in _FUSIBLE | _ROOTS)
        if site.name == _DOT and (op == site or op.name == "stablehlo.transpose"):
            # XLA merges products that share an operand.
            readers = (use.owner.operation for value in op.operands for use in value.uses)
            found += (other for other in readers if other.name == _DOT)
        return filter(_is_on_arrays, found)

    return neighbours


def _is_on_arrays(op: ir.Operation) -> bool:
    return all(values.spec_of(value.type) is not None for value in (*op.operands, *op.results))


def _rewritten(context: extraction.Extract, candidate: Candidate, rw: Rewriter) -> ir.Module:
    module = raw.clone_module(context.module)
    trial = Rewriter(module, rw.options, rw._setting.untuned())
    try:
        with gate.gated(None):
            driver.apply_at(trial.ops("func.func")[0].blocks[0][context.site], candidate, trial)
    finally:
        trial._close()
    if not trial._changed:
        raise Declined(f"{candidate.rule.name} does not apply to it apart from the whole program")
    module.operation.verify()
    return module
