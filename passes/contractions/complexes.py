"""Products of complex matrices, for which XLA:CPU has no fast library."""

from typing import Any

import jax
from jax import lax

from hlopass import Op, Rewriter, Value, rule
from hlopass.analysis import costs
from hlopass.cpu.thresholds import Complexes
from hlopass.ops import Dot, find
from hlopass.transform.arrays import Labelled

from . import einsums
from .einsums import Labels


def _is_complex(op: Op) -> bool:
    return (
        all(value.dtype == op.result.dtype for value in op.operands) and op.result.dtype.kind == "c"
    )


@rule(Dot, only=_is_complex)
def multiply_as_real(op: Dot, rw: Rewriter) -> Value:
    """(a + b * i) @ (c + d * i) -> (a @ c - b @ d) + (a @ d + b @ c) * i"""
    rw.weigh(_objection, op, rw.target.platform)
    rw.require_unsharded(op)
    return rw.emit(
        _by_parts,
        *map(_real_source, op.operands),
        sides=op.indexing.letters[:2],
        shape=op.result.shape,
        precision=einsums.precision_of(op),
    )


def _real_source(value: Value) -> Value:
    found = find(value, "convert(x) or complex(x, 0)")
    is_part = (
        found and found.x.dtype.kind == "f" and found.x.dtype.itemsize * 2 == value.dtype.itemsize
    )
    return found.x if found and is_part else value


def _objection(op: Dot, platform: str | None) -> str | None:
    if platform != "cpu" or op.result.dtype != "complex64":
        return "it is known to pay only for complex64 on CPU"
    if min(op.sizes[1:]) < Complexes.min_side or costs.flops(op) < Complexes.min_flops:
        return "taking the operands apart would take longer than the product"
    return None


def _by_parts(
    x: jax.Array, y: jax.Array, sides: tuple[Labels, Labels], shape: tuple[int, ...], precision: str
) -> jax.Array:
    result = tuple(range(len(shape)))

    def product(a: Any, b: Any) -> jax.Array:
        """None is zeros, whose product still has a NaN for whatever is not finite."""
        if a is None or b is None:
            found = [
                Labelled(z * 0, own) for z, own in zip((a, b), sides, strict=True) if z is not None
            ]
            return (
                found[0].summed(result).to(result, shape) if found else lax.full(shape, 0, p.dtype)
            )
        left, right = map(Labelled, (a, b), sides)
        return einsums.product(left, right, result, precision, a.dtype).to(result, shape)

    (p, q), (r, s) = ((z.real, z.imag if z.dtype.kind == "c" else None) for z in (x, y))
    return lax.complex(product(p, r) - product(q, s), product(p, s) + product(q, r))
