"""Attention, the norms and GELU, as libraries and people spell them."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp

from support import normal
from support.frameworks import load_nnx

B, T, S, H, D = 2, 150, 200, 4, 24


def arrays(dtype="bfloat16", heads=H, t=T, s=S):
    shapes = (B, t, H, D), (B, s, heads, D), (B, s, heads, D)
    return [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def einsums(change):
    def attention(q, k, v):
        scores = change(jnp.einsum("bthd,bshd->bhts", q, k) / D**0.5)
        return jnp.einsum("bhts,bshd->bthd", jax.nn.softmax(scores), v)

    return attention


def by_hand(q, k, v):
    q, k, v = (x.transpose(0, 2, 1, 3) for x in (q, k, v))
    scores = (k * 0.25) @ q.swapaxes(-1, -2)  # keys first
    weights = jnp.exp(scores - scores.max(-2, keepdims=True))
    return ((weights / weights.sum(-2, keepdims=True)).swapaxes(-1, -2) @ v).transpose(0, 2, 1, 3)


def equinox(q, k, v):
    def one(q, k, v):
        mask = jnp.tril(jnp.ones((len(q), len(k)), bool))
        return eqx.nn._attention.dot_product_attention(q, k, v, mask).astype(q.dtype)

    return jax.vmap(jax.vmap(one, 1, 1))(q, k, v)


def linen(q, k, v):
    mask = nn.make_attention_mask(jnp.arange(q.shape[1]), jnp.arange(k.shape[1]), jnp.greater_equal)
    return nn.dot_product_attention(q, k, v, mask=mask[None])


def offsets(x):
    return jnp.arange(x.shape[-2])[:, None] - jnp.arange(x.shape[-1])


def stock(**options):
    return lambda q, k, v: jax.nn.dot_product_attention(q, k, v, **options)


ATTENTIONS = {
    "plain": einsums(lambda x: x),
    "by hand": by_hand,
    "equinox": equinox,
    "linen": linen,
    "nnx": lambda q, k, v: load_nnx().dot_product_attention(q, k, v),
    "causal": stock(is_causal=True),
    "windowed": stock(local_window_size=(20, 3)),
    "lengths": lambda q, k, v: stock(key_value_seq_lengths=jnp.array([7, 0]))(q, k, v),
    "stored mask": stock(mask=normal(B, 1, T, S) > 0),
    "stored bias": stock(bias=normal(1, H, T, S), is_causal=True, scale=0.3),
    "alibi": einsums(
        lambda x: x - (jnp.arange(H)[:, None, None] / 9 * abs(offsets(x))).astype(x.dtype)
    ),
    "added mask": einsums(lambda x: x + jnp.where(offsets(x) >= 0, 0, -jnp.inf).astype(x.dtype)),
    "hidden rows": einsums(lambda x: jnp.where(offsets(x) < 9, -3e4, x)),
}


def with_gradient(function, count=3):
    def both(*args):
        y, pullback = jax.vjp(function, *args[:count])
        return y, *pullback(jnp.sin(y * 5))

    return both
