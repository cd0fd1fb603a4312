"""Times a program before and after a pipeline, and divides each time among its source lines."""

import collections
import dataclasses
import time
from collections.abc import Callable, Sequence

import numpy as np
from jax.extend.mlir import ir

from ..analysis import costs
from ..cpu.codegen import linking
from ..errors import Error
from ..ir import locations, raw
from ..ir.handles import Op
from ..ir.kinds import TRANSCENDENTAL
from ..pipeline.remarks import Remark
from ..transform import inlining
from . import inputs, progress, sites, thunks, timing
from .checking import Subject
from .profiles import NOWHERE, Line, Profile
from .programs import Program

_SECONDS, _ROUNDS, _FEWEST_ROUNDS = 1.0, 7, 2
_DISTORTED = 1.5  # times as slow under tracing
_TRANSCENDENTAL_WORK = 20
_GAINED = 0.8
# What is left to say of a line that no rule has changed, by its costliest op.
_OF_KIND = {
    "stablehlo.dot_general": "matrix products, which XLA hands to a tuned library",
    "stablehlo.convolution": "convolutions, which XLA hands to a tuned library",
    "stablehlo.fft": "Fourier transforms, which XLA hands to a tuned library",
    "stablehlo.custom_call": "calls of outside code, such as LAPACK or a callback",
}

Where = tuple[str, int]


@dataclasses.dataclass(frozen=True)
class _Place:
    where: Where
    inside: str | None  # the library's line
    op: str
    is_in_kernel: bool = False


def profile(
    original: Subject, rewrite: Callable[[], Subject], given: Sequence[np.ndarray | None] | None
) -> Profile:
    start = time.perf_counter()
    rewritten = rewrite()
    rewriting = time.perf_counter() - start
    tables: list[list[dict[_Place, float]]] = [[], []]
    try:
        before, after = programs = [
            Program(_labelled(subject.module, table), subject.callbacks)
            for subject, table in zip((original, rewritten), tables, strict=True)
        ]
        arrays, notes = _inputs(before, given)
        with progress.showing("compiling and timing", time.perf_counter() - start):
            for program in programs:
                program.run(arrays, sites.LOOP_SECONDS if notes else None)
            is_slow = before.slowest + after.slowest > _SECONDS / 2
            rows = before.race([after], arrays, _SECONDS, _FEWEST_ROUNDS if is_slow else _ROUNDS)
        first = float(np.median(rows[:, 0]))
        seconds = first, first / timing.speedup(rows)
        with progress.showing("tracing", time.perf_counter() - start):
            times = [
                p.ask(thunks.measure, arrays, s) for p, s in zip(programs, seconds, strict=True)
            ]
    except Error as error:
        raise Error(f"cannot profile it: {error}") from None

    old, new = map(_by_place, times, tables, seconds)
    return Profile(
        _lines(old, new, rewritten.remarks),
        *seconds,
        (before.compile_seconds, rewriting + after.compile_seconds),
        (times[0].temporaries, times[1].temporaries),
        (
            *notes,
            *_notes(before, times),
            *(str(r) for r in rewritten.remarks if r.kind == "warning"),
        ),
    )


def _inputs(
    program: Program, given: Sequence[np.ndarray | None] | None
) -> tuple[Sequence[np.ndarray], list[str]]:
    if given is None or not program.accepts(given):
        given = [None] * len(program.inputs)
    if all(x is not None for x in given):
        return [x for x in given if x is not None], []
    pairs = zip(given, inputs.for_timing(program.inputs), strict=True)
    return [made if x is None else x for x, made in pairs], ["it ran on random inputs"]


def _notes(original: Program, times: Sequence[thunks.Times]) -> list[str]:
    notes = []
    for who, found in zip(("jax.jit", "hlopass"), times, strict=True):
        if not found.is_whole:
            notes.append(
                f"under {who}, only the start of a call was traced: later lines are missed"
            )
        elif found.slowdown > _DISTORTED:
            notes.append(
                f"tracing made {who} {found.slowdown:.1f} times as slow, so its time by line is "
                "distorted; the totals were measured without it"
            )
    if original.muted:
        notes.append("callbacks with side effects, such as prints, were left out")
    if original.calls_back:
        notes.append("a callback that runs costs more here, as it goes to another process")
    if original.donates:
        notes.append("no argument was donated, so an update in place may show as a copy")
    return notes


