"""`fit-memory`."""

import dataclasses
import math
from collections.abc import Sequence

from hlopass import Declined, Error, Pass, Rewriter
from hlopass.analysis import memory
from hlopass.analysis.memory import Block, Estimator, Peak, size_of
from hlopass.ops import Function

from ..common import twins
from ..common.pinning import Neighbourhood
from . import short_loops, sizes
from .copies import Copies, Widths
from .fitting import Fitter

# The largest array of a tile on CPU. The first is the usual one, and `tune` tries them all.
_CPU_TILE_SIZES = ("16MiB", "1MiB", "4MiB", "64MiB")
_MAX_TRIALS, _MAX_REHEARSALS = 8, 3


@dataclasses.dataclass(frozen=True)
class FitMemory(Pass):
    """Tile the program until its intermediates fit a limit, or fail and say which does not"""

    # For all that is neither an argument nor a result, as in "256MiB".
    limit: str
    # What a tile's largest array should take if the limit leaves a choice.
    tile_size: str | None = None

    sees_through_calls = True
    merges_duplicates = True
    avoids_residuals = True
    on_shards = "first"

    def __post_init__(self) -> None:
        sizes.parse(self.limit)
        sizes.parse(self.tile_size or 1)

    def variants(self) -> Sequence[Pass]:
        given = [self.tile_size] if self.tile_size else _CPU_TILE_SIZES
        return [dataclasses.replace(self, tile_size=size) for size in given]

    def run(self, rw: Rewriter) -> None:
        if not all(function.blocks for function in rw.ops("func.func")):
            rw.remark("warning", "the limit does not count what an inner hlopass.jit takes itself")
        try:
            self._run(sizes.parse(self.limit), rw)
        except Declined as reason:
            raise Error(f"cannot keep to a memory limit: {reason}") from None

    def _run(self, limit: int, rw: Rewriter) -> None:
        before = _peak(rw).size
        if before <= limit:
            rw.remark("declined", f"it fits already, in about {sizes.spell(before)}")
            return
        with rw.scratch() as original:
            fitter = self._fitted(limit, rw)
            if (peak := _peak(rw)).size > limit:
                smallest = self._smallest(limit, peak.size, before, original)
                raise Error(
                    f"the program does not fit in {sizes.spell(limit)}{_culprit(peak, fitter)}. "
                    f'The smallest limit that would do is "{sizes.spell(smallest)}"'
                )
        rw.remark("fired", f"takes about {sizes.spell(peak.size)}, down from {sizes.spell(before)}")

    def _fitted(self, limit: int, rw: Rewriter) -> Fitter:
        """Plans do not count the stores that keep twins equal, so trials leave room for those."""
        short_loops.unroll(limit, rw)
        widths: Widths = {}
        budget = limit
        for _ in range(_MAX_REHEARSALS if twins.groups(rw) else 0):
            with rw.scratch() as trial:
                widths = self._fitted_with({}, budget, trial).copies.widths
                peak = _peak(trial).size
            if not limit < peak <= 2 * limit:
                break
            budget = budget * limit // peak * 15 // 16
        return self._fitted_with(widths, budget, rw)

    def _fitted_with(self, widths: Widths, limit: int, rw: Rewriter) -> Fitter:
        size = self.tile_size or (_CPU_TILE_SIZES[0] if rw.target.platform == "cpu" else None)
        fitter = Fitter(sizes.parse(size) if size else None, rw, Copies(widths, rw))
        for block in _entries(rw):
            fitter.fit(block[-1], limit)
        fitter.copies.pin_the_rest()
        if rw.target.platform == "cpu":
            made = (op for loop in fitter.loops if loop.is_alive for op in loop.walk())
            Neighbourhood(made, rw).pin()
        return fitter

    def _smallest(self, failing: int, guess: int, working: int, original: Rewriter) -> int:
        """By trying limits, as they are spelt, on copies. The guess is nearly always right."""
        for _ in range(_MAX_TRIALS):
            if not failing < (guess := sizes.parse(sizes.spell(guess))) < working:
                break
            with original.scratch() as trial:
                self._fitted(guess, trial)
                reached = _peak(trial).size
            if reached <= guess:
                working, guess = guess, math.isqrt(max(failing, guess * 3 // 4) * guess)
            else:
                failing, guess = guess, reached
        return working


def _entries(rw: Rewriter) -> list[Block]:
    public = (f for f in rw.ops(Function) if f.is_public)
    return [block for function in public for block in function.blocks]


def _peak(rw: Rewriter) -> Peak:
    return max(
        map(Estimator(rw.callee).peak, _entries(rw)), key=lambda peak: peak.size, default=Peak()
    )


def _culprit(peak: Peak, fitter: Fitter) -> str:
    value = max(peak.held, key=size_of, default=None)
    if peak.op and (scratch := sum(memory.scratch(peak.op))) > (size_of(value) if value else 0):
        place = f" at {peak.op.source}" if peak.op.source else ""
        return f": the {peak.op.name}{place} works in {sizes.spell(scratch)}"
    if value is None or value.owner is None:
        return ""
    place = f" from {value.owner.source}" if value.owner.source else ""
    tensor = f"{value.type} of {sizes.spell(size_of(value))}"
    return f": it must hold a {tensor}{place}{fitter.why_held(value)}"
