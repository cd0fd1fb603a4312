"""What the passes did and did not do, and why."""

import collections
import dataclasses
import itertools
import linecache
from collections.abc import Iterable, Sequence
from typing import Literal

from ..ir.locations import SourceLine

Kind = Literal["fired", "declined", "warning"]

_NO_CHANGE = "changed nothing"


@dataclasses.dataclass(frozen=True)
class Remark:
    """`rule` and `source` are None in a remark about a whole pass."""

    kind: Kind
    pass_name: str
    message: str
    rule: str | None = None
    source: SourceLine | None = None

    @property
    def origin(self) -> str:
        """`pass/rule`."""
        return "/".join(dict.fromkeys(filter(None, (self.pass_name, self.rule))))

    def __str__(self) -> str:
        return f"{self.source}: " * bool(self.source) + f"{self.origin}: {self.message}"


@dataclasses.dataclass(frozen=True)
class Explanation:
    """The remarks of one run. Printing it groups them by source line."""

    remarks: tuple[Remark, ...]

    @property
    def fired(self) -> list[Remark]:
        return [remark for remark in self.remarks if remark.kind == "fired"]

    @property
    def declined(self) -> list[Remark]:
        return [remark for remark in self.remarks if remark.kind == "declined"]

    def __str__(self) -> str:
        lines = []
        for (file, number), group in itertools.groupby(sorted(self.remarks, key=_line), _line):
            if file:
                code = linecache.getline(file, number).strip() if file.endswith(".py") else ""
                lines.append(f"{file}:{number}: {code}".rstrip())
            lines += _tally(group, indent="  " if file else "")
        return "\n".join([*lines, f"{len(self.fired)} fired, {len(self.declined)} declined"])

    __repr__ = __str__


def _line(remark: Remark) -> tuple[str, int]:
    return (remark.source.file, remark.source.line) if remark.source else ("", 0)


def _tally(remarks: Iterable[Remark], indent: str) -> list[str]:
    counts = collections.Counter(f"{r.kind:9}{r.origin}: {r.message}" for r in remarks)
    return [indent + line + f" ({n} times)" * (n > 1) for line, n in counts.items()]


def no_change(pass_name: str, remarks: Sequence[Remark]) -> Remark:
    """The warning for a pass that changed nothing, with its commonest reasons."""
    first: dict[str, Remark] = {}
    counts = collections.Counter(r.message for r in remarks if r.kind == "declined")
    for remark in remarks:
        first.setdefault(remark.message, remark)
    reasons = [
        message + (f" ({first[message].source})" if first[message].source else "")
        for message, _ in counts.most_common(3)
    ]
    if len(counts) > len(reasons):
        reasons.append("explain lists the other reasons")
    because = f": {'; '.join(reasons)}" if reasons else ""
    return Remark("warning", pass_name, _NO_CHANGE + because)


def is_no_change(remark: Remark) -> bool:
    return remark.kind == "warning" and remark.message.startswith(_NO_CHANGE)
