"""`default{force=true}` on programs that nobody wrote for it."""

import corpus
import fuzz
import pytest

from hlopass.pipeline import building, numerics
from support import ROOT

CORPUS = ROOT.parent / "shared" / "corpus" / "stablehlo"


@pytest.mark.parametrize("level", numerics.LEVELS)
def test_generated_programs_keep_the_contract_and_reach_every_rule(level):
    fired = fuzz.fuzz(level, count=15, seed=numerics.LEVELS.index(level))
    for step in building.build("default"):
        for rule in step.options.rules:
            assert fired[f"{step.name}/{rule.name}"] or not numerics.allows(level, rule.numerics)


def test_generated_programs_as_kernels():
    assert fuzz.fuzz("rounding", count=20, seed=3, kernels=True)["outline-kernels"] > 10


def test_generated_programs_with_repeated_expressions():
    outcomes = fuzz.fuzz_drawn(fuzz.Repeat, count=20, seed=0)
    assert not outcomes["failed"] and outcomes["passed"] > 10


@pytest.mark.skipif(not CORPUS.is_dir(), reason=f"StableHLO's test programs are not in {CORPUS}")
def test_stablehlos_own_programs():
    counts = corpus.survey(CORPUS)
    assert counts.keys() == {"unchanged", "passed"}


@pytest.mark.parametrize("seed", range(2))
def test_loops_and_branches_give_the_same_numbers(seed):
    outcomes = fuzz.fuzz_drawn(fuzz.LoopProgram, count=12, seed=seed)
    assert outcomes["whole loop"] and not outcomes["failed"]
