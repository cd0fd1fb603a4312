"""Grouping marked ops into regions, and outlining each.

XLA puts only calls on streams, and only those that survive two inliners:

    call @f(...) {mhlo.frontend_attributes = {_xla_stream_annotation = "1", inlineable = "false"}}
    func.func private @f(...) attributes {no_inline}
"""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.mlir import ir

from hlopass import Declined, Op, Rewriter
from hlopass.gpu import cutile, streams
from hlopass.ops import Barrier, Function, Marker

from . import marks, obstacles
from .costs import CONSTANTS, PRODUCTS, is_launch
from .marks import CONTROL_FLOW

# These launch nothing, so alone they make no region.
_FREE = (*CONSTANTS, "stablehlo.reshape", "sdy.sharding_constraint")
_MIXING = (*PRODUCTS, "stablehlo.reduce")
_IMPLICIT = ("stablehlo.broadcast_in_dim", "stablehlo.iota")


def outline_marked_work(rw: Rewriter) -> None:
    _Outliner(rw).run()


def outline(rw: Rewriter, groups: Sequence[Sequence[Op]]) -> list[Op]:
    """JAX 0.11 copies a call's mark to the ops that unpack its results, and then forks a stream
    for each of those. Unpacking a tuple ourselves avoids that, on one device."""
    groups = [_without_passing_views(_without_others_fences(group, rw)) for group in groups]
    # A region's edge fences a launch, and before JAX 0.12 a barrier there makes streams take turns.
    launches = [op for group in groups for op in group if is_launch(op)]
    sides = [v.owner for op in launches for v in op.operands]
    sides += (v.only_user for op in launches for v in op.results)
    inside = {op for group in groups for op in group}
    edges = [op for op in dict.fromkeys(sides) if isinstance(op, Barrier) and op not in inside]
    calls = rw.outline(groups, "on_stream", as_tuple=_is_for_0_11(rw) and not rw.is_partitioned)
    for fence in (op for op in edges if op.is_alive and len(op.results) == 1):
        rw.replace(fence, fence.operands[0])
    return calls


def _is_free(op: Op) -> bool:
    if op.name in ("stablehlo.broadcast_in_dim", "stablehlo.transpose") and op.result.is_static:
        (value,) = op.operands
        return [n for n in value.shape if n != 1] == [n for n in op.result.shape if n != 1] and (
            op.name != "stablehlo.transpose" or sum(n != 1 for n in value.shape) < 2
        )
    return op.name in _FREE or cutile.is_idle_fence(op)


def _without_others_fences(group: Sequence[Op], rw: Rewriter) -> list[Op]:
    """The fence of a later region's launch can be ready early enough to land in this one."""
    inside = set(group)
    for op in filter(cutile.is_idle_fence, group):
        (value,) = op.operands
        if not (value.owner and is_launch(value.owner)) and not op.result.is_read_only_by(inside):
            rw.replace(op, value)
    return [op for op in group if op.is_alive]


def _without_passing_views(group: Sequence[Op]) -> list[Op]:
    """A result that is only a view of an operand must be copied, and JAX 0.11 aborts on that."""
    inside, views = set(group), set[Op]()
    for op in group:
        if _is_free(op) and all(v.owner in views or v.owner not in inside for v in op.operands):
            views.add(op)
    for op in reversed(group):
        if op in views and op.operands and not op.result.is_read_only_by(inside):
            inside.remove(op)
    return [op for op in group if op in inside] or list(group)


def reads_nothing(group: Sequence[Op]) -> bool:
    """Whether its call would have no operands."""
    inside = set(group)
    read = (value for op in group for value in (*op.operands, *op.captures))
    return all(value.owner in inside or value.constant is not None for value in read)


def _is_for_0_11(rw: Rewriter) -> bool:
    return rw.target.jax_version[:2] == (0, 11) and streams.has_streams(rw.target)


