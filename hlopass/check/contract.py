"""The numerics contract, applied to one output of one run."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from .inputs import is_inexact

# The contract's "twice the original's error, or a few ulp".
_FACTOR, _ULPS = 2, 4
# How much the error may grow after cancellation, if rounding the terms would explain it.
_CANCELLED_FACTOR = 8
# How far past the furthest disturbed run an element may lie.
_MARGIN = 1.5
# Wider at `fast`, which may rearrange whole expressions, and for float64, where nothing shows the
# original's own error.
WIDE_MARGIN = 8
# An error of the original beyond this many spreads is a jump, as at a threshold, and says nothing
# of how accurate its other elements are.
_JUMP = 256


def identical(before: np.ndarray, after: np.ndarray, with_signs: bool) -> np.ndarray:
    """By element. All NaNs are alike."""
    if not is_inexact(before.dtype):
        return before == after
    a, b = (np.stack([wide.real, wide.imag]) for wide in map(_wide, (before, after)))
    is_equal = (a == b) & (np.signbit(a) == np.signbit(b)) if with_signs else a == b
    return (is_equal | (np.isnan(a) & np.isnan(b))).all(0)


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Infinite if only one is finite, or between opposite infinities."""
    gap = np.abs(_wide(a) - _wide(b))
    if not is_inexact(a.dtype):
        return np.maximum(gap, a != b)  # 64-bit integers do not fit a float
    a, b = _wide(a), _wide(b)
    are_opposite = np.isinf(a) & np.isinf(b) & (a.real == -b.real) & (a.real != 0)
    is_apart = (np.isfinite(a) != np.isfinite(b)) | are_opposite
    return np.where(is_apart, np.inf, np.where(np.isfinite(a), gap, 0))


def _wide(x: np.ndarray) -> np.ndarray:
    return x.astype(complex if x.dtype.kind == "c" else float, copy=False)


