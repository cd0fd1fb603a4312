"""Fits the times in `thresholds.Baseline` and `KernelTimes` to random programs on this machine.

    python tools/calibrate.py --samples 1200

It prints them, and what each `min_gain` would make of the same programs.
"""

import argparse
import collections
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from unittest import mock

import jax
import kernel_samples
import numpy as np
import samples
from scipy import optimize

import hlopass
from hlopass.check import timing
from hlopass.cpu.thresholds import Kernels
from hlopass.passes.kernels import profit  # type: ignore[import-not-found]

# Kernels go ahead of these rules, so they meet the same programs.
_RULES = """
fold unroll_short_axis split_short_axis hoist_short_axis split_at_seams merge_siblings recompute
break_chain stage_argmax unroll_contraction contraction_as_sum gather_first separate_window
""".split()  # noqa: SIM905
# So many of XLA's times are to be below their estimate, and so many of the kernels'.
_QUANTILES = 0.25, 0.6
_NOISE = 5e3  # nanoseconds


class Measured(NamedTuple):
    """For XLA and for kernels."""

    counts: Sequence[Mapping[str, float]]
    nanoseconds: np.ndarray
    sample: samples.Sample


def drawn(index: int) -> samples.Sample:
    rule = getattr(samples, _RULES[index // 4 % len(_RULES)])
    return (kernel_samples.outline_kernels if index % 4 else rule)(samples.Draw(f"fit {index}"))


def measure(sample: samples.Sample) -> Measured | None:
    spy = mock.patch.object(
        profit.Weighing, "schedule", autospec=True, side_effect=profit.Weighing.schedule
    )
    with jax.enable_x64(sample.dtype == "float64"), spy as scheduled:
        ours = hlopass.jit(sample.function, pipeline="outline-kernels{min_gain=0}").lower(
            *sample.specs
        )
        if not (weighings := [call.args[0] for call in scheduled.call_args_list]):
            return None
        args = jax.device_put(sample.arguments())
        programs = jax.jit(sample.function).lower(*args), ours, jax.jit(lambda *xs: ()).lower(*args)
        runs = [functools.partial(program.compile(), *args) for program in programs]
        *times, overhead = timing.interleaved(runs, 0.02, 4).min(0) * 1e9
    steps = 10 if "fori_loop" in sample.source else 1
    sides = zip(*((w.by_xla, w.by_kernels) for w in weighings), strict=True)
    counts = [sum(side, collections.Counter[str]()) for side in sides]
    return Measured(counts, np.maximum(np.array(times) - overhead, 0) / steps, sample)


def fit(found: Sequence[Measured], side: int) -> np.ndarray:
    """Prints the times that fit best in the logarithm. Returns the estimates."""
    names = sorted({name for row in found for name in row.counts[side]})
    counts = np.array([[row.counts[side][name] for name in names] for row in found], float)
    times = np.array([row.nanoseconds[side] for row in found])
    guess = np.array([np.median(times[own > 0] / own[own > 0]) / 5 for own in counts.T])

    def loss(logs: np.ndarray) -> float:
        errors = np.log((times + _NOISE) / (counts @ (guess * np.exp(logs)) + _NOISE))
        return np.sum(np.hypot(errors, 0.1) / 2 + (_QUANTILES[side] - 0.5) * errors)

    best = guess * np.exp(optimize.minimize(loss, np.zeros(len(names))).x)
    print(", ".join(f"{name} = {time:.2g}" for name, time in zip(names, best, strict=True)))
    return counts @ best


def report(found: Sequence[Measured]) -> None:
    theirs, ours = fit(found, 0), fit(found, 1)
    ratios = np.array([np.divide(*(row.nanoseconds + 2 * _NOISE)) for row in found])
    for gain in (1, 1.2, 1.4, 1.7, 2):
        is_taken = (theirs > gain * ours) & (theirs - ours > Kernels.min_saving)
        mean, slow = np.exp(np.log(ratios[is_taken]).sum() / len(found)), ratios[is_taken] < 0.95
        taken = f"{is_taken.sum()} of {len(found)}"
        print(f"min_gain = {gain}: {taken}, {mean:.2f}x, {slow.sum()} under 0.95x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--samples", type=int, default=1200)
    jax.config.update("jax_platforms", "cpu")
    warnings.simplefilter("ignore", hlopass.PassWarning)
    found = []
    for index in range(parser.parse_args().samples):
        found.append(measure(drawn(index)))
        if index % 50 == 49:  # each executable holds memory maps, of which a process has few
            jax.clear_caches()
    report([row for row in found if row is not None])


if __name__ == "__main__":
    main()
