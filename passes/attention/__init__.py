"""`outline-attention`."""

import dataclasses
from typing import Any

from hlopass import Error, Rewriter, SelectivePass, Target
from hlopass.gpu import cutile

from . import kernels
from .description import Kernel
from .launching import attention_to_cutile


@dataclasses.dataclass(frozen=True)
class OutlineAttention(SelectivePass):
    """Turn attention and its gradient into cuTile kernels that never store the scores

    Needs the `cutile` extra and a target such as `sm_90`, but no GPU. It goes before
    `outline-gemms`, which would take its products.
    """

    compile_seconds: float = cutile.DEFAULT_SECONDS

    name = kernels.PASS_NAME
    rules = (attention_to_cutile,)
    merges_duplicates = True
    on_shards = "never"  # its two halves may lie either side of a collective

    def __post_init__(self) -> None:
        if not self.compile_seconds > 0:
            raise Error(f"compile-seconds must be positive, not {self.compile_seconds}")

    def unsupported(self, target: Target) -> str | None:
        return cutile.unsupported(target)

    def run(self, rw: Rewriter) -> None:
        cutile.in_parallel(rw, super().run)

    @classmethod
    def regenerate(cls, description: Any) -> cutile.Generated:
        return kernels.generate(Kernel.from_json(description))
