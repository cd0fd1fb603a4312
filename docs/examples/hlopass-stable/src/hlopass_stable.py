"""A pass that lives in a package of its own."""

import jax.numpy as jnp

import hlopass

use_log1p = hlopass.replace(lambda x: jnp.log(1 + x), jnp.log1p)
use_expm1 = hlopass.replace(lambda x: jnp.exp(x) - 1, jnp.expm1)


class KeepDigits(hlopass.Pass):
    """Use log1p and expm1, which keep the digits of a small argument"""

    rules = (use_log1p, use_expm1)
