"""Inputs on which a wrong rewrite shows: ties, zeros, NaN, large offsets and the like."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir

from ..ir import raw, values

Arrays = Sequence[np.ndarray]
GIVEN = "your inputs"

# Few enough to tie often, and with so few bits that sums and products of them are exact.
_TIES = (-2, -1, -0.5, 0, 0.5, 1, 2)
_MAX_CONSTANTS = 32
_SEED = 0x5EED  # not one that the user's own data is likely to have
# Small inputs get several draws, because one holds too few ties and special values.
_SMALL, _DRAWS = 4096, 6
_SPECIAL_SHARE = 0.05


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    inputs: Arrays


def is_inexact(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.inexact)


def constants_in(module: ir.Module) -> list[float]:
    """What the program compares with, such as a threshold, and then its other constants."""
    found: dict[float, bool] = {}
    for op in raw.walk(module.operation, {"stablehlo.constant"}):
        number = values.splat(raw.attribute(op, "value"))
        if number is not None and np.isfinite(number):
            found[number] = found.get(number, False) or _is_compared(op.result)
    return sorted(found, key=lambda number: not found[number])[:_MAX_CONSTANTS]


def _is_compared(value: ir.Value) -> bool:
    return any(
        user.name == "stablehlo.compare"
        or (user.name.endswith(("broadcast_in_dim", "convert")) and _is_compared(user.result))
        for user in (use.owner.operation for use in value.uses)
    )


def cases(
    specs: Sequence[Any], given: Sequence[np.ndarray | None], constants: Sequence[float], level: str
) -> Iterator[Case]:
    """The same cases every time. `given` has None where the user gave only a shape."""
    if all(x is not None for x in given):
        yield Case(GIVEN if specs else "no inputs", [x for x in given if x is not None])
    maker = _Maker(constants)
    has_floats = any(is_inexact(spec.dtype) for spec in specs)
    has_integers = any(jnp.issubdtype(spec.dtype, jnp.integer) for spec in specs)
    # Each kind, whether it applies, and whether it changes integers too. Otherwise they keep the
    # user's values, which may be indices or trip counts.
    kinds = [
        ("random values", maker.random, bool(specs), True),
        ("positive values", maker.positive, has_floats, False),
        ("small and large values", maker.magnitudes, has_floats, False),
        ("ties", maker.ties, bool(specs), True),
        ("the program's constants", maker.constants, bool(specs and constants), True),
        ("signed zeros", maker.zeros, has_floats, False),
        ("large offsets", maker.offset, has_floats, False),
        ("NaN", maker.nan, has_floats and level != "fast", False),
        ("infinities", maker.infinities, has_floats and level != "fast", False),
        ("integer extremes", maker.extremes, has_integers, True),
    ]
    is_small = min((spec.size for spec in specs), default=0) < _SMALL
    draws = _DRAWS if is_small and sum(spec.size for spec in specs) < 64 * _SMALL else 2
    for name, make, applies, has_own_integers in kinds:
        for maker.draw in range(draws if applies else 0):
            maker.lucky = maker.draw % (len(specs) + 1) - 1
            arrays = []
            for maker.index, (spec, own) in enumerate(zip(specs, given, strict=True)):
                maker.own = own
                if has_own_integers or is_inexact(spec.dtype):
                    arrays.append(_array(make, spec))
                else:
                    arrays.append(_array(maker.random, spec) if own is None else own)
            yield Case(name, arrays)


def for_timing(specs: Sequence[Any]) -> Arrays:
    """Of both signs, so that no branch is always taken, and with no denormals."""
    maker = _Maker(())
    return [_array(maker.random, spec) for spec in specs]


def _array(make: Callable[[Any], Any], spec: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        made = np.asarray(make(spec))
        if spec.dtype.kind == "c" and made.dtype.kind != "c":
            made = np.stack([made, np.real(make(spec))], -1).astype(float).view(complex)[..., 0]
        elif not is_inexact(spec.dtype) and made.dtype.kind == "f":
            made = made.astype(np.int64)
        return made.astype(spec.dtype)


class _Maker:
    def __init__(self, constants: Sequence[float]) -> None:
        self.rng = np.random.default_rng(_SEED)
        self.numbers = constants
        self.draw = self.index = 0
        self.lucky = -1  # the one argument that gets special values, or -1 for all
        self.own: np.ndarray | None = None

    def random(self, spec: Any) -> Any:
        if is_inexact(spec.dtype):
            return self.rng.standard_normal(spec.shape)
        is_signed = jnp.issubdtype(spec.dtype, jnp.signedinteger) and self.draw % 2
        return self.rng.integers(-7 * is_signed, 2 if spec.dtype == bool else 8, spec.shape)

    def positive(self, spec: Any) -> Any:
        return self.rng.uniform(0.01, 1, spec.shape) * 4 ** (self.draw % 3)

    def magnitudes(self, spec: Any) -> Any:
        """Evenly over the exponents: in turn up to 100, and down to ε."""
        low, high = ((-2, 6.6), (-jnp.finfo(spec.dtype).nmant, 0))[self.draw % 2]
        return self.rng.choice((-1, 1), spec.shape) * 2 ** self.rng.uniform(low, high, spec.shape)

    def ties(self, spec: Any) -> Any:
        return np.ones(spec.shape) if self.draw == 0 else self.rng.choice(_TIES, spec.shape)

    def constants(self, spec: Any) -> Any:
        """In turn, so that even a scalar meets the first few."""
        order = np.arange(spec.size).reshape(spec.shape) + self.draw
        return np.array(self.numbers, float)[order % len(self.numbers)]

    def zeros(self, spec: Any) -> Any:
        palette = ([-0.0], [0.0, -0.0, 1.0, -1.0], [0.0], [0.0, -0.0])[self.draw % 4]
        return self.rng.choice(palette, spec.shape)

    def offset(self, spec: Any) -> Any:
        """About half of the digits are the same in every element."""
        bits = jnp.finfo(spec.dtype).nmant
        return 2.0 ** (bits // 2) * (1.25, -1.25, 0.1)[self.draw % 3] + self.random(spec)

    def nan(self, spec: Any) -> Any:
        return self._sprinkled(spec, [np.nan])

    def infinities(self, spec: Any) -> Any:
        return self._sprinkled(spec, ([np.inf], [-np.inf], [np.inf, -np.inf])[self.draw % 3])

    def extremes(self, spec: Any) -> Any:
        if not jnp.issubdtype(spec.dtype, jnp.integer):
            return self._ordinary(spec)
        limits = jnp.iinfo(spec.dtype)
        low, high = int(limits.min), int(limits.max)
        palette = np.array([high, low, high - 1, low + 1, high // 2 + 1, 1], spec.dtype)
        if spec.size == 1:
            return np.full(spec.shape, palette[(self.draw + self.index) % len(palette)])
        return self.rng.choice(palette, spec.shape)

    def _ordinary(self, spec: Any) -> Any:
        return self.random(spec) if self.own is None else self.own

    def _sprinkled(self, spec: Any, specials: Sequence[float]) -> Any:
        """In some draws only one element, so that most outputs stay finite."""
        array = np.array(self._ordinary(spec), complex if spec.dtype.kind == "c" else float)
        if spec.size and self.lucky in (-1, self.index):
            count = 1 + int(spec.size * _SPECIAL_SHARE) * (self.draw % 2 == 0)
            array.flat[self.rng.integers(0, spec.size, count)] = self.rng.choice(specials, count)
        return array
