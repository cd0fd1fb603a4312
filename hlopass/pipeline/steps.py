"""The three things that a pipeline can hold: our passes, MLIR's, and plain callables."""

import contextlib
import dataclasses
import gc
import math
from collections.abc import Callable, Iterator
from typing import Protocol

from jax.extend.mlir import ir

from ..errors import Declined, Error
from ..ir import inlining, merging, raw
from . import driver, rules
from .passes import Pass
from .remarks import Remark
from .rewriter import Rewriter, Tuner
from .target import Target


@dataclasses.dataclass(frozen=True)
class Outcome:
    changed: bool
    remarks: tuple[Remark, ...] = ()


@dataclasses.dataclass(frozen=True)
class Setting:
    """What the steps of one run share."""

    target: Target
    numerics: str
    tuner: Tuner | None
    # By how it was prepared, a copy of the module that an earlier pass left unchanged. Whoever
    # changes the module clears this.
    prepared: dict[tuple[float, bool], ir.Module] = dataclasses.field(default_factory=dict)


class Step(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_named(self) -> bool:
        """Whether the user asked for it, and so expects it to change something."""

    def run(self, module: ir.Module, setting: Setting) -> Outcome: ...


@dataclasses.dataclass(frozen=True)
class PassStep:
    options: Pass
    is_named: bool = True

    @property
    def name(self) -> str:
        return self.options.name

    def run(self, module: ir.Module, setting: Setting) -> Outcome:
        if reason := self.options.unsupported(setting.target):
            return Outcome(False, (Remark("declined", self.name, reason),))
        if not (self.is_named or self.options.is_default(setting.target)):
            return Outcome(False)

        with _collection_paused():
            roots = driver.roots(self.options.enabled_rules)
            if not (self.options.sees_through_calls or raw.contains(module.operation, roots)):
                return self._run(module, setting)
            # Rules must see across calls; but if none fires, the module stays as it came.
            # A shared function is in another scope at each of its calls.
            limit = math.inf if self.options.selector.scopes else inlining.MAX_SHARED_OPS
            how = 0 if "func.call" in roots else limit, self.options.merges_duplicates
            other = setting.prepared.pop(how, None) or _prepared(module, *how)
            raw.swap_contents(module, other)
            outcome = self._run(module, setting)
            if not outcome.changed:
                raw.swap_contents(module, other)
                setting.prepared[how] = other
            return outcome

    def _run(self, module: ir.Module, setting: Setting) -> Outcome:
        rw = Rewriter(module, self.options, setting.target, setting.numerics, setting.tuner)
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

    def run(self, module: ir.Module, setting: Setting) -> Outcome:
        return _opaque(self.name, module, lambda: raw.run_native(module, self.pipeline))


@dataclasses.dataclass(frozen=True)
class CallableStep:
    function: Callable[[ir.Module], object]
    is_named = True

    @property
    def name(self) -> str:
        return rules.name_of(self.function)

    def run(self, module: ir.Module, setting: Setting) -> Outcome:
        def call() -> None:
            returned = self.function(module)
            if isinstance(returned, ir.Module | str) and returned is not module:
                raise Error("it returned a new module, but must change the one it is given")

        return _opaque(self.name, module, call)


def _prepared(module: ir.Module, max_shared_ops: float, merges: bool) -> ir.Module:
    copy = raw.clone_module(module)
    if max_shared_ops:
        inlining.expose(copy, max_shared_ops)
    if merges:
        merging.merge_duplicates(copy)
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


def _opaque(name: str, module: ir.Module, run: Callable[[], object]) -> Outcome:
    """Runs a step that does not tell what it did."""
    before = raw.fingerprint(module)
    run()
    module.operation.verify()  # invalid IR is not safe to serialize
    if raw.fingerprint(module) == before:
        return Outcome(False)
    return Outcome(True, (Remark("fired", name, "changed the module"),))
