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


class Step(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_named(self) -> bool:
        """Whether the user asked for it, and so expects it to change something."""

    def run(
        self, module: ir.Module, target: Target, numerics: str, tuner: Tuner | None
    ) -> Outcome: ...


@dataclasses.dataclass(frozen=True)
class PassStep:
    options: Pass
    is_named: bool = True

    @property
    def name(self) -> str:
        return self.options.name

    def run(self, module: ir.Module, target: Target, numerics: str, tuner: Tuner | None) -> Outcome:
        if reason := self.options.unsupported(target):
            return Outcome(False, (Remark("declined", self.name, reason),))
        if not (self.is_named or self.options.is_default(target)):
            return Outcome(False)

        with _collection_paused():
            return self._run(module, target, numerics, tuner)

    def _run(
        self, module: ir.Module, target: Target, numerics: str, tuner: Tuner | None
    ) -> Outcome:
        # Rules must see across calls; but if none fires, the module stays as it came.
        original = None
        roots = driver.roots(self.options.enabled_rules)
        if self.options.sees_through_calls or raw.contains(module.operation, roots):
            original = raw.clone_module(module)
            if "func.call" not in roots:
                # A shared function is in another scope at each of its calls.
                is_scoped = self.options.selector.scopes
                inlining.expose(module, math.inf if is_scoped else inlining.MAX_SHARED_OPS)
            if self.options.merges_duplicates:
                merging.merge_duplicates(module)

        rw = Rewriter(module, self.options, target, numerics, tuner)
        try:
            self.options.run(rw)
        except Declined as reason:
            rw.remark("declined", str(reason))
        finally:
            rw._close()
        if original is not None and not rw._changed:
            raw.restore_module(module, original)
        if rw._changed and not any(remark.kind == "fired" for remark in rw._remarks):
            rw.remark("fired", "changed the module")
        return Outcome(rw._changed, tuple(rw._remarks))


@dataclasses.dataclass(frozen=True)
class NativeStep:
    name: str
    spelling: str  # in our syntax
    pipeline: str  # in MLIR's
    is_named = True

    def run(self, module: ir.Module, target: Target, numerics: str, tuner: Tuner | None) -> Outcome:
        return _opaque(self.name, module, lambda: raw.run_native(module, self.pipeline))


@dataclasses.dataclass(frozen=True)
class CallableStep:
    function: Callable[[ir.Module], object]
    is_named = True

    @property
    def name(self) -> str:
        return rules.name_of(self.function)

    def run(self, module: ir.Module, target: Target, numerics: str, tuner: Tuner | None) -> Outcome:
        def call() -> None:
            returned = self.function(module)
            if isinstance(returned, ir.Module | str) and returned is not module:
                raise Error("it returned a new module, but must change the one it is given")

        return _opaque(self.name, module, call)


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
