"""Which axes of an array are loops in a kernel, and which are unrolled into registers."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

Shape = tuple[int, ...]

MIN_LANES = 8
# What is kept in registers: any axis of a few elements, and the last ones while they are short.
TINY_AXIS, SHORT_AXIS, _SHORT_ROW = 4, 32, 128
_LONG = 1 << 10


class Setting(NamedTuple):
    """In a whole loop, arrays are small, so shorter axes have to fill the lanes. Its kernel may
    see only `tile` elements of each axis whose length is `batch`."""

    is_in_loop: bool = False
    batch: int = 0
    tile: int = 0


_setting = contextvars.ContextVar("what hlopass makes a kernel for", default=Setting())  # noqa: B039
setting = _setting.get


@contextlib.contextmanager
def using(new: Setting) -> Iterator[None]:
    token = _setting.set(new)
    try:
        yield
    finally:
        _setting.reset(token)


def span(length: int) -> int:
    """How much of an axis a kernel sees."""
    _, batch, tile = setting()
    return tile if length == batch else length


def looped_axes(shape: Shape) -> tuple[int, ...]:
    """The others are unrolled."""
    return _looped_in_a_loop(shape) if setting().is_in_loop else usually_looped(shape)


@functools.lru_cache(maxsize=4096)
def _looped_in_a_loop(shape: Shape) -> tuple[int, ...]:
    least = min(max(MIN_LANES, *shape, 0), 2 * MIN_LANES)
    return usually_looped(tuple(_LONG if n >= least else n for n in shape))


@functools.lru_cache(maxsize=4096)
def usually_looped(shape: Shape) -> tuple[int, ...]:
    row, first_short = 1, len(shape)
    while first_short > 1 and shape[first_short - 1] <= SHORT_AXIS:
        if (row := row * shape[first_short - 1]) > _SHORT_ROW:
            break
        first_short -= 1
    if math.prod(shape) <= SHORT_AXIS:
        return ()
    found = [axis for axis in range(first_short) if shape[axis] > TINY_AXIS]
    for axis in (axis for axis, n in enumerate(shape) if n > 1 and axis not in found):
        if math.prod(n for a, n in enumerate(shape) if a not in found) > _SHORT_ROW * TINY_AXIS:
            found.append(axis)
    return tuple(sorted(found))


def frame(shape: Shape) -> Shape:
    """The lengths of the looped axes. The outputs of one kernel have the same."""
    return tuple(shape[axis] for axis in looped_axes(shape))


def unrolled(shape: Shape) -> int:
    """How many elements there are at each point of the frame."""
    return math.prod(n for axis, n in enumerate(shape) if axis not in looped_axes(shape))


def is_chosen(shape: Shape, axis: int) -> bool:
    """Whether an element that is looked up along the axis is chosen from among them all."""
    return shape[axis] <= MIN_LANES and axis not in looped_axes(shape)
