"""Softmax, the norms and GELU. Each is found from one op that every spelling has: the ops around it
are taken if they compute the function at random points, of several sizes."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..errors import Declined
from ..ir.handles import Op, Value
from ..ops import Compare, Dot, Reduce, Transpose
from . import probing
from .probing import Probe

_BEFORE, _AFTER = 24, 24  # ops around the one that it is found from
_IN_ERFC = 40  # more, where JAX has spelt that out
_SCALES, _TOLERANCE = (1, 1e-3, 1e-2, 30), 1e-6


@dataclasses.dataclass(frozen=True)
class Found:
    """`result` is a function of `x` along `axes`, and has its shape."""

    x: Value
    result: Value
    ops: list[Op]
    axes: tuple[int, ...] = ()
    scale: Value | None = None
    bias: Value | None = None
    eps: float = 0.0


def softmax(exponential: Op) -> Found:
    def expected(found: Found, x: np.ndarray) -> Any:
        count = math.prod(x.shape[a] / found.x.shape[a] for a in found.axes)
        return np.exp(x) / np.exp(x).sum(found.axes, keepdims=True) * count

    every = _candidates(exponential, most_inputs=1, is_greedy=False)
    unguarded = (pair for pair in every if pair[0].axes and not _addends(pair[0]))
    matches = (found for found, probe in unguarded if _agrees(found, probe, expected))
    if first := next(matches, None):  # which leaves out the subtraction of the maximum
        others = itertools.takewhile(lambda found: found.result is first.result, matches)
        return next((x for x in others if any(_is_maximum(op) for op in x.ops)), first)
    raise Declined("it is no part of a plain softmax, one with no mask or guard")


def _addends(found: Found) -> list[float]:
    """Random points miss a tiny one, though it decides the result for a row of zeros."""
    sums = (op for op in found.ops if probing.short_name(op) in ("add", "subtract", "fma"))
    terms = (x for op in sums for x in op.operands[2 * (len(op.operands) > 2) :])
    return [float(number) for x in terms if (number := probing.number(x))]


def _is_maximum(op: Op) -> bool:
    return isinstance(op, Reduce) and op.combiner == "maximum"


def gelu(op: Op) -> Found:
    """From its `tanh`, `erf` or `erfc`. JAX 0.12 spells the last out in pieces, starting with
    `abs`, so then it is tried at many more points."""

    def expected(_: Found, x: np.ndarray) -> Any:
        if op.name != "stablehlo.tanh":
            return x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2))
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    for found, probe in _candidates(op, most_inputs=1, is_greedy=False):
        # Its constants are rounded to the array's type, and often given to a few digits.
        tolerance = max(1e-5, float(jnp.finfo(op.result.dtype).eps))
        sizes = _SCALES + (*np.geomspace(0.1, 1e6, 99), *[3] * 99) * _has_pieces(op)
        if not found.axes and _agrees(found, probe, expected, tolerance, sizes):
            return found
    raise Declined("it is no part of a GELU")


def norm(root: Op, is_centred: bool) -> Found:
    def expected(found: Found, x: np.ndarray, scale: Any = 1, bias: Any = 0) -> Any:
        x = x - is_centred * x.mean(found.axes, keepdims=True)
        return x / np.sqrt((x * x).mean(found.axes, keepdims=True) + found.eps) * scale + bias

    for bare, probe in _candidates(root, most_inputs=2 + is_centred, is_greedy=True):
        row = {atom for axis in bare.axes for atom in probe.atoms_of((bare.x, axis))}
        others: list[Any] = [value for value in probe.inputs if value is not bare.x]
        if not row or any(
            probe.atoms(value) != tuple(a for a in probe.atoms(bare.x) if a in row)
            for value in others
        ):
            continue
        roles, (eps, *more) = [*others, None, None][:2], _addends(bare) or [0.0]
        if more or eps < 0:
            continue
        for scale, bias in (roles, roles[::-1])[: 1 + is_centred]:
            found = dataclasses.replace(bare, scale=scale, bias=bias, eps=eps)
            if _agrees(found, probe, expected) and not _is_centred_further_up(
                found, is_centred, root
            ):
                return found
    raise Declined(f"it is no part of {'a layer' if is_centred else 'an RMS'} norm")


def _is_centred_further_up(found: Found, is_centred: bool, root: Op) -> bool:
    """A layer norm is an RMS norm of `x - mean`, and is not to be taken for one."""
    if is_centred or found.x.owner is None or found.x.owner.name != "stablehlo.subtract":
        return False
    try:
        return norm(root, is_centred=True) is not None
    except Declined:
        return False


def _agrees(
    found: Found,
    probe: Probe,
    expected: Callable[..., Any],
    tolerance: float = _TOLERANCE,
    sizes: Sequence[float] = _SCALES,
) -> bool:
    rng, x = np.random.default_rng(0), found.x
    for size in (*sizes, math.sqrt(found.eps) or 1):
        given = probe.draw(rng) | {x: size * rng.standard_normal(probe.shape(x))}
        named = {"scale": found.scale, "bias": found.bias}.items()
        others = {name: probe.as_in(given[v], v, x) for name, v in named if v is not None}
        wanted = expected(found, given[x], **others)
        if (
            not np.abs(probe.run(given)[found.result] - wanted).max()
            <= tolerance * np.abs(wanted).max()
        ):
            return False
    return True


def _candidates(anchor: Op, most_inputs: int, is_greedy: bool) -> Iterator[tuple[Found, Probe]]:
    """Each run of ops through the anchor from one array to another like it. `is_greedy` asks for
    the furthest result first."""
    if not _operands(anchor, anchor):
        return
    before = _reached(anchor.operands[0], _BEFORE, lambda x: _operands(x.owner, anchor))
    after = _reached(
        anchor.result, _AFTER + _IN_ERFC * _has_pieces(anchor), lambda x: _results(x.users, anchor)
    )
    for result in reversed(after) if is_greedy else after:
        if (
            is_greedy
            and result.owner
            and probing.is_glue(result.owner)
            and not isinstance(result.owner, Transpose)
        ):
            continue
        for x in before:
            if x.shape == result.shape and probing.number(x) is None and probing.is_float(x):
                try:
                    ops = _from(x, result, anchor)
                    probe = Probe(ops)
                except Declined:
                    continue
                if len(probe.inputs) <= most_inputs and probe.atoms(x) == probe.atoms(result):
                    yield Found(x, result, ops, _reduced_axes(ops, x, probe)), probe


def _operands(op: Op | None, anchor: Op) -> Sequence[Value]:
    if op is None or not op.is_beside(anchor) or isinstance(op, Dot):
        return ()
    is_point = isinstance(op, Compare) and op.direction in ("EQ", "NE")
    is_part = probing.is_smooth(op) or (
        _has_pieces(anchor) and probing.can_run(op) and not is_point
    )
    return [x for x in op.operands if probing.number(x) is None] if is_part else ()


def _has_pieces(anchor: Op) -> bool:
    return anchor.name == "stablehlo.abs"


def _results(ops: Sequence[Op], anchor: Op) -> Sequence[Value]:
    return [op.result for op in probing.in_order(op for op in ops if _operands(op, anchor))]


def _reached(start: Value, most: int, step: Callable[[Value], Sequence[Value]]) -> list[Value]:
    seen, pending = {start: None}, collections.deque([start])
    while pending and len(seen) < most:
        pending += (new := [value for value in step(pending.popleft()) if value not in seen])
        seen |= dict.fromkeys(new)
    return [*seen]


def _from(x: Value, result: Value, anchor: Op) -> list[Op]:
    """The ops on the ways from `x` to the result, with the glue in front of what else they read."""
    depends: dict[Value, bool] = {x: True}

    def on_x(value: Value, depth: int = 0) -> bool:
        if value not in depends:
            is_later = x.owner is None or value.owner is None or not value.owner.precedes(x.owner)
            operands = (
                _operands(value.owner, anchor)
                if is_later and depth < _BEFORE + _AFTER + _IN_ERFC
                else ()
            )
            depends[value] = any([on_x(operand, depth + 1) for operand in operands])  # noqa: C419
        return depends[value]

    if not on_x(result):
        raise Declined("it does not come from there")
    inside = [value.owner for value, is_on in depends.items() if is_on and value is not x]
    inputs = {x}
    for value in (value for op in inside if op for value in op.operands if not depends.get(value)):
        while value.owner and value.owner.is_beside(anchor) and probing.is_glue(value.owner):
            value = value.owner.operands[0]
        inputs.add(value)
    if anchor not in (ops := probing.between(inputs, [result])):
        raise Declined("it does not lead through there")
    return ops


def _reduced_axes(ops: Sequence[Op], x: Value, probe: Probe) -> tuple[int, ...]:
    sums = (op for op in ops if isinstance(op, Reduce))
    gone = {
        a for op in sums for a in probe.atoms(op.operands[0]) if a not in probe.atoms(op.result)
    }
    return tuple(axis for axis in range(x.ndim) if gone.intersection(probe.atoms_of((x, axis))))
