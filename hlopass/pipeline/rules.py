"""A rule: a function from one op to its replacement."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..errors import Declined, Error, describe
from ..ir.handles import Op, Value
from . import numerics as levels

if TYPE_CHECKING:
    from .rewriter import Rewriter

RuleFunction = Callable[[Op, "Rewriter"], Value | Sequence[Value] | dict[Value, Value]]


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    function: RuleFunction
    _roots: tuple[str, ...]
    numerics: str
    only: Callable[[Op], object] | None = None
    once: bool = False
    in_reducers: bool = False

    @property
    def roots(self) -> tuple[str, ...]:
        """The names of the ops that it applies to."""
        return self._roots

    def is_for(self, op: Op) -> bool:
        try:
            return self.only is None or bool(self.only(op))
        except Declined:  # the rule meets the same obstacle, and reports it
            return True
        except Exception as error:
            raise Error(f"rule '{self.name}' failed on the {op.name}: {describe(error)}") from error

    @functools.cached_property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def summary(self) -> str:
        return summary_of(self.function)


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One way to rewrite an op. `variant` indexes what the rule offers in `rw.choose`."""

    rule: Rule
    variant: int


def rule(
    *roots: str,
    numerics: str = levels.DEFAULT,
    only: Callable[[Op], object] | None = None,
    once: bool = False,
    in_reducers: bool = False,
) -> Callable[[RuleFunction], Rule]:
    """Makes a rule for ops with one of these names. `numerics` is the level that it needs.

    The function returns the op's replacement, or declines with a reason. The first line of its
    docstring, by convention `before -> after`, is what `explain` shows when it fires.
    To replace later ops of the block too, it returns a dict from old values to new ones.
    `only(op)` tells the kind of op that the rule is about, from its types and attributes alone.
    `explain` is silent on the others. With `once`, the rule leaves alone what it has made.
    Only with `in_reducers` does it see the bodies of reductions, sorts and scatters, where XLA
    allows nothing but arithmetic on scalars.
    """
    if not roots or not all(isinstance(root, str) for root in roots):
        raise Error('a rule names the ops that it applies to, as in @rule("stablehlo.add")')
    levels.check(numerics)
    return lambda function: Rule(function, roots, numerics, only, once, in_reducers)


def name_of(function: object) -> str:
    """How a Python function is spelt in a pipeline: `my_pass` is `my-pass`."""
    function = getattr(function, "func", function)  # a functools.partial
    name = getattr(function, "__name__", type(function).__name__)
    return name.strip("_").replace("_", "-")


def summary_of(thing: object) -> str:
    return inspect.cleandoc(thing.__doc__ or "").partition("\n")[0]
