"""Quick checks, time budgets and lossy rules."""

import io
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlopass
from hlopass import deadlines
from hlopass.check import comparing, progress, rough
from hlopass.check.reference import Scope
from support import lowered, normal

X = normal(999)
# The time of a test is no measure of anything.
QUICK = {"quick": True, "seconds": 600}


def sum_exp(x):
    return jnp.exp(x).sum(), jnp.exp(-x)


def sloppy(by, **options):
    return hlopass.replace(jnp.exp, lambda x: jnp.exp(x) * (1 + by), name="sloppy", **options)


@pytest.fixture
def references(monkeypatch):
    """The scope of each float64 program that is built. One in `late` runs out of time."""
    stock = comparing.Comparer._build

    def build(self, scope, rewritten):
        build.seen.append(scope)
        if scope in build.late:
            self.effort.deadline.seconds = 0
            raise deadlines.OutOfTime
        return stock(self, scope, rewritten)

    build.seen, build.late = [], ()
    monkeypatch.setattr(comparing.Comparer, "_build", build)
    monkeypatch.setattr(comparing, "_SLOW_SECONDS", 0)
    return build


def test_quick_passes_a_sound_rewrite_on_the_given_inputs_alone():
    report = hlopass.verify(lambda x: jnp.cos(x.reshape(9, -1)).sum(), X, **QUICK)
    assert report.ok and [result.inputs for result in report.results] == ["your inputs"]
    assert "quick check" in str(report)


@pytest.mark.parametrize("by", [1e-2, 1e-5])
def test_quick_fails_a_wrong_one_and_blames_it(by):
    report = hlopass.verify(sum_exp, X, pipeline=sloppy(by), **QUICK)
    assert report.status == "failed" and report.culprit.rule == "sloppy"


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 1e-3, 0.0])
def test_one_wrong_element_is_doubted_though_another_is_at_a_threshold(wrong):
    before = np.linspace(1e-2, 1, 1000, dtype=np.float32)
    output = rough.Rough(before, np.where(np.arange(1000) == 0, wrong, before).astype(np.float32))
    output.add(np.where(np.arange(1000) == 500, 99, before * np.float32(1 + 1e-7)))
    with np.errstate(all="ignore"):
        assert not output.holds() and not output.is_gross()


@pytest.mark.parametrize(("by", "status"), [(0.1, "failed"), (1e-5, "not checked")])
def test_out_of_time_a_doubt_never_passes(references, by, status):
    references.late = [Scope.EVERYWHERE]
    report = hlopass.verify(sum_exp, X, pipeline=sloppy(by), **QUICK)
    assert report.status == status and "give more with seconds=" in str(report)


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("pattern", "replacement", "x"),
    [
        (jnp.floor, lambda x: jnp.floor(x) + 3, np.arange(99, dtype="float32") % 10),
        (jnp.log1p, lambda x: jnp.log(1 + x), np.exp(np.linspace(-30, 10, 99, dtype="float32"))),
        (jnp.exp, lambda x: jnp.exp(x) * 1.1, normal(99, dtype="bfloat16")),
    ],
)
def test_jumps_and_large_elements_excuse_nothing(references, is_late, pattern, replacement, x):
    references.late = [Scope.EVERYWHERE] * is_late
    assert not hlopass.verify(
        pattern, x, pipeline=hlopass.replace(pattern, replacement), **QUICK
    ).ok


def test_a_lossy_rule_may_not_change_what_was_not_finite():
    rule = hlopass.replace(jnp.log, lambda x: jnp.log(x + 1e-9), numerics="lossy", tolerance=0.01)
    assert not hlopass.verify(jnp.log, jnp.arange(9.0), pipeline=rule, numerics="lossy").ok
    assert 'numerics="lossy"' in str(hlopass.verify(jnp.log, X, pipeline=rule, **QUICK))


def test_a_slow_check_falls_back_and_lists_what_it_left_out(references):
    references.late = [Scope.EVERYWHERE]
    report = hlopass.verify(sum_exp, X, pipeline=sloppy(2e-7))
    assert report.ok and "for want of time" in str(report)
    assert "not checked  NaN: there was no time" in str(report)


def test_a_budget_stops_an_endless_program():
    def forever(x):
        return jax.lax.while_loop(lambda x: x > 0, lambda x: x + 1, x)

    report = hlopass.verify(forever, 1.0, seconds=3)
    assert report.status == "not checked" and "no time in 3 s" in str(report)
    with pytest.raises(hlopass.Error, match="seconds above 0"):
        hlopass.verify(forever, 1.0, seconds=0)


def test_progress_shows_on_a_terminal(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sys.stderr.isatty = lambda: True
    hlopass.verify(jnp.negative, X)
    assert "checking ties" in sys.stderr.getvalue()


def test_a_lossy_rule_needs_its_level_and_is_held_to_its_tolerance():
    within, beyond = (sloppy(by, numerics="lossy", tolerance=0.01) for by in (0.004, 0.03))
    held_back = hlopass.explain(sum_exp, X, pipeline=within, numerics="fast")
    assert not held_back.fired and 'numerics="lossy"' in str(held_back)
    report = hlopass.verify(sum_exp, X, pipeline=[within, "default"], numerics="lossy")
    assert report.ok and report.results[0].error == pytest.approx(0.004, rel=0.01)
    assert "relative error of 0.004; 0.01 is allowed" in str(report)
    report = hlopass.verify(sum_exp, X, pipeline=beyond, numerics="lossy")
    assert report.status == "failed" and report.culprit.rule == "sloppy"


def test_the_level_alone_excuses_nothing(opt):
    assert not hlopass.verify(sum_exp, X, pipeline=sloppy(0.004), numerics="lossy").ok
    source = lowered(lambda a: (sum_exp(a[0]), a @ a @ a[0]), normal(200, 200))
    assert (
        opt("--numerics", "lossy", stdin=source).out == opt("--numerics", "fast", stdin=source).out
    )


@pytest.mark.parametrize("options", [{"numerics": "lossy"}, {"tolerance": 0.1}])
def test_a_tolerance_goes_with_the_level(options):
    with pytest.raises(hlopass.Error, match="tolerance"):
        hlopass.rule("stablehlo.add", **options)
