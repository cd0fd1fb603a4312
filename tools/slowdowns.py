"""Looks for programs that `default` makes slower, among random ones for each of its rules.

    python tools/slowdowns.py [rule ...] --samples 200 --seed 1

A program under 0.9x of `jax.jit`'s speed, also in a longer run, gives exit status 1.
"""

import argparse
import concurrent.futures
import functools
import re
import statistics
import sys

import jax
import kernel_samples
import samples
from samples import Draw, Sample

import hlopass
from hlopass.check import timing
from hlopass.cpu import thresholds
from hlopass.frontend import reporting
from hlopass.pipeline import building
from hlopass.pipeline.steps import PassStep

MIN_RATIO = 0.9
KERNELS, BATCHING = "outline-kernels", "batch-loops"  # passes with no rules
# Each run is made only if the one before it came out below this.
_RUNS = ((0.02, 3, 1.1), (0.15, 5, 0.95), (1.0, 9, 0))  # seconds, rounds, ratio


def rules() -> list[str]:
    steps = (step for step in building.build("default") if isinstance(step, PassStep))
    return [rule.name for step in steps for rule in step.options.rules] + [BATCHING, KERNELS]


def drawn(rule: str, seed: int, index: int) -> Sample:
    return getattr(kernel_samples if rule == KERNELS else samples, rule.replace("-", "_"))(
        Draw(f"{rule} {seed} {index}")
    )


def measure(sample: Sample) -> tuple[list[str], float]:
    """The rules that fire, and the speed-up. If none does, the program is the same."""
    with jax.enable_x64(sample.dtype == "float64"):
        with reporting.collecting() as remarks:
            ours = hlopass.jit(sample.function, numerics=sample.numerics).lower(*sample.specs)
        if not (fired := [*{r.rule or r.pass_name: None for r in remarks if r.kind == "fired"}]):
            return [], 1.0
        with concurrent.futures.ThreadPoolExecutor() as threads:
            lowered = jax.jit(sample.function).lower(*sample.specs), ours
            compiling = [threads.submit(program.compile) for program in lowered]
            args = jax.device_put(sample.arguments())
        runs = [functools.partial(future.result(), *args) for future in compiling]
        for seconds, rounds, enough in _RUNS:
            if (ratio := timing.speedup(timing.interleaved(runs, seconds, rounds))) >= enough:
                break
    return fired, ratio


def survey(rule: str, count: int, seed: int, shown: int) -> bool:
    found = []
    for index in range(count):
        sample = drawn(rule, seed, index)
        fired, ratio = measure(sample)
        found += [(ratio, fired, sample)] * bool(fired)
        if index % 50 == 49:  # each executable holds memory maps, of which a process has few
            jax.clear_caches()
    ratios = [ratio for ratio, _, _ in found] or [1.0]
    slow, own = sum(r < MIN_RATIO for r in ratios), sum(rule in fired for _, fired, _ in found)
    figures = statistics.geometric_mean(ratios), statistics.median(ratios), min(ratios)
    print(f"{rule:26}{len(found):9}{own:9}{slow:6}" + "".join(f"{x:8.2f}x" for x in figures))
    for ratio, fired, sample in sorted(found, key=lambda row: row[0])[: max(slow, shown)]:
        print(f"    {ratio:.2f}x {','.join(fired)}: {sample}")
    sys.stdout.flush()
    return not slow


def move_threshold(change: str) -> bool:
    found = re.fullmatch(r"(\w+)\.(\w+)=(\d+(\.\d+)?)", change)
    group = found and getattr(thresholds, found[1], None)
    if found is None or not isinstance(getattr(group, found[2], None), int | float):
        return False
    setattr(group, found[2], float(found[3]) if found[4] else int(found[3]))
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rules", nargs="*", metavar="rule")
    parser.add_argument("--samples", type=int, default=200, help="for each rule")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--worst", type=int, default=1, help="programs to print even if not slow")
    parser.add_argument(
        "--set", action="append", default=[], metavar="Class.name=value", help="move a threshold"
    )
    flags = parser.parse_args()
    for change in flags.set:
        if not move_threshold(change):
            parser.error(f"--set {change}: expected a name in cpu/thresholds.py, '=' and a number")
    if unknown := set(flags.rules) - set(rules()):
        parser.error(f"`default` has no rule called {', '.join(sorted(unknown))}")
    jax.config.update("jax_platforms", "cpu")
    print(f"{'':26}{'changed':>9}{'by it':>9}{'slow':>6}{'mean':>9}{'median':>9}{'worst':>9}")
    verdicts = [
        survey(rule, flags.samples, flags.seed, flags.worst) for rule in flags.rules or rules()
    ]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
