"""Some entries of a product, and of the elementwise work on it."""

import math
from collections.abc import Container, Sequence
from typing import Any

import jax
import numpy as np

from hlopass import Op, Rewriter, Value
from hlopass.ir import kinds
from hlopass.ops import Dot, is_move
from hlopass.transform import hints
from hlopass.transform.arrays import Labelled, wide
from hlopass.transform.picking import Picker, Picks

from . import einsums
from .einsums import Labels

_MAX_OPS = 32
# XLA:CPU sums a product with a vector in one chain, and one of matrices in blocks. The chain had
# 5-14 times the error at 2,048 terms, and 200 times at a million. A reduction is no cure:
# with AVX2, YNNPACK's had up to 45 ulp.
_MAX_CHAIN = 512


def path(value: Value, readers: Container[Op]) -> list[Op]:
    """The ops on the way to a product that nothing else needs, ending with it; or none."""
    seen, pending, found = list[Op](), [value], dict[Op, None]()
    inside = {*readers}  # type: ignore[misc]
    while pending and len(seen) < _MAX_OPS:
        op = (value := pending.pop(0)).owner
        if op is None or op in seen or not value.is_read_only_by(inside) or not value.is_static:
            continue
        is_passed = op.name in kinds.ELEMENTWISE or _only_moves(op)
        if (is_passed or isinstance(op, Dot)) and all(op.is_beside(user) for user in value.users):
            inside |= {op} if is_passed else set()  # a product needs whole rows of what it reads
            seen.append(op)
            pending += [operand for operand in op.operands if operand.ndim] * is_passed
    for op in reversed(seen):  # so that each comes after what it reads
        if isinstance(op, Dot) or any(operand.owner in found for operand in op.operands):
            found[op] = None
    return list(found)[::-1]


def _only_moves(op: Op) -> bool:
    is_static = all(value.is_static for value in op.operands)
    return is_static and is_move(op) and op.result.size == op.operands[0].size


class ProductPicker(Picker):
    def __init__(self, rw: Rewriter, ops: Container[Op], picks: Picks) -> None:
        super().__init__(rw, ops, picks)
        self._rw = rw

    def rebuild(
        self, op: Op, parts: Sequence[Value], labels: Sequence[Labels], shape: tuple[int, ...]
    ) -> Value:
        if not isinstance(op, Dot):
            return super().rebuild(op, parts, labels, shape)
        return self._rw.emit(
            _product,
            *parts,
            sides=tuple(labels[:2]),
            labels=labels[2],
            shape=shape,
            precision=einsums.precision_of(op),
            dtype=op.result.dtype,
            keeps_signs=not self._rw.allows("rounding"),
            total=_total_dtype(op.result.dtype, self._rw.target.platform),
        )


def _total_dtype(dtype: np.dtype, platform: str | None) -> np.dtype:
    """For the sum of a long product's blocks. Not every platform has 64-bit floats."""
    is_widened = platform == "cpu" and dtype in (np.float32, np.complex64)
    return np.promote_types(dtype, np.float64) if is_widened else wide(dtype)


def _product(
    a: jax.Array,
    b: jax.Array,
    sides: tuple[Labels, Labels],
    labels: Labels,
    shape: tuple[int, ...],
    precision: str,
    dtype: Any,
    keeps_signs: bool,
    total: np.dtype,
) -> jax.Array:
    operands = Labelled(a, sides[0]), Labelled(b, sides[1])
    shared = {x: n for x, n in zip(sides[0], a.shape, strict=True) if x in sides[1]}
    terms = math.prod(n for label, n in shared.items() if label not in labels)
    is_inexact = np.dtype(dtype).kind not in "iu"
    has_vector = math.prod(shared.values()) in (a.size, b.size)
    if is_inexact and has_vector and terms > _MAX_CHAIN:
        y = einsums.blocked_product(*operands, labels, precision, dtype, total).to(labels, shape)
    else:
        y = einsums.product(*operands, labels, precision, dtype).to(labels, shape)
    return hints.from_plus_zero(y) if keeps_signs and is_inexact and terms > 1 else y
