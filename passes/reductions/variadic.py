"""Several reductions in one loop, so that what their producers share is computed once."""

import jax
import jax.numpy as jnp
from jax import lax

from .combiners import Combiner, with_float64


@with_float64
def reduced(
    *parts: jax.Array,
    combiners: tuple[Combiner, ...],
    inner: int,
    axes: tuple[int, ...],
    shape: tuple[int, ...],
) -> list[jax.Array]:
    """`parts` has the body of each reduction, and then the tail of each."""

    def step(a: list[jax.Array], b: list[jax.Array]) -> list[jax.Array]:
        return [combiner.combine(x, y) for combiner, x, y in zip(combiners, a, b, strict=True)]

    stages, size = [], sum(part.size for part in parts) // len(combiners)
    for offset in range(0, len(parts), len(combiners)):
        wide = [c.widen(x) for c, x in zip(combiners, parts[offset:], strict=False)]
        starts = [c.start(x) for c, x in zip(combiners, wide, strict=True)]
        axis = inner + 1 if offset else inner
        stages.append([jnp.expand_dims(x, axis) for x in lax.reduce(wide, starts, step, (axis,))])
    totals = [
        combiner.combine(*(combiner.finish(x, axes, size) for x in partials))
        for combiner, *partials in zip(combiners, *stages, strict=True)
    ]
    return [x.astype(c.dtype).reshape(shape) for c, x in zip(combiners, totals, strict=True)]
