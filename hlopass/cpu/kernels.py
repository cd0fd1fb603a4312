"""Generated CPU kernels: grouping ops, estimating a group's time, and outlining it."""

import contextlib
from collections.abc import Collection, Sequence

from ..ir.handles import Op
from ..ops import Loop, Rounded
from ..pipeline.rewriter import Rewriter
from ..transform import composites, unrolling
from .codegen import frames, groups, linking, machines, routines
from .codegen.allocation import is_in_place
from .codegen.costs import Choice, best
from .codegen.frames import frame
from .codegen.grouping import partition
from .codegen.groups import Group, is_mask, is_ordered_by_context, is_pushed, is_running_total
from .codegen.instances import main as main_result
from .codegen.routines import batch_of
from .codegen.support import is_unrolled, require_support, require_support_in_loop
from .codegen.weights import chief, code_size, is_trivial, work

__all__ = [
    "Choice",
    "Group",
    "alternate",
    "batch_of",
    "best",
    "chief",
    "code_size",
    "frame",
    "in_a_loop",
    "is_in_place",
    "is_mask",
    "is_ordered_by_context",
    "is_pushed",
    "is_running_total",
    "is_trivial",
    "is_unrolled",
    "main_result",
    "outline",
    "outline_loop",
    "partition",
    "require_host",
    "require_support",
    "require_support_in_loop",
    "work",
]


def require_host() -> None:
    """Declines if kernels cannot run on this machine."""
    machines.host()


def in_a_loop() -> contextlib.AbstractContextManager[None]:
    """Around questions about ops that are to be in a whole loop, where shorter axes get lanes."""
    return frames.using(frames.Setting(is_in_loop=True))


def outline(rw: Rewriter, chosen: Sequence[tuple[Group, Choice]]) -> list[Op]:
    """Replaces groups of one block with kernels, and returns their composites."""
    parts = [
        composites.Part(
            group.ops,
            group.outputs,
            {groups.UNROUNDED: group.unrounded, groups.BY_CONSTANT: group.by_constant},
            {"schedule": str(choice.schedule)},
            chief(group.ops),
        )
        for group, choice in chosen
    ]
    made = composites.outline(rw, parts, linking.NAME, linking.VERSION)
    for op in (op for call in made for op in rw.callee(call).walk() if isinstance(op, Rounded)):
        if op.operands[0].owner or all(user.results for user in op.result.users):
            rw.replace(op, op.operands[0])  # a product that is not marked is rounded
    return made


def outline_loop(rw: Rewriter, loop: Loop, alike: Collection[Op]) -> Op:
    """Replaces a loop that has no calls with one kernel. The ops in `alike` have copies."""
    for carry in (carry for carry in loop.carries if carry.is_invariant):
        rw.substitute(carry.result.users, {carry.result: carry.start})
    for op in loop.walk():  # JAX has these where a weak type ends, and they would hide a product
        if op.name == "stablehlo.convert" and op.operands[0].type == op.result.type:
            rw.replace(op, op.operands[0])
    outputs = [value for value in loop.results if value.users]
    is_nested = rw.is_nested(loop.parent or loop)
    settings = {"schedule": routines.NESTED if is_nested else routines.SCHEDULE}
    part = composites.Part([loop], outputs, {groups.REPEATED: alike}, settings, loop)
    return composites.outline(rw, [part], linking.NAME, linking.VERSION)[0]


def alternate(rw: Rewriter, loop: Loop) -> None:
    """A kernel cannot write over what it reads, so XLA copies its carries at each step. With two
    steps in the body, they go to another buffer and back. The trip count must be known."""
    unrolling.twice(rw, loop)
