"""Cumulative sums and the like, which XLA computes as trees of windows."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Rewriter, Target, Value, rule
from hlopass.cpu import threads
from hlopass.cpu.thresholds import Scanning
from hlopass.ops import Window
from hlopass.transform import hints

from ..common import arithmetic
from . import combiners
from .combiners import Combiner, with_float64


@rule(Window, numerics="exact", only=lambda op: op.scan)
def scan_in_order(op: Window, rw: Rewriter) -> Value:
    """cumsum(x) -> a loop that carries the running total

    `rounding` for a sum or a product
    """
    operand = op.operands[0]
    combiner = combiners.of(op, operand, op.operands[-1], rw)
    axis, reverse = op.scan or (0, False)
    rw.weigh(_objection, operand, axis, rw.target)
    if combiner.rounds:
        rw.require_numerics("rounding", "it regroups floating-point work")
    rw.note(f"runs once along an axis of {operand.shape[axis]}, carrying the total")
    return rw.emit(_scanned, operand, combiner=combiner, axis=axis, reverse=reverse)


@with_float64
def _scanned(x: jax.Array, combiner: Combiner, axis: int, reverse: bool) -> jax.Array:
    """One flat loop over groups of rows and their steps, since XLA compiles only the innermost of
    nested loops as a whole. The last group overlaps the one before."""
    if jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4:
        # Before JAX 0.12, each update of a bfloat16 array converts all of it.
        return _scanned(x.astype(np.float32), combiner, axis, reverse).astype(x.dtype)
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    last = (inner,) * (inner > 1)  # XLA does not vectorize the readers of a unit axis
    rows = x.reshape(outer, length, *last)
    lanes = min(outer, max(1, Scanning.lanes // inner))
    groups, zero = -(-outer // lanes), np.int32(0)
    empty = combiner.widen(jnp.full((lanes, 1, *last), combiner.identity, x.dtype), long_chain=True)
    # A float64 sum has no wider type, so it carries its rounding errors beside it.
    is_compensated = combiner.is_sum and x.dtype == np.float64
    fresh = (empty,) * (1 + is_compensated)

    def step(state: tuple, _: None) -> tuple[tuple, None]:
        row, done, carry, out = state
        at = [row if groups > 1 else zero, length - 1 - done if reverse else done, zero][
            : rows.ndim
        ]
        term = lax.dynamic_slice(rows, at, empty.shape, allow_negative_indices=False)
        if groups > 1:
            carry = tuple(jnp.where(done == 0, empty, part) for part in carry)
        if is_compensated:
            carry, total = _compensated_sum(carry[0], carry[1], term)
        else:
            total = combiner.combine(carry[0], term.astype(empty.dtype))
            carry = (total,)
        out = lax.dynamic_update_slice(out, total.astype(x.dtype), at, allow_negative_indices=False)
        done += 1
        if groups > 1:
            row, done = (
                jnp.where(done == length, row + lanes, row),
                jnp.where(done == length, 0, done),
            )
        return (row, done, carry, out), None

    start = zero, zero, fresh, jnp.zeros_like(rows)
    return lax.scan(step, start, length=groups * length)[0][-1].reshape(x.shape)


def _compensated_sum(
    total: jax.Array, error: jax.Array, term: jax.Array
) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
    new, lost = arithmetic.two_sum(total, term, hints.opaque)
    return (new, error + lost), arithmetic.corrected(new, error + lost)


def _objection(operand: Value, axis: int, target: Target) -> str | None:
    if operand.shape[axis] < Scanning.min_length or operand.size < Scanning.min_size:
        size, length = Scanning.min_size, Scanning.min_length
        return f"a loop pays only from {size} elements, on an axis of {length} or more"
    is_shared = operand.size >= threads.MIN_SHARED_SIZE
    return threads.objection(Scanning.gain, target.cores) if is_shared else None
