"""Programs that write an expression twice, and compare one copy with values picked from the other.

Each gives a count that is zero if the value has the same bits for all its readers. XLA does not
promise that either, so a program is held only to what `jax.jit` achieves.
"""

import dataclasses
import functools
import random
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import hlopass

Function = Callable[..., Any]


def _differences(a: Array, b: Array) -> Array:
    return a[:, None] - b


def _blurred(x: Array) -> Array:
    kernel = jnp.linspace(0.1, 0.9, 9, dtype=x.dtype).reshape(1, 1, 3, 3)
    return lax.conv(x[None, None], kernel, (1, 1), "SAME")[0, 0]


# Each makes an N x M array from points `a` and `b` and two such arrays `x` and `w`.
VALUES: dict[str, Callable[[Array, Array, Array, Array], Array]] = {
    "distances": lambda a, b, x, w: (_differences(a, b) ** 2).sum(-1),
    "norms": lambda a, b, x, w: jnp.linalg.norm(_differences(a, b), axis=-1),
    "weighted": lambda a, b, x, w: (jnp.abs(_differences(a * 1.1, b * 0.3)) * a[0]).sum(-1),
    "gaussians": lambda a, b, x, w: jnp.exp(-(_differences(a, b) ** 2).sum(-1) / 3),
    "channels": lambda a, b, x, w: ((x[..., None] * b) ** 2).mean(-1),
    "thin product": lambda a, b, x, w: jnp.einsum("ijk,jk->ij", x[..., None] + a[:, None], b),
    "product": lambda a, b, x, w: a @ b.T,
    "affine": lambda a, b, x, w: x * w + x * 0.3,
    "quotient": lambda a, b, x, w: x / (1 + w[0] ** 2),
    "centred": lambda a, b, x, w: x - (x * w).mean(0),
    "normalized": lambda a, b, x, w: x * lax.rsqrt((x * x).mean(1, keepdims=True)),
    "log-softmax": lambda a, b, x, w: jax.nn.log_softmax(x * 1.7 + w),
    "masked sums": lambda a, b, x, w: x + jnp.where(x > 0, x * w, 0).sum(1, keepdims=True),
    "running sums": lambda a, b, x, w: jnp.cumsum(x * w, 1),
    "moving sums": lambda a, b, x, w: lax.reduce_window(
        x * w, 0.0, lax.add, (5, 5), (1, 1), "SAME"
    ),
    "blurred": lambda a, b, x, w: _blurred(x),
}
TRANSFORMS: dict[str, Callable[[Array, Array], Array]] = {
    "plain": lambda y, w: y,
    "scaled": lambda y, w: y * 0.7,
    "divided": lambda y, w: y / 0.07,
    "shifted": lambda y, w: y * 1.3 + 0.1,
    "biased": lambda y, w: y * w + w[0] * 0.3,
    "masked": lambda y, w: jnp.where(w > -1, y * 0.7, -9),
    "squashed": lambda y, w: jnp.tanh(y * 0.01) * 3,
}


def _segment_max(y: Array) -> Array:
    segments = np.arange(y.shape[1]) * 7 % 5
    return jax.ops.segment_max(y.T, segments, 5)[segments].T


# Each gives, for each element, one of its row that is at least as great; some are equal.
EXTREMES: dict[str, Callable[[Array], Array]] = {
    "max": lambda y: y.max(1, keepdims=True),
    "min": lambda y: -(-y).min(1, keepdims=True),
    "segment max": _segment_max,
    "running max": lambda y: lax.cummax(y, 1),
    "window": lambda y: lax.reduce_window(y, -jnp.inf, lax.max, (1, 7), (1, 1), "SAME"),
    "top_k": lambda y: lax.top_k(y, 2)[0][:, :1],
    "sort": lambda y: jnp.sort(y, 1)[:, -1:],
    "argmax": lambda y: jnp.take_along_axis(y, y.argmax(1, keepdims=True), 1),
    "itself": lambda y: y,
}
# Each counts the rows, or the elements, that show the copies to differ.
COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "equal": lambda y, top: (~(y == top).any(1)).sum(),
    "above": lambda y, top: (y - top > 0).sum(),
    "no zero": lambda y, top: ((y - top).max(1) != 0).sum(),
    "root": lambda y, top: jnp.isnan(jnp.sqrt(top - y).sum(1)).sum(),
    "exp": lambda y, top: (~jnp.isfinite(jnp.log(jnp.exp((y - top) * 1e12).sum(1)))).sum(),
}


def _shared(value: Function, pick: Function, compare: Function, *args: Array) -> Array:
    return compare(y := value(*args), pick(y))


def _twice(value: Function, pick: Function, compare: Function, *args: Array) -> Array:
    return compare(value(*args), pick(value(*args)))


def _branch(value: Function, pick: Function, compare: Function, *args: Array) -> Array:
    top = pick(value(*args))
    return lax.cond(args[0][0, 0] < 99, lambda: compare(value(*args), top), lambda: np.int32(0))


