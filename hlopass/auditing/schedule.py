"""What waits for what when the thunks run: on their streams, or as nodes of a CUDA graph."""

import dataclasses
import functools
import operator
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .dumps import Graph, Thunk

MAIN, XLAS_OWN = "main", "XLA's own"
_CONTAINERS = ("kAsyncStart", "kCommandBuffer", "kSequential")


@dataclasses.dataclass(eq=False)
class Kernel:
    """`after` has a bit for each kernel that must end before this one starts. `planned` is the same
    by the streams alone, which a CUDA graph overrides. `step` counts the longest such chain."""

    thunk: Thunk
    lane: int | str  # a stream, MAIN or XLAS_OWN
    fork: Thunk | None
    index: int
    planned: int
    after: int = 0
    step: int = 0


@dataclasses.dataclass
class Schedule:
    """Of the program, or of one loop's body or one branch."""

    title: str
    kernels: list[Kernel] = dataclasses.field(default_factory=list)
    graph_widths: list[int | None] = dataclasses.field(default_factory=list)  # None if not logged

    def forks(self) -> dict[Thunk, list[Kernel]]:
        found: dict[Thunk, list[Kernel]] = {}
        for kernel in self.kernels:
            if kernel.fork is not None and isinstance(kernel.lane, int):
                found.setdefault(kernel.fork, []).append(kernel)
        return found


def can_overlap(ones: Sequence[Kernel], others: Sequence[Kernel], planned: bool = False) -> bool:
    before = operator.attrgetter("planned" if planned else "after")
    return any(not (before(a) >> b.index | before(b) >> a.index) & 1 for a in ones for b in others)


def schedules(
    thunks: Sequence[Thunk],
    graphs: list[Graph],
    title: str = "the program",
    lane: int | str = MAIN,
    is_in_graph: bool = False,
) -> Iterator[Schedule]:
    """Takes from `graphs` those that it finds to be its own."""
    builder = _Builder(Schedule(title), graphs)
    body = Thunk(
        "kCommandBuffer" if is_in_graph else "kSequential", "", "", bodies=[("", list(thunks))]
    )
    builder.add(body, lane, None, is_in_graph=False)
    yield builder.schedule
    for kernel, is_inside in builder.holders:
        for label, inner in kernel.thunk.bodies:
            name = f"the {label} of {kernel.thunk.name}"
            yield from schedules(inner, graphs, name, kernel.lane, is_inside)


@dataclasses.dataclass(frozen=True)
class _Past:
    """What has ended by some point of a lane."""

    planned: int = 0
    after: int = 0
    steps: int = 0

    def __or__(self, other: "_Past") -> "_Past":
        steps = max(self.steps, other.steps)
        return _Past(self.planned | other.planned, self.after | other.after, steps)


def _through(kernel: Kernel) -> _Past:
    bit = 1 << kernel.index
    return _Past(kernel.planned | bit, kernel.after | bit, kernel.step + 1)


class _Builder:
    def __init__(self, schedule: Schedule, graphs: list[Graph]) -> None:
        self.schedule, self.graphs = schedule, graphs
        self.holders: list[tuple[Kernel, bool]] = []
        self.past: dict[int | str, _Past] = {}
        self.in_flight: dict[str, _Past] = {}

    def add(self, thunk: Thunk, lane: int | str, fork: Thunk | None, is_in_graph: bool) -> None:
        past, kernels = self.past.get(lane, _Past()), self.schedule.kernels
        ticket = re.search(r"async_id=(\d+)|$", thunk.text)[0]  # type: ignore[index]
        if thunk.kind == "kAsyncStart":
            stream = re.search(r"computation_stream\[(\d+)\]", thunk.text)
            other: int | str = int(stream[1]) if stream and thunk.is_marked else XLAS_OWN
            self.past[other] = past if other == XLAS_OWN else self.past.get(other, _Past()) | past
            for child in thunk.children:
                self.add(child, other, fork or thunk, is_in_graph)
            self.in_flight[ticket] = self.past[other]
        elif thunk.kind == "kAsyncDone":
            self.past[lane] = past | self.in_flight.get(ticket, _Past())
        elif thunk.kind in _CONTAINERS:
            first, is_graph = len(kernels), thunk.kind == "kCommandBuffer"
            for child in thunk.children:
                self.add(child, lane, fork, is_in_graph or is_graph)
            if is_graph and kernels[first:]:
                self.rewire(kernels[first:], lane, past)
        else:
            kernel = Kernel(thunk, lane, fork, len(kernels), past.planned, past.after, past.steps)
            kernels.append(kernel)
            self.past[lane] = _through(kernel)
            self.holders += [(kernel, is_in_graph)] * bool(thunk.bodies)

    def rewire(self, kernels: list[Kernel], lane: int | str, start: _Past) -> None:
        """In a CUDA graph only its edges count. The graph as a whole runs on one lane."""
        fitting = [graph for graph in self.graphs if len(graph.needs) == len(kernels)]
        texts = [kernel.thunk.text for kernel in kernels]
        graph = max(fitting, key=lambda g: sum(map(str.__eq__, g.commands, texts)), default=None)
        if graph is not None:
            self.graphs.remove(graph)
            for kernel, needs in zip(kernels, graph.needs, strict=True):
                past = _joined([start, *(_through(kernels[need]) for need in needs)])
                kernel.after, kernel.step = past.after, past.steps
        self.schedule.graph_widths.append(None if graph is None else _width(kernels))
        end = _joined(map(_through, kernels))
        self.past[lane] = dataclasses.replace(end, planned=self.past.get(lane, end).planned)


def _joined(pasts: Iterable[_Past]) -> _Past:
    return functools.reduce(operator.or_, pasts)


def _width(kernels: Sequence[Kernel]) -> int:
    """The most that can run at once, which by Dilworth's theorem is the fewest chains."""
    from scipy import sparse  # which takes long to import

    first, count = kernels[0].index, len(kernels)
    data = b"".join((k.after >> first).to_bytes(count // 8 + 1, "little") for k in kernels)
    rows = np.unpackbits(np.frombuffer(data, np.uint8).reshape(count, -1), 1, count, "little")
    if all(rows[index, index - 1] for index in range(1, count)):
        return 1
    return int((sparse.csgraph.maximum_bipartite_matching(sparse.csr_array(rows)) < 0).sum())