def guard(rw: Rewriter, call: Op, stream: int, message: str) -> None:
    """Makes a call into a region."""
    marks.set_stream(rw, call, stream)
    rw.set_frontend_attributes(call, inlineable="false")
    rw.set_attribute(rw.callee(call), "no_inline", ir.UnitAttr.get())
    for fence in filter(cutile.is_idle_fence, _all_inside(rw, call)):
        rw.replace(fence, fence.operands[0])
    caveat = "" if streams.has_streams(rw.target) else f" (which {rw.target} ignores)"
    rw.remark("fired", message + caveat, call.source)


def _all_inside(rw: Rewriter, root: Op) -> list[Op]:
    """Through calls too."""
    found, pending, seen = [], [root], set()
    while pending:
        for op in pending.pop().walk():
            found.append(op)
            if op.name == "func.call" and (callee := rw.callee(op)) not in seen:
                seen.add(callee)
                pending.append(callee)
    return found


def _is_barrier(op: Op) -> bool:
    """JAX 0.12.1 cannot compile one in a region. An idle one is dropped there."""
    return isinstance(op, Barrier | Marker) and not cutile.is_idle_fence(op)


def summary(group: Sequence[Op], stream: int) -> str:
    return f"put {len(group)} op{'s' * (len(group) > 1)} on stream {stream}"


