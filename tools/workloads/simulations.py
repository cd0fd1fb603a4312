"""Geometry, physics and meshes, written after `outline-kernels` and not used to tune it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .suite import Suite, integers, normal, rows, side, uniform

SUITE = Suite(goal=4)
workload = SUITE.add


@workload(normal(rows(200_000), 3), normal(rows(200_000), 3), normal(rows(200_000), 3, 3))
def ray_triangle(origins: Array, directions: Array, triangles: Array) -> Array:
    def distance(origin: Array, direction: Array, corners: Array) -> Array:
        a, b, offset = corners[1] - corners[0], corners[2] - corners[0], origin - corners[0]
        p, q = jnp.cross(direction, b), jnp.cross(offset, a)
        scale = (a @ p) / ((a @ p) ** 2 + 0.1)
        u, v = offset @ p * scale, direction @ q * scale
        return jax.nn.relu(jnp.minimum(jnp.minimum(u, v), 1 - u - v)) * (b @ q) * scale

    return jax.vmap(distance)(origins, directions, triangles)


@workload(normal(rows(100_000), 4), normal(rows(100_000), 3), uniform(rows(100_000), 3))
def rigid_body_step(quaternions: Array, spins: Array, inertias: Array) -> Any:
    def step(q: Array, w: Array, inertia: Array) -> Any:
        w += 0.01 * jnp.cross((inertia + 1) * w, w) / (inertia + 1)
        change = jnp.concatenate([-(w @ q[1:])[None], q[0] * w + jnp.cross(q[1:], w)])
        q += 0.005 * change
        return q / jnp.linalg.norm(q), w

    return jax.vmap(step)(quaternions, spins, inertias)


@workload(normal(rows(100_000), 4, 3))
def torsion_gradient(atoms: Array) -> Array:
    def energy(p: Array) -> Array:
        a, b, c = jnp.diff(p, axis=0)
        m, n = jnp.cross(a, b), jnp.cross(b, c)
        angle = jnp.arctan2(jnp.linalg.norm(b) * (a @ n), m @ n + 3)
        return 1 + jnp.cos(3 * angle - 0.4)

    return jax.vmap(jax.grad(energy))(atoms)


@workload(uniform(rows(300_000), 4), uniform(rows(300_000), 4))
def box_overlap_gradient(found: Array, truth: Array) -> Any:
    def loss(found: Array) -> Array:
        (a, p), (b, q) = (jnp.split(boxes, 2, -1) for boxes in (found, truth))
        shared = jnp.clip(jnp.minimum(a + p, b + q) - jnp.maximum(a, b), 0).prod(-1)
        return 1 - (shared / (p.prod(-1) + q.prod(-1) - shared + 0.01)).mean()

    return jax.value_and_grad(loss)(found)


@workload(uniform(side(1200), 3), normal(side(1200)))
def screened_charges_gradient(positions: Array, charges: Array) -> Array:
    def energy(x: Array) -> Array:
        d = x[:, None] - x
        r = jnp.sqrt(((d - jnp.round(d)) ** 2).sum(-1) + 0.01)
        return (jnp.outer(charges, charges) * jnp.exp(-3 * r) / r).sum()

    return jax.grad(energy)(positions)


@workload(uniform(side(2000), 2), normal(side(2000), 2))
def flocking(positions: Array, velocities: Array) -> Array:
    d = positions[None] - positions[:, None]
    near = jnp.exp(-100 * (d * d).sum(-1, keepdims=True))
    return (near * (velocities[None] - 2 * d)).sum(1) / near.sum(1)


@workload(normal(side(1500), 4), normal(side(1500), 4), uniform(4))
def matern_kernel(x: Array, y: Array, scales: Array) -> Array:
    r = jnp.sqrt(5 * (((x[:, None] - y) / (scales + 1)) ** 2).sum(-1))
    return (1 + r + r * r / 3) * jnp.exp(-r)


@workload(normal(rows(64), 64, 64))
def wave_in_a_box(start: Array) -> Array:
    def step(_: int, state: Any) -> Any:
        before, u = state
        p = jnp.pad(u, 1)
        around = p[2:, 1:-1, 1:-1] + p[:-2, 1:-1, 1:-1] + p[1:-1, 2:, 1:-1] + p[1:-1, :-2, 1:-1]
        return u, 2 * u - before + 0.1 * (around + p[1:-1, 1:-1, 2:] + p[1:-1, 1:-1, :-2] - 6 * u)

    return lax.fori_loop(0, 20, step, (start, start))[1]


@workload(uniform(side(700), side(700), 3))
def denoising_gradient(image: Array) -> Array:
    def roughness(x: Array) -> Array:
        down, across = jnp.roll(x, 1, 0) - x, jnp.roll(x, 1, 1) - x
        return jnp.sqrt((down**2 + across**2).sum(-1) + 1e-3).sum()

    return jax.grad(roughness)(image)


@workload(uniform(512, 512, 3), uniform(rows(400_000), 2))
def bilinear_samples(texture: Array, points: Array) -> Array:
    corner, part = jnp.divmod(points * 511, 1)
    (i, j), (s, t) = corner.astype(int).T, part.T[..., None]
    upper = (1 - t) * texture[i, j] + t * texture[i, j + 1]
    return (1 - s) * upper + s * ((1 - t) * texture[i + 1, j] + t * texture[i + 1, j + 1])


@workload(normal(50_000, 3), integers(rows(200_000), 2, below=50_000))
def spring_forces(nodes: Array, springs: Array) -> Array:
    def energy(x: Array) -> Array:
        d = x[springs[:, 0]] - x[springs[:, 1]]
        return ((jnp.sqrt((d * d).sum(-1) + 1e-2) - 1) ** 2).sum()

    return jax.grad(energy)(nodes)


@workload(
    normal(60, 3, 4),
    normal(rows(100_000), 3),
    integers(rows(100_000), 4, below=60),
    normal(rows(100_000), 4),
)
def skinning(bones: Array, vertices: Array, picks: Array, logits: Array) -> Array:
    blended = (jax.nn.softmax(logits)[..., None, None] * bones[picks]).sum(1)
    return jnp.einsum("nij,nj->ni", blended[..., :3], vertices) + blended[..., 3]
