"""A say over each thing that any pipeline in this thread does, nested ones too. For bisecting."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from jax.extend.mlir import ir

from ..ir.handles import Op
from .rules import Rule
from .target import Target


@dataclasses.dataclass(frozen=True)
class StepStart:
    step: Any  # a `steps.Step`, which is built on this module
    module: ir.Module
    target: Target
    numerics: str


@dataclasses.dataclass(frozen=True)
class RuleStart:
    """Within the step that started last."""

    rule: Rule
    op: Op


Gate = Callable[[StepStart | RuleStart], bool]

_gate: contextvars.ContextVar[Gate | None] = contextvars.ContextVar("hlopass gate", default=None)


@contextlib.contextmanager
def gated(gate: Gate | None) -> Iterator[None]:
    token = _gate.set(gate)
    try:
        yield
    finally:
        _gate.reset(token)


def allows(action: StepStart | RuleStart) -> bool:
    gate = _gate.get()
    return gate is None or gate(action)
