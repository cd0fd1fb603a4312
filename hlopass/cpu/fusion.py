"""Which ops XLA copies into each of their consumers, and which of those can round apart there."""

from ..ir.handles import Op, Value
from ..ir.kinds import BROADCAST, ELEMENTWISE, TRANSCENDENTAL, named
from ..ops import Convolution, CustomCall, Dot, Elementwise, Reduce, Reducing, Rounded, Stored

# XLA reduces an axis up to this long in one loop with its producer. For a longer one it stores
# the producer and reduces windows of it.
MAX_FUSED_AXIS = 32
# Of its fast convolutions.
MAX_CONVOLUTION_RANK = 3
# It does not compute these twice.
EXPENSIVE = TRANSCENDENTAL | named("stablehlo", "divide remainder rsqrt sqrt")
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
EXACT = Rounded.names | named(
    "stablehlo",
    "abs bitcast_convert ceil clamp compare complex floor imag is_finite maximum minimum negate "
    "real round_nearest_afz round_nearest_even select sign",
)


def is_wide(value: Value) -> bool:
    """Whether it has floats of 32 bits or more."""
    return value.has_dtype and value.dtype.kind == "f" and value.dtype.itemsize >= 4


def rounds_loosely(value: Value) -> bool:
    """Whether copies agree only if stored: XLA skips roundings to narrow floats as it sees fit, and
    fuses the parts of complex products."""
    return value.is_inexact and not is_wide(value)


def is_constant(value: Value) -> bool:
    """Whether XLA sees a constant in it."""
    op = value.owner
    while op is not None and op.name in (BROADCAST, "stablehlo.reshape", "stablehlo.convert"):
        op = op.operands[0].owner
    return op is not None and op.name == "stablehlo.constant"


def has_constant(op: Op) -> bool:
    """Among its operands."""
    return any(map(is_constant, op.operands))


def may_select(op: Op) -> bool:
    """Whether its results may be elements of its operands, as those of a sort or a gather are."""
    if isinstance(op, Reduce):
        return all(inner.name != "stablehlo.add" for inner in op.blocks[0])
    return not isinstance(op, Dot | Convolution | Stored)


def may_round(op: Op) -> bool:
    """Whether other code for it could give other bits."""
    if isinstance(op, Reducing):
        return op.rounds and any(value.is_inexact for value in op.results)
    if op.name == "stablehlo.abs":
        return op.operands[0].dtype.kind == "c"
    if op.name == "stablehlo.convert":
        return rounds_loosely(op.result) and op.result.dtype.kind != "c"
    is_arithmetic = isinstance(op, Elementwise | Dot | CustomCall) and op.name not in EXACT
    return is_arithmetic and any(value.is_inexact for value in op.results[:1])
