"""A simulation made faster: find the slow line, change one word, and check the answers."""

import jax
import jax.numpy as jnp

import hlopass


def simulate(key, positions):
    """Particles in a double well, kicked by noise."""

    def step(x, key):
        force = x - x**3
        kick = jax.random.normal(key, x.shape)
        return x + 0.01 * force + 0.05 * kick, None

    final, _ = jax.lax.scan(step, positions, jax.random.split(key, 100))
    energy = (final**2 - 1) ** 2 / 4
    return final, energy.mean()


key, start = jax.random.key(0), jnp.linspace(-1, 1, 8192)

report = hlopass.profile(simulate, key, start)  # 1. Where does the time go, and what is gained?
print(report)
fast = hlopass.jit(simulate)  # 2. In place of jax.jit.
print(hlopass.verify(fast, key, start, quick=True))  # 3. Do the answers hold?
print("mean energy:", fast(key, start)[1])
