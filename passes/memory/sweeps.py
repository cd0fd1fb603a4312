"""Which ops run in which loop.

A *virtual* op is one whose results are too large to hold. A *sink* reads them and is held. A sweep
is one loop that computes some sinks, and for each tile all the virtual ops that they need. A
virtual op that two sweeps need is computed in both.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Container, Iterable, Sequence

from hlopass import Op, Rewriter, Value
from hlopass.analysis import memory
from hlopass.analysis.memory import Block, size_of
from hlopass.ir.kinds import ELEMENTWISE, named
from hlopass.ops import is_move
from hlopass.transform import tiling
from hlopass.transform.tiling import Factor, Kind

from . import picks

Node = tuple[Op, Factor]

# These bound the search for further sinks, so that time stays linear in the block's length. A sweep
# through all the layers of a network would also leave room only for the thinnest tiles.
_MAX_MISSES, _MAX_SINKS = 8, 24
_MANY_ROWS = 32  # with fewer, a sum may fit only if it is split
_LIBRARY_ROOTS = named("stablehlo", "dot_general reduce")


class _Known:
    """What planning asks over and over. A weight that every layer reads has many users to ask."""

    def __init__(self) -> None:
        self.is_stored = functools.cache(memory.is_stored)
        self.scratch = functools.cache(_scratch)
        self.size = functools.cache(size_of)
        self.lengths = functools.cache(Factor.lengths)


@dataclasses.dataclass(eq=False)
class Sweep:
    sinks: dict[Op, Factor]
    nodes: dict[Node, None]
    known: _Known
    tile: int = 1  # of `units`

    @functools.cached_property
    def lengths(self) -> set[int]:
        return {length for op, factor in self.nodes for length in self.known.lengths(factor, op)}

    @functools.cached_property
    def units(self) -> int:
        """Into how many tiles it can be cut."""
        return math.gcd(*self.lengths)

    @functools.cached_property
    def reads(self) -> list[tuple[Value, int | None]]:
        """What it takes from outside, and along which axis."""
        made = {(value, factor.result) for op, factor in self.nodes for value in op.results}
        pairs = (zip(op.operands, factor.operands, strict=True) for op, factor in self.nodes)
        return list(dict.fromkeys(read for own in pairs for read in own if read not in made))

    @functools.cached_property
    def tiled_sizes(self) -> list[int]:
        """The whole size of each buffer of which it holds a tile."""
        sizes = [size_of(value) for value, axis in self.reads if axis is not None]
        for op, factor in self.nodes:
            sizes += self.known.scratch(op, factor, True)
            if factor.result is not None:
                sizes += (self.known.size(v) for v in op.results if self.known.is_stored(v))
        return sizes

    @functools.cached_property
    def step(self) -> memory.Step:
        """At one unit a tile. A sum has its term, its rounding error and a new value of both."""
        sums = (v for op, f in self.sinks.items() if f.result is None for v in op.results)
        fixed = sum(4 * max(size_of(value), 4 * value.size) for value in sums)
        fixed += sum(sum(self.known.scratch(op, factor, False)) for op, factor in self.nodes)
        read = [value for value, _ in self.reads]
        fixed += sum(size_of(v) for v in set(read) if v.owner and not self.known.is_stored(v))
        results = [value for op in self.sinks for value in op.results if value.users]
        return memory.Step(read, results, fixed + self.unit_size)

    @property
    def unit_size(self) -> int:
        return -(-sum(self.tiled_sizes) // self.units)


def _scratch(op: Op, factor: Factor, is_tiled: bool) -> list[int]:
    pairs = zip(memory.scratch(op), (factor.result, *factor.operands), strict=False)
    return [size for size, axis in pairs if (axis is not None) == is_tiled]


class _Blocked(Exception):
    """This op's results are needed whole."""

    def __init__(self, op: Op) -> None:
        self.op = op


