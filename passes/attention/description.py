"""An attention kernel as data. Its source is made from this alone, and a launch saves it.

An array's axes are letters: `t` for the queries, `s` for the keys, `d` for their features, `e` for
the values' features, and others for the batch and the heads.
"""

import dataclasses
import re
from typing import Any

from hlopass import Error

from .formulas import DTYPES, LEAF, NUMBER, TABLE

BATCH_AXES = "abcfg"
HALVES = "bfloat16", "float16"
# What a kernel gives: the result, the queries' gradient, or the keys' and the values'.
FORWARD, QUERIES, KEYS = "forward", "queries", "keys"
CHANGES = "scale", "bias", "mask", "antimask"

_AXES = re.compile(f"[tsde{BATCH_AXES}]*")


@dataclasses.dataclass(frozen=True)
class Node:
    """A step in the formula of a mask or a bias. Its arguments are earlier nodes, or else one leaf
    or one number."""

    op: str
    dtype: str
    arguments: tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Problem:
    """`changes` has the kind, the number and the node of each. `leaves` has the dtype and the axes
    of each array that the nodes read; with no axes it is one number, in an array of length 1."""

    dtype: str
    q: str
    k: str
    v: str
    leaves: tuple[tuple[str, str], ...]
    nodes: tuple[Node, ...]
    changes: tuple[tuple[str, float, int], ...]

    def __post_init__(self) -> None:
        _require(self.dtype in HALVES, "that dtype")
        arrays = (self.q, self.k, self.v, *(axes for _, axes in self.leaves))
        _require(all(map(_AXES.fullmatch, arrays)), "those axes")
        for index, node in enumerate(self.nodes):
            _require(node.dtype in DTYPES and node.op in (LEAF, NUMBER, *TABLE), "that op")
            most = len(self.leaves) if node.op == LEAF else index
            is_index = all(type(x) is int and 0 <= x < most for x in node.arguments)
            _require(
                is_index or (node.op == NUMBER and _are_numbers(*node.arguments)), "those arguments"
            )
        for kind, number, node_index in self.changes:
            _require(
                kind in CHANGES and _are_numbers(number) and type(node_index) is int, "that change"
            )

    @property
    def out(self) -> str:
        return self.q.replace("d", "e")

    @property
    def rows(self) -> str:
        """The axes of what there is one of for each query. The queries' own is the last."""
        return self.q.replace("d", "").replace("t", "") + "t"

    @property
    def skips(self) -> bool:
        """Whether it is told which tiles may count. A negative scale would turn a mask around."""
        scales = [number for kind, number, _ in self.changes if kind == "scale"]
        return len(scales) < len(self.changes) and min(scales, default=1) > 0


@dataclasses.dataclass(frozen=True)
class Kernel:
    """`sides` has a tile's length along `t`, `s`, `d` and `e`. `ragged` names those of `t` and `s`
    whose last tile overhangs."""

    problem: Problem
    kind: str
    sides: tuple[int, ...]
    ragged: str
    warps: int = 0

    def __post_init__(self) -> None:
        _require(
            self.kind in (FORWARD, QUERIES, KEYS) and self.ragged in ("", "t", "s", "ts"),
            "that kind",
        )
        are_sides = all(type(n) is int and n.bit_count() == 1 and n <= 512 for n in self.sides)
        _require(are_sides and len(self.sides) == 4 and self.warps in (0, 4, 8), "those tiles")

    def side(self, axis: str) -> int:
        return dict(zip("tsde", self.sides, strict=True)).get(axis, 1)

    def to_json(self) -> list[Any]:
        """The fields in order, as nested lists."""
        return list(dataclasses.astuple(self))

    @staticmethod
    def from_json(data: Any) -> "Kernel":
        (dtype, q, k, v, leaves, nodes, changes), kind, sides, ragged, warps = data
        steps = tuple(Node(op, own, tuple(arguments)) for op, own, arguments in nodes)
        problem = Problem(
            dtype, q, k, v, tuple(map(tuple, leaves)), steps, tuple(map(tuple, changes))
        )
        return Kernel(problem, kind, tuple(sides), ragged, warps)


def _are_numbers(*things: object) -> bool:
    return all(type(thing) in (bool, int, float) for thing in things)


def _require(is_valid: object, what: str) -> None:
    if not is_valid:
        raise Error(f"an attention kernel cannot have {what}")
