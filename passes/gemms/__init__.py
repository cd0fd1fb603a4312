"""`outline-gemms`."""

import dataclasses
from typing import Any

from hlopass import Error, Rewriter, SelectivePass, Target
from hlopass.gpu import cutile

from . import kernels, lifetimes, tilings
from .description import Gemm
from .matmul import gemm_to_cutile


@dataclasses.dataclass(frozen=True)
class OutlineGemms(SelectivePass):
    """Turn matrix products, and the elementwise ops after them, into launches of cuTile kernels

    Needs the `cutile` extra and a target such as `sm_90`, but no GPU. `tile`, as in `128x256x64`,
    and the four options after it overrule what it would choose.
    """

    tile: str | None = None
    swizzle: int | None = None
    persistent: bool | None = None
    occupancy: int | None = None
    num_ctas: int | None = None
    compile_seconds: float = cutile.DEFAULT_SECONDS

    name = kernels.PASS_NAME
    rules = (gemm_to_cutile,)
    merges_duplicates = True  # which also shows that two products share an operand

    def __post_init__(self) -> None:
        tilings.asked_for(self)
        if not self.compile_seconds > 0:
            raise Error(f"compile-seconds must be positive, not {self.compile_seconds}")

    def unsupported(self, target: Target) -> str | None:
        return cutile.unsupported(target)

    def run(self, rw: Rewriter) -> None:
        cutile.in_parallel(rw, super().run)
        if rw.firings:
            lifetimes.shorten(rw)

    @classmethod
    def regenerate(cls, description: Any) -> cutile.Generated:
        return kernels.generate(Gemm.from_json(description))
