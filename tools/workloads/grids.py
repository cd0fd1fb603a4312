"""Stencils, all-pairs formulas and gathers, and the best that plain JAX was found to do on some."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from .suite import Suite, integers, normal, rows, side, uniform

SUITE = Suite()
workload = SUITE.add


@workload(uniform(2, side(256), side(256)), goal=4)
def gray_scott(noise: Array) -> Any:
    def laplacian(z: Array) -> Array:
        return sum(jnp.roll(z, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * z

    def step(_: int, state: Any) -> Any:
        u, v = state
        reaction = u * v**2
        return (
            u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u),
            v + 0.08 * laplacian(v) + reaction - 0.095 * v,
        )

    return lax.fori_loop(0, 100, step, (1 - 0.5 * noise[0], 0.25 * noise[1]))


@workload(uniform(2, side(1500)), uniform(2, side(1500)), goal=4)
def great_circles(p: Array, q: Array) -> Array:
    (lat0, lon0), (lat1, lon1) = p[:, :, None], q[:, None]
    across = jnp.cos(lat0) * jnp.cos(lat1) * jnp.sin((lon1 - lon0) / 2) ** 2
    h = jnp.sin((lat1 - lat0) / 2) ** 2 + across
    return 2 * jnp.arctan2(jnp.sqrt(h), jnp.sqrt(1 - h))


def _fluxes(depths: Any, flows: Any) -> Any:
    (h0, h1), (m0, m1) = depths, flows
    return (m0 + m1) / 2 - (h1 - h0), (m0**2 / h0 + m1**2 / h1 + h0**2 + h1**2) / 2 - (m1 - m0)


def _stencil_by_hand(depth: Array, flow: Array) -> Any:
    """The inputs are padded once by the total reach, and each roll becomes a slice."""

    def cut(q: Array, before: int, after: int) -> Array:
        return lax.slice_in_dim(q, before, q.shape[axis] - after, axis=axis)

    def faces(q: Array) -> Any:
        slope = (cut(q, 2, 0) - cut(q, 0, 2)) / 4
        return cut(cut(q, 1, 1) + slope, 0, 1), cut(cut(q, 1, 1) - slope, 1, 0)

    depth, flow = (jnp.pad(q, 2, "wrap") for q in (depth + 2, flow))
    for axis in (0, 1):  # noqa: B007
        mass, push = _fluxes(faces(depth), faces(flow))
        depth = cut(depth, 2, 2) - 0.01 * (cut(mass, 1, 0) - cut(mass, 0, 1))
        flow = cut(flow, 2, 2) - 0.01 * (cut(push, 1, 0) - cut(push, 0, 1))
    return depth, flow


@workload(
    uniform(side(512), side(512)),
    normal(side(512), side(512), spread=0.1),
    by_hand=_stencil_by_hand,
)
def rolled_stencil(depth: Array, flow: Array) -> Any:
    def faces(q: Array, axis: int) -> Any:
        slope = (jnp.roll(q, -1, axis) - jnp.roll(q, 1, axis)) / 4
        return q + slope, jnp.roll(q - slope, -1, axis)

    depth += 2
    for axis in (0, 1):
        mass, push = _fluxes(faces(depth, axis), faces(flow, axis))
        depth -= 0.01 * (mass - jnp.roll(mass, 1, axis))
        flow -= 0.01 * (push - jnp.roll(push, 1, axis))
    return depth, flow


def _gram_by_hand(a: Array, b: Array) -> Any:
    a, b = lax.optimization_barrier([jnp.moveaxis(v, -1, 0) for v in (a, b)])
    return sum(a[c][:, None] * b[c] for c in range(3))


@workload(normal(side(80), 24, 24, 3), normal(side(120), 24, 24, 3), by_hand=_gram_by_hand)
def pixelwise_gram(a: Array, b: Array) -> Array:
    return jnp.einsum("ihwc,jhwc->ijhw", a, b)


def _on_edges(power: Array, angle: Array, tails: Array, heads: Array) -> Any:
    lag = angle.take(heads, 1) - angle.take(tails, 1)
    return (power.take(heads, 1) + power.take(tails, 1)) / 2, lag


def _locking_by_hand(*args: Array) -> Array:
    weight, lag = _on_edges(*args)
    return lax.complex((weight * jnp.cos(lag)).mean(0), (weight * jnp.sin(lag)).mean(0))


@workload(
    *[normal(40, 100, 64)] * 2, *[integers(rows(600), below=100)] * 2, by_hand=_locking_by_hand
)
def phase_locking(*args: Array) -> Array:
    weight, lag = _on_edges(*args)
    return jnp.mean(weight * jnp.exp(1j * lag), 0)


def _bag_by_hand(table: Array, picks: Array, weights: Array) -> Any:
    return sum(table[picks[:, k]] * weights[:, k, None] for k in range(picks.shape[1]))


@workload(
    normal(20_000, 128),
    integers(rows(4096), 32, below=20_000),
    normal(rows(4096), 32),
    by_hand=_bag_by_hand,
)
def embedding_bag(table: Array, picks: Array, weights: Array) -> Array:
    return jnp.einsum("bkd,bk->bd", table[picks], weights)
