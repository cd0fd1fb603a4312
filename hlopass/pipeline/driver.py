"""Applies rules until none fires."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

from jax.extend.mlir import ir

from ..analysis import costs
from ..errors import Declined, Error, Miss, describe, suggestion
from ..ir import raw
from ..ir.handles import Op, Value
from ..ops import Structured
from . import gate
from .remarks import Remark
from .rewriter import Attempt, Rewriter
from .rules import Candidate, Rule

# A rule replaces an op with finitely many others, so rewriting can go on for ever only by
# replacing replacements for ever. This is how many generations count as that.
MAX_GENERATIONS = 128
_IN_A_REDUCER = "it is in the body of a reduction, sort or scatter; in_reducers=True reaches there"


Veto = Callable[[Op, Sequence[Op]], str | None]
Prepare = Callable[[], Veto]


@dataclasses.dataclass(frozen=True)
class Applied:
    """`made` has the ops that rules built or gave new operands, each with the op of the program
    that it stands for. `fired` has what was done to each such op, and then to its replacement."""

    made: dict[Op, Op] = dataclasses.field(default_factory=dict)
    fired: dict[Op, list[str]] = dataclasses.field(default_factory=dict)


def apply(
    rules: Sequence[Rule], rw: Rewriter, in_turns: bool = False, prepare: Prepare | None = None
) -> Applied:
    turns = [[rule] for rule in rules] if in_turns else [rules]
    try:
        return _Driver(rules, rw, None if prepare else _allow).run(turns)
    except _Unprepared:
        assert prepare is not None
        return _Driver(rules, rw, prepare()).run(turns)


def apply_at(op: Op, candidate: Candidate, rw: Rewriter) -> None:
    """Applies one candidate whether or not it pays, and then the pass's rules to what it made."""
    driver = _Driver(rw.options.enabled_rules, rw, _allow)
    affected = driver.attempt(candidate.rule, op, Attempt(candidate.variant)) or []
    while made := [other for other in affected if other in driver.lineage and other.is_alive]:
        affected = [new for other in made for new in driver.visit(other) or ()]


def _allow(op: Op, built: Sequence[Op]) -> None:
    return None


def roots(rules: Iterable[Rule]) -> set[str]:
    return {root for rule in rules for root in rule.roots}


@dataclasses.dataclass(frozen=True, slots=True)
class _Refusal:
    """Stands until something that the rule looked at changes."""

    remark: Remark | None  # None on an op that the user did not write
    reads: list[Op | Value]
    time: int
    is_minor: bool
    nearness: float | None  # of a miss


class _Unprepared(Exception):
    """A rule is about to fire."""


class _Untimed(Exception):
    """The thresholds are to decide."""


