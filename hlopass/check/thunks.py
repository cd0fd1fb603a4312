"""Where a compiled program's time goes, by the names of its ops. This runs in the helper.

XLA:CPU runs a thunk for each instruction of the optimized HLO, and its profiler marks where each
starts and ends. A moment counts for the thunks that are running, in equal shares, or else for the
innermost loop. A thunk that holds the ops of several names is divided by their estimated work.
"""

import collections
import concurrent.futures
import dataclasses
import functools
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import compat
from . import worker

LABEL = "hlopass_place_"

_COMPUTATION = re.compile(r"(?:ENTRY )?%(\S+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)(.*)")
_NAME, _SHAPE = re.compile(r"%([\w.-]+)"), re.compile(r"\[([\d,]*)\]")
_LABELS, _TRIPS = re.compile(LABEL + r"(\d+)"), re.compile(r'known_trip_count":\{"n":"(\d+)')
_HOLDERS = "while", "conditional", "call"
_WEIGHTS = {
    name: weight
    for weight, names in {
        0.01: "bitcast broadcast constant get-tuple-element iota parameter reshape slice tuple",
        4: "divide gather rsqrt scatter sqrt",
        20: "atan2 cbrt cosine erf exponential exponential-minus-one log log-plus-one logistic "
        "power remainder sine tan tanh",
        100: "convolution dot",
    }.items()
    for name in names.split()
}
_READ_MORE = "convolution", "dot", "reduce", "reduce-window"
_USUAL_TRIPS = 10
# A trace takes about 200 bytes an event, and a loop makes up to two million events a second.
_FIRST_SECONDS, _MOST_EVENTS = 1.0, 1_000_000
_SHORTEST_SECONDS, _MOST_CALLS = 0.3, 200
_LEAST_KEPT = 0.05  # of a thunk's time, when tracing's own is taken out

Shares = dict[int | None, float]


@dataclasses.dataclass(frozen=True)
class Times:
    shares: Shares  # of a call's time, for each label
    slowdown: float  # under tracing
    is_whole: bool  # or else the trace stopped before the call did
    temporaries: int  # bytes


@dataclasses.dataclass
class _Instruction:
    opcode: str
    size: int
    label: int | None
    operands: list[str]
    callees: list[str]
    trips: int
    computation: str


def measure(key: bytes, inputs: Sequence[np.ndarray], seconds: float) -> Times:
    """`seconds` is what a call takes with no tracing."""
    executable = worker.executable(key)
    graph = _Graph(executable.hlo_modules()[0].to_string())
    run = worker.runner(key, inputs)
    calls = min(math.ceil(_SHORTEST_SECONDS / seconds), _MOST_CALLS)
    limit = _FIRST_SECONDS if any(x.opcode == "while" for x in graph.nodes.values()) else None
    while True:
        data, done, taken = _trace(run, calls, limit)
        spans = _spans(data, graph)
        events = sum(len(starts) for starts, _ in spans.values())
        if done or limit is None or events > _MOST_EVENTS / 4:
            break
        limit *= min(_MOST_EVENTS / 2 / max(events, 1), 100)
    slowdown = taken / max(done, 1) / seconds
    own = _without_overhead(_own_times(spans, graph), spans, graph, slowdown)
    total, shares = sum(own.values()), collections.Counter[int | None]()
    entered = {graph.holder(name) for name in spans}
    for name, taken in own.items():
        parts = {graph.label(name): 1.0} if name in entered else graph.weights(name)
        for label, weight in parts.items():
            shares[label] += taken / total * weight / sum(parts.values())  # type: ignore[assignment]
    temporaries = executable.get_compiled_memory_stats().temp_size_in_bytes
    return Times(dict(shares) or {None: 1.0}, slowdown, done > 0, temporaries)


def _trace(run: Callable[[], Any], calls: int, limit: float | None) -> tuple[Any, int, float]:
    """The trace, how many calls ended in it, and the seconds that they took."""
    ends: list[float] = []

    def repeat() -> None:
        while len(ends) < calls and not (ends and ends[-1] > _SHORTEST_SECONDS):
            run()
            ends.append(time.perf_counter() - start)

    run()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        stop, start = compat.start_trace(), time.perf_counter()
        job = thread.submit(repeat)
        concurrent.futures.wait([job], limit)
        done, taken = len(ends), ends[-1] if ends else time.perf_counter() - start
        data = stop()
        job.result()
    return data, done, taken


Spans = dict[str, tuple[np.ndarray, np.ndarray]]


def _spans(data: Any, graph: "_Graph") -> Spans:
    """A thunk may end on another thread, so its end is an event of its own."""
    marks = collections.defaultdict(list)
    for line in (line for plane in data.planes for line in plane.lines):
        for event in line.events:
            marks[event.name].append(event.start_ns)
    last, spans = max((max(times) for times in marks.values()), default=0), {}
    for name in marks.keys() & graph.nodes.keys():
        starts, ends = np.sort(marks[name]), sorted(marks.get(f"end: {name}", ()))
        spans[name] = starts, np.maximum(starts, [*ends, *[last] * len(starts)][: len(starts)])
    return spans


