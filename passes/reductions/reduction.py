"""A `stablehlo.reduce` that the rules understand, and the JAX that spells its parts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value

from . import xla_cpu

_HALF = (jnp.dtype("float16"), jnp.dtype("bfloat16"))
_FLOATS = frozenset((*_HALF, np.dtype("float32"), np.dtype("float64")))
_FUNCTIONS: dict[str, Callable[[Any, Any], jax.Array]] = {
    "add": lax.add,
    "multiply": lax.mul,
    "maximum": lax.max,
    "minimum": lax.min,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
    "xor": lax.bitwise_xor,
}
_LOGICAL = ("and", "or", "xor")


@dataclasses.dataclass(frozen=True)
class Combiner:
    """An associative and commutative operation on one dtype."""

    name: str
    dtype: np.dtype

    @property
    def is_float(self) -> bool:
        return self.dtype in _FLOATS

    @property
    def rounds(self) -> bool:
        """Whether the order of the terms can change the result."""
        return self.is_float and self.name == "add"

    @property
    def is_selection(self) -> bool:
        """Whether it is a float min or max."""
        return self.is_float and not self.rounds

    @property
    def identity(self) -> Any:
        if self.name in ("maximum", "minimum"):
            limits = None if self.is_float else np.iinfo(self.dtype)
            lowest, highest = (limits.min, limits.max) if limits else (-np.inf, np.inf)
            return lowest if self.name == "maximum" else highest
        if self.name == "and":
            return (~np.zeros((), self.dtype)).item()
        return 1 if self.name == "multiply" else 0

    def widen(self, x: jax.Array) -> jax.Array:
        """Partial results in 16 bits would round where the original did not."""
        return x.astype(np.float32) if self.dtype in _HALF else x

    def combine(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return _FUNCTIONS[self.name](a, b)

    def reduce(self, x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
        """Leaves XLA free to hand the reduction to YNNPACK, except for a float min or max: on
        JAX 0.10 and 0.11 that drops NaNs, and an exported module may run there."""
        if self.is_selection:
            return self.reduce_in_loop(x, axes)
        return lax.reduce(x, np.array(self.identity, x.dtype), _FUNCTIONS[self.name], axes)

    def finish(self, x: jax.Array, axes: tuple[int, ...], original_size: int) -> jax.Array:
        """Reduces partial results. Too few for YNNPACK, they would be added in long chains, with
        up to 30 ulp of error where the original had one. So they are added in float64."""
        if not (self.rounds and x.size < xla_cpu.MIN_LIBRARY_SIZE <= original_size):
            return self.reduce(x, axes)
        rows = lax.collapse(jnp.moveaxis(x, axes, range(len(axes))), 0, len(axes))
        depth = min(len(rows), xla_cpu.MAX_FUSED_AXIS)
        rows = jnp.pad(rows, [(0, -len(rows) % depth)] + [(0, 0)] * (rows.ndim - 1))
        with jax.enable_x64(True):
            blocks = rows.reshape(depth, -1, *rows.shape[1:]).astype(np.float64)
            return self.reduce(self.reduce_in_loop(blocks, (0,)), (0,)).astype(x.dtype)

    def reduce_in_loop(self, x: jax.Array, axes: tuple[int, ...], ballast: int = 0) -> jax.Array:
        """Keeps YNNPACK off the reduction, so that XLA compiles one loop with its producer.

        `ballast` is a number of further free ops, for XLA's cost model to count.
        """
        if not self.is_float:
            return self.reduce(x, axes)

        def step(a: jax.Array, b: jax.Array) -> jax.Array:
            result = self.combine(a, b)
            for _ in range(1 + ballast):
                result = opaque(result)
            return result

        return lax.reduce(x, np.array(self.identity, x.dtype), step, axes)


def opaque(x: jax.Array) -> jax.Array:
    """Rounds a float to its own precision: a free identity that XLA's passes do not see through."""
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant)


@dataclasses.dataclass(frozen=True)
class Reduction:
    op: Op
    operand: Value
    axes: tuple[int, ...]
    combiner: Combiner

    @property
    def is_full(self) -> bool:
        return self.op.result.size == 1

    def require_numerics(self, rw: Rewriter) -> None:
        """Even a float min or max needs `rounding`: its producer may move between YNNPACK and
        XLA's own code, whose `exp` and the like differ in the last bit."""
        if self.combiner.is_float:
            rw.require_numerics("rounding", "it regroups floating-point work")


def match(op: Op, rw: Rewriter) -> Reduction:
    """Declines unless the op may be regrouped in any way."""
    if len(op.results) != 1:
        rw.decline("it reduces several arrays together, as argmax does")
    operand, init = op.operands
    if operand.size == 0:
        rw.decline("its operand is empty")

    *body, terminator = op.blocks[0]
    name = body[0].name.removeprefix("stablehlo.") if len(body) == 1 else None
    if (
        name not in _FUNCTIONS
        or set(body[0].operands) != set(op.arguments)
        or terminator.operands != body[0].results
    ):
        rw.decline("its reducer is not a plain sum, product, min, max, and, or or xor")

    dtype = operand.dtype
    combiner = Combiner(name, dtype)
    is_supported = combiner.is_float or dtype.kind in ("iub" if name in _LOGICAL else "iu")
    if not is_supported or op.result.dtype != dtype:
        rw.decline(f"a reduction by {name} of {dtype} is not supported")
    if combiner.is_float and name == "multiply":
        rw.decline("regrouping a long product of floats can more than double its error")
    # Any other initial value would enter each partial result once more.
    if init.constant is None or np.array(init.constant).astype(dtype) != combiner.identity:
        rw.decline(f"its initial value is not the identity of {name}")
    rw.require_unsharded(op)
    return Reduction(op, operand, tuple(sorted(op.attr("dimensions"))), combiner)
