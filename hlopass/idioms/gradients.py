"""The ops that compute the gradient of some other ops.

They are not matched but tested: a value is the gradient for an input if it agrees with a finite
difference of the program's own forward ops. So it does not matter how JAX spells a derivative, and
one that a `custom_vjp` or a `stop_gradient` has changed is not taken for it.
"""

import collections
import dataclasses
import functools
from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import Declined
from ..ir.handles import Op, Value
from ..ops import Reshape
from ..transform.editor import Editor
from . import probing
from .probing import Probe

_MOST_OPS, _MOST_TRIES, _DEEPEST = 200, 16, 24
_SCALES, _DRAWS, _STEP, _TOLERANCE = (1, 0.05), 8, 1e-5, 1e-5


@dataclasses.dataclass(frozen=True)
class Arrangement:
    """From one array's order of elements to another's: cut into `lengths`, put in `order`."""

    lengths: tuple[int, ...]
    order: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype

    def __call__(self, x: jax.Array) -> jax.Array:
        is_in_order = self.order == tuple(sorted(self.order))
        x = x if is_in_order else x.reshape(self.lengths).transpose(self.order)
        return x.reshape(self.shape).astype(self.dtype)


@dataclasses.dataclass(frozen=True)
class Backward:
    """`terms` has, for each input whose gradient the program computes, the values that add up to
    it."""

    cotangent: Value
    to_result: Arrangement
    terms: dict[Value, list[Value]]
    from_input: dict[Value, Arrangement]
    ops: list[Op]

    @property
    def site(self) -> Op:
        """In front of it there is the cotangent, and no gradient has been read."""
        return probing.in_order(x.owner for own in self.terms.values() for x in own if x.owner)[0]

    def replacements(self, gradients: dict[Value, Value], editor: Editor) -> dict[Value, Value]:
        """For the program's terms, given each input's gradient."""
        found = {}
        for value, (first, *others) in self.terms.items():
            found[first] = editor.emit(self.from_input[value], gradients[value])
            found |= {x: editor.emit(jnp.zeros, shape=x.shape, dtype=x.dtype) for x in others}
        return found


def survivors(ops: Collection[Op], replaced: Collection[Value]) -> set[Op]:
    """Those of the ops that are still needed when nothing reads these values any more."""
    alive: set[Op] = set()
    for op in reversed(probing.in_order(ops)):
        users = (user for value in op.results if value not in replaced for user in value.users)
        if any(user in alive or user not in ops for user in users):
            alive.add(op)
    return alive


def find(
    inputs: Sequence[Value], result: Value, forward: Sequence[Op], is_eager: bool = False
) -> Backward | None:
    """The one that leaves the fewest of the forward ops alive, if it leaves fewer than none does.
    With `is_eager`, one that reads nothing but the result will do too."""
    if not forward or not all(map(probing.can_run, forward)):
        return None
    alive = survivors({*forward}, [result])
    residuals = [op.result for op in forward if op in alive] or [result] * is_eager
    search, best, fewest = _Search(inputs, result, forward), None, len(residuals)
    for cotangent in search.cotangents(residuals):
        try:
            found = search.starting_at(cotangent)
        except Declined:
            continue
        replaced = {result, *(x for own in found.terms.values() for x in own)}
        if (count := len(survivors({*forward, *found.ops}, replaced) & {*forward})) < fewest:
            best, fewest = found, count
        if not fewest:
            break
    return best


