"""A small function of one row, under `vmap`: physics, geometry and losses."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .suite import Maker, Suite, integers, normal, rows, uniform

SUITE = Suite(goal=9)
N = 65_536
VELOCITIES = (0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)


def over_rows(*makers: Maker) -> Callable[[Callable[..., Any]], Any]:
    return lambda function: SUITE.add(*makers)(jax.vmap(function))


@over_rows(normal(rows(2 * N), 18), integers(rows(2 * N), below=18), normal(rows(2 * N)))
def policy_gradient(logits: Array, action: Array, advantage: Array) -> Any:
    def loss(logits: Array) -> Any:
        log_p, p = jax.nn.log_softmax(logits), jax.nn.softmax(logits)
        taken = (jax.nn.one_hot(action, 18) * log_p).sum()
        return -taken * advantage + 0.01 * jnp.where(p > 0, p * log_p, 0).sum()

    return jax.grad(loss)(logits)


@over_rows(normal(rows(N), 4, 3), normal(rows(N), 3, 3))
def element_forces(x: Array, rest: Array) -> Any:
    def energy(x: Array) -> Any:
        f = (x[1:] - x[0]).T @ rest
        volume = jnp.dot(f[0], jnp.cross(f[1], f[2]))
        return 0.5 * ((f * f).sum() - 3) + 2 * (volume - 1.25) ** 2

    return jax.grad(energy)(x)


@over_rows(normal(rows(N), 9), normal(rows(N), 3))
def reprojection_jacobian(camera: Array, point: Array) -> Any:
    def rotation(w: Array) -> Any:
        angle = jnp.sqrt(w @ w + 1e-6)
        k = jnp.array([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]])
        return jnp.eye(3) + jnp.sin(angle) / angle * k + (1 - jnp.cos(angle)) / angle**2 * k @ k

    def project(c: Array) -> Any:
        p = rotation(c[:3]) @ point + c[3:6]
        uv = p[:2] / (p[2] + 30)
        r = uv @ uv
        return c[6] * uv * (1 + c[7] * r + c[8] * r * r)

    return jax.jacfwd(project)(camera)


@over_rows(normal(rows(N // 4), 6, 6), normal(rows(N // 4), 6, 6))
def covariance_step(f: Array, p: Array) -> Any:
    return f @ p @ f.T + 0.01 * jnp.eye(6)


@over_rows(uniform(rows(4 * N), 9))
def lattice_collision(f: Array) -> Any:
    c = jnp.array(VELOCITIES, jnp.float32)
    w = jnp.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
    density = f.sum()
    u = f @ c / density
    return f - 1.5 * (f - density * w * (1 + 3 * (c @ u) + 4.5 * (c @ u) ** 2 - 1.5 * (u @ u)))


@over_rows(normal(rows(2 * N), 4), normal(rows(2 * N), 3, spread=0.25), normal(rows(2 * N), 2, 3))
def splat_covariance(q: Array, log_scale: Array, view: Array) -> Any:
    w, x, y, z = q / jnp.linalg.norm(q)
    rotation = jnp.array([
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ])  # fmt: skip
    m = view @ (rotation * jnp.exp(log_scale))
    return m @ m.T
