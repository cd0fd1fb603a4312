"""The base of the passes whose rules keep this: a value has the same bits for all its readers.

Softmax relies on `y - max(y) <= 0`, and the gradient of `max` on some `y == max(y)`. No rule has to
look for such readers. The copies that a program spells out are rewritten alike or not at all (see
`twins`), and those that XLA makes are pinned afterwards (see `pinning`).
"""

import dataclasses
from collections.abc import Mapping, Sequence

from hlopass import Op, Rewriter, SelectivePass
from hlopass.cpu import fusion
from hlopass.ops import Dot, Reduce

from . import twins
from .pinning import Neighbourhood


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
        """Isolates the twins that rules come near, and holds those that they would set apart."""
        groups = twins.groups(rw)
        held: list[Op] = []
        for group, (is_near, is_alike) in zip(
            groups, self._rehearse(rw) if groups else (), strict=True
        ):
            if is_near:
                group.isolate(rw)
            held += () if is_near and is_alike else group.ops
        veto.twins, veto.held = _ops(groups), _fused_with(held)
        return veto

    def _rehearse(self, rw: Rewriter) -> list[tuple[bool, bool]]:
        """For each group, once isolated: whether a rewrite that is to stay comes near it, and
        whether rules treat its copies alike."""
        with rw.scratch() as trial:
            groups = twins.groups(trial)
            results = [[value for op in group.ops for value in op.results] for group in groups]
            sides = [group.isolate(trial) for group in groups]
            applied = self.apply_rules(trial, lambda: _Veto(_ops(groups)))
            alike = [all(_are_alike(own, applied.fired) for own in g.classes) for g in groups]
            undone = _ops([group for group, stays in zip(groups, alike, strict=True) if not stays])
            built = applied.made.items()  # an op that only reads a replacement is its own origin
            kept = (op for op, origin in built if op is not origin and origin not in undone)
            near = Neighbourhood(kept, trial).values
            return [
                (any(v in near or (stays and not v.is_alive) for v in (*own, *around)), stays)
                for stays, own, around in zip(alike, results, sides, strict=True)
            ]


def _are_alike(ops: Sequence[Op], fired: Mapping[Op, list[str]]) -> bool:
    return len({tuple(fired.get(op, ())) for op in ops}) == 1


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
    return isinstance(op, Reduce) and twins.rounds(op) and not op.is_sum


def _fused_with(ops: list[Op]) -> set[Op]:
    """These, and the ops whose rules could take one of them in."""
    found = set(ops)
    pending = [op for op in ops if op.name in fusion.FUSIBLE or isinstance(op, Dot)]
    while pending:
        users = {user for value in pending.pop().results for user in value.users} - found
        found |= users
        pending += (user for user in users if user.name in fusion.FUSIBLE)
    return found
