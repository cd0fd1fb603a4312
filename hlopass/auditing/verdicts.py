"""Holds what a module asks for against what XLA would run."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jax.extend.mlir import ir

from ..errors import Error
from ..gpu import streams
from ..ir import compiler_options, locations, raw
from ..ir.locations import SourceLine
from ..pipeline.target import Target
from . import compiling, dumps, requests, schedule
from .footprints import Footprint
from .report import Audit, Region
from .requests import Request
from .schedule import MAIN, Kernel, Schedule, can_overlap

_COLLECTIVES = ("kAll", "kCollective", "kRaggedAll", "kReduceScatter")
_REPAIR = "`assign-streams` repairs that, and `hlopass.jit` runs it"


def audit(
    module: ir.Module,
    target: Target,
    options: Mapping[str, Any],
    original: ir.Module,
    own_options: Mapping[str, Any],
) -> Audit:
    """`original` is the program before any pass ran, and `own_options` are those it has then."""
    assert target.architecture is not None
    asked = streams_in(original)
    with module.context, ir.Location.unknown():
        copy = raw.clone_module(module)
        marks = requests.tag(copy)
        dumped = compiling.compile(copy, target.architecture, options)
        hlo = dumps.Hlo(dumped.hlo)
        thunks = dumps.thunks(dumped.thunks, dumped.thunk_metadata, hlo)
        schedules = list(schedule.schedules(thunks, dumps.graphs(dumped.log)))
        judge = _Judge(hlo, marks, target, options)
        judge.find_lost_marks([kernel for each in schedules for kernel in each.kernels])
        for each in schedules:
            judge.find_regions(each)

    for stream in asked.keys() - {mark.stream for mark in marks}:
        judge.fail(stream, asked[stream], "lost: a pass dropped the mark before assign-streams ran")
    for mark in marks:
        if mark.stream not in {*judge.lost, *(region.stream for region in judge.regions)}:
            judge.lost.add(mark.stream)
            judge.fail(
                mark.stream, mark.source, "lost: XLA merged its work with other work, or removed it"
            )
    widths = [width for each in schedules for width in each.graph_widths]
    notes = list(judge.notes)
    notes += ["no work is marked for a stream"] * (not marks and not asked)
    notes += ["XLA logged no edges for a CUDA graph, so its streams are shown"] * (None in widths)
    notes += [f"{name} has no handler here, and a stand-in was used" for name in dumped.stand_ins]
    before: Footprint | None = Footprint.of(dumped)
    with original.context, ir.Location.unknown():
        try:
            if raw.fingerprint(original, False) != raw.fingerprint(module, False):
                before = Footprint.of(compiling.compile(original, target.architecture, own_options))
        except Error as error:
            before = None
            notes.append(f"there are no figures for jax.jit: {error}")
    return Audit(
        target=str(target),
        compiler_options=dict(options),
        regions=tuple(judge.regions),
        graph_width=max(filter(None, widths), default=None),
        failures=tuple(judge.failures),
        notes=tuple(notes),
        _schedules=tuple(schedules),
        before=before,
        after=Footprint.of(dumped),
    )


def streams_in(module: ir.Module) -> dict[int, SourceLine | None]:
    return {stream: locations.source_line(op) for op, stream in reversed(streams.marked(module))}


class _Judge:
    def __init__(
        self, hlo: dumps.Hlo, marks: list[Request], target: Target, options: Mapping[str, Any]
    ) -> None:
        self.hlo, self.marks, self.target, self.options = hlo, marks, target, options
        self.regions: list[Region] = []
        self.lost: set[int] = set()
        self.failures: dict[str, None] = {}
        self.notes: dict[str, None] = {}

    def fail(self, stream: int, source: SourceLine | None, problem: str) -> None:
        place = f" at {source.file}:{source.line}" if source else ""
        self.failures[f"stream {stream}{place} is {problem}"] = None

    def marks_in(self, name: str) -> Iterator[Request]:
        numbers = map(requests.named_in, self.hlo.op_names(name))
        return (self.marks[number] for number in numbers if number is not None)

    def find_lost_marks(self, kernels: Sequence[Kernel]) -> None:
        """One kernel on its stream clears a mark, because XLA names new ops after their inputs."""
        places: dict[Request, list[Kernel]] = {}
        for kernel in kernels:
            for thunk in filter(None, (kernel.fork, kernel.thunk)):
                for mark in self.marks_in(thunk.name):
                    places.setdefault(mark, []).append(kernel)
        for mark, found in places.items():
            if all(kernel.lane != mark.stream for kernel in found):
                self.lost.add(mark.stream)
                self.fail(mark.stream, mark.source, f"lost: {_why_lost(mark, found[0])}")
        for kernel in kernels:
            if kernel.fork and kernel.fork.is_marked and kernel.thunk.kind.startswith(_COLLECTIVES):
                self.notes["a region holds a collective, which is not known to be safe"] = None

    def find_regions(self, schedule: Schedule) -> None:
        forks = schedule.forks()
        numbers = {fork: len(self.regions) + index for index, fork in enumerate(forks)}
        on_main = [kernel for kernel in schedule.kernels if kernel.lane == MAIN]
        for fork, kernels in forks.items():
            stream = int(kernels[0].lane)
            names = [fork.name, *(kernel.thunk.name for kernel in kernels)]
            mark = next(itertools.chain.from_iterable(map(self.marks_in, names)), None)
            source = mark.source if mark else None
            others = [other for other in forks if other is not fork]
            beside = [other for other in others if can_overlap(kernels, forks[other])]
            region = Region(
                stream, source, schedule.title, tuple(names[1:]),
                tuple(numbers[other] for other in beside), can_overlap(kernels, on_main),
            )  # fmt: skip
            self.regions.append(region)

            depth = self.hlo.depths.get(fork.name)
            peers = [o for o in others if self.hlo.depths.get(o.name) == depth and o not in beside]
            busy = {stream, *(forks[other][0].lane for other in beside)}
            missed = [kernel for o in peers for kernel in forks[o] if kernel.lane not in busy]
            count = len({found[0].lane for found in forks.values()})
            if missed:
                lanes = ", ".join(map(str, sorted({int(kernel.lane) for kernel in missed})))
                why = self.why_serialized(kernels, missed, count)
                self.fail(stream, source, f"serialized with independent work on {lanes}: {why}")
            elif not (beside or region.overlaps_main):
                self.judge_alone(region, mark, kernels, schedule, count)

    def judge_alone(
        self,
        region: Region,
        mark: Request | None,
        kernels: Sequence[Kernel],
        schedule: Schedule,
        count: int,
    ) -> None:
        others = [kernel for kernel in schedule.kernels if kernel.fork is not kernels[0].fork]
        if can_overlap(kernels, others, planned=True) and not can_overlap(kernels, others):
            why = self.why_serialized(kernels, others, count)
        elif mark is not None and mark.has_company():
            why = (
                "the unmarked work that could run beside it is fused into what waits for it, or "
                "is scheduled apart; mark that work too, for another stream"
            )
        else:
            self.notes[f"nothing can run beside a region on stream {region.stream}"] = None
            return
        self.fail(region.stream, region.source, f"serialized: {why}")

    def why_serialized(self, ones: Sequence[Kernel], others: Sequence[Kernel], count: int) -> str:
        by_graph = can_overlap(ones, others, planned=True)
        cause = "the CUDA graph orders them" if by_graph else "XLA's scheduler runs them in turn"
        cure = compiler_options.unset(streams.compiler_options(self.target, count), self.options)
        barrier = "; try lax.optimization_barrier on their results" * (not by_graph)
        return cause + (f"; set compiler_options={cure}" if cure else barrier)


def _why_lost(mark: Request, kernel: Kernel) -> str:
    if isinstance(kernel.lane, int):
        return f"its work is in a region on stream {kernel.lane}, and the outer mark wins"
    if mark.op.name == "func.call":
        return f"XLA inlined the marked call onto the main stream. {_REPAIR}"
    return f"XLA ignores a mark on a single op, and it runs on the main stream. {_REPAIR}"
