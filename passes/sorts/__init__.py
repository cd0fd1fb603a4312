"""`select-top-k`."""

import dataclasses

from hlopass import SelectivePass, Target

from . import ends, ranks


@dataclasses.dataclass(frozen=True)
class SelectTopK(SelectivePass):
    """Replace a sort of which only a part is used, or whose keys are a permutation"""

    # Each leaves fewer readers of a sort for the next to consider.
    rules = (ranks.reuse_ranks, ranks.rank_only_ends, ranks.invert_by_scatter, ends.sort_only_ends)
    takes_turns = True
    default_position = 60
    merges_duplicates = True

    def unsupported(self, target: Target) -> str | None:
        if target.platform != "cpu":
            return f"its rules are tuned for CPU, and the target is {target}"
        return None
