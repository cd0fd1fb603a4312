"""`simplify-loops` and `batch-loops`."""

import dataclasses

from hlopass import Declined, Op, Rewriter, SelectivePass, Target
from hlopass.ops import Loop

from ..common.consistency import ConsistentPass
from ..common.pinning import Neighbourhood
from . import hoisting, updates


@dataclasses.dataclass(frozen=True)
class SimplifyLoops(ConsistentPass):
    """Keep a loop's carries in place"""

    rules = (updates.select_before_update,)
    default_position = 10


@dataclasses.dataclass(frozen=True)
class BatchLoops(SelectivePass):
    """Do for all of a scan's steps at once what is no part of its recurrence"""

    default_position = 12
    spends_memory = True
    merges_duplicates = True
    sees_through_calls = True

    def unsupported(self, target: Target) -> str | None:
        if target.platform != "cpu":
            return f"it is tuned for CPU, and the target is {target}"
        return None

    def run(self, rw: Rewriter) -> None:
        loops, made = rw.ops(Loop), list[Op]()
        if not loops:
            rw.decline("the module has no loop")
        for loop in (loop for loop in loops if loop.is_alive):
            source = loop.source
            try:
                made += hoisting.hoist(loop, rw)
            except Declined as reason:
                rw.remark("declined", str(reason), source)
        Neighbourhood(made, rw).pin()
