"""What a pass did or did not do, and why."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Literal

from ..ir.locations import SourceLine

Kind = Literal["fired", "declined", "warning"]

_NO_CHANGE = "changed nothing"


@dataclasses.dataclass(frozen=True)
class Remark:
    """`rule` and `source` are None in a remark about a whole pass.

    `work` is a rough count of the operations that were replaced, or were left alone.
    """

    kind: Kind
    pass_name: str
    message: str
    rule: str | None = None
    source: SourceLine | None = None
    work: int = 0

    @property
    def origin(self) -> str:
        """`pass/rule`."""
        return "/".join(dict.fromkeys(filter(None, (self.pass_name, self.rule))))

    def __str__(self) -> str:
        return f"{self.source}: " * bool(self.source) + f"{self.origin}: {self.message}"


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
