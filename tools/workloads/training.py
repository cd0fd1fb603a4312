"""A language model's AdamW step in bfloat16, for the GPU passes."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

HALF = jnp.bfloat16


class Block(nn.Module):
    heads: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Any, mask: Any) -> Any:
        attend = nn.MultiHeadDotProductAttention(self.heads, dtype=self.dtype)
        x += attend(nn.RMSNorm(dtype=self.dtype)(x), mask=mask)
        up = nn.Dense(4 * x.shape[-1], name="up", dtype=self.dtype)
        hidden = nn.gelu(up(nn.RMSNorm(dtype=self.dtype)(x)))
        return x + nn.Dense(x.shape[-1], name="down", dtype=self.dtype)(hidden), None


class LanguageModel(nn.Module):
    scanned: bool = False  # the layers under scan and remat, as large models have them
    width: int = 1024
    heads: int = 16
    layers: int = 4
    words: int = 32_000
    dtype: Any = HALF

    @nn.compact
    def __call__(self, tokens: Any) -> Any:
        x = nn.Embed(self.words, self.width, dtype=self.dtype)(tokens)
        mask = nn.make_causal_mask(tokens)
        if self.scanned:
            stack = nn.scan(
                nn.remat(Block), {"params": 0}, split_rngs={"params": True},
                in_axes=nn.broadcast, length=self.layers,
            )  # fmt: skip
            x, _ = stack(self.heads, self.dtype)(x, mask)
        else:
            for _ in range(self.layers):
                x, _ = Block(self.heads, self.dtype)(x, mask)
        return nn.Dense(self.words, name="logits", dtype=self.dtype)(
            nn.RMSNorm(dtype=self.dtype)(x)
        )

    @nn.nowrap
    def loss(self, params: Any, tokens: Any) -> Any:
        logits = self.apply(params, tokens)
        logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
        labels = jnp.roll(tokens, -1, 1)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def train_step(batch: int = 8, length: int = 1024, **sizes: Any) -> tuple[Any, Any]:
    """The step and the shapes of its arguments. Donate the first two."""
    model, optimiser = LanguageModel(**sizes), optax.adamw(1e-3)

    def step(params: Any, state: Any, tokens: Any) -> Any:
        value, gradient = jax.value_and_grad(model.loss)(params, tokens)
        updates, state = optimiser.update(gradient, state, params)
        return optax.apply_updates(params, updates), state, value

    tokens = jax.ShapeDtypeStruct((batch, length), jnp.int32)
    params = jax.eval_shape(model.init, jax.random.key(0), tokens)
    return step, (params, jax.eval_shape(optimiser.init, params), tokens)


def shardings(args: Any, mesh: Mesh, is_fully: bool) -> dict[str, Any]:
    """Options for `jit`, on a mesh of `data` and `model`. `is_fully` cuts weights along both."""

    def of(path: Any, _: Any) -> NamedSharding:
        name, other = jax.tree_util.keystr(path), "data" if is_fully else None
        axes: tuple[str | None, ...] = (
            ("model", None, other) if "'out'" in name else (other, "model")
        )
        axes = ("model", other) if "'down'" in name else axes
        spec = (None,) * ("Scan" in name) + axes if "kernel" in name else ()
        return NamedSharding(mesh, PartitionSpec(*spec))

    kept = jax.tree_util.tree_map_with_path(of, args[:2])
    tokens, loss = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["data"], []))
    return {"in_shardings": (*kept, tokens), "out_shardings": (*kept, loss)}
