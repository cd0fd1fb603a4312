"""Small JAX functions for replacements."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp


def pairwise(combine: Callable[[Any, Any], jax.Array], terms: Iterable[jax.Array]) -> jax.Array:
    """As a balanced tree, whose error grows with the logarithm of the number of terms."""
    level = list(terms)
    while len(level) > 1:
        level = [*map(combine, level[::2], level[1::2]), *level[len(level) // 2 * 2 :]]
    return level[0]


def two_sum(
    total: jax.Array, term: jax.Array, hide: Callable[[jax.Array], jax.Array] = lambda x: x
) -> tuple[jax.Array, jax.Array]:
    """A sum and its rounding error, after Knuth. `hide` keeps XLA from cancelling the steps."""
    new = hide(total + term)
    taken = hide(new - total)
    return new, (total - hide(new - taken)) + (term - taken)


def corrected(total: jax.Array, error: jax.Array) -> jax.Array:
    """Once a total is not finite, its error means nothing."""
    return jnp.where(jnp.isfinite(total) & jnp.isfinite(error), total + error, total)
