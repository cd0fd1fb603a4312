"""Generated CPU kernels: grouping ops, estimating a group's time, and outlining it."""

from collections.abc import Sequence

from ..ir.handles import Op
from ..ops import Loop
from ..pipeline.rewriter import Rewriter
from ..transform import composites, unrolling
from .codegen import groups, linking, machines
from .codegen.costs import Choice, best
from .codegen.grouping import chief, is_trivial, partition
from .codegen.groups import Group, frame, is_ordered_by_context, is_pushed, require_support

__all__ = [
    "Choice",
    "Group",
    "alternate",
    "best",
    "chief",
    "frame",
    "is_ordered_by_context",
    "is_pushed",
    "is_trivial",
    "outline",
    "partition",
    "require_host",
    "require_support",
]


def require_host() -> None:
    """Declines if kernels cannot run on this machine."""
    machines.host()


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
    return composites.outline(rw, parts, linking.NAME, linking.VERSION)


def alternate(rw: Rewriter, loop: Loop) -> None:
    """A kernel cannot write over what it reads, so XLA copies its carries at each step. With two
    steps in the body, they go to another buffer and back. The trip count must be known."""
    unrolling.twice(rw, loop)
