"""The three things that a pipeline can hold: our passes, MLIR's, and plain callables."""

import contextlib
import dataclasses
import gc
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from jax.extend.mlir import ir

from ..analysis import propagation
from ..analysis.cache import Analyses
from ..errors import Declined, Error
from ..ir import raw
from ..transform import cse, inlining, localizing
from . import driver, rules
from .passes import Pass
from .remarks import Remark
from .rewriter import ON_SHARDS, Rewriter, Setting

# Asking Shardy starts the helper process, so `default` does so only for an op of this much work.
_WORTH_A_LOOK = 1 << 15
_REDUCE = "stablehlo.reduce"
_NOT_LOCAL = "on one shard it might need a collective that the partitioner would not use"


@dataclasses.dataclass(frozen=True)
class Outcome:
    changed: bool
    remarks: tuple[Remark, ...] = ()
    sharded_work: tuple[int, ...] = ()  # of each op that a pass refused as sharded


class Workspace:
    """A module in the course of a run, with what is known of it since it last changed."""

    def __init__(self, module: ir.Module, setting: Setting) -> None:
        self.module, self.setting = module, setting
        self.forget()

    def forget(self) -> None:
        """After a change."""
        self._analyses: Analyses | None = None
        self._copies: dict[tuple[float, bool], tuple[ir.Module, Analyses | None]] = {}

    @property
    def analyses(self) -> Analyses:
        self._analyses = self._analyses or Analyses(self.module)
        return self._analyses

    def run_prepared(self, how: tuple[float, bool], run: Callable[[], Outcome]) -> Outcome:
        """On a copy with small calls inlined and equal ops merged, which stays if it changes."""
        if how not in self._copies:
            self._copies[how] = _prepared(self.module, *how), None
        other, known = self._copies.pop(how)
        raw.swap_contents(self.module, other)
        own, self._analyses = self._analyses, known
        outcome = run()
        if not outcome.changed:
            raw.swap_contents(self.module, other)
            self._copies[how], self._analyses = (other, self._analyses), own
        return outcome