class _Outliner:
    def __init__(self, rw: Rewriter) -> None:
        self.rw = rw
        self.inside = marks.Inside(rw)
        self.regions: set[Op] = set()
        self.partition = self.look_at_shards()

    def look_at_shards(self) -> obstacles.Partition:
        rw = self.rw
        ops = rw.ops() if rw.is_partitioned and streams.has_streams(rw.target) else []
        return obstacles.Partition(rw, [op for op in ops if marks.stream_of(op) is not None])

    def obstacle(self, root: Op) -> str | None:
        """Why not all of it can go in a region. It is empty if that is of no consequence."""
        rw = self.rw
        if not rw.is_pure(root):
            return "it has side effects or communicates"
        inside = _all_inside(rw, root)
        if not all(op.name in CONTROL_FLOW or self.partition.shards(op) for op in inside):
            return obstacles.COLLECTIVE
        if _is_for_0_11(rw) and any(obstacles.is_copied_apart(op, rw) for op in inside):
            return ""
        return "" if any(map(_is_barrier, inside)) else None

    def run(self) -> None:
        """Goes down from the entry points, and stops at whatever it puts on a stream."""
        rw = self.rw
        pending: list[Op] = [f for f in rw.ops(Function) if f.is_public]
        seen = set(pending)
        while pending:
            holder = pending.pop()
            for index in range(len(holder.blocks)):
                for op in self.assign(holder, index):
                    below = rw.callee(op) if op.name == "func.call" else op
                    if below not in seen and (below is not op or op.name in CONTROL_FLOW):
                        seen.add(below)
                        pending.append(below)
        # A bare mark does nothing, or on some versions splits its op off from a fusion.
        for op in rw.ops():
            if op not in self.regions and marks.stream_of(op) is not None:
                marks.set_stream(rw, op, None)

    def assign(self, holder: Op, index: int) -> list[Op]:
        """Outlines the marked ops of one block. Returns the ops that stay on the main stream."""
        rw = self.rw
        pending = list(holder.blocks[index])
        while pending:
            pending += self.settle(pending.pop())

        ops = holder.blocks[index][:-1]
        for op in reversed(ops):
            self.attach(op)
        groups = _group(ops, self.regions, rw.is_pure)
        for key in [key for key, group in groups.items() if reads_nothing(group)]:
            if work := [op for op in groups.pop(key) if op.name not in (*_FREE, *_IMPLICIT)]:
                message = (
                    f"work stays off stream {key[0]}: it reads no array, and XLA can abort on that"
                )
                rw.remark("warning", message, work[-1].source)
        for ((stream, _), group), call in zip(
            groups.items(), outline(rw, list(groups.values())), strict=True
        ):
            guard(rw, call, stream, summary(group, stream))
            self.regions.add(call)
        return [op for op in holder.blocks[index] if op not in self.regions]

    def attach(self, op: Op) -> None:
        """JAX marks only the last op of each operation, and not its broadcasts or inner steps."""
        if marks.stream_of(op) is not None or op.name in CONSTANTS or op.name in CONTROL_FLOW:
            return
        users = [user for result in op.results for user in result.users]
        streams = {None if user in self.regions else marks.stream_of(user) for user in users}
        if len(streams) != 1 or None in streams or not all(map(op.is_beside, users)):
            return
        is_part = op.name in _IMPLICIT or any(map(op.has_same_origin, users))
        if is_part and self.obstacle(op) is None and not self.inside.streams(op):
            marks.set_stream(self.rw, op, streams.pop())

    def settle(self, op: Op) -> list[Op]:
        """Leaves a mark on the op only if all of it can go on that stream, and otherwise hands
        the mark down to its parts. Returns any ops that this adds to the block."""
        rw, stream = self.rw, marks.stream_of(op)
        if stream is None:
            return []
        has_others = self.inside.streams(op) != {stream}
        if marks.is_region(op):
            self.adopt(op, stream, has_others)
        elif op.name in CONSTANTS:
            marks.set_stream(rw, op, None)
        elif has_others or self.obstacle(op) is not None or op.name == "sdy.manual_computation":
            return self.split(op, stream)
        elif self.partition.mystery and op.name in _MIXING and rw.devices(op) > 1:
            message = f"{self.partition.mystery}, which on stream {stream} is not known to be safe"
            rw.remark("warning", message, op.source)
        return []

    def adopt(self, call: Op, stream: int, has_others: bool) -> None:
        """A call from `compute_on`, or from an earlier run of this pass."""
        if has_others:
            message = f"work inside a call on stream {stream} cannot go on another stream"
            self.rw.remark("warning", message, call.source)
        if self.rw.callee(call).is_kept_apart:
            self.rw.remark("declined", f"the call is on stream {stream} already", call.source)
        else:
            guard(self.rw, call, stream, f"guarded a call on stream {stream} against inlining")
        self.regions.add(call)

    def split(self, op: Op, stream: int) -> list[Op]:
        rw = self.rw
        reason = self.obstacle(op)
        if op.name == "func.call":
            try:
                inlined = rw.inline(op)  # its ops inherit the mark
                if reason == obstacles.COLLECTIVE:
                    self.partition = self.look_at_shards()
                return inlined
            except Declined as obstacle:
                reason = f"not all of it can go there, and {obstacle}"
        marks.set_stream(rw, op, None)
        if op.name == "func.call" and self.inside.streams(op) == {marks.REGION}:
            rw.remark("declined", "an inner hlopass.jit has assigned its own streams", op.source)
            return []
        if op.name not in CONTROL_FLOW:
            why = reason or "XLA cannot compile it in a region"
            kind: Any = "warning" if reason else "declined"
            rw.remark(kind, f"{op.name} stays off stream {stream}: {why}", op.source)
            return []
        for inner in (inner for block in op.blocks for inner in block[:-1]):
            if _is_scalar(inner) and not marks.is_region(inner):
                marks.set_stream(rw, inner, None)  # XLA must see a loop's counter and its test
            elif marks.stream_of(inner) is None:
                marks.set_stream(rw, inner, stream)
        return []


def _is_scalar(op: Op) -> bool:
    return all(value.is_static and not value.ndim for value in (*op.operands, *op.results))


def _group(
    ops: Sequence[Op], finished: set[Op], is_pure: Callable[[Op], bool]
) -> dict[tuple[int, int], list[Op]]:
    """The ops to outline together, by stream and level.

    The level goes up along every dependence that leaves a stream. So no path leads out of a group
    and back into it, and the calls make no cycle.
    """
    groups: dict[tuple[int, int], list[Op]] = {}
    placed: dict[Op | None, tuple[int | None, int]] = {}
    last_effect = None
    for op in ops:
        stream = None if op in finished else marks.stream_of(op)
        needs = [value.owner for inner in op.walk() for value in inner.operands]
        if not is_pure(op):
            needs.append(last_effect)
            last_effect = op
        earlier = [placed[need] for need in needs if need in placed]
        level = max((at + (on not in (None, stream)) for on, at in earlier), default=0)
        placed[op] = stream, level
        if stream is not None:
            groups.setdefault((stream, level), []).append(op)
    return {key: g for key, g in groups.items() if not all(map(_is_free, g))}
