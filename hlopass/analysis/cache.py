"""What is known of one module, for all the passes that find it unchanged."""

import collections
from collections.abc import Collection

from jax.extend.mlir import ir

from ..ir import raw
from . import effects, partitioning, placement


class Analyses:
    """Each is worked out when first asked for. The editor keeps `symbols` true, and forgets the
    ops on any edit. The runner starts anew after a step that changed the module."""

    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self.symbols = raw.symbols(module)
        self.effects = effects.Effects(self.symbols)
        self.partitioning = partitioning.Partitioning(module, self.symbols)
        self.placement = placement.Placement(module)
        self._ops: list[ir.Operation] | None = None
        self._places: dict[str, list[int]] = {}

    def ops(self, names: Collection[str] = ()) -> list[ir.Operation]:
        """Those with one of these names, or all, in program order."""
        if self._ops is None and len(names) == 1:  # which the bindings find faster
            return raw.walk(self._module.operation, names)
        if self._ops is None:
            self._ops, self._places = (
                raw.walk(self._module.operation)[1:],
                collections.defaultdict(list),
            )
            for place, op in enumerate(self._ops):
                self._places[op.name].append(place)
        if not names:
            return self._ops
        return [self._ops[i] for i in sorted(i for name in names for i in self._places[name])]

    def forget_ops(self) -> None:
        self._ops = None
