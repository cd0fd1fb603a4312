"""`tune=True`. The clock is replaced by a model of it, except to show that the real one runs."""

import concurrent.futures
import io
import json
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from hlopass import deadlines
from hlopass.check import progress, records, sites, timing
from support import assert_close, lowered, normal, python, spec
from support.rules import RULES

X = normal(999)


def sum_exp(x):
    return jnp.exp(x).sum()


@pytest.fixture
def clock(monkeypatch):
    """Set `speed` to give a candidate's (median, sure) speed-ups from its text and its place, and
    `whole` to give a whole program's. `seen` has the modules of each site."""

    def measure(modules, device):
        if sys._getframe(1).f_code.co_name == "meet":
            measure.wholes += 1
            return [measure.whole or measure.speed(str(modules[1]), 0)]
        measure.seen.append([str(module) for module in modules])
        return [measure.speed(text, index) for index, text in enumerate(measure.seen[-1][1:])]

    measure.seen, measure.speed = [], lambda text, index: (2.0, 1.5)
    measure.wholes, measure.whole = 0, None
    monkeypatch.setattr(sites, "measure", measure)
    return measure


def tuned(function=sum_exp, x=X, **options):
    return hlopass.explain(function, x, tune=True, **options)


def test_a_measurement_overrules_the_thresholds_both_ways(clock):
    def count(x):
        return (x > 0).sum()

    assert not hlopass.explain(count, X).fired and hlopass.explain(sum_exp, X).fired
    assert "measured at 2.00x" in tuned(count).fired[0].message
    clock.speed = lambda *_: (0.8, 0.7)
    assert not tuned().fired and "measured at 0.80x" in str(tuned())


def test_a_gain_within_the_noise_is_not_kept(clock):
    clock.speed = lambda *_: (1.3, 0.95)
    assert not tuned().fired and "no gain beyond the noise" in str(tuned())


def test_sites_that_win_are_dropped_unless_the_whole_does(clock):
    clock.whole = 1.01, 0.97
    report = tuned()
    assert clock.seen and not report.fired and "the whole measured at 1.01x" in str(report)
    ours, plain = hlopass.jit(sum_exp, tune=True), hlopass.jit(sum_exp, pipeline="")
    assert ours.lower(X).as_text() == plain.lower(X).as_text()
    with pytest.warns(hlopass.PassWarning, match="the whole measured at 1.01x"):
        hlopass.jit(sum_exp, pipeline="restructure-reductions", tune=True).lower(X)


def test_the_time_goes_to_the_costliest_sites_and_a_warm_start_adds_none(clock, monkeypatch):
    def three(x):
        return sum_exp(x[:200]), sum_exp(x), sum_exp(x[:500])

    # Each site takes the whole budget, and nothing else any time.
    spent = property(lambda self: 2.0 * len(clock.seen))
    monkeypatch.setattr(deadlines.Deadline, "spent", spent)
    for _ in range(2):
        report = hlopass.explain(three, X, pipeline=RULES, tune=1.9)
        assert ["999xf32" in site[0] and "slice" not in site[0] for site in clock.seen] == [True]
        assert "1.9 s timed only the costliest sites" in str(report)
        assert ["measured" in r.message for r in report.fired if r.rule] == [False, True, False]


@pytest.mark.parametrize("damage", ["", "[]", '{"version": 1, "variants": [7]}', '{"version": 2}'])
def test_a_damaged_record_of_a_program_is_measured_again(clock, damage):
    first = str(tuned())
    (path,) = records.folder().glob("programs/*.json")
    path.write_text(damage)
    assert str(tuned()) == first and clock.wholes == 2


def test_a_site_that_outlasts_the_budget_leaves_the_best_so_far(clock):
    def late(*_):
        raise deadlines.OutOfTime

    clock.whole, clock.speed = (2.0, 1.5), late
    assert [remark.rule for remark in tuned().fired] == ["fold", None]


def test_a_budget_is_a_number_of_seconds(opt):
    with pytest.raises(hlopass.Error, match="seconds above 0"):
        hlopass.jit(sum_exp, tune="long")
    assert opt("--tune-seconds", "-1").status == 2


def test_the_noise_bound():
    rng = np.random.default_rng(0)
    alike = [timing.sure_speedup(rng.lognormal(0, 0.2, (15, 2)), 1) for _ in range(200)]
    assert sum(bound > sites.MIN_SPEEDUP for bound in alike) <= 2
    assert timing.sure_speedup(rng.lognormal(0, 0.1, (15, 2)) * [2, 1], 1) > 1.5


