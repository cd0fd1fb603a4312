"""A sort's keys as integers, and a stable network for a short row."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ...ops import SortKey
from . import dtypes, elementwise
from .scalars import BOOL, Node, bits, limits


def ordered(x: Node, key: SortKey) -> Node:
    """An integer that is less where `x` goes earlier."""
    if x.is_float:
        x = x.ne(x).where(math.nan, x.eq(0).where(0, x)) if key.merges else x
        x = elementwise.in_total_order(x)
    return ~x if key.is_descending else x


def words(x: Node, key: SortKey) -> list[Node]:
    """The same as unsigned numbers of 32 bits, the most significant first."""
    x = ordered(x, key)
    x = x.to("u8") if x.dtype == BOOL else (x ^ limits(x.dtype)[0]).view("u" + x.dtype[1:])
    return [part.to("u32") for part in ((x >> 32, x) if bits(x.dtype) > 32 else (x,))]


def network(keys: Sequence[SortKey], *rows: list[Any]) -> list[list[Any]]:
    """Each element's first place breaks ties, unless nothing could tell them apart."""
    items: list[list[Any]] = [
        [ordered(item[key.operand], key) for key in keys] for item in zip(*rows, strict=True)
    ]
    is_plain = len(rows) == len({key.operand for key in keys}) and not any(k.merges for k in keys)
    for place, item in enumerate(items):
        item += [] if is_plain else [item[0].graph.constant(place, "i32")]
        item += (row[place] for row in rows)
    count = len(keys) + (not is_plain)
    for i, j in _exchanges(len(items)):
        *firsts, (a, b) = zip(items[i][:count], items[j][:count], strict=True)
        swaps = b < a
        for a, b in reversed(firsts):
            swaps = (b < a) | (a.eq(b) & swaps)
        choose = functools.partial(dtypes.choose, swaps)
        pair = items[i], items[j]
        items[i], items[j] = list(map(choose, *pair[::-1])), list(map(choose, *pair))
    return [list(row) for row in zip(*items, strict=True)][count:]


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Of Batcher's merge exchange."""
    half = 1 << (count - 1).bit_length() >> 1
    for bit in (half >> k for k in range(half.bit_length())):
        yield from ((i, i + bit) for i in range(count - bit) if not i & bit)
        for gap in (q - bit for k in range(half.bit_length()) if (q := half >> k) > bit):
            yield from ((i, i + gap) for i in range(count - gap) if i & bit)
