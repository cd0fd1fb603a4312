"""Loops, random numbers, tiny matrices and sorts, written after the kernels for those were."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, random

from .suite import Suite, integers, normal, rows, seed, side, uniform

SUITE = Suite(goal=5)
workload = SUITE.add


@workload(normal(rows(2000), 4, spread=0.3))
def double_pendulums(starts: Array) -> Array:
    """200 steps of Runge-Kutta each, keeping one angle."""

    def slope(y: Array) -> Array:
        a, b, u, v = y
        sine, cosine = jnp.sin(a - b), jnp.cos(a - b)
        first, second = -v * v * sine - 2 * jnp.sin(a), u * u * sine - jnp.sin(b)
        forces = jnp.stack([first - cosine * second, 2 * second - cosine * first])
        return jnp.concatenate([y[2:], forces / (2 - cosine**2)])

    def step(y: Array, _: None) -> Any:
        k1 = slope(y)
        k2 = slope(y + 0.005 * k1)
        k3 = slope(y + 0.005 * k2)
        return y + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + 0.01 * k3)), y[0]

    return jax.vmap(lambda y: lax.scan(step, y, length=200)[1])(starts)


@workload(seed, normal(rows(512), 2), tolerance=5e-2)
def metropolis_chains(key: Array, starts: Array) -> Array:
    def log_density(x: Array) -> Array:
        return -(x[0] ** 2) / 2 - 2 * (x[1] - x[0] ** 2 / 2) ** 2

    def step(x: Array, key: Array) -> Any:
        move, accept = random.split(key)
        proposal = x + 0.5 * random.normal(move, (2,))
        is_taken = jnp.log(random.uniform(accept)) < log_density(proposal) - log_density(x)
        return (jnp.where(is_taken, proposal, x),) * 2

    def chain(key: Array, x: Array) -> Array:
        return lax.scan(step, x, random.split(key, 500))[1].mean(0)

    return jax.vmap(chain)(random.split(key, len(starts)), starts)


@workload(uniform(rows(100_000)), uniform(rows(100_000)))
def kepler_orbits(anomalies: Array, eccentricities: Array) -> Array:
    """Newton's method, until each has converged."""

    def solve(mean: Array, e: Array) -> Array:
        def error(x: Array) -> Array:
            return x - e * jnp.sin(x) - mean

        return lax.while_loop(
            lambda x: abs(error(x)) > 1e-5, lambda x: x - error(x) / jax.grad(error)(x), mean + e
        )

    return jax.vmap(solve)(3 * anomalies, 0.9 * eccentricities)


@workload(seed, normal(3, 3, spread=0.2))
def switching_regimes(key: Array, logits: Array) -> Any:
    """One long Markov chain, with noise that depends on its state."""

    def step(state: Array, key: Array) -> Any:
        jump, noise = random.split(key)
        state = random.categorical(jump, logits[state])
        return state, (state, (1 + state) * random.normal(noise))

    return lax.scan(step, jnp.int32(0), random.split(key, 20_000))[1]


@workload(normal(rows(20_000), 12, 4), normal(rows(20_000), 12))
def local_regressions(x: Array, y: Array) -> Any:
    """Ridge regressions of four weights each, with the log-determinants."""

    def fit(x: Array, y: Array) -> Any:
        root = jnp.linalg.cholesky(x.T @ x + jnp.eye(4))
        return jax.scipy.linalg.cho_solve((root, True), x.T @ y), 2 * jnp.log(jnp.diag(root)).sum()

    return jax.vmap(fit)(x, y)


@workload(normal(rows(256), 100, 2))
def tracking_filters(sightings: Array) -> Array:
    """An extended Kalman filter for each of many targets."""

    def move(x: Array) -> Array:
        return x + 0.1 * jnp.stack([jnp.cos(x[2]), jnp.sin(x[2]), 0.5 + 0 * x[0]])

    def step(state: Any, seen: Array) -> Any:
        slope, x = jax.jacfwd(move)(state[0]), move(state[0])
        p = slope @ state[1] @ slope.T + 0.01 * jnp.eye(3)
        gain = p[:, :2] @ jnp.linalg.inv(p[:2, :2] + 4 * jnp.eye(2))
        x += gain @ (seen - x[:2])
        return (x, p - gain @ p[:2]), x

    return jax.vmap(lambda seen: lax.scan(step, (jnp.zeros(3), jnp.eye(3)), seen)[1])(sightings)


@workload(seed, normal(rows(1000)))
def bootstrapped_median(key: Array, x: Array) -> Array:
    medians = jnp.median(random.choice(key, x, (300, len(x))), axis=1)
    return jnp.percentile(medians, jnp.array([2.5, 97.5]))


@workload(normal(side(200), side(2000)), integers(side(200), side(2000), below=2))
def areas_under_curves(scores: Array, labels: Array) -> Array:
    """The area under the ROC curve of each row."""
    hits = jnp.take_along_axis(labels, jnp.argsort(-scores), 1)
    return (jnp.cumsum(hits, 1) * (1 - hits)).sum(1) / hits.sum(1) / (1 - hits).sum(1)
