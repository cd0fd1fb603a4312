"""`restructure-reductions`."""

import dataclasses

from hlopass import Pass, Target

from .fold import fold
from .short_axis import unroll_short_axis


@dataclasses.dataclass(frozen=True)
class RestructureReductions(Pass):
    """Stage and unroll reductions so that XLA:CPU fuses them with their producers"""

    rules = (unroll_short_axis, fold)
    default_position = 100
    merges_duplicates = True

    def unsupported(self, target: Target) -> str | None:
        if target.platform != "cpu":
            return f"its rules are tuned for CPU, and the target is {target}"
        return None
