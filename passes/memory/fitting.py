"""Brings a block under a budget: picks what to tile and how finely, and builds the loops."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from hlopass import Op, Rewriter, Value
from hlopass.analysis import memory
from hlopass.analysis.memory import Block, Estimator, size_of
from hlopass.transform import tiling

from ..common import pinning
from . import accumulators, picks, sinking, sizes
from .copies import Copies
from .sweeps import Planner, Sweep, sweeps_in

_MAX_THRESHOLDS = 12
# A thinner tile spends its time packing the other operand of a product. But one of twice the
# usual size is mapped anew by the C library on each step.
_MIN_FAST_ROWS = 128
_CUT_BOTH_WAYS = (
    ", which meets values picked from it, so it cannot be computed once by rows and once by columns"
)


@dataclasses.dataclass(frozen=True)
class _Plan:
    order: list[Op | Sweep]
    peak: int  # with the smallest tiles
    at_sweeps: Sequence[int] = ()


@dataclasses.dataclass
class Fitter:
    tile_size: int | None
    rw: Rewriter
    copies: Copies
    loops: list[Op] = dataclasses.field(default_factory=list)
    # Why a value had to be held, where the module no longer shows that.
    reasons: dict[Value, str] = dataclasses.field(default_factory=dict)
    # Loops whose tiles must keep their shape, so that they round alike.
    _final: set[Op | None] = dataclasses.field(default_factory=set)

    def fit(self, end: Op, budget: int) -> None:
        """Does its best for the block that this op ends, and then for the blocks inside that."""
        if Estimator(self.rw.callee).peak(_block_of(end)).size <= budget:
            return
        if sinking.open_calls(_block_of(end), budget, self.rw):
            self.copies.look_again({})
        best = self._best_plan(_block_of(end), budget)
        if best.peak > budget and (
            originals := sinking.recompute_in_regions(_block_of(end), budget, self.rw)
        ):
            self.copies.look_again(originals)
            best = self._best_plan(_block_of(end), budget)
        if best.order:
            self._apply(best, end, budget)
        block = _block_of(end)
        for op, used in zip(block, memory.own_profile(block), strict=True):
            for inner in () if op in self._final else memory.inner_blocks(op, self.rw.callee):
                self.fit(inner[-1], budget - used)

    def _best_plan(self, block: Block, budget: int) -> _Plan:
        """The first that fits, or else the smallest. One that tiles nothing has no order."""
        best = _Plan([], max(memory.own_profile(block)))
        if best.peak > budget and self.rw.devices(block[-1]) == 1:
            planner = Planner(block, self.copies.pins, self.rw)
            for plan in _plans(planner, block, budget):
                best = plan if plan.peak < best.peak else best
                if best.peak <= budget:
                    break
            clashing = (value for op in planner.cut_both_ways for value in op.results)
            self.reasons |= dict.fromkeys(clashing, _CUT_BOTH_WAYS)
        return best

    def _apply(self, plan: _Plan, end: Op, budget: int) -> None:
        sweeps = sweeps_in(plan.order)
        for sweep, used in zip(sweeps, plan.at_sweeps, strict=True):
            sweep.tile = _tile(sweep, budget - used, self.tile_size)
        settled = picks.settled(op for sweep in sweeps for op, _ in sweep.nodes)
        alike = _sharing(sweeps, settled)
        for own in alike:
            _cut_alike(own)
        final = {sweep for own in alike for sweep in own}
        for own in (*alike, *([sweep] for sweep in sweeps if sweep not in final)):
            final.update(own if self.copies.cut_alike(own) else ())
        pins = self.copies.pins | dict.fromkeys(settled, pinning.store)
        reasons = {
            v: self.why_held(v) for sweep in sweeps for op in sweep.sinks for v in op.results
        }
        places = {op: place for place, op in enumerate(_block_of(end))}
        ops = (step.sinks if isinstance(step, Sweep) else [step] for step in plan.order[:-1])
        self.rw.move(list(itertools.chain.from_iterable(ops)), before=end)
        for sweep in sweeps:
            loop, built = _build(sweep, places, pins, self.rw)
            self.loops += [loop] if loop else []
            if sweep in final:
                self._final.add(loop)
                if loop and self.rw.target.platform == "cpu":
                    # Compiled whole, each loop would order the terms of a sum in its own way.
                    self.rw.set_frontend_attributes(loop, xla_cpu_small_call="false")
            self.reasons |= {new: reasons[old] for old, new in built.items()}

    def why_held(self, value: Value) -> str:
        """The end of a sentence about a value that is not tiled; empty if no one op is to blame."""
        if value in self.reasons or (op := value.owner) is None:
            return self.reasons.get(value, "")
        if (devices := self.rw.devices(op)) > 1:
            return f", which may be sharded over {devices} devices; put its op in a shard_map"
        if op.name == "sdy.manual_computation":
            return ", which must be whole where a collective or the end of a shard_map comes"
        if not tiling.factors(op):
            return f", which its {op.name} gives whole"
        for user in value.users:
            if user.results and not tiling.factors(user):
                return f", which a {user.name} reads whole"
        is_exact = self.rw.numerics == "exact"
        return '; at numerics="rounding" a sum could be split too' * is_exact


def _block_of(end: Op) -> Block:
    assert end.parent is not None
    return next(block for block in end.parent.blocks if block[-1] is end)


def _plans(planner: Planner, block: Block, budget: int) -> Iterator[_Plan]:
    """From those that tile the least, to those that choose their axes for memory alone."""
    found = [size_of(value) for op in block for value in op.results]
    found += (sum(memory.scratch(op)) for op in block)
    by_octave = {n.bit_length(): n for n in sorted(found, reverse=True) if n > 64}
    in_loop = memory.is_in_loop(block)
    for room, threshold in itertools.product((budget, 0), [*by_octave.values()][:_MAX_THRESHOLDS]):
        order = planner.plan(threshold, room)
        held = [step for step in order if isinstance(step, Sweep) or step not in planner.virtual]
        steps = [s.step if isinstance(s, Sweep) else memory.step_of(s, in_loop) for s in held]
        used = memory.profile(steps, memory.provided(block))
        at_sweeps = [n for n, step in zip(used, held, strict=True) if isinstance(step, Sweep)]
        if at_sweeps:
            yield _Plan(order, max(used), at_sweeps)


def _tile(sweep: Sweep, room: int, tile_size: int | None) -> int:
    """As many units as fit and stay in cache; or somewhat fewer, if they divide the axis."""
    most = min(1 + max(room, 0) // sweep.unit_size, sweep.units // 2)
    if tile_size is not None:
        cached = tile_size * sweep.units // max(sweep.tiled_sizes)
        thick = _MIN_FAST_ROWS * sweep.units // max(sweep.lengths)
        most = min(most, max(cached, min(thick, cached * 15 // 8), 1))
    even = [n for n in range(most, most // 2, -1) if sweep.units % n == 0]
    return next((n for n in even if n % 8 == 0), even[0] if even else most - most % 8 or most)


def _sharing(sweeps: Sequence[Sweep], ops: Collection[Op]) -> list[list[Sweep]]:
    """The sets of sweeps that are linked by computing one of these ops along the same axis."""
    sets: dict[Sweep, list[Sweep]] = {sweep: [sweep] for sweep in sweeps}
    first: dict[tuple[Op, int | None], Sweep] = {}
    for sweep in sweeps:
        for key in ((op, factor.result) for op, factor in sweep.nodes if op in ops):
            own, other = sets[sweep], sets[first.setdefault(key, sweep)]
            if own is not other:
                other += own
                sets |= dict.fromkeys(own, other)
    return [own for sweep, own in sets.items() if own[0] is sweep and len(own) > 1]


def _cut_alike(sweeps: Sequence[Sweep]) -> None:
    units = math.gcd(*(sweep.units for sweep in sweeps))
    tile = max(1, min((sweep.tile * units // sweep.units for sweep in sweeps), default=1))
    for sweep in sweeps:
        sweep.units, sweep.tile = units, tile


def _build(
    sweep: Sweep, places: dict[Op, int], pins: Mapping[Op, pinning.Pin], rw: Rewriter
) -> tuple[Op | None, dict[Value, Value]]:
    """Returns the loop, and what has taken the place of each sink's results."""
    count, first = -(-sweep.units // sweep.tile), next(iter(sweep.sinks))
    sinks = [accumulators.of(op, factor, rw, count) for op, factor in sweep.sinks.items()]
    largest = max((v for op, _ in sweep.nodes for v in (*op.operands, *op.results)), key=size_of)
    message = f"computes a {largest.type} of {sizes.spell(size_of(largest))} in {count} tiles"
    rw.remark("fired", message, (largest.owner or first).source)

    def pinned(op: Op, part: Value) -> Value:
        """For it to have the same bits in every sweep."""
        return pins[op](part, rw) if op in pins and part.is_inexact else part

    with rw.at(first):
        starts = [sink.start() for sink in sinks]

        def split(state: Sequence[Value]) -> Iterator[tuple[accumulators.Accumulator, list[Value]]]:
            values = iter(state)
            return ((s, [next(values) for _ in own]) for s, own in zip(sinks, starts, strict=True))

        def body(index: Value, state: Sequence[Value]) -> list[Value]:
            tile = tiling.Tile(rw, index, sweep.tile, sweep.units, pinned)
            for op, factor in sorted(sweep.nodes, key=lambda node: places[node[0]]):
                if factor.result is not None:
                    tile.compute(op, factor)
            return [value for sink, own in split(state) for value in sink.update(own, tile)]

        state = rw.loop(count, list(itertools.chain.from_iterable(starts)), body)
        loop = state[0].owner
        finished = {sink.op: sink.finish(own) for sink, own in split(state)}
        built = {a: b for op, new in finished.items() for a, b in zip(op.results, new, strict=True)}
        for op, results in finished.items():
            rw.replace(op, list(results))
    return loop, built
