"""Which loads or stores in lanes are done together.

Rows in lanes are far apart in memory. Four neighbours from each row come in one short load, and a
transposition sorts them into four vectors. That is several times as fast as one element at a time.
"""

import collections
import enum
from collections.abc import Iterable
from typing import Any, NamedTuple

from .scalars import Node

TILE = 4


class Way(enum.Enum):
    CONTIGUOUS = enum.auto()  # or reversed, or not in lanes at all
    INTERLEAVED = enum.auto()  # one long vector, and a shuffle for each
    TILED = enum.auto()
    ONE_BY_ONE = enum.auto()


class Run(NamedTuple):
    """Nodes whose offsets are in `start..start + length - 1`, all of which are in the buffer."""

    way: Way
    start: int
    length: int
    nodes: dict[int, Node]


def runs(nodes: Iterable[Any]) -> dict[Node, Run]:
    """For each load and store among them."""
    rows: dict[Any, dict[int, Node]] = collections.defaultdict(dict)
    for node in nodes:
        if isinstance(node, Node) and node.op in ("load", "store"):
            key = node.op, node.args[node.op == "store" :], node.data[:-1]
            rows[key][node.data.offset] = node
    return {node: run for row in rows.values() for run in _runs(row) for node in run.nodes.values()}


def _runs(row: dict[int, Node]) -> Iterable[Run]:
    offsets = sorted(row)
    first, (least, most) = row[offsets[0]], (offsets[0], offsets[-1])
    stride, is_store = first.data.stride, first.op == "store"
    if abs(stride) == 1 or not first.in_lanes:
        yield from (Run(Way.CONTIGUOUS, offset, 1, {offset: row[offset]}) for offset in offsets)
        return
    is_full = len(offsets) == most - least + 1 == stride
    is_close = 1 < stride < TILE or (stride == TILE and most - least < TILE - 1)
    while offsets:
        start = min(offsets[0], most - TILE + 1)
        if is_close and (is_full or not is_store):
            own = [offset for offset in offsets if offset < offsets[0] + stride]
            run = Way.INTERLEAVED, own[0], own[-1] - own[0] + 1
        elif start >= least and _fills(row, start, is_store):
            own, run = [o for o in offsets if o < start + TILE], (Way.TILED, start, TILE)
        else:
            own, run = offsets[:1], (Way.ONE_BY_ONE, offsets[0], 1)
        covered = range(run[1], run[1] + run[2]) if is_store else own
        yield Run(*run, {offset: row[offset] for offset in covered})
        offsets = offsets[len(own) :]


def _fills(row: dict[int, Node], start: int, is_store: bool) -> bool:
    return not is_store or all(start + k in row for k in range(TILE))
