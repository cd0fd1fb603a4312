"""Which ops XLA copies into each of their consumers, and which of those can round apart there."""

import jax.numpy as jnp

from hlopass import Op, Value
from hlopass.ir.kinds import BROADCAST, ELEMENTWISE, named

# These only pick and arrange elements.
MOVES = named(
    "stablehlo",
    "broadcast_in_dim concatenate dynamic_slice gather pad reshape reverse slice transpose",
)
FUSIBLE = ELEMENTWISE | MOVES | {"stablehlo.bitcast_convert"}
SUMS = named("stablehlo", "add subtract")
# XLA turns a division by a constant, and a small power, into multiplies.
PRODUCTS = named("stablehlo", "divide multiply power") | {"chlo.square"}
# On any back end and at any width, these give an exact result.
EXACT = named(
    "stablehlo",
    "abs bitcast_convert ceil clamp compare complex floor imag is_finite maximum minimum negate "
    "real round_nearest_afz round_nearest_even select sign",
)


def is_inexact(value: Value) -> bool:
    return value.is_static and value.has_dtype and jnp.issubdtype(value.dtype, jnp.inexact)


def is_wide(value: Value) -> bool:
    return value.has_dtype and value.dtype.kind == "f" and value.dtype.itemsize >= 4


def rounds_loosely(value: Value) -> bool:
    """Whether copies agree only if stored: XLA skips roundings to narrow floats as it sees fit, and
    fuses the parts of complex products."""
    return is_inexact(value) and not is_wide(value)


def is_constant(value: Value) -> bool:
    op = value.owner
    while op is not None and op.name in (BROADCAST, "stablehlo.reshape", "stablehlo.convert"):
        op = op.operands[0].owner
    return op is not None and op.name == "stablehlo.constant"


def has_constant(op: Op) -> bool:
    return any(map(is_constant, op.operands))
