"""`select-top-k`."""

import dataclasses

from ..common.cpu import CpuPass
from . import ends, ranks


@dataclasses.dataclass(frozen=True)
class SelectTopK(CpuPass):
    """Replace a sort of which only a part is used, or whose keys are a permutation"""

    # Each leaves fewer readers of a sort for the next to consider.
    rules = (ranks.reuse_ranks, ranks.rank_only_ends, ranks.invert_by_scatter, ends.sort_only_ends)
    takes_turns = True
    default_position = 60