@pytest.mark.parametrize(("fastest", "depth"), [(0, 31), (1, 8), (2, 16)])
def test_each_variant_can_win_and_is_right(clock, fastest, depth):
    clock.speed = lambda _, index: (3.0, 2.5) if index == fastest else (2.0, 1.5)
    assert f"{depth} at a time" in tuned().fired[0].message
    assert hlopass.verify(sum_exp, X, tune=True).ok


def test_a_site_is_timed_with_what_fuses_with_it_and_no_more(clock):
    def f(p):
        p = p @ jnp.ones((9, 9))
        return lax.fori_loop(0, 2, lambda _, s: s + jnp.tanh((p * s).sum(1)).sum(), 1.0)

    tuned(f, spec(9, 9), pipeline=RULES)
    original = clock.seen[0][0]
    assert "multiply" in original and "tanh" in original
    assert "dot_general" not in original and "while" not in original


def test_a_warm_start_times_nothing_and_equal_sites_are_timed_once(clock):
    def twice(x):
        return sum_exp(x), sum_exp(jnp.sort(x))

    first = str(tuned(twice, pipeline=RULES))
    assert (len(clock.seen), clock.wholes) == (1, 1)
    assert str(tuned(twice, pipeline=RULES)) == first and (len(clock.seen), clock.wholes) == (1, 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: {"x": normal(1000)},
        lambda patch: {"numerics": "fast"},
        lambda patch: {"target": "cpu{cores=77}"},
        lambda patch: patch.setattr(records, "_processor", lambda: ["another"]),
        lambda patch: patch.setattr("jaxlib.__version__", "9"),
        lambda patch: patch.setattr("hlopass.version.__version__", "9"),
    ],
)
def test_a_record_holds_only_for_its_own_setting(clock, monkeypatch, change):
    tuned()
    tuned(**change(monkeypatch) or {})
    assert len(clock.seen) == 2


def test_a_record_cannot_apply_what_is_not_legal_now(clock):
    assert tuned().fired
    assert not tuned(numerics="exact").fired
    assert not tuned(pipeline="default{disable=fold}").fired


def test_a_record_of_version_1_is_read(clock):
    tuned()
    (path,) = records.folder().glob("*.json")
    others = ", ".join(f'"{i}:fold/{i}": [1, 1]' for i in range(1, path.read_text().count("fold")))
    speedups = f'"0:fold/0": [7, 6], {others}'
    path.write_text(f'{{"version": 1, "speedups": {{{speedups}}}}}')
    assert "measured at 7.00x" in str(tuned())


@pytest.mark.parametrize(
    "damage",
    [b"", b"\xff\0", b"[]", b'{"version": 1, "speedups": {"0:other/0": [9, 9]}}', b"[" * 99_999],
    ids=["empty", "binary", "list", "other candidate", "deep"],
)
def test_a_damaged_record_is_measured_again(clock, damage):
    tuned()
    (path,) = records.folder().glob("*.json")
    path.write_bytes(damage)
    assert tuned().fired and len(clock.seen) == 2
    assert json.loads(path.read_text())["version"] == 1


def test_a_cache_that_cannot_be_written_warns(clock, monkeypatch):
    monkeypatch.setenv("HLOPASS_CACHE_DIR", __file__)
    with pytest.warns(hlopass.PassWarning, match="cannot keep tuning records"):
        assert_close(hlopass.jit(lambda x: sum_exp(x), tune=True)(X), sum_exp(X))


def test_what_cannot_be_timed_says_so():
    a = spec(128, 128, dtype="bfloat16")
    with pytest.warns(hlopass.PassWarning, match="not tuned: this machine has no sm_90 device"):
        hlopass.export(jnp.matmul, pipeline="outline-gemms", target="sm_90", tune=True)(a, a)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(clock, monkeypatch, is_terminal):
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sys.stderr.isatty = lambda: is_terminal
    tuned()
    assert ("tuning site 1" in sys.stderr.getvalue()) == is_terminal


def test_the_real_clock(opt):
    assert_close(hlopass.jit(jax.grad(sum_exp), tune=True)(X), jnp.exp(X))
    assert_close(hlopass.jit(sum_exp, tune=True)(X), sum_exp(X))
    assert "measured at" in opt("--tune", "--explain", stdin=lowered(sum_exp, X)).err


def test_processes_that_share_a_cache_agree():
    script = """
import hlopass, jax.numpy as jnp
print(hlopass.explain(lambda x: jnp.exp(x).sum(), jnp.ones(5000), tune=True))
"""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: python("-c", script), range(2))
    assert first == second and "measured at" in first
    assert sorted(name[-4:] for name in os.listdir(records.folder())) == ["json", "lock", "rams"]
