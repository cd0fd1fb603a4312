"""Finds the one firing at fault, by letting the pipelines do only their first so many things."""

import bisect
import dataclasses
import math
from collections.abc import Callable

from jax.extend.mlir import ir

from ..ir import raw
from ..pipeline import gate
from ..pipeline.rules import Rule
from .report import Culprit


@dataclasses.dataclass(frozen=True)
class Scene:
    """A pipeline at the moment before it does something."""

    start: gate.StepStart  # its module is a copy, as it stood then
    rule: Rule | None
    site: ir.Operation | None  # in that copy
    culprit: Culprit


class Budget:
    """A gate that counts steps and attempts at rules, and closes after `limit` of them."""

    def __init__(self, limit: float = math.inf, keeps_scene: bool = False) -> None:
        self.limit, self.keeps_scene = limit, keeps_scene
        self.count = 0
        self.starts: list[gate.StepStart] = []
        self.scene: Scene | None = None  # of the first thing that it refused

    def __call__(self, action: gate.StepStart | gate.RuleStart) -> bool:
        if isinstance(action, gate.StepStart):
            self.starts.append(action)
        if self.keeps_scene and self.count == self.limit:
            self.scene = _scene(self.starts[-1], action)
        self.count += 1
        return self.count <= self.limit


def _scene(start: gate.StepStart, action: gate.StepStart | gate.RuleStart) -> Scene:
    copy = dataclasses.replace(start, module=raw.clone_module(start.module))
    if isinstance(action, gate.StepStart):
        return Scene(copy, None, None, Culprit(start.step.name))
    index = raw.walk(start.module.operation).index(action.op._unwrap())
    culprit = Culprit(start.step.name, action.rule.name, action.op.source)
    return Scene(copy, action.rule, raw.walk(copy.module.operation)[index], culprit)


def find(total: int, fails: Callable[[], object]) -> Scene | None:
    """`fails` runs the pipelines and checks the result. It is true with all `total` things done."""

    def fails_after(budget: Budget) -> bool:
        with gate.gated(budget):
            return bool(fails())

    # Attempts that decline change nothing, so the first that makes it fail is a firing.
    innocent = bisect.bisect_left(range(1, total), True, key=lambda n: fails_after(Budget(n)))
    last = Budget(innocent, keeps_scene=True)
    return None if fails_after(last) else last.scene
