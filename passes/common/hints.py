"""Identities that steer XLA:CPU. Each returns its argument, bit for bit."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Target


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
    zeros = lax.optimization_barrier(np.full(2 + salt % 16, -0.0, x.dtype))
    return x + lax.reduce(zeros, np.array(-np.inf, x.dtype), lax.max, (0,))


def from_plus_zero(total: jax.Array) -> jax.Array:
    """The exception: turns -0 into +0, as a sum that starts from its initial value does."""
    return total + lax.optimization_barrier(jnp.zeros((), total.dtype))
