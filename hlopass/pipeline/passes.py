"""The base class of passes."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from ..errors import Error
from . import driver, selectors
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
    # Of those for one op, the first that applies is used.
    rules: ClassVar[Sequence[Rule]] = ()
    # Where it runs in `default`, lowest first; None leaves it out.
    default_position: ClassVar[int | None] = None
    # Whether equal ops are merged first. XLA computes them once, so programs rely on their being
    # equal, and rules that round by context would rewrite them apart.
    merges_duplicates: ClassVar[bool] = False
    # Whether small functions are inlined first, as they are for rules.
    sees_through_calls: ClassVar[bool] = False
    # Whether each rule is applied to the whole module before the next, not all to one op at a time.
    takes_turns: ClassVar[bool] = False
    # Whether, under `jax.grad(hlopass.jit(f))`, the backward half computes `f` again. Otherwise
    # residuals pass from one half to the other, where no pass can reach them.
    avoids_residuals: ClassVar[bool] = False
    # Whether `default` leaves it out under a limit on memory, since it can undo a tiling.
    spends_memory: ClassVar[bool] = False
    # When it runs on one shard's ops: `later`, if it has refused sharded ones; `first`; or `never`.
    on_shards: ClassVar[str] = "later"

    # Apply whatever is legal, whether or not it pays.
    force: bool = dataclasses.field(default=False, kw_only=True)
    # Rules to switch off: their names, with commas between.
    disable: str = dataclasses.field(default="", kw_only=True)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z\d]+", cls.__name__)
            cls.name = "-".join(words).lower()

    @property
    def enabled_rules(self) -> list[Rule]:
        """Those that `disable` leaves."""
        return [rule for rule in self.rules if rule.name not in names_in(self.disable)]

    @property
    def selector(self) -> selectors.Selector:
        """Rules see only the ops that it selects."""
        return selectors.parse("")

    @classmethod
    def regenerate(cls, description: Any) -> Any:
        """The `cutile.Generated` kernel that has this description, for `verify` to emulate.

        The description comes from a file, so it must be checked before any of it enters source.
        """
        raise Error(f"the pass '{cls.name}' generates no kernels")

    def unsupported(self, target: Target) -> str | None:
        """Why the pass cannot run for this target, if it cannot."""
        return None

    def is_default(self, target: Target) -> bool:
        """Whether `default` includes it for this target, given that it has a position there."""
        return True

    def variants(self) -> Sequence["Pass"]:
        """Settings of this pass for `tune` to time on the whole program, the usual one first."""
        return ()

    def inside_xla(self) -> "Pass | None":
        """The pass to run in its place inside XLA:GPU, after XLA's simplifications, if that is
        better. `install` does so for the last pass of a pipeline, where it can."""
        return None

    def run(self, rw: Rewriter) -> None:
        """Override it to work on the whole module."""
        self.apply_rules(rw)

    def apply_rules(self, rw: Rewriter, prepare: driver.Prepare | None = None) -> driver.Applied:
        """For a `run` that has work to do around the rules.

        `prepare()` is called once, and only if a rule is about to fire. It may change the module.
        It returns `veto(op, built)`, which may give a reason not to replace an op with those ops.
        """
        return driver.apply(self.enabled_rules, rw, self.takes_turns, prepare)


@dataclasses.dataclass(frozen=True)
class SelectivePass(Pass):
    """A pass with the option `where`. One that overrides `run` calls `self.selector(op)` itself."""

    where: str = dataclasses.field(default="", kw_only=True)

    @property
    def selector(self) -> selectors.Selector:
        return selectors.parse(self.where)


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


def from_rule(rule: Rule, **options: Any) -> Pass:
    return _OneRule(rule, **options)


def origin(options: Pass) -> Rule | type[Pass]:
    """What the user defined, and a registry would hold."""
    return options.rule if isinstance(options, _OneRule) else type(options)


def names_in(option: str) -> list[str]:
    return option.replace("_", "-").replace(",", " ").split()
