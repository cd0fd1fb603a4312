"""Replacing several ops of a block at once."""

from collections.abc import Iterable, Mapping

from ..errors import Error
from ..ir.handles import Op, Value
from .loop_editor import LoopEditor


class FusingEditor(LoopEditor):
    def can_hoist(self, value: Value, before: Op, known: dict[Op, bool]) -> bool:
        """Whether `value` is there in front of an op, or can be computed there: it does not depend
        on that op, nor on a later one with effects.

        `known` keeps the answers for each op. Start it with False for others that it must not need.
        """
        pending = self._later([value], before)
        while pending:
            op = pending[-1]
            needs = [] if op in known else self._later(_reads(op), before)
            if op is before or not all(known.get(need, True) for need in needs):
                known[op] = False
            elif unknown := next((need for need in needs if need not in known), None):
                pending.append(unknown)
                continue
            elif op not in known:
                known[op] = self.is_pure(op)
            pending.pop()
        return all(known[op] for op in self._later([value], before))

    def _later(self, values: Iterable[Value], anchor: Op) -> list[Op]:
        owners = (value.owner for value in values)
        beside = (op for op in owners if op and op.is_beside(anchor))
        return [op for op in beside if not op.precedes(anchor)]

    def _replace_values(self, anchor: Op, changes: Mapping[Value, Value]) -> list[Op]:
        """The new ops are in front of `anchor`, so what they read from after it moves up.

        Returns the users of the old values.
        """
        assert self._site is not None
        for old, new in changes.items():
            self._visible(old, anchor), self._visible(new, anchor)
            if not self._later([old], anchor):
                raise Error(f"{old!r} comes before the {anchor.name}, or from another block")
            if old.type != new.type:
                raise Error(f"a {old.type} cannot be replaced with a {new.type}")
        created = [op for op in self._site.created if op.is_alive and op.is_beside(anchor)]
        read = [*changes.values(), *(value for op in created for value in _reads(op))]
        known = {old.owner: False for old in changes if old.owner}
        if not all(self.can_hoist(value, anchor, known) for value in read):
            raise Error("the replacement is computed from what it replaces, or from a later effect")
        for op in [op for op, is_needed in known.items() if is_needed]:  # each after what it reads
            self._raw(op).move_before(self._raw(created[0] if created else anchor))

        users = [user for old in changes for user in old.users]
        self._handles.touch([*changes, *changes.values()])
        for old, new in changes.items():
            assert old.owner is not None
            self._handles.touch(self._surroundings(old.owner))
            old._unwrap().replace_all_uses_with(new._unwrap())
        self._erase_dead([old.owner for old in changes if old.owner])
        if anchor.is_alive:
            raise Error(f"the {anchor.name} still has uses after the replacement")
        self._changed = True
        return users


def _reads(op: Op) -> list[Value]:
    return [*op.operands, *op.captures] if op.blocks else list(op.operands)
