"""The benchmark's programs, each written as a user would write it.

Those that are not controls were chosen because XLA:CPU is weak on them.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Maker = Callable[[np.random.Generator], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]
    makers: tuple[Maker, ...]
    goal: float | None  # the speed-up that it must reach
    is_control: bool

    def arguments(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [make(rng) for make in self.makers]


WORKLOADS: dict[str, Workload] = {}


def workload(*makers: Maker, goal: float | None = None, control: bool = False) -> Any:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        WORKLOADS[function.__name__] = Workload(function, makers, goal, control)
        return function

    return register


def normal(*shape: int, scale: float = 1.0) -> Maker:
    return lambda rng: rng.standard_normal(shape, dtype=np.float32) * np.float32(scale)


def uniform(*shape: int) -> Maker:
    return lambda rng: rng.random(shape, dtype=np.float32)


def labels(count: int, classes: int) -> Maker:
    return lambda rng: rng.integers(0, classes, count, dtype=np.int32)


def with_gaps(*shape: int) -> Maker:
    return lambda rng: np.where(rng.random(shape) < 0.05, np.nan, normal(*shape)(rng))


@workload(normal(2000, 3), normal(2000, 3), goal=10)
def chamfer(p: Array, q: Array) -> Array:
    return ((p[:, None] - q[None]) ** 2).sum(-1).min(1).mean()


@workload(normal(2048, 3, scale=3.0), goal=10)
def lennard_jones(p: Array) -> Array:
    r2 = ((p[:, None] - p[None]) ** 2).sum(-1)
    near = (r2 > 0.8) & (r2 < 6.25)
    s6 = 1 / jnp.where(near, r2, 1) ** 3
    return jnp.where(near, s6 * s6 - s6, 0).sum()


@workload(normal(2000, 3))
def nbody(p: Array) -> Array:
    d = p[None] - p[:, None]
    inv_r = lax.rsqrt((d * d).sum(-1, keepdims=True) + 1e-2)
    return (d * inv_r**3).sum(1)


@workload(normal(4_000_000), goal=2.5)
def count_above(x: Array) -> Array:
    return (x > 0.5).sum()


@workload(labels(250_000, 100))
def label_histogram(y: Array) -> Array:
    return (y[:, None] == jnp.arange(100)).sum(0)


@workload(normal(4_000_000), normal(4_000_000))
def huber_loss(pred: Array, target: Array) -> Array:
    d = jnp.abs(pred - target)
    return jnp.where(d < 1, 0.5 * d * d, d - 0.5).mean()


@workload(normal(1_000_003), uniform(1_000_003))
def bce_prime_length(logits: Array, target: Array) -> Array:
    return (jax.nn.softplus(logits) - logits * target).mean()


@workload(with_gaps(1000, 4000))
def nanmean_columns(x: Array) -> Array:
    return jnp.nanmean(x, axis=0)


@workload(normal(33), control=True)
def sum_cos_33(x: Array) -> Array:
    return jnp.cos(x).sum()


@workload(normal(3001), control=True)
def sum_cos_3001(x: Array) -> Array:
    return jnp.cos(x).sum()


@workload(normal(4_000_000), control=True)
def sum_cos(x: Array) -> Array:
    return jnp.cos(x).sum()


@workload(normal(4000), normal(4000), control=True)
def gaussian_kde(x: Array, data: Array) -> Array:
    return jnp.exp(-0.5 * (x[:, None] - data[None]) ** 2).mean(1)


@workload(normal(1000, 4000), control=True)
def softmax(x: Array) -> Array:
    return jax.nn.softmax(x)


@workload(normal(1000, 4000), control=True)
def layer_norm(x: Array) -> Array:
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


# Steps that are repeated to make large modules, for timing the pipeline itself.


def layer(x: Array, w: Array) -> Array:
    """A call and two reductions, none worth rewriting."""
    y = x @ w
    y = jnp.where(y > 0, y, 0.1 * y)
    y -= y.mean(-1, keepdims=True)
    return y * lax.rsqrt((y * y).mean(-1, keepdims=True) + 1e-5)


def rewritten_layer(x: Array, w: Array) -> Array:
    """The same, and a reduction that is rewritten."""
    y = layer(x, w)
    return y * (jnp.where(y > 1, y, 0).sum() * 1e-6)


def block(x: Array, w: Array) -> Array:
    """Eight layers, one of them rewritten."""
    for _ in range(7):
        x = layer(x, w)
    return rewritten_layer(x, w)