def _own_times(spans: Spans, graph: "_Graph") -> dict[str, float]:
    entered = {graph.holder(name) for name in spans}
    leaves = [span for name, span in spans.items() if name not in entered]
    if not leaves:
        return {}
    starts, ends = (np.sort(np.concatenate(side)) for side in zip(*leaves, strict=True))
    edges = np.unique(np.concatenate([side for span in spans.values() for side in span]))
    running = np.searchsorted(starts, edges, "right") - np.searchsorted(ends, edges, "right")
    steps = np.diff(edges, append=edges[-1])
    busy, idle = np.where(running, steps / np.maximum(running, 1), 0), np.where(running, 0, steps)
    clocks = [np.cumsum(x) - x for x in (busy, idle)]
    own: dict[str, float] = collections.defaultdict(float)
    for name, span in spans.items():
        start, end = (clocks[name in entered][np.searchsorted(edges, side)] for side in span)
        own[name] += (taken := float((end - start).sum()))
        if name in entered and (holder := graph.holder(name)) in spans:
            own[holder] -= taken
    return {name: taken for name, taken in own.items() if taken > 0}


def _without_overhead(
    own: dict[str, float], spans: Spans, graph: "_Graph", slowdown: float
) -> dict[str, float]:
    """Tracing costs each event the same, in its thunk and in the loop around it. That cost is taken
    to be the one which explains the slowdown."""
    counts = collections.Counter[str | None]()
    for name, (starts, _) in spans.items():
        counts.update({name: len(starts), graph.holder(name): len(starts)})
    times, events = np.array([*own.values()]), np.array([counts[name] for name in own])
    for cost in (0, *np.geomspace(10, 5000, 60)):  # in nanoseconds
        left = np.maximum(times - cost * events, _LEAST_KEPT * times)
        if left.sum() <= times.sum() / slowdown:
            break
    return dict(zip(own, left.tolist(), strict=True))


class _Graph:
    """What matters here of optimized HLO."""

    def __init__(self, hlo: str) -> None:
        self.nodes: dict[str, _Instruction] = {}
        self._members: dict[str, list[str]] = collections.defaultdict(list)
        self._users: dict[str, list[str]] = collections.defaultdict(list)
        self._callers: dict[str, str] = {}
        self.weights = functools.cache(self._weights)
        computation = ""
        for line in hlo.splitlines():
            if found := _INSTRUCTION.match(line):
                name, type, opcode, operands, rest = found.groups()
                shape, labels, trips = (
                    _SHAPE.search(type),
                    _LABELS.findall(rest),
                    _TRIPS.search(rest),
                )
                node = self.nodes[name] = _Instruction(
                    opcode,
                    math.prod(map(int, shape[1].split(","))) if shape and shape[1] else 1,
                    int(labels[-1]) if labels else None,
                    _NAME.findall(operands),
                    [callee for callee in _NAME.findall(rest) if callee in self._members],
                    int(trips[1]) if trips else _USUAL_TRIPS if opcode == "while" else 1,
                    computation,
                )
                self._members[computation].append(name)
                self._callers |= dict.fromkeys(node.callees, name)
                for operand in node.operands:
                    self._users[operand].append(name)
            elif found := _COMPUTATION.match(line):
                computation = found[1]

    def holder(self, name: str) -> str | None:
        return self._callers.get(self.nodes[name].computation)

    def label(self, name: str) -> int | None:
        """XLA's own instructions, such as copies, take that of the nearest which has one."""
        labels = (self.nodes[near].label for near in self._around(name))
        if (label := next((x for x in labels if x is not None), None)) is not None:
            return label
        return None if (holder := self.holder(name)) is None else self.label(holder)

    def _around(self, name: str) -> Iterator[str]:
        pending, seen = collections.deque([name]), {name}
        while pending:
            yield (near := pending.popleft())
            if self.nodes[near].opcode not in ("parameter", "constant"):
                others = *self._users[near], *self.nodes[near].operands
                pending += (new := [x for x in others if x in self.nodes and x not in seen])
                seen.update(new)

    def _weights(self, name: str) -> Shares:
        node, found = self.nodes[name], collections.defaultdict[int | None, float](float)
        if node.opcode in ("fusion", *_HOLDERS):
            for member in (member for callee in node.callees for member in self._members[callee]):
                for label, weight in self.weights(member).items():
                    found[label] += weight * node.trips
            return found
        read = [self.nodes[x].size for x in node.operands if x in self.nodes]
        size = read[1] if node.opcode == "dynamic-update-slice" else node.size
        size = max([size, *read]) if node.opcode in _READ_MORE else size
        return {self.label(name): _WEIGHTS.get(node.opcode, 1) * max(size, 1)}
