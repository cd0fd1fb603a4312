"""The base of the passes that work around XLA:CPU."""

import dataclasses

from hlopass import Target

from .consistency import ConsistentPass


@dataclasses.dataclass(frozen=True)
class CpuPass(ConsistentPass):
    def unsupported(self, target: Target) -> str | None:
        if target.platform != "cpu":
            return f"its rules are tuned for CPU, and the target is {target}"
        return None
