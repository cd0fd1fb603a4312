"""Gives a value near a rewrite the same bits for all its readers.

XLA copies cheap ops into each consumer, and each copy may fuse its multiplies into other adds. A
rewrite changes what XLA fuses, before and after the ops that it makes. So there, whatever may be
computed more than once has each product rounded, or else is stored. Who reads it does not matter.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator

from hlopass import Op, Rewriter, Value
from hlopass.cpu import fusion, ynnpack
from hlopass.ir.kinds import ELEMENTWISE, TRANSCENDENTAL, named
from hlopass.ops import Boundary, Function, Reduce
from hlopass.transform import hints

# XLA computes each of these once, and stores it for its readers.
_NOT_COPIED = {n for n in TRANSCENDENTAL if n.startswith("stablehlo.")} - fusion.PRODUCTS
# A multiply still fuses into an add through these.
_TRANSPARENT = (
    fusion.MOVES | Boundary.names | named("stablehlo", "convert negate optimization_barrier select")
)
# XLA or LLVM writes these out as arithmetic that may start with an add.
_EXPANDED = named("stablehlo", "exponential_minus_one log_plus_one remainder")
_CALL, _RETURN = "func.call", "func.return"
_SALTS = 64

Pin = Callable[[Value, Rewriter], Value]


def store(value: Value, rw: Rewriter) -> Value:
    return rw.emit(hints.stored, value)


def rounded(value: Value, rw: Rewriter, salt: int) -> Value:
    """The arrays that are too small for YNNPACK can all have one salt."""
    return hints.round_value(rw, value, salt % _SALTS * (value.size >= ynnpack.MIN_SIZE))


def cheapest(op: Op, rw: Rewriter, salt: int) -> Pin:
    """The pin that makes an op's result independent of what reads it."""
    is_product = op.name in fusion.PRODUCTS and fusion.is_wide(op.result)
    is_cpu = rw.target.platform == "cpu"
    return functools.partial(rounded, salt=salt) if is_product and is_cpu else store


