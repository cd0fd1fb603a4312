"""The operation that a reduction, scan or window repeats, and the JAX that spells it."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Rewriter, Value
from hlopass.cpu import fusion, ynnpack
from hlopass.ops import Reducing
from hlopass.transform.hints import opaque

from ..common import arithmetic

HALF = (jnp.dtype("float16"), jnp.dtype("bfloat16"))
FLOATS = frozenset((*HALF, np.dtype("float32"), np.dtype("float64")))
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
_ON_BOOLEANS = {"maximum": "or", "minimum": "and", "multiply": "and"}


def with_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a replacement that may widen to float64, whatever the user's program allows itself."""

    @functools.wraps(function)
    def widened(*args: Any, **kwargs: Any) -> Any:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return widened


@dataclasses.dataclass(frozen=True)
class Combiner:
    """An associative and commutative operation on one dtype."""

    name: str
    dtype: np.dtype

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def rounds(self) -> bool:
        """Whether the order of the terms can change the result."""
        return self.is_float and self.name in ("add", "multiply")

    @property
    def is_sum(self) -> bool:
        """Whether it adds floats."""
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

    def start(self, like: jax.Array) -> np.ndarray:
        return np.array(self.identity, like.dtype)

    def widen(self, x: jax.Array, long_chain: bool = False) -> jax.Array:
        """Partial results in 16 bits would round where the original did not. A long chain of terms,
        and any new order of factors, is as accurate as the original only in float64."""
        if self.rounds and (long_chain or not self.is_sum):
            return x.astype(np.float64)
        return x.astype(np.float32) if x.dtype in HALF else x

    def combine(self, *terms: jax.Array) -> jax.Array:
        return functools.reduce(_FUNCTIONS[self.name], terms)

    def combine_pairwise(self, terms: Iterable[jax.Array]) -> jax.Array:
        return arithmetic.pairwise(self.combine, terms)

    def combine_opaquely(self, a: jax.Array, b: jax.Array, ballast: int = 0) -> jax.Array:
        """A reducer that YNNPACK does not take. XLA's cost model counts `ballast` more ops."""
        result = self.combine(a, b)
        for _ in range(1 + ballast if self.is_float else 0):
            result = opaque(result)
        return result

    def reduce_as_written(self, x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
        """Only for the very terms of the original, since it may go to YNNPACK as that did."""
        return lax.reduce(x, self.start(x), _FUNCTIONS[self.name], axes) if axes else x

    def reduce(self, x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
        """Leaves XLA free to hand the reduction to YNNPACK, except for a float min or max: on
        JAX 0.10 and 0.11 that drops NaNs, and an exported module may run there."""
        if self.is_selection:
            return self.reduce_in_loop(x, axes)
        return self.reduce_as_written(x, axes)

    def reduce_in_loop(self, x: jax.Array, axes: tuple[int, ...], ballast: int = 0) -> jax.Array:
        """Keeps YNNPACK off the reduction, so that XLA compiles one loop with its producer."""
        step = functools.partial(self.combine_opaquely, ballast=ballast)
        return lax.reduce(x, self.start(x), step, axes)

    def finish(self, x: jax.Array, axes: tuple[int, ...], original_size: int) -> jax.Array:
        """Reduces partial results. Too few for YNNPACK, they would be added in long chains, with
        up to 30 ulp of error where the original had one. So they are added in float64."""
        is_chained = x.size < ynnpack.MIN_SIZE <= original_size
        if not (self.is_sum and is_chained and axes):
            return self.reduce(x, axes)
        rows = lax.collapse(jnp.moveaxis(x, axes, range(len(axes))), 0, len(axes))
        depth = min(len(rows), fusion.MAX_FUSED_AXIS)
        rows = jnp.pad(rows, [(0, -len(rows) % depth)] + [(0, 0)] * (rows.ndim - 1))
        blocks = rows.reshape(depth, -1, *rows.shape[1:]).astype(np.float64)
        return self.reduce(self.reduce_in_loop(blocks, (0,)), (0,)).astype(x.dtype)


def of(op: Reducing, operand: Value, init: Value, rw: Rewriter) -> Combiner:
    """What the op's last region does. Declines unless the terms may be regrouped in any way."""
    if len(op.results) != 1:
        rw.decline("it reduces several arrays together")
    if operand.size == 0 or op.result.size == 0:
        rw.decline("its operand is empty" if operand.size == 0 else "its result is empty")
    name, dtype = op.combiner or "", operand.dtype
    if name not in _FUNCTIONS:
        rw.decline("its reducer is not a plain sum, product, min, max, and, or or xor")

    combiner = Combiner(_ON_BOOLEANS.get(name, name) if dtype.kind == "b" else name, dtype)
    is_logical = combiner.name in _LOGICAL
    is_supported = combiner.is_float or dtype.kind in ("iub" if is_logical else "iu")
    if not is_supported or op.result.dtype != dtype:
        rw.decline(f"a reduction by {name} of {dtype} is not supported")
    # Any other initial value would enter each partial result once more.
    if init.constant is None or np.array(init.constant).astype(dtype) != combiner.identity:
        rw.decline(f"its initial value is not the identity of {name}")
    if name == "multiply" and dtype == np.float64:
        rw.require_numerics("fast", "regrouping a float64 product can more than double its error")
    rw.require_unsharded(op)
    return combiner
