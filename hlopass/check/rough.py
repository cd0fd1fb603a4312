"""Cheaper judges than the contract's, for `quick` and for lossy rules."""

import jax.numpy as jnp
import numpy as np

from .contract import WIDE_MARGIN, distance, identical
from .inputs import Arrays, is_inexact

_FACTOR, _ULPS, _GROSS = 4, 4, 256
_POOLED, _TYPICAL, _WIDESPREAD = 0.9, 0.75, 0.1  # shares of an output's elements


def nudged(given: Arrays, seed: int) -> Arrays:
    """Each float moved by up to 2 ε, which changes every rounding after it. Whole numbers and other
    short ones stay, as ties and thresholds may rest on them, and so do 16-bit floats."""
    rng = np.random.default_rng(seed)

    def nudge(x: np.ndarray) -> np.ndarray:
        steps = rng.integers(-2, 3, x.shape, np.int8)
        steps = np.where(x.real.astype(np.float16) == x.real, 0, steps)
        return np.asarray(x + x * (steps * jnp.finfo(x.dtype).eps).astype(x.dtype), x.dtype)

    return [nudge(x) if is_inexact(x.dtype) and x.itemsize > 2 else x for x in given]


class Rough:
    """One output, judged by how far rounding is seen to move the original's."""

    def __init__(self, before: np.ndarray, after: np.ndarray) -> None:
        self.before, self.after = before, after
        self.error, self.noise = distance(after, before), np.zeros(before.shape)
        self.ulp, self.margin = np.zeros(before.shape), 1
        if is_inexact(before.dtype):
            info = jnp.finfo(before.dtype)
            self.margin = WIDE_MARGIN if info.bits == 64 else 1  # as in the contract
            size = np.nan_to_num(distance(before, np.zeros_like(before)), posinf=0)
            self.ulp = size * float(info.eps) + float(info.tiny)

    def add(self, other: np.ndarray) -> None:
        """A run of the original that is as good as the first."""
        self.noise = np.maximum(self.noise, np.nan_to_num(distance(other, self.before), posinf=0))

    def _allowed(self) -> np.ndarray:
        if not is_inexact(self.before.dtype):
            return self.noise
        allowed = _FACTOR * (self.noise + np.quantile(self.noise, _POOLED)) + _ULPS * self.ulp
        return self.margin * np.minimum(allowed, _GROSS * (self.noise + self.ulp))

    def holds(self) -> bool:
        if (self.error > self._allowed()).any():
            return False
        error, noise, ulp = (np.quantile(x, _TYPICAL) for x in (self.error, self.noise, self.ulp))
        return bool(error <= self.margin * (_FACTOR * noise + _ULPS * ulp))

    def is_gross(self) -> bool:
        """More than near ties could explain."""
        return bool((self.error > _GROSS * self._allowed()).mean() > _WIDESPREAD) and (
            self.error.size > 1 / _WIDESPREAD or is_inexact(self.before.dtype)
        )

    def __str__(self) -> str:
        at = np.unravel_index(np.argmax(self.error - self._allowed()), self.error.shape)
        index = f"[{', '.join(map(str, at))}]" * bool(at)
        return f"{index} is {self.after[at]!s}, and was {self.before[at]!s}"


def relative_error(before: np.ndarray, after: np.ndarray) -> float:
    """In the norm; what was not finite must stay as it was. Of integers, the share that changed."""
    if not is_inexact(before.dtype):
        return float(np.sum(before != after) / max(before.size, 1))
    size = distance(before, np.zeros_like(before))
    if not identical(before, after, with_signs=False)[~np.isfinite(size)].all():
        return np.inf
    error, size = (x[np.isfinite(size)] for x in (distance(before, after), size))
    if not error.any():
        return 0.0
    return (
        float(np.linalg.norm(error / size.max()) / np.linalg.norm(size / size.max()))
        if size.any()
        else np.inf
    )
