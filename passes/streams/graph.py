"""A block's ops as a dependence graph, with the reason for each that must stay where it is."""

import collections
import functools
from collections.abc import Sequence
from typing import Any

from hlopass import Declined, Op, Rewriter
from hlopass.gpu import cutile, hardware
from hlopass.ops import CustomCall, Dot, Marker, Transpose

from . import costs, marks, obstacles
from .costs import Cost
from .marks import CONTROL_FLOW
from .waves import Kind, Node

# XLA merges products if one's operands and result are no larger: xla_gpu_dot_merger_threshold_mb.
_MERGED_BYTES = 32 * 2**20
_ORDERING = ("stablehlo.optimization_barrier", "stablehlo.after_all", *Marker.names)
# These are notes to the compiler, and no kernels.
_DIRECTIVES = (
    "Sharding",
    "SPMD",
    "xla.",
    "annotate_",
    "LayoutConstraint",
    "MoveTo",
    "Pin",
    "Unpin",
)


class Pinned(Exception):
    """The message says why, and is empty if that is of no interest."""


class Graphs:
    def __init__(self, rw: Rewriter) -> None:
        self._rw = rw
        self._gpu = hardware.gpu(rw.target.architecture)
        self._inside = marks.Inside(rw)
        self._functions: dict[Op, tuple[Kind, Cost] | Pinned] = {}
        self._partition = obstacles.Partition(rw, rw.ops(*costs.KERNELS))

    def of(self, ops: Sequence[Op]) -> tuple[list[Node], dict[Op, str]]:
        position: dict[Op | None, int] = {op: index for index, op in enumerate(ops)}
        needs = [
            frozenset(
                position[v.owner] for v in (*op.operands, *op.captures) if v.owner in position
            )
            for op in ops
        ]
        options = self._rw.options
        merged = set() if options.after_merging or options.force else _merged(ops, needs)
        nodes, reasons = [], {}
        for op, its_needs in zip(ops, needs, strict=True):
            try:
                kind, cost = self._weigh(op)
                if op in merged:
                    raise Pinned(MERGED)
                if kind is Kind.KERNEL and not self._is_selected(op):
                    raise Pinned(f'where="{options.where}" does not select it')
            except Pinned as reason:
                kind, cost, reasons[op] = Kind.PINNED, Cost(), str(reason)
            nodes.append(Node(kind, cost, its_needs))
        return nodes, reasons

    def _is_selected(self, op: Op) -> bool:
        inside = self._rw.callee(op).walk() if op.name == "func.call" else ()
        return any(map(self._rw.options.selector, (op, *inside)))

    def _weigh(self, op: Op) -> tuple[Kind, Cost]:
        rw, is_kernel = self._rw, op.name in costs.KERNELS
        if cutile.is_idle_fence(op):  # it orders nothing, and goes where its launch does
            return Kind.LIGHT, Cost()
        is_steered = any(key.startswith("_") for key in op.frontend_attributes)
        if (
            op.name in (*CONTROL_FLOW, *_ORDERING)
            or is_steered
            or obstacles.is_copied_apart(op, rw)
        ):
            raise Pinned("")
        if isinstance(op, CustomCall) and op.target.startswith(_DIRECTIVES):
            raise Pinned("")
        if not rw.is_pure(op):
            raise Pinned("it is a collective or has side effects, and those keep their order")
        if op.name == "func.call":
            return self._weigh_function(rw.callee(op))
        if not (shards := self._partition.shards(op)):
            raise Pinned(obstacles.COLLECTIVE)
        if self._partition.mystery and rw.devices(op) > 1:
            raise Pinned(f"{self._partition.mystery}; in shard_map it could move" * is_kernel)
        try:
            cost = costs.cost(op, self._gpu, shards)
        except Declined as reason:
            raise Pinned(f"its cost is not known: {reason}" * is_kernel) from None
        if cost.fills and not rw.options.force:
            raise Pinned(f"it fills the GPU ({self._gpu.name}) by itself")
        return Kind.KERNEL if is_kernel else Kind.LIGHT, cost

    def _weigh_function(self, function: Op) -> tuple[Kind, Cost]:
        """If a part of it is pinned, its own block is looked at later, and gives the reasons."""
        if function not in self._functions:
            self._functions[function] = Pinned("")  # which also ends a recursion
            if not function.blocks:
                self._functions[function] = Pinned("what an inner hlopass.jit produced is sealed")
            elif not self._inside.streams(function):
                try:
                    parts = [self._weigh(op) for op in function.blocks[0][:-1]]
                except Pinned:
                    raise Pinned("") from None
                kind = Kind.KERNEL if any(k is Kind.KERNEL for k, _ in parts) else Kind.LIGHT
                self._functions[function] = kind, sum((cost for _, cost in parts), Cost())
        found = self._functions[function]
        if isinstance(found, Pinned):
            raise Pinned(str(found))
        return found


MERGED = "XLA will merge it with another product of the same operand"


def _merged(ops: Sequence[Op], needs: Sequence[frozenset[int]]) -> set[Op]:
    """The products that XLA merges: they share an operand, and neither needs the other."""
    groups = collections.defaultdict(list)
    for index, op in enumerate(ops):
        for key in _merging_keys(op) if isinstance(op, Dot) else ():
            groups[key].append(index)
    groups_of_several = [group for group in groups.values() if len(group) > 1]
    candidates = sorted({index for group in groups_of_several for index in group})
    bits = {index: 1 << number for number, index in enumerate(candidates)}
    upstream: list[int] = []  # for each op, the candidates among it and all that it needs
    for index, its_needs in enumerate(needs):
        known = (upstream[need] for need in its_needs)
        upstream.append(functools.reduce(_union, known, bits.get(index, 0)))

    found = 0
    for group in groups_of_several:
        earlier = small = 0
        for index in group:
            arrays = (*ops[index].operands, ops[index].result)
            is_small = sum(x.size * x.dtype.itemsize for x in arrays) <= _MERGED_BYTES
            if partners := (earlier if is_small else small) & ~upstream[index]:
                found |= partners | bits[index]
            earlier |= bits[index]
            small |= bits[index] * is_small
    return {ops[index] for index in candidates if found & bits[index]}


def _union(a: int, b: int) -> int:
    """Hands on the same object where it can, so that a long chain shares one."""
    return a | b if a and b and a is not b else a or b


def _merging_keys(op: Dot) -> list[Any]:
    """For each operand, less its transposes: which of its axes are summed, and the types."""
    if not all(value.is_static and value.has_dtype for value in (*op.operands, op.result)):
        return []
    settings, keys = (op.precision, str(op.algorithm), op.result.dtype), []
    for side, (value, (batch, _, summed)) in enumerate(zip(op.operands, op.axes, strict=True)):
        axes = [*summed, *batch]
        while isinstance(owner := value.owner, Transpose):
            value, axes = owner.operands[0], [owner.permutation[axis] for axis in axes]
        keys.append((value, *axes, len(batch), op.operands[1 - side].dtype, settings))
    return list(dict.fromkeys(keys))