class _Driver:
    def __init__(self, rules: Sequence[Rule], rw: Rewriter, veto: Veto | None) -> None:
        self.rw, self.veto = rw, veto
        self.applied = Applied()
        self.selector = rw.options.selector
        self.turn = rules
        self.rules: dict[str, list[Rule]] = collections.defaultdict(list)
        for rule in rules:
            for root in rule.roots:
                _check_root(rule, root, rw._module.context)
                self.rules[root].append(rule)
        # For an op that a rule made: the rules that led to it, oldest first.
        self.lineage: dict[Op, tuple[Rule, ...]] = {}
        self.relevant: dict[Op, list[Rule]] = {}
        self.work = functools.cache(costs.work)
        self.holds_scalar_code = functools.cache(
            lambda holder: rw._analyses.placement.holds_scalar_code(rw._raw(holder))
        )
        self.refusals: dict[tuple[Op, Rule], _Refusal] = {}

    def run(self, turns: Sequence[Sequence[Rule]]) -> Applied:
        sites = self.rw.ops(*self.rules) if self.rules else []
        if not any(map(self.rules_for, sites)):
            self.rw.remark("declined", _why_idle(list(self.rules), sites))
        # A firing can enable a rule further off than its neighbours, so sweep until quiet.
        for turn in turns:
            self.turn = turn
            while sites and self.sweep(sites):
                sites = self.rw.ops(*self.rules)
        self.rw._remarks += self.reasons()
        return self.applied

    def reasons(self) -> list[Remark]:
        explained = {op for (op, _), r in self.refusals.items() if not r.is_minor}
        shown = [
            (rule, refusal.nearness, refusal.remark)
            for (op, rule), refusal in self.refusals.items()
            if refusal.remark and not (refusal.is_minor and (op in explained or not op.is_alive))
        ]
        nearest: dict[Rule, float] = {}
        for rule, nearness, _ in shown:
            nearest[rule] = max(nearness or 0, nearest.get(rule, 0))
        return [remark for rule, nearness, remark in shown if nearness in (None, nearest[rule])]

    def sweep(self, sites: list[Op]) -> bool:
        """Depth first, so that a cycle is found before it can multiply."""
        fired = False
        worklist = dict.fromkeys(reversed(sites))
        while worklist:
            affected = self.visit(worklist.popitem()[0])
            if affected is not None:
                fired = True
                worklist.update((o, None) for o in reversed(affected) if o.name in self.rules)
        return fired

    def visit(self, op: Op) -> list[Op] | None:
        """Returns the ops to look at again if a rule fired, and otherwise None."""
        rw = self.rw
        if not op.is_alive:
            return None
        rules = [rule for rule in self.rules_for(op) if self.is_open(rule, op)]
        # What a candidate makes is rewritten by thresholds, and was timed as a part of it.
        if rw._tuner is not None and not rw.options.force and op not in self.lineage:
            try:
                return self.tune(rules, op)
            except _Untimed:
                pass
            except Declined as reason:
                rw.remark("warning", f"not tuned: {reason}", op.source)
        attempts = (self.attempt(rule, op, Attempt()) for rule in rules)
        return next((affected for affected in attempts if affected is not None), None)

    def rules_for(self, op: Op) -> list[Rule]:
        if op not in self.relevant:
            self.relevant[op] = [rule for rule in self.rules.get(op.name, ()) if rule.is_for(op)]
        return self.relevant[op]

    def is_open(self, rule: Rule, op: Op) -> bool:
        if rule not in self.turn or (rule.once and rule in self.lineage.get(op, ())):
            return False
        earlier = self.refusals.get((op, rule))
        return earlier is None or self.rw._handles.is_stale(earlier.reads, earlier.time)

    def tune(self, rules: Sequence[Rule], op: Op) -> list[Op] | None:
        handles, candidates, reads = self.rw._handles, [], {}
        for rule in rules:
            trial = Attempt(variant=0, is_trial=True)
            if self.attempt(rule, op, trial) is not None:
                candidates += [Candidate(rule, variant) for variant in range(trial.variants)]
                reads[rule], handles.reads = handles.reads, []
        if not candidates:
            return None
        assert self.rw._tuner is not None
        if (choice := self.rw._tuner.choose(op, candidates, self.rw)) is None:
            raise _Untimed
        winner, verdicts = choice
        for rule, seen in reads.items():
            handles.reads = seen
            self.refuse(rule, op, verdicts[rule])
        if winner is None:
            return None
        return self.attempt(winner.rule, op, Attempt(winner.variant, verdict=verdicts[winner.rule]))

    def attempt(self, rule: Rule, op: Op, attempt: Attempt) -> list[Op] | None:
        """As `visit`. A trial that is legal returns no ops, and changes nothing."""
        if not gate.allows(gate.RuleStart(rule, op)):
            return None
        rw = self.rw
        rw._handles.reads = []
        rw._attempt = attempt
        try:
            with rw.at(op):
                if op not in self.lineage and not self.selector(op):
                    rw.decline(f'where="{self.selector.source}" does not select it')
                if not rule.in_reducers and self.holds_scalar_code(op.parent):
                    attempt.is_screened_out = True
                    rw.decline(_IN_A_REDUCER)
                replacement = rule.function(op, rw)
                if replacement is None or (replacement == {} and not attempt.redirections):
                    raise Error("it returned None; return a value, or call rw.decline(reason)")
                # Checked last, so that the remark is made only where the level is all that lacks.
                rw.require_numerics(rule.numerics)
                is_lossy = rule.numerics == "lossy"
                if rule.for_floats and any(value.is_inexact for value in op.results):
                    rw.require_numerics(rule.for_floats, "it works on floats")
                    is_lossy |= rule.for_floats == "lossy"
                assert rw._site is not None
                if self.veto is None:
                    raise _Unprepared
                if objection := self.veto(self.applied.made.get(op, op), rw._site.created):
                    rw.decline(objection)
                if attempt.is_trial:
                    return []
                message = attempt.note or rule.summary or f"replaced {op.name}"
                message += f"; {attempt.verdict}" if attempt.verdict else ""
                source, work = op.source, rw._erased_work
                users = [user for result in op.results for user in result.users]
                created = rw._site.created + rw._site.functions
                if isinstance(replacement, dict):
                    users = rw._replace_values(op, replacement) if replacement else []
                    rw._changed |= bool(attempt.redirections)
                else:
                    rw._replace(op, replacement)
                for value, build in attempt.redirections.items():
                    changed = rw._redirect(value, build) if value.is_alive else ([], [])
                    created, users = created + changed[0], users + changed[1]
                work = rw._erased_work - work
        except Declined as reason:
            self.refuse(rule, op, reason, attempt.is_screened_out)
            return None
        except _Unprepared:
            raise
        except Exception as error:
            place = f" at {op.source}" if op.is_alive and op.source else ""
            raise Error(
                f"rule '{rule.name}' failed on the {op.name}{place}: {describe(error)}"
            ) from error
        finally:
            rw._attempt = None

        loss = rule.tolerance * is_lossy
        rw._remarks.append(Remark("fired", rw.options.name, message, rule.name, source, work, loss))
        rw.firings += 1
        self.refusals.pop((op, rule), None)
        lineage = (*self.lineage.pop(op, ()), rule)
        if len(lineage) > MAX_GENERATIONS:
            names = ", ".join(dict.fromkeys(r.name for r in lineage[MAX_GENERATIONS // 2 :]))
            place = f" at {source}" if source else ""
            raise Error(f"these rules rewrite their own results in a cycle{place}: {names}")
        made = [inner for outer in created if outer.is_alive for inner in outer.walk()]
        self.lineage.update(dict.fromkeys(made, lineage))
        origins = self.applied.made
        origin = origins.pop(op, op)
        origins.update(
            {user: origins.get(user, user) for user in users} | dict.fromkeys(made, origin)
        )
        self.applied.fired.setdefault(origin, []).append(
            f"{rule.name}/{attempt.variant}: {attempt.note}"
        )
        return made + users

    def refuse(self, rule: Rule, op: Op, reason: str | Declined, is_minor: bool = False) -> None:
        handles, remark = self.rw._handles, None
        nearness = reason.nearness if isinstance(reason, Miss) else None
        if op not in self.lineage:
            message = "nearest miss: " * (nearness is not None) + str(reason)
            name = self.rw.options.name
            remark = Remark("declined", name, message, rule.name, op.source, self.work(op))
        self.refusals[op, rule] = _Refusal(remark, handles.reads, handles.clock, is_minor, nearness)
        handles.reads = []


def _why_idle(wanted: Sequence[str], sites: Sequence[Op]) -> str:
    if sites:
        present = dict.fromkeys(op.name for op in sites)
        return f"no {' or '.join(present)} in the module is of a kind that it rewrites"
    return f"the module has no {' or '.join(wanted)}" if wanted else "it has no rule to apply"


def _check_root(rule: Rule, root: str, context: ir.Context) -> None:
    if root not in Structured.names and not context.is_registered_operation(root):
        hint = suggestion(root if "." in root else f"stablehlo.{root}", raw.OP_CLASSES)
        raise Error(f"rule '{rule.name}' is for '{root}', which is no op{hint}")
