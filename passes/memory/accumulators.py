"""How a sink's results are built up over the tiles of a sweep."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value
from hlopass.ops import Gather, Reduce, Scatter
from hlopass.transform.arrays import wide
from hlopass.transform.tiling import Factor, Kind, Tile, signed

from ..common import arithmetic

# A sum of more partial sums than this carries its rounding errors along.
_MAX_PLAIN_TERMS = 8


class Accumulator:
    """Writes each tile's part into its place. The state is the results that something reads."""

    def __init__(self, op: Op, factor: Factor, rw: Rewriter, count: int) -> None:
        self.op, self.factor, self.rw, self.count = op, factor, rw, count
        self._used = [value for value in op.results if value.users]

    def start(self) -> Sequence[Value]:
        return [self._zeros(value) for value in self._used]

    def update(self, state: Sequence[Value], tile: Tile) -> Sequence[Value]:
        axis = self.factor.result
        assert axis is not None
        return [tile.written(whole, v, axis) for whole, v in zip(state, self._used, strict=True)]

    def finish(self, state: Sequence[Value]) -> Sequence[Value]:
        found = dict(zip(self._used, state, strict=True))
        return [found.get(value) or self._zeros(value) for value in self.op.results]

    def _zeros(self, like: Value) -> Value:
        return self.rw.emit(jnp.zeros, shape=like.shape, dtype=like.dtype)


class _Whole(Accumulator):
    """The state is the results themselves."""

    def finish(self, state: Sequence[Value]) -> Sequence[Value]:
        return state


class _Sum(Accumulator):
    """A sum or a product of arrays. Narrow floats are added in float32, as XLA adds them."""

    @property
    def _dtype(self) -> np.dtype:
        return wide(self.op.result.dtype)

    def start(self) -> Sequence[Value]:
        is_compensated = self.count > _MAX_PLAIN_TERMS and jnp.issubdtype(self._dtype, jnp.inexact)
        zeros = self.rw.emit(jnp.zeros, shape=self.op.result.shape, dtype=self._dtype)
        return [zeros] * (1 + is_compensated)

    def update(self, state: Sequence[Value], tile: Tile) -> Sequence[Value]:
        op, rw = self.op, self.rw
        operands = [
            tile.fresh(value, axis, rw.emit(jnp.zeros, shape=(), dtype=value.dtype))
            for value, axis in zip(op.operands, self.factor.operands, strict=True)
        ]
        if isinstance(op, Reduce):
            term = rw.emit(jnp.sum, operands[0], axis=op.axes, dtype=self._dtype)
        else:
            term = rw.copy(op, operands, state[:1]).result
        return rw.emit(_added, term, *state)

    def finish(self, state: Sequence[Value]) -> Sequence[Value]:
        total = self.rw.emit(_corrected, *state)
        if isinstance(self.op, Reduce) and self.op.operands[1].constant != 0:
            total = self.rw.emit(jnp.add, total, self.op.operands[1])
        return [self.rw.emit(lax.convert_element_type, total, new_dtype=self.op.result.dtype)]


def _added(term: jax.Array, total: jax.Array, error: jax.Array | None = None) -> list[jax.Array]:
    if error is None:
        return [total + term]
    new, lost = arithmetic.two_sum(total, term)
    return [new, error + lost]


def _corrected(total: jax.Array, error: jax.Array | None = None) -> jax.Array:
    return total if error is None else arithmetic.corrected(total, error)


class _Reduction(_Whole):
    """Any other reducer, whose initial values must be its identity: XLA assumes that too."""

    def start(self) -> Sequence[Value]:
        shape = self.op.results[0].shape
        return [self.rw.emit(lax.broadcast, init, sizes=shape) for init in self._inits]

    @property
    def _inits(self) -> Sequence[Value]:
        return self.op.operands[len(self.op.results) :]

    def update(self, state: Sequence[Value], tile: Tile) -> Sequence[Value]:
        op, rw, inits = self.op, self.rw, self._inits
        terms = list(map(tile.fresh, op.operands, self.factor.operands, inits))
        parts = rw.copy(op, [*terms, *inits], op.results).results
        pairs = [rw.emit(_paired, *pair) for pair in zip(state, parts, strict=True)]
        return rw.copy(op, [*pairs, *inits], op.results, dimensions=(0,)).results


def _paired(*pair: jax.Array) -> jax.Array:
    return jnp.stack(pair)


class _Scattering(_Whole):
    """Each tile of the updates goes into what the last one left."""

    def start(self) -> Sequence[Value]:
        return self.op.operands[:1]

    def update(self, state: Sequence[Value], tile: Tile) -> Sequence[Value]:
        op, (_, listing, listed) = self.op, self.factor.operands
        indices = tile.fresh(op.operands[1], listing, self.rw.emit(_nowhere, op.operands[1]))
        operands = [*state, indices, tile.part(op.operands[2], listed)]
        promises = {"indices_are_sorted": False, "unique_indices": False}
        return self.rw.copy(op, operands, op.results, **promises).results


def _nowhere(indices: jax.Array) -> np.ndarray:
    return np.array(-(2**30), signed(indices).dtype)


class _Gathering(_Whole):
    """Each tile of the operand gives the results that point into it."""

    def update(self, state: Sequence[Value], tile: Tile) -> Sequence[Value]:
        op, axis = self.op, self.factor.operands[0]
        assert isinstance(op, Gather) and axis is not None
        indices, is_inside = tile.rebased(op, axis)
        taken = self.rw.copy(op, [tile.part(op.operands[0], axis), indices], op.results).result
        return [self.rw.emit(_merged, is_inside, taken, *state, offsets=op.window_axes)]


def _merged(is_inside: jax.Array, *choices: jax.Array, offsets: tuple[int, ...]) -> jax.Array:
    return jnp.where(jnp.expand_dims(is_inside, offsets), *choices)


def of(op: Op, factor: Factor, rw: Rewriter, count: int) -> Accumulator:
    kind: type[Accumulator] = _Sum
    if factor.result is not None:
        kind = Accumulator
    elif factor.kind is Kind.INDEXED:
        kind = _Gathering
    elif isinstance(op, Scatter):
        kind = _Scattering
    elif isinstance(op, Reduce):
        kind = _Sum if op.combiner == "add" else _Reduction
    return kind(op, factor, rw, count)
