"""Applies rules until none fires."""

import collections
from collections.abc import Iterable, Sequence

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import chlo, stablehlo

from ..errors import Declined, Error, describe, suggestion
from ..ir.handles import Op
from .remarks import Remark
from .rewriter import Attempt, Rewriter
from .rules import Rule

# A rule replaces an op with finitely many others, so rewriting can go on for ever only by
# replacing replacements for ever. This is how many generations count as that.
MAX_GENERATIONS = 128


def apply(rules: Sequence[Rule], rw: Rewriter) -> None:
    _Driver(rules, rw).run()


def roots(rules: Iterable[Rule]) -> set[str]:
    return {root for rule in rules for root in rule.roots}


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
        self.refusals: dict[tuple[Op, str], Remark] = {}

    def run(self) -> None:
        sites = self.rw.ops(*self.rules) if self.rules else []
        if not sites:
            wanted = " or ".join(self.rules) or "op that it has a rule for"
            self.rw.remark("declined", f"the module has no {wanted}")
        # A firing can enable a rule further off than its neighbours, so sweep until quiet.
        while sites and self.sweep(sites):
            sites = self.rw.ops(*self.rules)
        self.rw._remarks += self.refusals.values()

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
        rw = self.rw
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
        self.refusals.pop((op, rule.name), None)
        lineage = (*self.lineage.pop(op, ()), rule.name)
        if len(lineage) > MAX_GENERATIONS:
            names = ", ".join(dict.fromkeys(lineage[MAX_GENERATIONS // 2 :]))
            place = f" at {remark.source}" if remark.source else ""
            raise Error(f"these rules rewrite their own results in a cycle{place}: {names}")
        made = [inner for outer in created if outer.is_alive for inner in outer.walk()]
        self.lineage.update(dict.fromkeys(made, lineage))
        return made + users

    def refuse(self, rule: Rule, op: Op, reason: str) -> None:
        """Only the last refusal counts, and none on an op that the user did not write."""
        earlier = self.refusals.get((op, rule.name))
        if op not in self.lineage and (earlier is None or earlier.message != reason):
            remark = Remark("declined", self.rw.options.name, reason, rule.name, op.source)
            self.refusals[op, rule.name] = remark


def _check_root(rule: Rule, root: str, context: ir.Context) -> None:
    if not context.is_registered_operation(root):
        classes = [*vars(stablehlo).values(), *vars(chlo).values()]
        known = [cls.OPERATION_NAME for cls in classes if hasattr(cls, "OPERATION_NAME")]
        hint = suggestion(root if "." in root else f"stablehlo.{root}", known)
        raise Error(f"rule '{rule.name}' is for '{root}', which is no op{hint}")