class Planner:
    def __init__(self, block: Block, twins: Container[Op], rw: Rewriter) -> None:
        self._block, self._twins, self._rw = block, twins, rw
        self._reads = {op: [v.owner for v in memory.reads(op) if v.owner] for op in block}
        self._factors = functools.cache(self._allowed_factors)
        self._known = _Known()
        self.virtual: set[Op] = set()
        self.fragile: set[Op] = set()
        self._sinks: set[Op] = set()
        self.cut_both_ways: set[Op] = set()  # by some plan, though they are fragile
        self._cuts: dict[Op, int | None] = {}  # the one axis along which each fragile op is cut

    def _allowed_factors(self, op: Op) -> list[Factor]:
        found = tiling.factors(op)
        # Another copy of the sum may be cut along its rows, which leaves its order alone.
        rows = (min(f.lengths(op)) for f in found if f.result is not None)
        if self._rw.allows("rounding") and not (
            op in self._twins and max(rows, default=0) >= _MANY_ROWS
        ):
            return found
        return [factor for factor in found if not _regroups_floats(op, factor)]

    def plan(self, threshold: int, budget: int) -> list[Op | Sweep]:
        """The block in a new order, holding no value of `threshold` bytes if that can be helped."""
        large = (op for op in self._block if any(size_of(v) >= threshold for v in op.results))
        self.virtual = {op for op in large if any(f.result is not None for f in self._factors(op))}
        for op in self._block:
            if self._reads[op] and not self._factors(op):
                self.virtual.difference_update(self._reads[op])
        while True:
            try:
                return self._ordered(threshold, budget)
            except _Blocked as blocked:
                self.virtual.remove(blocked.op)

    def _ordered(self, threshold: int, budget: int) -> list[Op | Sweep]:
        heavy: set[Op] = set()  # the virtual ops that XLA would not simply fuse away
        sinks = self._sinks = set[Op]()
        for op in self._block:
            is_hungry = sum(memory.scratch(op)) >= threshold and self._factors(op)
            is_stored = op in self.virtual and any(map(self._known.is_stored, op.results))
            if is_hungry or is_stored or not heavy.isdisjoint(self._reads[op]):
                (heavy if op in self.virtual else sinks).add(op)
        self.fragile, self._cuts = picks.fragile(self._reads, heavy), {}
        order: list[Op | Sweep] = []
        rest = list(reversed(self._block))
        while rest:
            if rest[-1] not in sinks:
                order.append(rest.pop())
                continue
            options, blocked = [], []
            for factor in self._factors(rest[-1]):
                try:
                    options.append(self._grown(rest, factor, sinks, budget))
                except _Blocked as reason:
                    blocked.append(reason)
            if not options:
                raise blocked[0]
            sweep, before, after = min(options, key=lambda o: _cost(o[0], budget))
            self._cuts |= {op: f.result for op, f in sweep.nodes if self._is_cut_once(op)}
            del rest[-(len(before) + len(after) + len(sweep.sinks)) :]
            rest += reversed(after)
            order += (*before, sweep)
        self.virtual = heavy
        return order

    def _grown(
        self, rest: list[Op], factor: Factor, sinks: set[Op], budget: int
    ) -> tuple[Sweep, list[Op], list[Op]]:
        """The sweep that starts with the last of `rest`, and the ops among its sinks that go before
        it and after it."""
        first = rest[-1]
        nodes = self._cone((first, factor), set(), set(), {})
        chosen, waiting, later = {first: factor}, {first}, set[Op]()
        if Sweep(chosen, nodes, self._known).units == 1:
            raise _Blocked(next(op for op in self._reads[first] if op in self.virtual))
        seen, end, misses = list[Op](), 0, 0
        for op in (rest[index] for index in range(len(rest) - 2, 0, -1)):
            if misses > _MAX_MISSES or len(chosen) >= _MAX_SINKS or not self._rw.is_pure(op):
                break
            seen.append(op)
            if op in sinks:
                joined = self._joined(op, Sweep(chosen, nodes, self._known), waiting, later, budget)
                if joined is None:
                    later.add(op)
                    misses += 1
                else:
                    chosen, nodes, end, misses = joined.sinks, joined.nodes, len(seen), 0
            if op in sinks or not waiting.isdisjoint(self._reads[op]):
                waiting.add(op)
        # Later sweeps must see these as this one did, so they are written out too.
        kept = {op: f for op, f in nodes if op in self.fragile and op not in self.virtual} | chosen
        chosen = {op: kept[op] for op in (first, *seen[:end]) if op in kept}
        others = [op for op in seen[:end] if op not in chosen]
        before, after = ([op for op in others if (op in waiting) == side] for side in (False, True))
        return Sweep(chosen, nodes, self._known), before, after

    def _joined(
        self, sink: Op, sweep: Sweep, waiting: set[Op], later: set[Op], budget: int
    ) -> Sweep | None:
        """The sweep with one more sink, if that shares work with it or has as many rows."""
        options = []
        for factor in self._factors(sink):
            try:
                alone = self._cone((sink, factor), waiting, later, sweep.nodes)
            except _Blocked:
                continue
            shared = (op for op, _ in alone.keys() & sweep.nodes.keys())
            is_alike = factor.result is not None and factor.lengths(sink) <= sweep.lengths
            if is_alike or any(
                self._known.is_stored(value) for op in shared for value in op.results
            ):
                options.append(
                    Sweep(sweep.sinks | {sink: factor}, sweep.nodes | alone, self._known)
                )
        most = max(budget // 2, 4 * sweep.step.scratch)
        fitting = [o for o in options if o.units > 1 and o.step.scratch <= most]
        return min(fitting, key=lambda option: sum(option.tiled_sizes), default=None)

    def _cone(
        self, root: Node, waiting: set[Op], later: set[Op], beside: Iterable[Node]
    ) -> dict[Node, None]:
        """What a tile of `root` needs. What is `waiting` for this sweep exists only as tiles, and
        what is left for `later` not at all."""
        nodes, pending = dict[Node, None](), [root]
        is_for_library = root[0].name in _LIBRARY_ROOTS and len(root[0].results) == 1
        cuts = collections.ChainMap({op: factor.result for op, factor in beside}, self._cuts)
        while pending:
            op, factor = node = pending.pop()
            if node in nodes:
                continue
            nodes[node] = None
            for value, axis in zip(op.operands, factor.operands, strict=True):
                owner = value.owner
                if owner is None:
                    continue
                own = (f for f in self._factors(owner) if axis is not None and f.result == axis)
                found = next(own, None)
                if owner in self.virtual or owner in waiting:
                    if found is None or owner in later:
                        raise _Blocked(owner)
                    if self._is_cut_once(owner) and cuts.setdefault(owner, axis) != axis:
                        self.cut_both_ways.add(owner)
                        raise _Blocked(owner)
                    pending.append((owner, found))
                elif found is not None and is_for_library and self._comes_along(owner, found):
                    pending.append((owner, found))
        return nodes

    def _is_cut_once(self, op: Op) -> bool:
        return op in self.fragile and op in self.virtual and picks.is_rounded(op)

    def _comes_along(self, op: Op, factor: Factor) -> bool:
        """A small op that only feeds the tiles is computed in them, so that XLA can still fuse it.
        YNNPACK starts from such a reduction, and without it ran a kernel sum at 0.6x."""
        is_light = op.name in ELEMENTWISE or op.name == "stablehlo.reduce" or is_move(op)
        return (
            is_light
            and op in self._reads
            and op not in self.fragile
            and op not in self._sinks  # which an earlier sweep replaces
            and len(op.results) == 1
            and op.result.only_user is not None
            and self.virtual.isdisjoint(self._reads[op])
            and len(factor.lengths(op)) == 1
        )


def _cost(sweep: Sweep, budget: int) -> tuple[int, ...]:
    """Lower is better. First it must fit. Then few sweeps are best, and tiles of whole rows."""
    sums = sum(size_of(op.results[0]) for op, f in sweep.sinks.items() if f.result is None)
    cut = (v for op, f in sweep.nodes for v in op.results if f.result == v.ndim - 1 > 0)
    narrow = sum(map(size_of, filter(sweep.known.is_stored, cut)))
    return max(sweep.step.scratch, budget // 2), -len(sweep.sinks), narrow, sums


def sweeps_in(order: Sequence[Op | Sweep]) -> list[Sweep]:
    return [step for step in order if isinstance(step, Sweep)]


def _regroups_floats(op: Op, factor: Factor) -> bool:
    if factor.kind is not Kind.REDUCED or not op.results[0].is_inexact:
        return False
    inner = {inner.name for block in op.blocks for inner in block}
    return not inner or not inner.isdisjoint(("stablehlo.add", "stablehlo.multiply"))
