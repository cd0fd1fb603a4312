"""Loads and stores in lanes. None touches an element outside its run."""

from collections.abc import Mapping, Sequence

from .accesses import TILE, Run, Way
from .builder import Builder, Register


class Rows:
    """Where each lane's run starts: `stride` elements apart from `pointer`, or by `spread`."""

    def __init__(
        self, b: Builder, pointer: Register, element: str, stride: int, spread: Register | None
    ) -> None:
        self.b, self.pointer, self.element = b, pointer, element
        self.stride, self.spread = stride, spread

    def at(self, lane: int, offset: int) -> Register:
        b = self.b
        if self.spread is None:
            return b.offset(self.pointer, self.element, lane * self.stride + offset)
        row = b.offset(self.pointer, self.element, b.extract(self.spread, lane))
        return b.offset(row, self.element, offset)

    def load(self, run: Run, lanes: int) -> dict[int, Register]:
        b, element, stride, start = self.b, self.element, self.stride, run.start
        if run.way is Way.CONTIGUOUS:
            x = b.load(self.at((lanes - 1) * (stride < 0), start), element, lanes)
            return {start: self._reversed(x) if stride < 0 else x}
        if run.way is Way.ONE_BY_ONE:
            x = Register(element, lanes, "poison")
            for lane in range(lanes):
                x = b.insert(x, b.load(self.at(lane, start), element), lane)
            return {start: x}
        if run.way is Way.INTERLEAVED:
            return self._deinterleaved(run, lanes)
        rows = [b.load(self.at(lane, start), element, TILE) for lane in range(lanes)]
        return dict(
            enumerate(self._transposed([b.joined(rows[k::TILE]) for k in range(TILE)]), start)
        )

    def _deinterleaved(self, run: Run, lanes: int) -> dict[int, Register]:
        """The last vector steps back, so that it ends with the last row's run."""
        b, stride = self.b, self.stride
        back = stride - run.length
        starts = [k * lanes - back * (k == stride - 1) for k in range(stride)]
        parts = [b.load(self.at(0, run.start + start), self.element, lanes) for start in starts]
        whole = b.joined(parts + parts[-1:] * (stride % 2))
        picks = [n + back * (n >= (stride - 1) * lanes) for n in range(stride * lanes)]
        return {o: b.shuffle(whole, whole, picks[o - run.start :: stride]) for o in run.nodes}

    def store(self, run: Run, values: Mapping[int, Register]) -> None:
        b, start, xs = self.b, run.start, [values[offset] for offset in sorted(values)]
        lanes = xs[0].lanes
        if run.way is Way.CONTIGUOUS:
            b.store(xs[0], self.at(0, start))
        elif run.way is Way.ONE_BY_ONE:
            for lane in range(lanes):
                b.store(b.extract(xs[0], lane), self.at(lane, start))
        elif run.way is Way.INTERLEAVED:
            whole = b.joined(xs + xs[-1:] * (len(xs) % 2))
            picks = [k * lanes + lane for lane in range(lanes) for k in range(len(xs))]
            b.store(b.shuffle(whole, whole, picks), self.at(0, start))
        else:
            tiles = self._transposed(xs)
            for lane in range(lanes):
                x, first = tiles[lane % TILE], lane - lane % TILE
                b.store(b.shuffle(x, x, range(first, first + TILE)), self.at(lane, start))

    def _reversed(self, x: Register) -> Register:
        return self.b.shuffle(x, x, range(x.lanes - 1, -1, -1))

    def _transposed(self, xs: Sequence[Register]) -> list[Register]:
        """Each 4 x 4 tile of four vectors."""
        lanes = xs[0].lanes

        def mixed(x: Register, y: Register, *picks: int) -> Register:
            tiles = range(0, lanes, TILE)
            return self.b.shuffle(
                x, y, [t + p % TILE + lanes * (p // TILE) for t in tiles for p in picks]
            )

        a, b, c, d = (
            mixed(xs[k], xs[k + 1], *p) for p in ((0, 4, 1, 5), (2, 6, 3, 7)) for k in (0, 2)
        )
        return [mixed(*pair, *p) for pair in ((a, b), (c, d)) for p in ((0, 1, 4, 5), (2, 3, 6, 7))]
