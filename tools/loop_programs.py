"""Random programs of loops, branches and updates, on whole numbers, so that results are exact."""

import dataclasses
import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import hlopass

_PIPELINES = "outline-kernels{force=true}", "default{force=true}", "default"
_DEPTH = 3
_LENGTHS = 2, 3, 5, 8, 11, 16, 25, 33, 40, 70, 300


@dataclasses.dataclass(frozen=True)
class LoopProgram:
    """Its arguments are a number, two vectors and a table of rows, or a batch of each."""

    seed: int
    rows: int
    width: int
    batch: int
    dtype: str
    pipeline: str

    @staticmethod
    def drawn(rng: random.Random) -> "LoopProgram":
        batch = rng.choice([0, 0, 0, 3, 9, 20, 32, 33, 70, 100, 1000])
        rows, width = rng.choice(_LENGTHS), rng.choice(_LENGTHS[: 7 if batch else None])
        dtype = rng.choice(["int32", "int32", "float32", "int16"])
        return LoopProgram(rng.getrandbits(32), rows, width, batch, dtype, rng.choice(_PIPELINES))

    def arguments(self) -> list[np.ndarray]:
        rng, batch = np.random.default_rng(self.seed), (self.batch,) * bool(self.batch)
        shapes = (), (self.rows,), (self.width,), (self.rows, self.width)
        return [rng.integers(-9, 10, batch + shape).astype(self.dtype) for shape in shapes]

    def __call__(self, *args: Array) -> Any:
        def one(*args: Array) -> list[Array]:
            rng = random.Random(self.seed)
            return _loop(rng, _block(rng, list(args), 0, 2), _DEPTH)

        return (jax.vmap(one) if self.batch else one)(*args)

    def outcome(self) -> str:
        """`failed`, or else whether it had a `whole loop` or `none`."""
        args = self.arguments()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*changed nothing", hlopass.PassWarning)
            ours = hlopass.jit(self, pipeline=self.pipeline).lower(*args)
        pairs = zip(ours.compile()(*args), jax.jit(self)(*args), strict=True)
        if not all(np.array_equal(*pair) for pair in pairs):
            return "failed"
        return "whole loop" if "a whole loop" in ours.as_text() else "none"


def _like(rng: random.Random, pool: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """The later, the likelier."""
    found = [x for x in pool if x.shape == shape]
    return found[-1 - int(len(found) * rng.random() ** 2)]


def _index(rng: random.Random, pool: Sequence[Array], length: int) -> Array:
    """It may be out of range."""
    return _like(rng, pool, ()).astype("int32") * rng.choice([1, 3]) % (length + 2) - 1


def _statement(rng: random.Random, pool: Sequence[Array]) -> Array:
    x, number, vector = rng.choice(pool), _like(rng, pool, ()), pool[1]
    y, table = _like(rng, pool, x.shape), _like(rng, pool, pool[3].shape)
    row, column = _like(rng, pool, table.shape[1:]), _like(rng, pool, vector.shape)
    i, j = (_index(rng, pool, n) for n in table.shape)
    places = column.astype("int32")
    ways: list[Callable[[], Any]] = [
        lambda: x + y,
        lambda: x * y - number,
        lambda: jnp.where(x > y, x, y + 1),
        lambda: jnp.where(number > 0, x, y),
        lambda: jnp.roll(x, 1) + y,
        lambda: x.sum(),
        lambda: x.max() - x.argmax(),
        lambda: table.sum(0),
        lambda: table.min(1),
        lambda: table @ row,
        lambda: column @ table,
        lambda: column[:, None] + row,
        lambda: table[i],
        lambda: table[:, j],
        lambda: table[i, j],
        lambda: column[places],
        lambda: jnp.sort(row),
        lambda: jnp.argsort(column),
        lambda: jnp.arange(len(column)) * number,
        lambda: _random(number, row.shape),
    ]
    updates: list[Callable[[], Any]] = [
        lambda: table.at[i].set(row),
        lambda: table.at[:, j].add(column),
        lambda: table.at[i, j].set(number),
        lambda: table.at[i].set(table[j % len(table)]),
        lambda: column.at[i].max(number),
        lambda: column.at[places].add(column),
        lambda: lax.dynamic_update_slice(column, lax.dynamic_slice(column, [j], [2]), [i]),
        lambda: lax.dynamic_update_index_in_dim(table, row, i, 0),
        lambda: jnp.where(number > 0, table.at[i].add(row), table),
        lambda: lax.optimization_barrier(x),
    ]
    if rng.random() < 0.4:
        return rng.choice(updates)()
    return lax.rem(rng.choice(ways)().astype(x.dtype), x.dtype.type(11))


def _random(seed: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.randint(jax.random.key(seed.astype("int32")), shape, 0, 99)


def _block(rng: random.Random, pool: list[Array], depth: int, count: int) -> list[Array]:
    pool = list(pool)
    for _ in range(rng.randint(1, count)):
        kind = rng.random() if depth else 1
        if kind < 0.25:
            pool += (_loop if kind < 0.1 else _branches)(rng, pool, depth)
        else:
            pool.append(_statement(rng, pool))
    return pool


def _body(rng: random.Random, pool: list[Array], state: Sequence[Array], depth: int) -> Any:
    """JAX may trace it several times."""
    seed, shapes = rng.getrandbits(32), [x.shape for x in state]

    def body(*given: Array) -> list[Array]:
        own = random.Random(seed)
        inner = _block(own, [*pool, *given], depth - 1, 8)
        return [_like(own, inner, shape) for shape in shapes]

    return body


def _branches(rng: random.Random, pool: list[Array], depth: int) -> list[Array]:
    state = rng.choices(pool, k=rng.randint(1, 3))
    bodies = [_body(rng, pool, state, depth) for _ in range(rng.randint(1, 2))]
    bodies.insert(rng.randint(0, 1), lambda *given: list(given))
    return lax.switch(_index(rng, pool, 2), bodies, *state)


def _loop(rng: random.Random, pool: list[Array], depth: int) -> list[Array]:
    state, dtype = [*pool[:4], *rng.choices(pool, k=2)][rng.randint(0, 3) :], pool[0].dtype
    steps, body = rng.choice([0, 2, 3, 7, 40]), _body(rng, pool, [*state, rng.choice(pool)], depth)
    if (kind := rng.random()) < 0.5:

        def step(state: list[Array], x: Array) -> Any:
            *new, kept = body(x, *state)
            return new, kept

        inputs = (jnp.arange(steps) + pool[0]).astype(dtype)
        state, stack = lax.scan(step, state, inputs, reverse=kind < 0.2)
        return [*state, stack if depth == _DEPTH else lax.rem(stack.sum(0, dtype), dtype.type(11))]
    limit = _index(rng, pool, 6) if kind < 0.8 else steps
    return lax.fori_loop(0, limit, lambda k, state: body(k.astype(dtype), *state)[:-1], state)
