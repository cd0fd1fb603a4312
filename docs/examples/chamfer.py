"""Rewrites a point-cloud distance, puts it back through jax.export, and times both forms."""

import timeit

import jax
import numpy as np

import hlopass


def chamfer(p, q):
    squared = ((p[:, None] - q[None]) ** 2).sum(-1)
    return squared.min(1).mean()


jax.config.update("jax_platforms", "cpu")  # these rules are for CPU
p, q = jax.random.normal(jax.random.key(0), (2, 2000, 3))
print(hlopass.explain(chamfer, p, q, pipeline="restructure-reductions"), end="\n\n")

stored = hlopass.export(chamfer)(p, q).serialize()  # loading this does not need hlopass
programs = {"jax.jit": jax.jit(chamfer), "hlopass": jax.jit(jax.export.deserialize(stored).call)}
np.testing.assert_allclose(*(program(p, q) for program in programs.values()), rtol=1e-5)

rounds = [
    [timeit.timeit(lambda f=f: f(p, q).block_until_ready(), number=1) for f in programs.values()]
    for _ in range(20)
]
seconds = np.median(rounds, axis=0)
for (name, program), time in zip(programs.items(), seconds, strict=True):
    print(f"{name}: {program(p, q):.6f} in {time * 1e3:.1f} ms")
print(f"{seconds[0] / seconds[1]:.1f} times as fast")
