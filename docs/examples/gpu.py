"""Makes two matrix products cuTile launches on two streams, and audits that. It needs no GPU."""

import jax
import jax.numpy as jnp

import hlopass


def two_heads(x, w, v):
    with hlopass.stream(1):
        left = x @ w
    with hlopass.stream(2):
        right = x @ v
    return left * right


x = jax.ShapeDtypeStruct((512, 512), jnp.bfloat16)
settings = {"pipeline": "outline-gemms,assign-streams", "target": "sm_90"}
print(hlopass.explain(two_heads, x, x, x, **settings))
print(hlopass.audit(two_heads, x, x, x, **settings))
