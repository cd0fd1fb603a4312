"""What `verify` found."""

import dataclasses
import pathlib

from ..ir.locations import SourceLine


@dataclasses.dataclass(frozen=True)
class Result:
    """For one kind of input, `passed`, `failed` or `not checked`, and for the last two, why.

    `error` is the largest relative error of a result, if a lossy rule fired.
    """

    inputs: str
    status: str
    detail: str = ""
    error: float | None = None

    def __str__(self) -> str:
        return f"{self.status:13}{self.inputs}" + f": {self.detail}" * bool(self.detail)


@dataclasses.dataclass(frozen=True)
class Culprit:
    """The first firing after which the check fails. A pass without rules is blamed as a whole."""

    pass_name: str
    rule: str | None = None
    source: SourceLine | None = None

    def __str__(self) -> str:
        what = f"rule '{self.rule}' of " * (self.rule not in (None, self.pass_name))
        what += f"{'rule' if self.rule == self.pass_name else 'pass'} '{self.pass_name}'"
        return what + f" at {self.source}" * bool(self.source)


@dataclasses.dataclass(frozen=True)
class Verification:
    """`status` is `passed`, `failed` or `not checked`. Print it for the details.

    It passes if nothing failed and the user's own inputs, or without those some generated ones,
    were checked. Generated inputs that could not be run are listed as not checked.
    """

    status: str
    numerics: str
    results: tuple[Result, ...]
    notes: tuple[str, ...] = ()
    culprit: Culprit | None = None
    reproducer: pathlib.Path | None = None
    command: str | None = None  # replays the reproducer

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [*map(str, self.results), *(f"note: {note}" for note in self.notes)]
        if self.culprit:
            lines.append(f"at fault: {self.culprit}")
        if self.command:
            lines.append(f"to replay: {self.command}")
        return "\n  ".join([f'verification at numerics="{self.numerics}": {self.status}', *lines])

    __repr__ = __str__