def _picked_in_a_branch(value: Function, pick: Function, compare: Function, *args: Array) -> Array:
    y = value(*args)
    zeros = functools.partial(jnp.zeros_like, jax.eval_shape(pick, y))
    return compare(y, lax.cond(args[0][0, 0] < 99, lambda: pick(value(*args)), zeros))


def _loop(value: Function, pick: Function, compare: Function, *args: Array) -> Array:
    """The first step sees the arguments as they were. Only those that it reads are carried: JAX
    0.10 would keep a large one that nothing reads, which no memory limit then has room for."""
    jaxpr = jax.make_jaxpr(value)(*args).jaxpr
    read = {id(x) for equation in jaxpr.eqns for x in equation.invars}
    carried = {i: args[i] for i, x in enumerate(jaxpr.invars) if id(x) in read}

    def step(state: Any) -> Any:
        now = (state[2].get(i, x) for i, x in enumerate(args))
        return state[0] + 1, compare(value(*now), top), jax.tree.map(lambda x: x * 0.9, state[2])

    top = pick(value(*args))
    return lax.while_loop(lambda s: s[0] < (args[0][0, 0] < 99), step, (0, np.int32(0), carried))[1]


def _callee(value: Function, pick: Function, compare: Function, *args: Array) -> Array:
    @jax.jit
    def large(top: Array, *args: Array) -> Array:  # too large to be inlined at two calls
        count = compare(value(*args), top)
        return functools.reduce(lambda n, i: jnp.maximum(n, -i), range(1, 40), count)

    top = pick(value(*args))
    return large(top, *args) + large(top * (args[0][0, 0] < 99), *args)


def _checkpoint(value: Function, pick: Function, compare: Function, *args: Array) -> Array:
    top, args = lax.optimization_barrier((pick(value(*args)), args))
    return compare(value(*args), top)


def _custom_vjp(value: Function, pick: Function, compare: Function, *args: Array) -> Array:
    """In a scan. The count comes out as the gradient of a scalar."""
    function = jax.custom_vjp(lambda t, *args: t)
    function.defvjp(
        lambda t, *args: (t, (pick(value(*args)), args)),
        lambda saved, g: (g + compare(value(*saved[1]), saved[0]), *[None] * len(args)),
    )

    def step(state: Any, _: None) -> Any:
        return (function(*state), *(x * 0.9 for x in state[1:])), None

    return jax.grad(lambda t: lax.scan(step, (t, *args), length=2)[0][0])(0.0) - 1


CONTEXTS: dict[str, Callable[..., Array]] = {
    function.__name__.strip("_").replace("_", " "): function
    for function in (
        _shared,
        _twice,
        _branch,
        _picked_in_a_branch,
        _loop,
        _callee,
        _checkpoint,
        _custom_vjp,
    )
}
SHAPES = ((96, 130), (300, 257), (700, 901))
_PIPELINES = {
    "forced": "default{force=true disable=outline-kernels}",
    "kernels": "default{force=true}",
}
MODES = ("default", "default", "forced", "kernels", "tiled")


@dataclasses.dataclass(frozen=True)
class Repeat:
    value: str
    transform: str
    extreme: str
    comparison: str
    context: str
    shape: tuple[int, int]
    mode: str

    @staticmethod
    def drawn(rng: random.Random) -> "Repeat":
        tables = VALUES, TRANSFORMS, EXTREMES, COMPARISONS, CONTEXTS, SHAPES, MODES
        choices: list[Any] = [rng.choice([*table]) for table in tables]
        return Repeat(*choices)

    def __call__(self, *args: Array) -> Array:
        def value(*args: Array) -> Array:
            return TRANSFORMS[self.transform](VALUES[self.value](*args), args[-1])

        pick, compare = EXTREMES[self.extreme], COMPARISONS[self.comparison]
        return CONTEXTS[self.context](value, pick, compare, *args)

    def arguments(self) -> list[np.ndarray]:
        rng, shapes = np.random.default_rng(0), [*((n, 3) for n in self.shape), *[self.shape] * 2]
        return [rng.standard_normal(shape, np.float32) for shape in shapes]

    def outcome(self) -> str:
        """`passed`, `failed`, `refused` for a limit that it cannot keep, or `XLA differs too`."""
        pipeline = _PIPELINES.get(self.mode)
        limit = 3 * self.shape[0] * self.shape[1] if self.mode == "tiled" else None
        args = self.arguments()
        try:
            if not hlopass.jit(self, pipeline=pipeline, memory_limit=limit)(*args):
                return "passed"
        except hlopass.Error as error:
            if "does not fit" not in str(error):
                raise
            return "refused"
        # What XLA fuses can turn on one more jit around the program, as hlopass.jit has.
        rivals = jax.jit(self), jax.jit(lambda *args: jax.jit(self)(*args))
        return "XLA differs too" if any(rival(*args) for rival in rivals) else "failed"
