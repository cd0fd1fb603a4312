"""Models with independent branches, each too small to fill a GPU.

Each function gives a program and the shapes of its arguments.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax, nn

Model = tuple[Callable[..., Any], list[Any]]


def _array(*shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def towers(count: int = 4, depth: int = 4, batch: int = 128, width: int = 512) -> Model:
    """Residual MLPs on inputs of their own, as in a recommender."""

    def model(xs: list[Any], weights: list[list[Any]]) -> Any:
        ends = []
        for x, layers in zip(xs, weights, strict=True):
            for w, b in layers:
                x = x + nn.gelu(x @ w + b)
            ends.append(x)
        return jnp.concatenate(ends, axis=1)

    layer = _array(width, width), _array(width)
    return model, [[_array(batch, width)] * count, [[layer] * depth] * count]


def inception(batch: int = 4, side: int = 28, channels: int = 192) -> Model:
    """A block of GoogLeNet: 1x1, 3x3 and 5x5 convolutions and a pooling, side by side."""

    def convolve(x: Any, kernel: Any) -> Any:
        numbers = "NHWC", "HWIO", "NHWC"
        return nn.relu(lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers))

    def model(x: Any, kernels: list[Any]) -> Any:
        a, b1, b2, c1, c2, d = kernels
        pooled = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 1, 1, 1), "SAME")
        ends = convolve(x, a), convolve(convolve(x, b1), b2), convolve(convolve(x, c1), c2)
        return jnp.concatenate([*ends, convolve(pooled, d)], axis=-1)

    sizes = [(1, channels, 64), (1, channels, 96), (3, 96, 128), (1, channels, 16), (5, 16, 32)]
    kernels = [_array(k, k, i, o) for k, i, o in [*sizes, (1, channels, 32)]]
    return model, [_array(batch, side, side, channels), kernels]


def experts(count: int = 8, tokens: int = 256, width: int = 512, hidden: int = 1024) -> Model:
    """A mixture in which each expert picks its tokens."""

    def model(x: Any, router: Any, weights: list[Any]) -> Any:
        gates, picks = lax.top_k(nn.softmax(x @ router).T, 2 * tokens // count)
        ends = [
            nn.gelu(x[picks[index]] @ up) @ down * gates[index][:, None]
            for index, (up, down) in enumerate(weights)
        ]
        return x.at[picks.ravel()].add(jnp.concatenate(ends))

    expert = _array(width, hidden), _array(hidden, width)
    return model, [_array(tokens, width), _array(width, count), [expert] * count]


MODELS: dict[str, Callable[[], Model]] = {
    "towers": towers,
    "inception": inception,
    "experts": experts,
}