def _labelled(original: ir.Module, table: list[dict[_Place, float]]) -> ir.Module:
    """A copy whose ops are named by their index in the table. XLA keeps an op's name."""
    with original.context, ir.Location.unknown():
        module = raw.clone_module(original)
        inlining.expose(module, max_shared_ops=float("inf"))  # as XLA will
        kernels = {
            raw.address(op._unwrap()): _in_kernel(op, list(function.walk()))
            for op, function in linking.definitions(module)
        }
        ops, indices = raw.walk(module.operation)[1:], dict[tuple[_Place, ...], int]()
        shares = [kernels.get(raw.address(op)) or {_place(op): 1.0} for op in ops]
        for op, own in zip(ops, shares, strict=True):
            key = tuple(own) if raw.address(op) not in kernels else ()
            if not key or key not in indices:
                indices[key] = len(table)
                table.append(own)
            is_named = op.name not in ("func.func", "func.call") and NOWHERE not in (
                x.where for x in key
            )
            name, stack = f"{thunks.LABEL}{indices[key]}", locations.split_name(op.location)[1]
            op.location = locations.with_name(name * is_named, stack)
    return module


def _place(op: ir.Operation) -> _Place:
    source = locations.source_line(op)
    first = next(locations.frames(op.location), None)
    is_inside = first is not None and first != source and locations.is_library(first.file)
    inside = f"{locations.in_package(first.file)}:{first.line}" if first and is_inside else None
    return _Place((source.file, source.line) if source else NOWHERE, inside, op.name)


def _in_kernel(kernel: Op, ops: Sequence[Op]) -> dict[_Place, float]:
    found, outer = collections.defaultdict[_Place, float](float), _place(kernel._unwrap())
    for op in (op for op in ops if (op.results and not op.blocks) or costs.flops(op)):
        place = _place(op._unwrap())
        is_own = place.where != NOWHERE and not locations.is_library(place.where[0])
        place = dataclasses.replace(
            place, where=(place if is_own else outer).where, is_in_kernel=True
        )
        work = costs.flops(op) * (_TRANSCENDENTAL_WORK if op.name in TRANSCENDENTAL else 1)
        found[place] += max(work, 1) * sites.runs(op)
    total = sum(found.values())
    return {place: work / total for place, work in found.items()}


Spent = dict[Where, dict[_Place, float]]


def _by_place(times: thunks.Times, table: Sequence[dict[_Place, float]], seconds: float) -> Spent:
    spent: Spent = collections.defaultdict(lambda: collections.defaultdict(float))
    for label, share in times.shares.items():
        places = {_Place(NOWHERE, None, ""): 1.0} if label is None else table[label]
        for place, part in places.items():
            spent[place.where][place] += seconds * share * part
    return spent


def _lines(before: Spent, after: Spent, remarks: Sequence[Remark]) -> tuple[Line, ...]:
    said = collections.defaultdict(list)
    for remark in remarks:
        if remark.source is not None:
            said[remark.source.file, remark.source.line].append(remark)
    lines = []
    for where in {*before, *after}:
        old, new = sum(before[where].values()), sum(after[where].values())
        inside = _chief(before[where], lambda place: place.inside)
        lines.append(
            Line(*where, old, new, _reason(said[where], after[where], new < _GAINED * old), inside)
        )
    return tuple(sorted(lines, key=lambda x: (-x.before, -x.after, x.file, x.line)))


def _chief(spent: dict[_Place, float], key: Callable[[_Place], str | None]) -> str | None:
    totals = collections.defaultdict[str | None, float](float)
    for place, seconds in spent.items():
        totals[key(place)] += seconds
    return max(totals, key=totals.__getitem__, default=None)


def _reason(remarks: Sequence[Remark], spent: dict[_Place, float], has_gained: bool) -> str:
    """What made it faster, or else what would, or else why nothing does."""

    def most(test: Callable[[Remark], bool]) -> str | None:
        found = max(filter(test, remarks), key=lambda remark: remark.work, default=None)
        return None if found is None else f"{found.origin}: {found.message}"

    chief = _chief(spent, lambda place: "kernel" if place.is_in_kernel else place.op)
    fired = most(lambda remark: remark.kind == "fired")
    changed = fired or ("outline-kernels: it is a part of a kernel" if chief == "kernel" else None)
    held_back = most(lambda remark: remark.kind != "fired" and not remark.is_minor)
    if has_gained:
        return changed or "a change on another line saves its work"
    usual = _OF_KIND.get(chief or "") or changed or most(lambda remark: True)
    return held_back or usual or "no rule applies to it"
