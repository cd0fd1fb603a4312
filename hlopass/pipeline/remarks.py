"""What a pass did or did not do, and why."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Literal

from ..ir.locations import SourceLine

Kind = Literal["fired", "declined", "warning"]

_NO_CHANGE = "changed nothing"
# A refusal says so where the user has a way to lift it.
_REMEDY = "it would apply"


@dataclasses.dataclass(frozen=True)
class Remark:
    """`rule` and `source` are None in a remark about a whole pass.

    `work` is a rough count of the operations that were replaced, or were left alone.
    `tolerance` is that of a lossy rule that fired. `is_minor` marks a refusal by a member of
    `default` that no user could act on.
    """

    kind: Kind
    pass_name: str
    message: str
    rule: str | None = None
    source: SourceLine | None = None
    work: int = 0
    tolerance: float = 0.0
    is_minor: bool = dataclasses.field(default=False, compare=False)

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


def unasked(remark: Remark) -> Remark:
    """Of a pass that the user did not name."""
    is_minor = remark.kind == "declined" and _REMEDY not in remark.message
    return dataclasses.replace(remark, is_minor=True) if is_minor else remark


def tolerance(remarks: Sequence[Remark]) -> float:
    """What the lossy rules that fired allow between them."""
    return sum({remark.origin: remark.tolerance for remark in remarks if remark.tolerance}.values())
