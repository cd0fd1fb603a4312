"""Exports two matrix products as cuTile launches on two streams. It needs no GPU."""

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
print(len(hlopass.export(two_heads, **settings)(x, x, x).serialize()), "bytes")