class Output:
    """One output before and after, and the evidence so far on how far it may move."""

    def __init__(self, before: np.ndarray, after: np.ndarray, truth: np.ndarray, level: str):
        self.before, self.after, self.truth, self.level = before, after, truth, level
        self.is_float = is_inexact(before.dtype)
        is_widest = self.is_float and jnp.finfo(before.dtype).bits == 64
        self.is_loosely_bound = level == "fast" or is_widest
        self.differs = ~identical(before, after, with_signs=level == "exact")
        self.error_before, self.error_after = distance(before, truth), distance(after, truth)
        self.ulp = self._ulp(truth)
        self.spread = np.zeros(before.shape)  # of the disturbed runs around the truth
        self.fusion_spread = np.zeros(before.shape)  # from multiply-adds, which XLA may fuse
        self.may_shift = np.zeros(before.shape, bool)  # through XLA's choices or the rewrite
        # On nearby inputs: the original's error, the rewrite's, and an ulp.
        self.nearby: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def _ulp(self, truth: np.ndarray) -> np.ndarray:
        if not self.is_float:
            return np.zeros(truth.shape)
        info = jnp.finfo(self.before.dtype)
        size = np.where(np.isfinite(truth), np.abs(truth), 0)
        return size * float(info.eps) + float(info.tiny)

    def add_disturbed(self, result: np.ndarray) -> None:
        self.spread = np.maximum(self.spread, distance(result, self.truth))

    def add_shifted(self, result: np.ndarray) -> None:
        self.may_shift = self.may_shift | (distance(result, self.truth) > 0)

    def add_fused(self, result: np.ndarray) -> None:
        gap = np.nan_to_num(distance(result, self.truth), posinf=0)
        self.fusion_spread = np.maximum(self.fusion_spread, gap)

    def add_nearby(self, before: np.ndarray, after: np.ndarray, truth: np.ndarray) -> None:
        self.nearby.append((distance(before, truth), distance(after, truth), self._ulp(truth)))

    def allowed(self) -> np.ndarray:
        """The error that each element may have. It is infinite where the original itself has lost
        the answer, by overflow or by dropping a NaN."""
        unit = self.spread + self.ulp
        margin = _MARGIN * (WIDE_MARGIN if self.is_loosely_bound else 1)
        # Long sums and library functions err by more than the disturbed runs do.
        for error in (self.error_before, *(row[0] for row in self.nearby)) if self.is_float else ():
            ratios = error / unit
            margin = max(margin, _FACTOR * np.max(ratios, where=ratios < _JUMP, initial=0))
        allowed = np.maximum(margin * unit, _FACTOR * self.error_before)
        is_exempt = self.level == "fast" and self.is_float and ~np.isfinite(_wide(self.before))
        return np.where(is_exempt, np.inf, allowed)

    def strays(self) -> np.ndarray:
        return self.differs & (self.error_after > self.allowed())

    def is_near_miss(self) -> bool:
        """Whether the original's error on nearby inputs might yet excuse the strays."""
        limit = _FACTOR * _JUMP * (self.spread + self.ulp)
        return self.is_float and bool((self.error_after <= limit)[self.strays()].all())

    def unprovoked(self) -> np.ndarray:
        """The elements that have moved though nothing that they depend on may round differently.
        Above `exact`, a float counts only if it has jumped."""
        is_lost = np.isinf(self.error_before) if self.is_float else self.spread == 0
        is_other_kind = np.isnan(_wide(self.before)) != np.isnan(_wide(self.after))
        is_excused = (is_lost & (self.error_after == 0)) | (is_other_kind & np.isinf(self.spread))
        moved = self.differs & ~is_excused & ~self.may_shift
        if self.level == "exact" or not self.is_float:
            return moved
        gap = distance(self.before, self.after)
        return moved & np.isfinite(gap) & (gap > _JUMP * self.ulp) & (gap < 2 * self.spread)

    def typical_errors(self) -> tuple[float, float] | None:
        """Before and after, if the rewrite is on the whole less accurate than the contract allows.

        Each element may be within what some reordering could do, and this still hold. With no
        nearby runs yet it is a suspicion: one number's error is mostly luck.
        """
        rows = self.nearby or [(self.error_before, self.error_after, self.ulp)]
        before, after, ulp = (np.concatenate([row[i].ravel() for row in rows]) for i in range(3))
        # A result that is all rounding error, such as the variance of a constant, has no accuracy.
        has_digits = np.tile((self.spread <= np.abs(self.truth)).ravel(), len(rows))
        usable = np.isfinite(before) & np.isfinite(after) & has_digits
        if self.is_loosely_bound or not self.is_float or not usable.any():
            return None
        old, new, unit = (float(np.quantile(x[usable], 0.75)) for x in (before, after, ulp))
        luck = 1 + 6 / np.sqrt(usable.sum()) if self.nearby else 1
        of_terms = min(float(np.median(self.spread)) / 2, _CANCELLED_FACTOR * old)
        few_ulp = max(_ULPS * unit, of_terms, float(np.quantile(self.fusion_spread, 0.75)))
        return (old, new) if new > max(_FACTOR * luck * old, few_ulp) else None

    def is_chaotic(self) -> bool:
        """Whether most of what differs could have been almost anything."""
        is_loose = self.allowed() > 0.25 * np.abs(_wide(self.truth)).mean()
        return self.is_float and (is_loose & self.differs).sum() > self.differs.size / 2

    def spoilt(self) -> np.ndarray:
        """The elements that were rightly finite, and are not any more."""
        before, after, truth = (
            np.isfinite(_wide(x)) for x in (self.before, self.after, self.truth)
        )
        return before & truth & ~after

    def complaint_of_spoilt(self) -> str | None:
        return self._worst(wrong) if (wrong := self.spoilt()).any() else None

    def complaint(self) -> str | None:
        for wrong in (self.strays(), self.unprovoked()):
            if wrong.any():
                return self._worst(wrong)
        if errors := self.typical_errors():
            return " has a typical error of {1:.2g}, and had one of {0:.2g}".format(*errors)
        return None

    def _worst(self, wrong: np.ndarray) -> str:
        excess = np.nan_to_num(self.error_after / (self.allowed() + 1e-300))
        at = np.unravel_index(np.argmax(np.where(wrong, excess, -1)), wrong.shape)
        message = f"{_index(at)} is {self.after[at]!s}, and was {self.before[at]!s}"
        if self.is_float and 0 < self.error_after[at] < np.inf:
            message += f" ({self.truth[at]:.12g} in float64)"
        return message + f"; {wrong.sum()} of {wrong.size} elements are wrong" * (wrong.size > 1)


def _index(at: Sequence[np.intp]) -> str:
    return f"[{', '.join(map(str, at))}]" if at else ""