class Step(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_named(self) -> bool:
        """Whether the user asked for it, and so expects it to change something."""

    def run(self, space: Workspace) -> Outcome: ...


@dataclasses.dataclass(frozen=True)
class PassStep:
    options: Pass
    is_named: bool = True

    @property
    def name(self) -> str:
        return self.options.name

    def run(self, space: Workspace) -> Outcome:
        if reason := self.options.unsupported(space.setting.target):
            return Outcome(False, (Remark("declined", self.name, reason),))
        if not (self.is_named or self.options.is_default(space.setting.target)):
            return Outcome(False)

        if self.options.on_shards == "first" and space.analyses.partitioning.total > 1:
            with contextlib.suppress(Declined):
                return self._on_shards(space)
        outcome = self._on_all(space)
        is_wanted = outcome.sharded_work and self.options.on_shards == "later"
        if not is_wanted or not (
            self.is_named or self.options.force or max(outcome.sharded_work) >= _WORTH_A_LOOK
        ):
            return outcome
        if outcome.changed:
            space.forget()
        try:
            again = self._on_shards(space)
        except Declined as reason:
            remarks = [_because(remark, str(reason)) for remark in outcome.remarks]
            return Outcome(outcome.changed, tuple(remarks))
        kept = (remark for remark in outcome.remarks if remark.kind != "declined")
        # The ops that finish a sum which was cut are not the user's.
        asked = {(r.rule, r.source, r.work) for r in outcome.remarks}
        own = (
            r
            for r in again.remarks
            if ON_SHARDS not in r.message or (r.rule, r.source, r.work) in asked
        )
        return Outcome(outcome.changed or again.changed, (*kept, *own))

    def _on_shards(self, space: Workspace) -> Outcome:
        """A first run finds the regions that the pass changes, and only those are then kept."""
        flat = _prepared(space.module, math.inf, self.options.merges_duplicates)
        (mesh, known), only = propagation.shardings(flat), None
        if (roots := driver.roots(self.options.enabled_rules)) and _REDUCE not in roots:
            # XLA may merge the collectives of reductions that are left to it.
            ops = zip(raw.walk(flat.operation)[1:], known, strict=True)
            known = [None if op.name == _REDUCE and _loses_axes(own) else own for op, own in ops]
        while True:
            localizing.localize(local := raw.clone_module(flat), (mesh, known), only)
            if self.options.merges_duplicates:
                cse.merge_duplicates(local)
            before = localizing.fingerprints(local)
            raw.swap_contents(space.module, local)
            space.forget()
            with _collection_paused():
                outcome = self._run(space)
            after = localizing.fingerprints(space.module)
            changed = {number for number, text in before.items() if after.get(number) != text}
            if only is None:
                refusals = [
                    _because(r, _NOT_LOCAL) for r in outcome.remarks if r.kind == "declined"
                ]
            if outcome.changed and (only is not None or len(changed) in (0, len(before))):
                localizing.forget_numbers(space.module)
                break
            raw.swap_contents(space.module, local)
            space.forget()
            if not outcome.changed:
                break
            only = changed
        return Outcome(
            outcome.changed, (*(r for r in outcome.remarks if r.kind != "declined"), *refusals)
        )

    def _on_all(self, space: Workspace) -> Outcome:
        with _collection_paused():
            roots = driver.roots(self.options.enabled_rules)
            if not (self.options.sees_through_calls or (roots and space.analyses.ops(roots))):
                return self._run(space)
            # Rules must see across calls; but if none fires, the module stays as it came.
            # A shared function is in another scope at each of its calls.
            limit = math.inf if self.options.selector.scopes else inlining.MAX_SHARED_OPS
            how = 0 if "func.call" in roots else limit, self.options.merges_duplicates
            return space.run_prepared(how, lambda: self._run(space))

    def _run(self, space: Workspace) -> Outcome:
        rw = Rewriter(space.module, self.options, space.setting, space.analyses)
        try:
            self.options.run(rw)
        except Declined as reason:
            rw.remark("declined", str(reason))
        finally:
            rw._close()
        if rw._changed and not any(remark.kind == "fired" for remark in rw._remarks):
            rw.remark("fired", "changed the module")
        return Outcome(rw._changed, tuple(rw._remarks), tuple(rw._sharded_work))


@dataclasses.dataclass(frozen=True)
class NativeStep:
    name: str
    spelling: str  # in our syntax
    pipeline: str  # in MLIR's
    is_named = True

    def run(self, space: Workspace) -> Outcome:
        return _opaque(self.name, space, lambda: raw.run_native(space.module, self.pipeline))


@dataclasses.dataclass(frozen=True)
class CallableStep:
    function: Callable[[ir.Module], object]
    is_named = True

    @property
    def name(self) -> str:
        return rules.name_of(self.function)

    def run(self, space: Workspace) -> Outcome:
        def call() -> None:
            returned = self.function(space.module)
            if isinstance(returned, ir.Module | str) and returned is not space.module:
                raise Error("it returned a new module, but must change the one it is given")

        return _opaque(self.name, space, call)


def _loses_axes(shardings: Sequence[propagation.Axes] | None) -> bool:
    return not shardings or sum(map(len, shardings[0])) > sum(map(len, shardings[-1]))


def _because(remark: Remark, reason: str) -> Remark:
    message = remark.message.replace(ON_SHARDS, f", and {reason}{ON_SHARDS}")
    return dataclasses.replace(remark, message=message)


def _prepared(module: ir.Module, max_shared_ops: float, merges: bool) -> ir.Module:
    copy = raw.clone_module(module)
    if max_shared_ops:
        inlining.expose(copy, max_shared_ops)
    if merges:
        cse.merge_duplicates(copy)
    return copy


@contextlib.contextmanager
def _collection_paused() -> Iterator[None]:
    """Handles live until the pass ends, so collecting finds nothing. It would only scan them over
    and over, which takes a sixth of the time on a large module and grows faster than it."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def _opaque(name: str, space: Workspace, run: Callable[[], object]) -> Outcome:
    """Runs a step that does not tell what it did, and knows nothing of markers."""
    space.setting.spell_out_markers(module := space.module)
    space.forget()
    before = raw.fingerprint(module)
    run()
    module.operation.verify()  # invalid IR is not safe to serialize
    if raw.fingerprint(module) == before:
        return Outcome(False)
    return Outcome(True, (Remark("fired", name, "changed the module"),))
