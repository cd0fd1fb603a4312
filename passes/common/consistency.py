"""The base of the passes whose rules keep this: a value has the same bits for all its readers.

Softmax relies on `y - max(y) <= 0`, and the gradient of `max` on some `y == max(y)`. No rule has to
look for such readers. The copies that a program spells out are rewritten alike or not at all (see
`twins`), and those that XLA makes are pinned afterwards (see `pinning`).
"""

import dataclasses
from collections.abc import Sequence

from hlopass import Op, Rewriter, SelectivePass

from . import fusion, twins
from .pinning import Neighbourhood
from .reducers import is_sum


@dataclasses.dataclass(frozen=True)
class ConsistentPass(SelectivePass):
    merges_duplicates = True

    def run(self, rw: Rewriter) -> None:
        veto = _Veto()
        made = self.apply_rules(rw, lambda: self._prepare(veto, rw)).made
        if made and rw.target.platform == "cpu":
            repeated = [op for op, origin in made.items() if origin in veto.twins and op.is_alive]
            Neighbourhood(made, rw).pin(repeated)

    def _prepare(self, veto: "_Veto", rw: Rewriter) -> "_Veto":
        """Isolates the twins that rules come near, and holds the rest as they are."""
        groups = twins.groups(rw)
        verdicts = list(zip(groups, self._rehearse(rw), strict=True)) if groups else []
        for group in (group for group, is_rewritten in verdicts if is_rewritten):
            group.isolate(rw)
        held = [op for group, is_rewritten in verdicts if not is_rewritten for op in group.ops]
        veto.twins, veto.held = _ops(groups), _fused_with(held)
        return veto

    def _rehearse(self, rw: Rewriter) -> list[bool]:
        """For each group, whether rules come near it once it is isolated, and treat it alike."""
        with rw.scratch() as trial:
            groups = twins.groups(trial)
            results = [[value for op in group.ops for value in op.results] for group in groups]
            sides = [group.isolate(trial) for group in groups]
            applied = self.apply_rules(trial, lambda: _Veto(_ops(groups)))
            near = Neighbourhood(applied.made, trial).values
            return [
                any(value in near or not value.is_alive for value in (*own, *around))
                and all(
                    len({tuple(applied.fired.get(op, ())) for op in c}) == 1 for c in group.classes
                )
                for group, own, around in zip(groups, results, sides, strict=True)
            ]


def _ops(groups: Sequence[twins.Group]) -> set[Op]:
    return {op for group in groups for op in group.ops}


@dataclasses.dataclass
class _Veto:
    twins: set[Op] = dataclasses.field(default_factory=set)
    held: set[Op] = dataclasses.field(default_factory=set)

    def __call__(self, op: Op, built: Sequence[Op]) -> str | None:
        if op in self.held or (op in self.twins and any(map(_is_ordered_by_llvm, built))):
            return "the program computes it elsewhere too, and the copies would then round apart"
        return None


def _is_ordered_by_llvm(op: Op) -> bool:
    """A sum that is kept from YNNPACK. LLVM orders its terms by the code around it."""
    return op.name == "stablehlo.reduce" and twins.rounds(op) and not is_sum(op)


def _fused_with(ops: list[Op]) -> set[Op]:
    """These, and the ops whose rules could take one of them in."""
    found, pending = (
        set(ops),
        [op for op in ops if op.name in fusion.FUSIBLE | {"stablehlo.dot_general"}],
    )
    while pending:
        users = {user for value in pending.pop().results for user in value.users} - found
        found |= users
        pending += (user for user in users if user.name in fusion.FUSIBLE)
    return found
