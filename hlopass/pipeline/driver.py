"""Applies rules until none fires."""

import collections
import dataclasses
import gc
from collections.abc import Iterable, Sequence

from jax.extend.mlir import ir

from ..errors import Declined, Error, describe, suggestion
from ..ir import raw
from ..ir.handles import Op, Value
from .remarks import Remark
from .rewriter import Attempt, Rewriter
from .rules import Rule

# A rule replaces an op with finitely many others, so rewriting can go on for ever only by
# replacing replacements for ever. This is how many generations count as that.
MAX_GENERATIONS = 128


def apply(rules: Sequence[Rule], rw: Rewriter) -> None:
    # Handles live until the pass ends, so collecting finds nothing. It would only scan them over
    # and over, which takes a sixth of the time on a large module and grows faster than it.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        _Driver(rules, rw).run()
    finally:
        if was_collecting:
            gc.enable()


def roots(rules: Iterable[Rule]) -> set[str]:
    return {root for rule in rules for root in rule.roots}


@dataclasses.dataclass(frozen=True, slots=True)
class _Refusal:
    """Stands until something that the rule looked at changes."""

    remark: Remark | None  # None on an op that the user did not write
    reads: list[Op | Value]
    time: int


class _Driver:
    def __init__(self, rules: Sequence[Rule], rw: Rewriter) -> None:
        self.rw = rw
        self.rules: dict[str, list[Rule]] = collections.defaultdict(list)
        for rule in rules:
            for root in rule.roots:
                _check_root(rule, root, rw._module.context)
                self.rules[root].append(rule)
        # For an op that a rule made: the rules that led to it, oldest first.
        self.lineage: dict[Op, tuple[str, ...]] = {}
        self.refusals: dict[tuple[Op, Rule], _Refusal] = {}

    def run(self) -> None:
        sites = self.rw.ops(*self.rules) if self.rules else []
        if not sites:
            wanted = " or ".join(self.rules) or "op that it has a rule for"
            self.rw.remark("declined", f"the module has no {wanted}")
        # A firing can enable a rule further off than its neighbours, so sweep until quiet.
        while sites and self.sweep(sites):
            sites = self.rw.ops(*self.rules)
        self.rw._remarks += (r.remark for r in self.refusals.values() if r.remark)

    def sweep(self, sites: list[Op]) -> bool:
        """Depth first, so that a cycle is found before it can multiply."""
        fired = False
        worklist = dict.fromkeys(reversed(sites))
        while worklist:
            op, _ = worklist.popitem()
            for rule in self.rules[op.name] if op.is_alive else ():
                affected = self.attempt(rule, op)
                if affected is not None:
                    fired = True
                    worklist.update((o, None) for o in reversed(affected) if o.name in self.rules)
                    break
        return fired

    def attempt(self, rule: Rule, op: Op) -> list[Op] | None:
        """Returns the ops to look at again if the rule fired, and otherwise None."""
        rw, handles = self.rw, self.rw._handles
        earlier = self.refusals.get((op, rule))
        if earlier is not None and not handles.is_stale(earlier.reads, earlier.time):
            return None
        handles.reads = []
        attempt = rw._attempt = Attempt()
        try:
            with rw.at(op):
                replacement = rule.function(op, rw)
                if replacement is None:
                    raise Error("it returned None; return a value, or call rw.decline(reason)")
                # Checked last, so that the remark is made only where the level is all that lacks.
                rw.require_numerics(rule.numerics)
                message = attempt.note or rule.summary or f"replaced {op.name}"
                remark = Remark("fired", rw.options.name, message, rule.name, op.source)
                users = [user for result in op.results for user in result.users]
                assert rw._site is not None
                created = rw._site.created
                rw._replace(op, replacement)
        except Declined as reason:
            self.refuse(rule, op, str(reason))
            return None
        except Exception as error:
            place = f" at {op.source}" if op.is_alive and op.source else ""
            raise Error(
                f"rule '{rule.name}' failed on the {op.name}{place}: {describe(error)}"
            ) from error
        finally:
            rw._attempt = None

        rw._remarks.append(remark)
        self.refusals.pop((op, rule), None)
        lineage = (*self.lineage.pop(op, ()), rule.name)
        if len(lineage) > MAX_GENERATIONS:
            names = ", ".join(dict.fromkeys(lineage[MAX_GENERATIONS // 2 :]))
            place = f" at {remark.source}" if remark.source else ""
            raise Error(f"these rules rewrite their own results in a cycle{place}: {names}")
        made = [inner for outer in created if outer.is_alive for inner in outer.walk()]
        self.lineage.update(dict.fromkeys(made, lineage))
        return made + users

    def refuse(self, rule: Rule, op: Op, reason: str) -> None:
        handles, remark = self.rw._handles, None
        if op not in self.lineage:
            remark = Remark("declined", self.rw.options.name, reason, rule.name, op.source)
        self.refusals[op, rule] = _Refusal(remark, handles.reads, handles.clock)
        handles.reads = []


def _check_root(rule: Rule, root: str, context: ir.Context) -> None:
    if not context.is_registered_operation(root):
        hint = suggestion(root if "." in root else f"stablehlo.{root}", raw.OP_CLASSES)
        raise Error(f"rule '{rule.name}' is for '{root}', which is no op{hint}")
