"""`outline-kernels`."""

import collections
import dataclasses
from collections.abc import Sequence

from hlopass import Declined, Op, Pass, Rewriter, SelectivePass, Target
from hlopass.analysis.connected import components
from hlopass.cpu import fusion, kernels
from hlopass.cpu.kernels import Choice, Group
from hlopass.cpu.thresholds import Kernels
from hlopass.ir.kinds import BLOCK_HOLDERS
from hlopass.ops import Loop

from ..common import twins
from ..common.pinning import Neighbourhood
from . import legality, profit
from .copies import Copies
from .loops import Loops


@dataclasses.dataclass(frozen=True)
class OutlineKernels(SelectivePass):
    """Compile a group of ops, or a whole loop, to one vectorized, threaded CPU kernel

    `default` has it under `jit` and `install`. A saved module has kernels only if it is named.
    """

    default_position = 80  # ahead of the rules that steer XLA to like ends
    merges_duplicates = True
    sees_through_calls = True

    # How many times as fast as XLA's code a kernel must be estimated to be.
    min_gain: float = Kernels.min_gain

    def unsupported(self, target: Target) -> str | None:
        if target.platform != "cpu":
            return f"its kernels are for CPU, and the target is {target}"
        return None

    def is_default(self, target: Target) -> bool:
        return target.stays_here

    def variants(self) -> Sequence[Pass]:
        gains = () if self.force else (self.min_gain, self.min_gain / 3, 1e9)
        return [dataclasses.replace(self, min_gain=gain) for gain in gains]

    def run(self, rw: Rewriter) -> None:
        loops = Loops(rw)
        loops.outline()
        try:
            loops.made += self._outline_groups(loops.ops(), loops.seconds, rw)
        except Declined:
            if not loops.made:
                raise
        made = loops.made
        near = Neighbourhood(made, rw)
        # A kernel changes what XLA fuses around it, which must not be just one of some copies.
        for group in twins.groups(rw, ops=loops.ops()):
            results = (value for op in group.ops for value in op.results)
            if any(value in near.values for value in (*group.inputs, *results)):
                group.isolate(rw)
        Neighbourhood(made, rw).pin()
        for loop in dict.fromkeys(op.parent for op in made if op.is_alive):
            if isinstance(loop, Loop) and _may_alternate(loop, made, rw):
                kernels.alternate(rw, loop)

    def _outline_groups(self, ops: Sequence[Op], seconds: float, rw: Rewriter) -> list[Op]:
        blocks = [
            block
            for holder in ops
            if holder.name in BLOCK_HOLDERS
            if not (rw.holds_scalar_code(holder) or legality.is_dissolved(holder))
            for block in holder.blocks
            if self.force or any(map(profit.is_large, block))
        ]
        if not blocks:
            rw.decline(f"it has no array of {Kernels.min_size} elements")
        if rw.target.stays_here:
            kernels.require_host()
        copies = Copies(ops, rw)
        held, alike = copies.without_strays(legality.held(blocks, rw)), copies.names
        found = [group for b in blocks for group in kernels.partition(b, held, alike, rw.is_pure)]
        chosen = profit.chosen(_families(found, copies), seconds, rw)
        if not chosen:
            rw.decline("no group of its ops would gain by a kernel")
        return _outline(chosen, rw)


def _may_alternate(loop: Loop, made: Sequence[Op], rw: Rewriter) -> bool:
    """XLA could round the two copies of any op of its own apart."""
    others = [op for op in loop.body if op not in made]
    is_light = not any(op.blocks or op.name == "func.call" or fusion.may_round(op) for op in others)
    is_copied = any(
        carry.after.owner in made and carry.after.size >= Kernels.min_size
        for carry in loop.carries
        if not carry.is_invariant
    )
    return is_copied and is_light and (loop.trip_count or 0) > 3 and rw.is_pure(loop)


def _families(found: Sequence[Group], copies: Copies) -> list[list[Group]]:
    """Groups that round the same value, or hold parts of copies. No value is computed both by XLA
    and by a kernel."""
    held = ((group, op) for group in found for op in group.ops)
    links = [
        (g, copies.names.get(op, op))
        for g, op in held
        if op in copies.names or fusion.may_round(op)
    ]
    return components(found, [*links, *copies.links()])


def _outline(chosen: dict[Group, Choice], rw: Rewriter) -> list[Op]:
    by_block = collections.defaultdict[Op, list[tuple[Group, Choice]]](list)
    for group, choice in chosen.items():
        op = next(iter(group.ops))
        beside = (key for key in by_block if key.is_beside(op))
        by_block[next(beside, op)].append((group, choice))
    return [op for own in by_block.values() for op in kernels.outline(rw, own)]