class _Search:
    def __init__(self, inputs: Sequence[Value], result: Value, forward: Sequence[Op]) -> None:
        self.inputs, self.result, self.forward = inputs, result, forward
        self.known = {*inputs, *(op.result for op in forward)}
        self.regroups = any(isinstance(op, Reshape) and op.regroups for op in forward)
        self.is_residual = functools.cache(self._is_residual)

    def admits(self, op: Op) -> bool:
        is_cut = isinstance(op, Reshape) and op.result.is_static and op.regroups
        return op.is_beside(self.forward[0]) and probing.can_run(op) and self.regroups >= is_cut

    def _is_residual(self, value: Value, depth: int = 0) -> bool:
        """Whether it is computed from the forward ops' values alone."""
        if value in self.known or probing.number(value) is not None:
            return True
        op = value.owner
        if op is None or depth > _DEEPEST or not self.admits(op):
            return False
        return all(self.is_residual(operand, depth + 1) for operand in op.operands)

    def cotangents(self, residuals: Sequence[Value]) -> list[Value]:
        """What the readers of the residuals read besides, and what that is made from."""
        readers = self.downstream(residuals, self.known - {self.result})
        pending = collections.deque(x for op in readers for x in op.operands)
        seen = dict[Value, None]()
        while pending and len(seen) < _MOST_OPS:
            if (value := pending.popleft()) not in seen and value not in self.known:
                seen[value] = None
                pending += value.owner.operands if value.owner and self.admits(value.owner) else ()
        fitting = [x for x in seen if probing.is_float(x) and x.size == self.result.size]
        return sorted(fitting, key=self.is_residual)[:_MOST_TRIES]

    def downstream(self, values: Sequence[Value], known: set[Value]) -> list[Op]:
        """The ops that read the values, and those that read what comes of known ones alone."""
        found, pending = dict[Op, None](), [*values]
        while pending and len(found) < _MOST_OPS:
            for op in pending.pop().users:
                if op not in self.forward and self.admits(op):
                    found[op] = None
                    is_known = all(x in known or probing.number(x) is not None for x in op.operands)
                    if is_known and op.result not in known:
                        known.add(op.result)
                        pending.append(op.result)
        return probing.in_order(found)

    def starting_at(self, cotangent: Value) -> Backward:
        linear, pending = {cotangent: None}, [cotangent]
        while pending and len(linear) < _MOST_OPS:
            for op in pending.pop().users:
                is_new = op not in self.forward and self.admits(op) and op.result not in linear
                if is_new and all(x in linear or self.is_residual(x) for x in op.operands):
                    linear[op.result] = None
                    pending.append(op.result)
        made = [value for value in linear if value is not cotangent]
        ops = probing.between([*self.known, cotangent], made)
        test = _Test(Probe(probing.in_order({*self.forward, *ops})), self.result, cotangent)
        terms = {}
        for value in filter(probing.is_float, dict.fromkeys(self.inputs)):
            alike = [
                op.result
                for op in reversed(ops)
                if op.result in linear and test.is_like(op.result, value)
            ]
            leaving = [x for x in alike if not x.is_read_only_by({*ops})]
            options = [[x] for x in alike] + [leaving] * (len(leaving) > 1 and _are_added(leaving))
            if own := next((x for x in options if test.is_gradient(x, value)), None):
                terms[value] = own
        every = {self.result, *(x for own in terms.values() for x in own)}
        for value, own in [*terms.items()]:  # what only leads to another gradient is not asked for
            alive = survivors({*self.forward, *ops}, every.difference(own))
            if not any(x.owner in alive for x in own):
                del terms[value]
        if not terms:
            raise Declined("it is no gradient")
        from_input = {value: test.arrangement(value, own[0]) for value, own in terms.items()}
        found = Backward(cotangent, test.to_result(), terms, from_input, ops)
        if not self.forward[-1].precedes(found.site):
            raise Declined("it comes before the result")
        return found


def _are_added(terms: Sequence[Value]) -> bool:
    """Whether each is read once, by one tree of additions."""

    def total(x: Value) -> Value:
        while (op := x.only_user) and op.name == "stablehlo.add" and op.operands.count(x) == 1:
            x = op.result
        return x

    return len({*map(total, terms)}) == 1


class _Test:
    def __init__(self, probe: Probe, result: Value, cotangent: Value) -> None:
        self.probe, self.result, self.cotangent = probe, result, cotangent
        if probing.number(cotangent) is None and not self.is_like(cotangent, result):
            raise Declined("it has other axes")
        self.points = functools.cache(self._points)
        # The derivative of erf has a constant of its own, which is rounded.
        rounded = (op.result.dtype for op in probe.ops if "erf" in op.name)
        self.tolerance = max([_TOLERANCE, *(float(jnp.finfo(dtype).eps) for dtype in rounded)])

    def is_like(self, a: Value, b: Value) -> bool:
        own, other = self.probe.atoms(a), self.probe.atoms(b)
        return (
            a.size == b.size
            and len({*own}) == len(own)
            and {*own} == {*other}
            and probing.is_float(a)
        )

    def arrangement(self, old: Value, new: Value) -> Arrangement:
        atoms = self.probe.atoms(old)
        order = tuple(map(atoms.index, self.probe.atoms(new)))
        return Arrangement(tuple(map(self.probe.length, atoms)), order, new.shape, new.dtype)

    def to_result(self) -> Arrangement:
        if probing.number(self.cotangent) is None:
            return self.arrangement(self.cotangent, self.result)
        return Arrangement((), (), self.result.shape, self.result.dtype)

    def _points(self, scale: float, seed: int) -> tuple[probing.Arrays, probing.Arrays]:
        given = self.probe.draw(np.random.default_rng(seed), scale)
        return given, self.probe.run(given)

    def is_gradient(self, terms: Sequence[Value], value: Value) -> bool:
        for scale in _SCALES:
            verdicts = (self.agrees(terms, value, scale, seed) for seed in range(_DRAWS))
            decided = (verdict for verdict in verdicts if verdict is not None)
            if not (next(decided, False) and next(decided, False)):
                return False
        return True

    def agrees(self, terms: Sequence[Value], value: Value, scale: float, seed: int) -> bool | None:
        """None at a point where something is not finite, as under a mask that hides a whole row."""
        probe, result, cotangent = self.probe, self.result, self.cotangent
        given, known = self.points(scale, seed)
        if value not in given:
            return False
        step = (
            _STEP * scale * np.random.default_rng(seed + _DRAWS).standard_normal(probe.shape(value))
        )
        up, down = (probe.run({**given, value: given[value] + x})[result] for x in (step, -step))
        dy = (
            probing.number(cotangent)
            if cotangent not in known
            else probe.as_in(known[cotangent], cotangent, result)
        )
        dx = sum(probe.as_in(known[term], term, value) for term in terms)
        with np.errstate(all="ignore"):
            ours, theirs = dx * step * value.size, dy * (up - down) / 2 * result.size
            gap, size = abs(ours.mean() - theirs.mean()), np.abs(theirs).mean()
        return bool(gap <= self.tolerance * size) if np.isfinite(gap) and size else None
