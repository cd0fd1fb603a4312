"""Ops that combine many elements with a function of their own."""

import dataclasses
import functools
import math

import numpy as np

from ..ir.handles import Op, Value
from .indexing import Index, Nest, Role
from .structured import Indices, Structured


@dataclasses.dataclass(frozen=True)
class Span:
    """What a window does along one axis."""

    size: int = 1
    stride: int = 1
    low: int = 0
    high: int = 0
    dilation: int = 1  # of the window
    spacing: int = 1  # of the operand

    @property
    def reach(self) -> int:
        """From its first element to its last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def padding(self) -> tuple[int, int, int]:
        """As `lax.pad` takes it."""
        return self.low, self.high, self.spacing - 1

    def count(self, padded_length: int) -> int:
        """How many windows fit."""
        return (padded_length - self.reach) // self.stride + 1

    def index(self, window: Index, tap: Index) -> Index:
        """Of the operand's element at one place in one window."""
        index = window.scaled(self.stride, -self.low).plus(tap.scaled(self.dilation))
        return index._replace(spacing=self.spacing)


def read_spans(op: Op, sizes: tuple[int, ...], dilation: str, spacing: str) -> tuple[Span, ...]:
    rank = len(sizes)
    steps = (op.attr(name, (1,) * rank) for name in ("window_strides", dilation, spacing))
    lows, highs = np.reshape(op.attr("padding", np.zeros((rank, 2), int)), (rank, 2)).T.tolist()
    return tuple(map(Span, sizes, next(steps), lows, highs, *steps))


class Reducing(Structured):
    """An op whose last region combines terms."""

    def sole_op(self, region: int = -1) -> Op | None:
        """The op that a region of two arguments consists of, if it returns just that."""
        *body, end = self.blocks[region]
        if len(body) != 1 or end.operands != body[0].results:
            return None
        read = body[0].operands
        return body[0] if len({*read}) == len(read) == 2 and {*read} <= {*self.arguments} else None

    @property
    def combiner(self) -> str | None:
        """`add`, `maximum` or the like, if its reducer is that one op."""
        inner = self.sole_op()
        return inner.name.removeprefix("stablehlo.") if inner else None

    @property
    def rounds(self) -> bool:
        """Whether its reducer adds, subtracts, multiplies or divides."""
        names = (inner.name.removeprefix("stablehlo.") for inner in self.blocks[-1])
        return not {"add", "subtract", "multiply", "divide", "power"}.isdisjoint(names)


class Reduce(Reducing, names=["stablehlo.reduce"]):
    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.operands[: len(self.results)]

    @property
    def inits(self) -> tuple[Value, ...]:
        return self.operands[len(self.results) :]

    @functools.cached_property
    def axes(self) -> tuple[int, ...]:
        """Those that it reduces, in order."""
        return tuple(sorted(self.attr("dimensions")))

    @property
    def length(self) -> int:
        """How many terms each result has."""
        return math.prod(self.operands[0].shape[axis] for axis in self.axes)

    @property
    def is_sum(self) -> bool:
        """Whether it adds numbers, in their own dtype and from zero."""
        if self.combiner != "add":
            return False
        terms, start = self.operands
        return self.result.dtype == terms.dtype != bool and start.constant == 0

    def _index(self, nest: Nest) -> Indices:
        shape, index = self.operands[0].shape, nest.over_all(self.results[0].shape)
        # XLA takes an initial value in as often as it likes, so only an identity allows parts.
        identity = {"add": 0, "xor": 0, "multiply": 1}.get(self.combiner or "")
        is_counted = identity is not None and self.inits[0].constant not in (None, identity)
        kept, role = iter(index), Role.WHOLE if is_counted else Role.REDUCED
        read = [nest.over(n, role) if a in self.axes else next(kept) for a, n in enumerate(shape)]
        return *self._alike(read)[:-1], index


class _Windowed(Reducing):
    @functools.cached_property
    def spans(self) -> tuple[Span, ...]:
        """What its windows do along each axis."""
        sizes = self.attr("window_dimensions", (1,) * self.operands[0].ndim)
        return read_spans(self, sizes, "window_dilations", "base_dilations")

    def _taps(self, nest: Nest, windows: list[Index]) -> list[Index]:
        pairs = zip(self.spans, windows, strict=True)
        return [span.index(window, nest.over(span.size, Role.WHOLE)) for span, window in pairs]


class Window(_Windowed, names=["stablehlo.reduce_window"]):
    @property
    def scan(self) -> tuple[int, bool] | None:
        """If it is a cumulative sum or the like: its axis, and whether it runs backwards."""
        moving = [(axis, span) for axis, span in enumerate(self.spans) if span != Span()]
        if len(moving) != 1:
            return None
        ((axis, span),) = moving
        length = self.operands[0].shape[axis]
        forms = Span(length, low=length - 1), Span(length, high=length - 1)
        return (axis, span == forms[1]) if span in forms else None

    def _index(self, nest: Nest) -> Indices:
        index = nest.over_all(self.results[0].shape)
        return *self._alike(self._taps(nest, index))[:-1], index


class SelectAndScatter(_Windowed, names=["stablehlo.select_and_scatter"]):
    """The gradient of max-pooling. What no window covers is the initial value."""

    def _index(self, nest: Nest) -> Indices:
        windows = nest.over_all(self.operands[1].shape)
        return self._taps(nest, windows), windows, (), self._taps(nest, windows)
