"""Programs that each have a symptom which JAX's users have reported in public."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import grids
from .suite import Suite, integers, normal, normal64, seed, uniform

SUITE = Suite(goal=9)
SUITE |= {name: workload for name, workload in grids.SUITE.items() if name != "gray_scott"}
workload = SUITE.add


@workload(normal(1000, 2080))
def fill_triangles(v: Array) -> Any:
    """Unpacks vectors into lower triangular matrices."""
    return jnp.zeros((len(v), 64, 64)).at[(slice(None), *np.tril_indices(64))].set(v)


@workload(seed)
def noise_in_scan(key: Array) -> Any:
    """An autoregressive walk that draws its noise step by step."""

    def step(state: Any, _: Any) -> Any:
        key, x = state
        key, draw = jax.random.split(key)
        return (key, 0.9 * x + jax.random.normal(draw, (3,))), x

    return lax.scan(step, (key, jnp.zeros(3)), length=20_000)[1]


@workload(seed, uniform(50_000), tolerance=2e-2)
def gamma_samples(key: Array, u: Array) -> Any:
    """Gamma variates, each with a shape of its own."""
    return jax.random.gamma(key, 0.5 + 3 * u)


@workload(normal(50_000, 3, 3), normal(50_000, 3), tolerance=1e-2)
def tiny_solves(a: Array, b: Array) -> Any:
    """Solves 50,000 systems of three equations."""
    return jax.vmap(jnp.linalg.solve)(a, b)


@workload(uniform(1_000_000))
def histogram(x: Array) -> Any:
    """Counts a million values in 64 equal bins."""
    return jnp.histogram(x, jnp.linspace(0, 1, 65))[0]


@workload(integers(300_000, below=4096))
def argsort_cells(cells: Array) -> Any:
    """The order of particles by the number of their cell."""
    return jnp.argsort(cells)


@workload(normal(100_000), integers(2000, below=90_000))
def read_then_shift(queue: Array, places: Array) -> Any:
    """Reads an entry of a long queue and closes the gap, 2,000 times over."""

    def step(queue: Any, i: Any) -> Any:
        rest = lax.dynamic_slice(queue, (i + 1,), (16,))
        return lax.dynamic_update_slice(queue, rest, (i,)), queue[i]

    return lax.scan(step, queue, places)


@workload(normal(4, 4000), integers(4, below=2000))
def vmapped_guarded_writes(logs: Array, starts: Array) -> Any:
    """Fills each of four logs from its own start, one entry a step, until it is full."""

    def run(log: Any, start: Any) -> Any:
        def step(log: Any, t: Any) -> Any:
            at = start + t
            return lax.cond(at < len(log), lambda: log.at[at].set(0.5 * t), lambda: log), None

        return lax.scan(step, log, jnp.arange(len(log)))[0]

    return jax.vmap(run)(logs, starts)


@workload(normal(256, 256), normal(256, 256), normal(256, 256))
def vmapped_cond(a: Array, b: Array, xs: Array) -> Any:
    """Multiplies each vector by one of two matrices, according to its first entry."""
    return jax.vmap(lambda x: lax.cond(x[0] > 0, lambda: a @ x, lambda: b @ x))(xs)


@workload(integers(2048, below=4000), normal(4000, 128))
def one_hot_lookup(tokens: Array, table: Array) -> Any:
    """Looks up embeddings by multiplying with one-hot rows."""
    return jax.nn.one_hot(tokens, len(table)) @ table


@workload(normal(512, 768, 3))
def resize_image(image: Array) -> Any:
    """Enlarges a colour image by half, bilinearly."""
    return jax.image.resize(image, (768, 1152, 3), "linear")


@workload(normal(1000), is_control=True)
def folded_constant(x: Array) -> Any:
    """Scales the row sums of a captured table. The time to watch is the compiler's."""
    table = np.random.default_rng(0).random((5000, 10, 10), np.float32)
    return x.sum() * jnp.sum(table, -1)


@workload(normal(50_000), is_control=True)
def running_average(x: Array) -> Any:
    """An exponential moving average, with every step kept."""
    return lax.scan(lambda level, u: (0.99 * level + 0.01 * u,) * 2, 0.0, x)[1]


@workload(normal(256, 256), normal(2000, 256), is_control=True)
def rare_update_in_scan(w: Array, xs: Array) -> Any:
    """Scores a stream against a matrix that is updated once in 50 steps."""

    def step(w: Any, item: Any) -> Any:
        t, x = item
        w = lax.cond(t % 50 == 0, lambda: 0.99 * w + 0.01 * jnp.outer(x, x), lambda: w)
        return w, w[t % 256] @ x

    return lax.scan(step, w, (jnp.arange(len(xs)), xs))


@workload(normal64(20_000, 3, 3, spread=0.3), normal64(20_000, 3), is_wide=True, is_control=True)
def small_matrix_scan(moves: Array, probes: Array) -> Any:
    """The innovation variances of a Kalman filter with three states."""

    def step(p: Any, item: Any) -> Any:
        a, h = item
        p = a @ p @ a.T + jnp.eye(3)
        g = p @ h
        s = h @ g + 1
        return p - jnp.outer(g, g) / s, s

    return lax.scan(step, jnp.eye(3), (moves, probes))[1]
