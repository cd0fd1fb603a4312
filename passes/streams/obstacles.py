"""What keeps an op that has no effects out of a region."""

from hlopass import Declined, Op, Rewriter
from hlopass.ops import DynamicSlice, DynamicUpdateSlice, Scatter

COLLECTIVE = "the partitioner will add a collective to it, and those keep their order"


def is_copied_apart(op: Op, rw: Rewriter) -> bool:
    """XLA forks a stream of its own to copy a loop's slice, or an update that it makes in place.
    JAX 0.11 cannot do so inside a region. A scatter at one index becomes such an update."""
    if isinstance(op, Scatter):
        return op.operands[len(op.results)].ndim <= 1 and op.operands[-1].size > 1
    return isinstance(op, DynamicUpdateSlice) or (
        isinstance(op, DynamicSlice) and rw.may_be_nested(op)
    )


class Partition:
    """What the partitioner will do with each op of the module as it stands."""

    def __init__(self, rw: Rewriter, ops: list[Op]) -> None:
        """Inside a full `shard_map` there is nothing to find out, so `ops` may spare the look."""
        self._rw, self._shards, self.mystery = rw, dict[Op, int](), ""
        if any(rw.devices(op) > 1 for op in ops):
            try:
                self._shards = rw.shards()
            except Declined as reason:
                self.mystery = f"it may need a collective, as {reason}"

    def shards(self, op: Op) -> int:
        """0 if it will need a collective."""
        return self._shards.get(op, 1) if self._rw.devices(op) > 1 else 1
