"""A rule: a function from one op to its replacement."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import Declined, Error, describe
from ..ir.handles import Op, Value, names_of
from . import numerics as levels

# It takes the op and a Rewriter.
RuleFunction = Callable[[Any, Any], Value | Sequence[Value] | dict[Value, Value]]


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    function: RuleFunction
    _roots: tuple[str, ...]
    numerics: str
    only: Callable[[Any], object] | None = None
    once: bool = False
    in_reducers: bool = False
    for_floats: str | None = None
    tolerance: float = 0.0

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
    *roots: str | type[Op],
    numerics: str = levels.DEFAULT,
    only: Callable[[Any], object] | None = None,
    once: bool = False,
    in_reducers: bool = False,
    for_floats: str | None = None,
    tolerance: float | None = None,
) -> Callable[[RuleFunction], Rule]:
    """Makes a rule for ops with one of these views or names. `numerics` is the level that it needs,
    and `for_floats` a higher one that it needs if the op has a float or complex result. A rule at
    `lossy` states its `tolerance`: the relative error that it may cause in a program's results.

    The function returns the op's replacement, or declines with a reason. The first line of its
    docstring, by convention `before -> after`, is what `explain` shows when it fires.
    To replace later ops of the block too, it returns a dict from old values to new ones.
    `only(op)` tells the kind of op that the rule is about, from its types and attributes alone.
    `explain` is silent on the others. With `once`, the rule leaves alone what it has made.
    Only with `in_reducers` does it see the bodies of reductions, sorts and scatters, where XLA
    allows nothing but arithmetic on scalars.
    """
    is_view = (isinstance(root, type) and issubclass(root, Op) and root.names for root in roots)
    if not roots or not all(
        v or isinstance(root, str) for v, root in zip(is_view, roots, strict=True)
    ):
        raise Error('a rule names the ops that it applies to, as in @rule("stablehlo.add")')
    for level in (numerics, for_floats or numerics):
        levels.check(level)
    names = names_of(*roots)
    loss = levels.check_tolerance(tolerance, numerics, for_floats)
    return lambda f: Rule(f, names, numerics, only, once, in_reducers, for_floats, loss)


def name_of(function: object) -> str:
    """How a Python function is spelt in a pipeline: `my_pass` is `my-pass`."""
    function = getattr(function, "func", function)  # a functools.partial
    name = getattr(function, "__name__", type(function).__name__)
    return name.strip("_").replace("_", "-")


def summary_of(thing: object) -> str:
    return inspect.cleandoc(thing.__doc__ or "").partition("\n")[0]
