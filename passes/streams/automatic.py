"""Finding independent branches, and putting them on streams."""

import collections
import graphlib
import itertools
from collections.abc import Sequence

from hlopass import Op, Rewriter
from hlopass.gpu.streams import MAX_STREAM
from hlopass.ir import kinds

from . import costs, graph, marks, regions, waves
from .waves import Kind, Node

# On the calls that this makes, so that a second run can tell.
_AUTOMATIC = "hlopass_automatic"


def spread(rw: Rewriter, count: int) -> None:
    calls = [call for call in rw.ops("func.call") if marks.is_region(call)]
    if any(_AUTOMATIC in call.frontend_attributes for call in calls):
        rw.decline("its streams have been assigned already")
    if not rw.ops(*costs.KERNELS):
        rw.decline("it has no product, convolution or other kernel to put on a stream")
    taken = set(map(marks.stream_of, calls))
    free = (number for number in range(1, MAX_STREAM + 1) if number not in taken)
    _Spreader(rw, list(itertools.islice(free, count))).run()


class _Spreader:
    def __init__(self, rw: Rewriter, streams: list[int]) -> None:
        self.rw, self.streams, self.graphs = rw, streams, graph.Graphs(rw)

    def run(self) -> None:
        """Callers first, because XLA cannot compile a region inside another."""
        rw = self.rw
        callees = {f: set(map(rw.callee, _calls(f))) for f in rw.ops("func.func")}
        try:
            order = list(graphlib.TopologicalSorter(callees).static_order())
        except graphlib.CycleError:
            rw.decline("it has a recursive function")
        on_streams: set[Op] = set()
        for function in reversed(order):
            if function not in on_streams:
                self.spread_inside(function)
            for call in _calls(function):
                if function in on_streams or marks.is_region(call):
                    callee = rw.callee(call)
                    on_streams |= {callee, *map(rw.callee, _calls(callee))}

    def spread_inside(self, holder: Op) -> None:
        for block in holder.blocks if not self.rw.is_on_host(holder) else ():
            inner = [op for op in block if op.name in marks.CONTROL_FLOW]
            self.spread_block(block[:-1])
            for op in inner:
                self.spread_inside(op)

    def spread_block(self, ops: Sequence[Op]) -> None:
        rw = self.rw
        nodes, reasons = self.graphs.of(ops)
        region_of: dict[Op, int] = {}
        plans: list[tuple[int, str]] = []  # each region's stream, and why
        for branches in waves.waves(nodes):
            lanes = waves.packed(branches, len(self.streams))
            before, after = (seconds * 1e6 for seconds in waves.seconds(lanes))
            estimate = f"an estimated {after:.0f} µs in place of {before:.0f}"
            if len(lanes) > 1 and (after < before or rw.options.force):
                for lane, stream in zip(lanes, self.streams, strict=False):
                    region_of |= {ops[index]: len(plans) for index in lane.nodes}
                    plans.append((stream, f"one of {len(lanes)} branches that take {estimate}"))
            else:
                indices = (index for lane in lanes for index in lane.nodes)
                kernels = (ops[index] for index in indices if nodes[index].kind is Kind.KERNEL)
                reasons |= dict.fromkeys(kernels, f"on streams its branches would take {estimate}")

        for op, node in zip(ops, nodes, strict=True):
            if node.kind is Kind.KERNEL and op not in region_of:
                reasons.setdefault(op, "it is in a single chain: no other kernel can run beside it")
            if reasons.get(op):
                rw.remark("declined", reasons[op], op.source)
        if not plans:
            return
        self.settle_edges(ops, nodes, region_of, reasons)
        groups: list[list[Op]] = [[] for _ in plans]
        for op, number in region_of.items():
            groups[number].append(op)
        plans = [
            plan
            for plan, group in zip(plans, groups, strict=True)
            if not regions.reads_nothing(group)
        ]
        groups = [group for group in groups if not regions.reads_nothing(group)]
        for call, group, (stream, why) in zip(
            regions.outline(rw, groups), groups, plans, strict=True
        ):
            rw.set_frontend_attributes(call, **{_AUTOMATIC: "true"})
            regions.guard(rw, call, stream, f"{regions.summary(group, stream)}, {why}")

    def settle_edges(
        self,
        ops: Sequence[Op],
        nodes: Sequence[Node],
        region_of: dict[Op, int],
        reasons: dict[Op, str],
    ) -> None:
        """XLA does not fuse across a region's edge. So a region takes the light ops that only it
        reads, unless they are an epilogue on the main stream, and its own copy of each view."""
        epilogues: set[Op | None] = set()
        for op in ops:
            is_product = op.name in costs.PRODUCTS and reasons.get(op) != graph.MERGED
            follows = op.name in kinds.ELEMENTWISE and any(
                v.owner in epilogues for v in op.operands
            )
            if op not in region_of and (is_product or follows):
                epilogues.add(op)

        for op, node in zip(reversed(ops), reversed(nodes), strict=True):
            if node.kind is not Kind.LIGHT or op in epilogues or not op.is_alive:
                continue
            if op.name in costs.CONSTANTS or (
                op.name in costs.VIEWS and op.result.constant is not None
            ):
                continue  # the outliner copies it
            readers = collections.defaultdict(list)
            for user in (user for value in op.results for user in value.users):
                readers[region_of.get(user)].append(user)
            if op.name in costs.VIEWS:
                self.share_view(op, readers, region_of)
            elif op not in region_of and len(readers) == 1 and None not in readers:
                (region_of[op],) = readers  # type: ignore[assignment]

    def share_view(
        self, op: Op, readers: dict[int | None, list[Op]], region_of: dict[Op, int]
    ) -> None:
        home = None if None in readers else next(iter(readers), None)
        region_of.pop(op, None)
        for number, users in readers.items():
            if number is not None and number == home:
                region_of[op] = number
            elif number is not None:
                with self.rw.at(op):
                    twin = self.rw.copy(op, op.operands, op.results)
                    self.rw.substitute(users, {op.result: twin.result})
                region_of[twin] = number


def _calls(function: Op) -> list[Op]:
    return [op for op in function.walk() if op.name == "func.call"]
