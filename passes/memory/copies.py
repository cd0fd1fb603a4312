"""An expression that the program spells out in several blocks, each of which is tiled by itself."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from hlopass import Op, Rewriter, Value

from ..common import pinning, twins
from .sweeps import Sweep

Widths = dict[Hashable, int]


class Copies:
    """Has each copy stored apart from its readers, in tiles no wider than `widths` allows.

    Afterwards `widths` has the narrowest that any copy got. Fitting again with those gives all
    copies the same tiles.
    """

    def __init__(self, widths: Widths, rw: Rewriter) -> None:
        self.widths, self._rw = dict(widths), rw
        self.pins: dict[Op, pinning.Pin] = {}
        self._groups: list[twins.Group] = []
        self._add(twins.groups(rw))

    def look_again(self, originals: Mapping[Op, Op]) -> None:
        """After calls have been inlined, or these ops copied."""
        self.pins |= {new: self.pins[old] for new, old in originals.items() if old in self.pins}
        self._add(twins.groups(self._rw, is_merged=False))

    def _add(self, found: list[twins.Group]) -> None:
        self._groups += found
        for group in found:
            # A sweep may end anywhere inside a copy, and at another place in the other.
            for salt, own in enumerate(filter(lambda own: twins.rounds(own[0]), group.classes)):
                self.pins |= dict.fromkeys(own, pinning.cheapest(own[0], self._rw, salt))
            self.pins |= dict.fromkeys(_owners((*group.inputs, *group.outputs)), pinning.store)

    def cut_alike(self, sweeps: Sequence[Sweep]) -> bool:
        """For sweeps that have the same tiles. Returns whether they compute any such copy."""
        nodes = [node for sweep in sweeps for node in sweep.nodes if node[0] in self.pins]
        lengths = {
            (op.name, op.results[0].type, factor): max(factor.lengths(op)) for op, factor in nodes
        }
        units, tile = sweeps[0].units, sweeps[0].tile
        for key, length in lengths.items():
            tile = min(tile, max(1, self.widths.get(key, length) * units // length))
        for key, length in lengths.items():
            self.widths[key] = length // units * tile
        for sweep in sweeps:
            sweep.tile = tile
        return bool(nodes)

    def pin_the_rest(self) -> None:
        """What was left whole, of the copies that were tiled in part or elsewhere."""
        tiled = (group for group in self._groups if not all(op.is_alive for op in group.ops))
        for op in {op: None for group in tiled for op in (*group.ops, *_owners(group.inputs))}:
            for value in op.results if op.is_alive and op in self.pins else ():
                if value.is_inexact and value.users:
                    self._rw.redirect(value, functools.partial(self._pinned, self.pins[op]))

    def _pinned(self, pin: pinning.Pin, value: Value) -> Value:
        return pin(value, self._rw)


def _owners(values: Iterable[Value]) -> Iterator[Op]:
    return filter(None, (value.owner for value in values if value.is_alive))
