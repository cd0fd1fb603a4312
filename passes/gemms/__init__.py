"""`outline-gemms`."""

import dataclasses

from hlopass import Pass, Target

from .matmul import gemm_to_cutile


@dataclasses.dataclass(frozen=True)
class OutlineGemms(Pass):
    """Turn 2-D bf16 and f16 matrix products into launches of a cuTile kernel

    Needs the `cutile` extra and a target such as `sm_90`, but no GPU.
    """

    rules = (gemm_to_cutile,)

    def unsupported(self, target: Target) -> str | None:
        if target.platform != "cuda":
            return f"it needs an NVIDIA target such as sm_90, and the target is {target}"
        return None