class Neighbourhood:
    """The values whose fusion these ops may have changed, through calls too."""

    def __init__(self, ops: Iterable[Op], rw: Rewriter) -> None:
        self._rw = rw
        ops = [op for op in dict.fromkeys(ops) if op.is_alive and op.results]
        self.values = _closure((v for op in ops for v in op.operands), self._before)
        self.values |= _closure((v for op in ops for v in op.results), self._after)

    @functools.cached_property
    def _links(self) -> tuple[dict[Value, list[Value]], dict[Value, list[Value]]]:
        """From each side of a call to the other, forwards and backwards."""
        forwards, backwards = collections.defaultdict(list), collections.defaultdict(list)
        for call in self._rw.ops(_CALL):
            if len((callee := self._rw.callee(call)).blocks) == 1:
                returned = callee.blocks[0][-1].operands
                for a, b in zip(
                    (*call.operands, *returned), (*callee.arguments, *call.results), strict=True
                ):
                    forwards[a].append(b)
                    backwards[b].append(a)
        return forwards, backwards

    def _before(self, value: Value) -> Iterable[Value]:
        if (op := value.owner) is None or op.name == _CALL:
            return self._links[1].get(value, ())
        return op.operands if op.name in fusion.FUSIBLE else ()

    def _after(self, value: Value) -> Iterator[Value]:
        for user in value.users:
            if user.name in (_CALL, _RETURN):
                yield from self._links[0].get(value, ())
            elif user.name in fusion.FUSIBLE:
                yield user.results[0]

    def pin(self, repeated: Iterable[Op] = ()) -> None:
        """`repeated` are ops of which the module itself has copies."""
        shared = self._shared()
        loose = {value: None for value in shared if _must_be_stored(value)}
        copied = _closure((v for v in shared if v not in loose), _copied_with)
        # A narrow float among the operands is as loose as one that is shared itself.
        loose |= {value: None for value in copied if _must_be_stored(value)}
        copied |= {op.result: None for op in repeated if op.name in fusion.PRODUCTS}
        opened = [v for v in copied if v not in loose and self._is_open(v)]
        for value in loose:
            self._rw.redirect(value, functools.partial(store, rw=self._rw))
        for salt, value in enumerate(opened, self._rw.firings):
            self._rw.redirect(value, functools.partial(rounded, rw=self._rw, salt=salt))

    def _shared(self) -> list[Value]:
        """Those that are read from more than one loop, or at more than one index."""
        places: dict[Value, Value | Op] = {}  # where each is computed: by itself, or in a reader
        for value in _readers_first(v for v in self.values if v.is_static):
            users = value.users
            found = {places.get(u.results[0], u) if u.name in ELEMENTWISE else u for u in users}
            if len(found) > 1 or any(map(self._hides_readers, users)):
                places[value] = value
            elif found:
                is_copied = value.owner is not None and value.owner.name not in _NOT_COPIED
                places[value] = found.pop() if is_copied or len(users) == 1 else value
        return [value for value, place in places.items() if place is value]

    def _hides_readers(self, op: Op) -> bool:
        """XLA inlines each call, also that of a hlopass.jit inside another jit."""
        if op.name != _RETURN:
            return op.name == _CALL
        is_private = isinstance(op.parent, Function) and not op.parent.is_public
        return is_private or self._rw.may_be_nested(op)

    def _is_open(self, value: Value) -> bool:
        """Whether it is a product that an add could take in. A sum of all its elements may: that
        is a part of the sum's own rounding."""
        op = value.owner
        if not (value.is_inexact and fusion.is_wide(value)):
            return False
        if op is None:  # the caller may have computed it as one
            is_product = any(self._is_in_a_callee(user) for user in value.users)
        else:
            is_product = op.name in fusion.PRODUCTS
        if not is_product:
            return False
        passed = _closure(
            [value], lambda v: (u.results[0] for u in v.users if u.name in _TRANSPARENT)
        )
        return any(self._may_add(user) for v in passed for user in v.users)

    def _is_in_a_callee(self, op: Op) -> bool:
        main = op.parent
        return isinstance(main, Function) and main.symbol == "main" and self._rw.may_be_nested(main)

    def _may_add(self, op: Op) -> bool:
        if isinstance(op, Reduce) and op.is_sum:
            return op.operands[0].size == op.result.size  # XLA drops a sum of one term
        return op.name in fusion.SUMS or op.name in _EXPANDED or self._hides_readers(op)


def _must_be_stored(value: Value) -> bool:
    op = value.owner
    if op is None or op.name not in ELEMENTWISE or not value.is_inexact:
        return False
    if fusion.is_wide(value):  # XLA writes CHLO's functions out as polynomials
        return op.name in TRANSCENDENTAL and op.name.startswith("chlo.")
    return op.name not in fusion.EXACT and not fusion.is_constant(value)


def _copied_with(value: Value) -> Iterable[Value]:
    op = value.owner
    if op is None or op.name not in fusion.FUSIBLE or op.name in _NOT_COPIED:
        return ()
    return () if _must_be_stored(value) else op.operands


def _closure(start: Iterable[Value], step: Callable[[Value], Iterable[Value]]) -> dict[Value, None]:
    found = dict.fromkeys(start)
    pending = list(found)
    while pending:
        new = [value for value in dict.fromkeys(step(pending.pop())) if value not in found]
        found |= dict.fromkeys(new)
        pending += new
    return found


def _readers_first(values: Iterable[Value]) -> Iterator[Value]:
    """Each after those of them that are computed from it elementwise."""
    waiting = dict.fromkeys(values, 0)

    def operands(value: Value) -> list[Value]:
        op = value.owner
        return [v for v in op.operands if v in waiting] if op and op.name in ELEMENTWISE else []

    for value in waiting:
        for operand in operands(value):
            waiting[operand] += 1
    ready = [value for value, count in waiting.items() if not count]
    while ready:
        yield (value := ready.pop())
        for operand in operands(value):
            waiting[operand] -= 1
            ready += [operand] * (not waiting[operand])
