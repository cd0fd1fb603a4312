"""Comparing speeds on a machine that drifts."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

_SAMPLE_SECONDS = 2e-3


def interleaved(runs: Sequence[Callable[[], Any]], seconds: float, rounds: int = 5) -> np.ndarray:
    """Seconds per call, a row per round. Taking turns makes a drifting machine slow all alike."""

    def mean(run: Callable[[], Any], calls: int) -> float:
        jax.block_until_ready(run())  # settles the allocator after the other program
        start = time.perf_counter()
        for _ in range(calls):
            jax.block_until_ready(run())
        return (time.perf_counter() - start) / calls

    calls = [max(1, int(_SAMPLE_SECONDS / mean(run, 1))) for run in runs]
    rows: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rows) < rounds or time.perf_counter() < deadline:
        rows.append([mean(run, n) for run, n in zip(runs, calls, strict=True)])
    return np.array(rows)


def speedup(rows: np.ndarray, column: int = 1) -> float:
    """The median over the rounds of the first program's time over another's."""
    ratios = rows[:, 0] / rows[:, column]
    return float(np.median(ratios))


def sure_speedup(rows: np.ndarray, column: int) -> float:
    """What the true median exceeds with about 99% confidence, whatever the noise is like."""
    ratios = sorted(rows[:, 0] / rows[:, column])
    rank = (len(ratios) - 1) / 2 - 1.17 * math.sqrt(len(ratios))
    return float(ratios[max(0, math.floor(rank))])
