"""A script that knows nothing of hlopass. Give it to `hlopass-run`."""

import jax
import jax.numpy as jnp


@jax.jit
def best_three(scores):
    return jnp.argsort(-scores)[:3]


print(best_three(jnp.sin(jnp.arange(10_000.0))))
