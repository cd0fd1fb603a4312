"""The three things that a pipeline can hold: our passes, MLIR's, and plain callables."""

import contextlib
import dataclasses
import gc
import math
from collections.abc import Callable, Iterator
from typing import Protocol

from jax.extend.mlir import ir

from ..analysis.cache import Analyses
from ..errors import Declined, Error
from ..ir import raw
from ..transform import cse, inlining
from . import driver, rules
from .passes import Pass
from .remarks import Remark
from .rewriter import Rewriter, Setting


@dataclasses.dataclass(frozen=True)
class Outcome:
    changed: bool
    remarks: tuple[Remark, ...] = ()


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
        return Outcome(rw._changed, tuple(rw._remarks))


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
