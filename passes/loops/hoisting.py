"""Takes out of a scan what its steps could know ahead, and does that for all of them at once.

That is whatever depends only on the counter, the invariants and the rows of inputs; or on a carry
with an exact recurrence of its own, as a random key has. Such carries get a loop that stacks them.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import cast

import jax
import jax.numpy as jnp
from jax import lax

from hlopass import Op, Rewriter, Value
from hlopass.analysis import value_numbering
from hlopass.cpu import fusion, kernels
from hlopass.cpu.thresholds import Hoisting
from hlopass.ops import Carry, DynamicSlice, DynamicUpdateSlice, Loop, Reduce
from hlopass.transform.vectorizing import Vectorizer, can_vectorize

_CALL = "func.call"


def hoist(loop: Loop, rw: Rewriter) -> list[Op]:
    """Returns the ops whose results now come from the batch."""
    if (count := loop.trip_count or 0) < (2 if rw.options.force else Hoisting.min_steps):
        rw.decline(f"it is not known to have {Hoisting.min_steps} steps")
    if count - 1 > jnp.iinfo(cast(Carry, loop.counter).start.dtype).max:
        rw.decline("its counter's type cannot number its steps from 0")
    if not rw.options.selector(loop):
        rw.decline(f'where="{rw.options.where}" does not select it')
    if loop.frontend_attributes or rw.holds_scalar_code(loop):
        rw.decline("it carries frontend attributes, or is in a reducer")
    rw.require_unsharded(loop)
    plan = _Plan(loop, rw, ())
    rw.weigh(plan.objection)
    if not plan.wanted:
        rw.decline("all of it is a part of its recurrence")
    while calls := [op for op in loop.body if op.name == _CALL and plan.can_move(op)]:
        for call in calls:
            rw.inline(call)
    plan = _Plan(loop, rw, _repeated(loop, rw))
    if not plan.wanted or (not rw.options.force and plan.objection()):
        rw.decline("the program computes the same elsewhere, and the copies would round apart")
    source = loop.source
    made = plan.apply()
    rw.remark("fired", f"does {len(plan.ops)} ops for all {count} steps at once", source)
    return made


def _repeated(loop: Loop, rw: Rewriter) -> set[Op]:
    """The ops of its body that round and have copies, and the copies that those are made from."""
    called = {rw.callee(call) for call in rw.ops(_CALL)}
    functions = (f for f in rw.ops("func.func") if f in called or getattr(f, "is_public", True))
    twins = {
        op for own in value_numbering.twins(op for f in functions for op in f.walk()) for op in own
    }
    found = {op for op in loop.body if any(x in twins and fusion.may_round(x) for x in op.walk())}
    for op in reversed(loop.body):
        if op in found:
            owners = (value.owner for value in op.operands)
            found.update(x for x in owners if x and (x in twins or kernels.is_trivial(x)))
    return found


def _reads(op: Op) -> Sequence[Value]:
    return (*op.operands, *op.captures) if op.blocks else op.operands


class _Plan:
    """`ops` go before the loop. `wanted` are those of their results that it goes on needing."""

    def __init__(self, loop: Loop, rw: Rewriter, barred: Collection[Op]) -> None:
        self.loop, self.rw, self.count = loop, rw, loop.trip_count or 0
        self.counter = cast(Carry, loop.counter)
        movable = [op for op in loop.body[:-1] if op not in barred and self.can_move(op)]
        self.chain = self._chain(
            [op for op in movable if not any(map(fusion.may_round, self._all(op)))]
        )
        ahead = self._ahead(movable, self.chain)
        self.stacks = [c for c in loop.stacked if _update(c).operands[1].owner in ahead]
        stepwise = self._reaching([self.counter.before, *(c.before for c in self.chain)], ahead)
        costly = self._reaching([v for op in stepwise if _is_costly(op) for v in op.results], ahead)
        costly = {op for op in stepwise if op in costly or _is_costly(op)}
        left = [c.after for c in loop.carries if c not in (*self.chain, *self.stacks)]
        kept = self._needed(left, loop.body[:-1], stop=costly)
        read = dict.fromkeys([*left, *(value for op in kept for value in _reads(op))])
        self.read = [value for value in read if value.owner in costly]
        self.read_carries = [carry.before for carry in self.chain if carry.before in read]
        self.wanted = [*self.read, *(_update(c).operands[1] for c in self.stacks)]
        self.ops = self._needed(self.wanted, ahead)
        self.stepwise = [op for op in self.ops if op in stepwise]

    def can_move(self, op: Op) -> bool:
        rw = self.rw
        if op.name == _CALL and (rw.callee(op).is_kept_apart or len(rw.callee(op).blocks) != 1):
            return False
        inner = rw.callee(op).blocks[0][:-1] if op.name == _CALL else ()
        is_allowed = rw.allows("rounding") or not any(map(fusion.may_round, op.walk()))
        is_plain = (op.name == _CALL and rw.is_pure(op)) or can_vectorize(op)
        return (
            is_allowed
            and is_plain
            and not op.frontend_attributes
            and all(map(self.can_move, inner))
        )

    def _all(self, op: Op) -> Iterator[Op]:
        """With those in it, and in what it calls."""
        if op.name == _CALL:
            yield from (x for inner in self.rw.callee(op).blocks[0][:-1] for x in self._all(inner))
        else:
            yield from op.walk()

    def _ahead(self, ops: Iterable[Op], chain: Iterable[Carry]) -> dict[Op, None]:
        carries = self.loop.carries
        unknown = {c.before for c in carries if not c.is_invariant}
        unknown -= {self.counter.before, *(c.before for c in chain)}
        movable, found = {*ops}, dict[Op, None]()
        for op in self.loop.body[:-1]:
            if op in movable and unknown.isdisjoint(_reads(op)):
                found[op] = None
            else:
                unknown.update(op.results)
        return found

    def _chain(self, exact: Sequence[Op]) -> list[Carry]:
        """The small carries of integers that depend only on one another, by those ops."""
        varying = (c for c in self.loop.carries if not c.is_invariant and c != self.counter)
        chain = [c for c in varying if c.start.has_dtype and c.start.dtype.kind in "iu"]
        chain = [c for c in chain if not c.tested.users]
        chain = [
            c for c in chain if c.start.is_static and 0 < c.start.size <= Hoisting.max_step_size
        ]
        while True:
            ahead = self._ahead(exact, chain)
            if (closed := [carry for carry in chain if carry.after.owner in ahead]) == chain:
                return chain
            chain = closed

    def _reaching(self, values: Iterable[Value], among: Iterable[Op]) -> set[Op]:
        """The ops that are computed from the values."""
        reached, found = {*values}, set[Op]()
        for op in (op for op in among if not reached.isdisjoint(_reads(op))):
            found.add(op)
            reached.update(op.results)
        return found

    def _needed(
        self, values: Iterable[Value], among: Collection[Op], stop: Collection[Op] = ()
    ) -> list[Op]:
        """The ops that the values are computed from, in order, and those that have effects."""
        needed, found = {value.owner for value in values}, []
        for op in reversed([*among]):
            if op not in stop and (op in needed or not self.rw.is_pure(op)):
                found.append(op)
                needed.update(value.owner for value in _reads(op))
        return found[::-1]

    def objection(self) -> str | None:
        ops = [x for op in self.stepwise for x in self._all(op) if x.parent and x.results]
        steps = [op for op in ops if not isinstance(op.parent, Loop) or op.parent is self.loop]
        work = sum(kernels.work(op) for op in steps if can_vectorize(op) and not _is_a_fold(op))
        stored = [value.size for value in (*self.read, *self.read_carries)]
        least = max(Hoisting.min_work, Hoisting.min_work_a_read * sum(stored)) if stored else 1
        if work < least or work * self.count < Hoisting.min_total_work:
            return "too little of a step can be known ahead"
        if max(stored, default=0) > Hoisting.max_row:
            return "its steps already fill the lanes"
        largest = max(value.size for op in self.stepwise for value in op.results)
        if largest > Hoisting.max_step_size:
            return "its steps already fill the lanes"
        if largest * self.count > Hoisting.max_size:
            return f"all steps at once would make an array of {largest * self.count} elements"
        return None

    def apply(self) -> list[Op]:
        loop, rw = self.loop, self.rw
        done = [loop.carries.index(carry) for carry in (*self.chain, *self.stacks)]
        invariants = {c.before: c.start for c in loop.carries if c.is_invariant}
        with rw.at(loop):
            batched, results = self._stack_chain(invariants)
            batched[self.counter.before] = rw.emit(_counts, self.counter.start, count=self.count)
            steps = Vectorizer(rw, self.count, batched, invariants)
            for op in self.ops:
                if (way := self._row_of(op, invariants)) and isinstance(op, DynamicSlice):
                    rows = invariants[op.operands[0]]
                    steps.batched[op.result] = rw.emit(
                        _turned, rows, way=way, shape=op.result.shape
                    )
                else:
                    steps.add(op)
            for carry in self.stacks:
                rows, way = steps.spread(_update(carry).operands[1]), loop.direction(_update(carry))
                results[carry.result] = rw.emit(_turned, rows, way=way, shape=carry.start.shape[1:])
            wholes = {value: steps.spread(value) for value in (*self.read, *self.read_carries)}
            made = [value.owner for value in (*wholes.values(), *results.values()) if value.owner]
            for value, whole in (pair for pair in wholes.items() if pair[0].is_alive):
                with rw.at(value.owner or loop.body[0]):
                    row = rw.emit(_row, whole, self.counter.before, self.counter.start)
                    rw.substitute(value.users, {value: row})
            rw.stop_carrying(loop, done)
            readers = list(dict.fromkeys(user for value in results for user in value.users))
            rw.substitute(readers, results)
        return made

    def _row_of(self, op: Op, invariants: Collection[Value]) -> int:
        is_input = isinstance(op, DynamicSlice) and op.operands[0] in invariants
        return self.loop.direction(op) if is_input and isinstance(op, DynamicSlice) else 0

    def _stack_chain(
        self, invariants: dict[Value, Value]
    ) -> tuple[dict[Value, Value], dict[Value, Value]]:
        """Each carry of the chain at all steps, and after the last."""
        rw, chain = self.rw, self.chain
        if not chain:
            return {}, {}
        ops = self._needed((c.after for c in chain), self._ahead(self.loop.body[:-1], chain))

        def step(index: Value, state: Sequence[Value]) -> list[Value]:
            now = dict(zip((c.before for c in chain), state, strict=False))
            now[self.counter.before] = rw.emit(_offset, index, self.counter.start)
            one = Vectorizer(rw, self.count, {}, invariants | now)
            for op in ops:
                one.add(op)
            pairs = zip(state[len(chain) :], state, strict=False)
            return [
                *(one.get(c.after) for c in chain),
                *(rw.emit(_put, *pair, index) for pair in pairs),
            ]

        starts = [carry.start for carry in chain]
        empty = [rw.emit(jnp.zeros, shape=(self.count, *x.shape), dtype=x.dtype) for x in starts]
        found = rw.loop(self.count, [*starts, *empty], step)
        stacks = dict(zip((c.before for c in chain), found[len(chain) :], strict=True))
        return stacks, dict(zip((c.result for c in chain), found, strict=False))


def _update(carry: Carry) -> DynamicUpdateSlice:
    return cast(DynamicUpdateSlice, carry.after.owner)


def _is_a_fold(op: Op) -> bool:
    """A batch of short reductions is no quicker than one at a time."""
    return isinstance(op, Reduce)


def _is_costly(op: Op) -> bool:
    """Cheaper ops stay in the loop, unless they lead to or come from one of these."""
    return op.name == _CALL or kernels.work(op) > 4 * kernels.main_result(op).size


def _counts(start: jax.Array, count: int) -> jax.Array:
    return start + lax.iota(start.dtype, count)


def _offset(index: jax.Array, start: jax.Array) -> jax.Array:
    return start + index.astype(start.dtype)


def _turned(rows: jax.Array, way: int, shape: tuple[int, ...]) -> jax.Array:
    return rows[::way].reshape(len(rows), *shape)


def _row(rows: jax.Array, counter: jax.Array, start: jax.Array) -> jax.Array:
    return lax.dynamic_index_in_dim(rows, counter - start, 0, False, allow_negative_indices=False)


def _put(rows: jax.Array, row: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_update_index_in_dim(rows, row, index, 0, allow_negative_indices=False)
