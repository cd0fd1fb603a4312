"""Verifies `default{force=true}` on generated programs. The tests run a short form of this.

python tools/fuzz.py --programs 500 --seed 7
python tools/fuzz.py --programs 5000 --kernels
python tools/fuzz.py --repeats 2000
python tools/fuzz.py --loops 1000
"""

import argparse
import collections
import random
import sys

import hypothesis
import jax
from hypothesis import Phase
from loop_programs import LoopProgram
from programs import Program, aimed, programs
from repeats import Repeat

import hlopass
from hlopass.pipeline.numerics import LEVELS


def fuzz(
    level: str, count: int, seed: int, shrink: bool = False, kernels: bool = False
) -> collections.Counter[str]:
    """Raises with a program that fails. Returns how many programs each rule changed."""
    fired: collections.Counter[str] = collections.Counter()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[Phase.explicit, Phase.generate] + [Phase.shrink] * shrink,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs())
    def holds(program: Program) -> None:
        pipeline = f'default{{force=true disable="outline-kernels,{program.disabled}"}}'
        pipeline = "outline-kernels{force=true}" if kernels else pipeline
        with jax.enable_x64(program.dtype == "float64"):
            args = program.arguments()
            remarks = hlopass.explain(program, *args, pipeline=pipeline, numerics=level).fired
            fired.update({remark.origin for remark in remarks})
            if remarks:
                report = hlopass.verify(program, *args, pipeline=pipeline, numerics=level)
                assert all(result.status == "passed" for result in report.results), report

    for example in () if kernels else aimed("int32" if level == "exact" else "float32"):
        holds = hypothesis.example(example)(holds)
    holds()
    return fired


def fuzz_drawn(kind: type[Repeat | LoopProgram], count: int, seed: int) -> collections.Counter[str]:
    """Prints each program that fails. Returns how many had each outcome."""
    rng, outcomes = random.Random(seed), collections.Counter[str]()
    for index in range(count):
        program = kind.drawn(rng)
        outcomes[outcome := program.outcome()] += 1
        if outcome == "failed":
            print(program, flush=True)
        if index % 50 == 49:  # each executable holds memory maps, of which a process has few
            jax.clear_caches()
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--programs", type=int, default=300, help="at each level")
    parser.add_argument(
        "--repeats", type=int, help="run this many with repeated expressions instead"
    )
    parser.add_argument("--loops", type=int, help="or this many with loops and branches")
    parser.add_argument("--kernels", action="store_true", help="force those, and not the rules")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shrink", action="store_true", help="a failing program; takes minutes")
    flags = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    if count := flags.repeats or flags.loops:
        outcomes = fuzz_drawn(Repeat if flags.repeats else LoopProgram, count, flags.seed)
        print(dict(outcomes))
        sys.exit(outcomes["failed"] > 0)
    for index, level in enumerate(["rounding"] if flags.kernels else LEVELS[:-1]):
        fired = fuzz(level, flags.programs, flags.seed + index, flags.shrink, flags.kernels)
        print(f"{level}: {dict(fired)}", flush=True)


if __name__ == "__main__":
    main()
