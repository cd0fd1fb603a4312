"""Programs with their arguments, at any scale."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

Maker = Callable[[np.random.Generator, float], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Growing:
    """A length that is one of `sharing` such in the program's work, which grows by the scale."""

    length: int
    sharing: int = 1

    def at(self, scale: float) -> int:
        odd = self.length % 10  # so that an awkward length stays one
        return round((self.length - odd) * scale ** (1 / self.sharing)) + odd


def rows(length: int) -> Growing:
    return Growing(length)


def side(length: int) -> Growing:
    return Growing(length, 2)


@dataclasses.dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]
    makers: tuple[Maker, ...]
    goal: float | None = None  # the speed-up that it must reach
    memory_goal: float | None = None  # how many times less temporary memory it must take
    is_control: bool = False
    numerics: str | None = None  # the level that its rewrite needs
    by_hand: Callable[..., Any] | None = None  # a faster form in plain JAX, which it must beat
    is_wide: bool = False  # whether it runs under `jax.enable_x64`
    # On the norm of the difference, for one in which a last bit can flip a choice.
    tolerance: float | None = None

    def arguments(self, scale: float = 1) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [make(rng, scale) for make in self.makers]


class Suite(dict[str, Workload]):
    def __init__(self, goal: float | None = None) -> None:
        self.goal = goal  # for the geometric mean, without the controls

    def add(self, *makers: Maker, **traits: Any) -> Any:
        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            self[function.__name__] = Workload(function, makers, **traits)
            return function

        return register


def _shape(lengths: tuple[int | Growing, ...], scale: float) -> list[int]:
    return [n.at(scale) if isinstance(n, Growing) else n for n in lengths]


def normal(*shape: int | Growing, spread: float = 1.0) -> Maker:
    return lambda rng, k: rng.standard_normal(_shape(shape, k), np.float32) * np.float32(spread)


def uniform(*shape: int | Growing) -> Maker:
    return lambda rng, k: rng.random(_shape(shape, k), np.float32)


def integers(*shape: int | Growing, below: int, least: int = 0, dtype: Any = np.int32) -> Maker:
    return lambda rng, k: rng.integers(least, below, _shape(shape, k), dtype)


def with_gaps(*shape: int | Growing) -> Maker:
    return lambda rng, k: np.where(uniform(*shape)(rng, k) < 0.05, np.nan, normal(*shape)(rng, k))


def normal64(*shape: int | Growing, spread: float = 1.0) -> Maker:
    return lambda rng, k: rng.standard_normal(_shape(shape, k)) * spread


def seed(rng: np.random.Generator, _: float) -> np.ndarray:
    """A raw random key, as an argument, so that nothing random is a constant."""
    return rng.integers(0, 2**32, 2, np.uint32)
