"""What the audit found."""

import dataclasses
import os
from typing import Any

from ..errors import Error
from ..ir.locations import SourceLine
from ..storage import write_atomically
from . import drawing, footprints
from .footprints import Footprint
from .schedule import Schedule

_MOST_LINES = 40


@dataclasses.dataclass(frozen=True)
class Region:
    """Work that XLA forks onto a stream. `overlaps` indexes the audit's regions."""

    stream: int
    source: SourceLine | None
    within: str  # the program, or a loop's body or a branch
    kernels: tuple[str, ...]
    overlaps: tuple[int, ...]
    overlaps_main: bool

    def __str__(self) -> str:
        count = f"{len(self.kernels)} kernel{'s' * (len(self.kernels) > 1)}"
        place = f" from {self.source.file}:{self.source.line}" if self.source else ""
        beside = [f"#{index}" for index in self.overlaps] + ["the main stream"] * self.overlaps_main
        overlap = f"can overlap {', '.join(beside)}" if beside else "overlaps nothing"
        return f"stream {self.stream}: {count}{place} in {self.within}; {overlap}"


@dataclasses.dataclass(frozen=True)
class Audit:
    """It fails if a mark was lost, or its work serialized. Print it for the details.

    `graph_width` is the most kernels that a CUDA graph can run at once; None if XLA builds none.
    `before` and `after` have `temporary_bytes`, `kernels`, `copies` and `collectives`.
    """

    target: str
    compiler_options: dict[str, Any]
    regions: tuple[Region, ...]
    graph_width: int | None
    failures: tuple[str, ...]
    notes: tuple[str, ...]
    _schedules: tuple[Schedule, ...] = dataclasses.field(compare=False)
    before: Footprint | None = None
    after: Footprint | None = None

    @property
    def warnings(self) -> tuple[str, ...]:
        """Where the rewritten program takes more than the original."""
        return (
            tuple(footprints.worse(self.before, self.after)) if self.before and self.after else ()
        )

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    @property
    def streams(self) -> tuple[int, ...]:
        return tuple(sorted({region.stream for region in self.regions}))

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Writes the schedule as an SVG picture, with a lane for each stream."""
        try:
            write_atomically(path, drawing.svg(self._schedules, self._title).encode())
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}") from None

    @property
    def _title(self) -> str:
        return f"audit for {self.target}, compiled and not run: {'passed' if self else 'failed'}"

    def __str__(self) -> str:
        width = self.graph_width
        lines = [
            *(footprints.table(self.before, self.after) if self.before and self.after else ()),
            *(f"warning: {warning}" for warning in self.warnings),
            *_shortened([f"#{index} {region}" for index, region in enumerate(self.regions)]),
            "XLA builds no CUDA graph" if width is None else f"CUDA graph width: {width}",
            *[f"compiler options: {self.compiler_options}"] * bool(self.compiler_options),
            *_shortened([f"failed: {failure}" for failure in self.failures]),
            *(f"note: {note}" for note in self.notes),
        ]
        return "\n  ".join([self._title, *lines])

    __repr__ = __str__


def _shortened(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return lines if rest <= 1 else [*lines[:_MOST_LINES], f"and {rest} more"]
