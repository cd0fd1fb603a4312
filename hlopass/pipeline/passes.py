"""The base class of passes."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from . import driver
from .rewriter import Rewriter
from .rules import Rule
from .target import Target


@dataclasses.dataclass(frozen=True)
class Pass:
    """A frozen dataclass: its fields are its options and its docstring is its help.

    Most passes only list `rules`. One that needs the whole module overrides `run`.
    """

    # In a pipeline string. Defaults to the class's name: MyPass is `my-pass`.
    name: ClassVar[str] = "pass"
    rules: ClassVar[Sequence[Rule]] = ()
    # Where it runs in `default`, lowest first; None leaves it out.
    default_position: ClassVar[int | None] = None

    # Apply whatever is legal, whether or not it pays.
    force: bool = dataclasses.field(default=False, kw_only=True)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z\d]+", cls.__name__)
            cls.name = "-".join(words).lower()

    def unsupported(self, target: Target) -> str | None:
        """Why the pass cannot run for this target, if it cannot."""
        return None

    def is_default(self, target: Target) -> bool:
        """Whether `default` includes it for this target, given that it has a position there."""
        return True

    def run(self, rw: Rewriter) -> None:
        driver.apply(self.rules, rw)


@dataclasses.dataclass(frozen=True)
class _OneRule(Pass):
    """A rule that stands alone in a pipeline."""

    rule: Rule

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.rule.name

    @property
    def rules(self) -> Sequence[Rule]:  # type: ignore[override]
        return (self.rule,)


def from_rule(rule: Rule, force: bool = False) -> Pass:
    return _OneRule(rule, force=force)
