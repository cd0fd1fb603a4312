"""Identities that steer XLA:CPU. Each returns its argument, bit for bit."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Op, Target, Value

_BARRIER = "stablehlo.optimization_barrier"


def opaque(x: jax.Array) -> jax.Array:
    """Rounds a float to its own precision. It is free, and XLA's passes do not see through it."""
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant)


def stored(x: jax.Array) -> jax.Array:
    """Has `x` computed once, into memory, by passing it through a loop that never runs.

    That copies nothing. A barrier alone will not do, since JAX 0.10 fuses across it.
    """
    start = lax.optimization_barrier(np.False_), x
    return lax.while_loop(
        _goes_on, lambda state: (False, lax.optimization_barrier(state[1])), start
    )[1]


def boundary(target: Target) -> Callable[[jax.Array], jax.Array]:
    """The hint that stops fusion and is quickest to compile."""
    return stored if target.jax_version < (0, 12) else lax.optimization_barrier


def _goes_on(state: tuple[jax.Array, jax.Array]) -> jax.Array:
    return state[0]


def rounded(x: jax.Array, salt: int) -> jax.Array:
    """Keeps a product from fusing into an add that follows, by adding a -0 that XLA cannot see.

    YNNPACK has a broadcast stored if two reductions share it, so each `salt` gives another zero.
    """
    if x.size == 1:  # with no broadcast between, the zero would be computed in sight
        return stored(x)
    zeros = lax.optimization_barrier(np.array([-0.0, -1 - salt], x.dtype))
    return x + lax.reduce(zeros, np.array(-np.inf, x.dtype), lax.max, (0,))


def from_plus_zero(total: jax.Array) -> jax.Array:
    """The exception: turns -0 into +0, as a sum that starts from its initial value does."""
    return total + lax.optimization_barrier(jnp.zeros((), total.dtype))


def source(value: Value) -> Value | None:
    """The argument of `stored` or `rounded`, if this is the result of either."""
    op = value.owner
    if op is not None and op.name == "stablehlo.while" and len(op.results) == 2:
        flag = op.operands[0].owner
        is_idle = flag is not None and flag.name == _BARRIER and flag.operands[0].constant is False
        return op.operands[1] if is_idle and value is op.results[1] else None
    return op.operands[0] if op is not None and is_rounding(op) else None


def is_rounding(op: Op) -> bool:
    """Whether it is the add that `rounded` ends in."""
    for name in ("add", "broadcast_in_dim", "reduce"):
        if op.name != f"stablehlo.{name}" or (owner := op.operands[name == "add"].owner) is None:
            return False
        op = owner
    zeros = op.operands[0].owner if op.name == _BARRIER else None
    is_pair = (
        zeros is not None and zeros.name == "stablehlo.constant" and zeros.result.shape == (2,)
    )
    return zeros is not None and is_pair and _is_minus_zero(zeros.attr("value"))


def _is_minus_zero(pair: object) -> bool:
    """Whether that is the greater of the two."""
    return isinstance(pair, np.ndarray) and bool(pair[1] < pair[0] == 0 and np.signbit(pair[0]))
