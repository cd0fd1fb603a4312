import inspect
import json
import runpy

import jax
import jax.numpy as jnp

import hlopass
from support import seven_to_nine, spec
from support.rules import RULES


def program(x, y):
    fused = jnp.cos(x).sum()
    return fused + jnp.var(y)


FIRST_LINE = inspect.getsourcelines(program)[1]


def lines(remarks):
    remarks = [remark for remark in remarks if remark.rule]
    assert {remark.source.file for remark in remarks} == {__file__}
    return {remark.source.line - FIRST_LINE for remark in remarks}


def test_firings_and_refusals_have_the_users_line():
    report = hlopass.explain(program, spec(100), spec(5))
    assert lines(report.fired) == {1}
    assert 2 in lines(report.declined)  # though the op is inside one of JAX's own functions
    assert "fused = jnp.cos(x).sum()\n  fired    restructure-reductions/fold" in str(report)


def test_says_when_the_numerics_level_holds_a_rule_back():
    report = hlopass.explain(program, spec(100), spec(5), numerics="exact")
    assert not report.fired
    assert 'it would apply at numerics="rounding"' in str(report)


def test_a_jit_brings_its_pipeline_and_static_arguments():
    f = hlopass.jit(lambda x, *, n: x[:n] * 7, pipeline=seven_to_nine, static_argnames="n")
    f(jnp.ones(4), n=2)  # a warm cache must not hide the remarks
    assert [r.message for r in hlopass.explain(f, spec(4), kwargs={"n": 2}).fired] == ["7 -> 9"]


def test_sees_nested_jits_every_time():
    inner = hlopass.jit(lambda x: x * 7, pipeline=seven_to_nine)
    for outer in (lambda x: inner(x) + 1, jax.jit(lambda x: inner(x) + 1)):
        assert [len(hlopass.explain(outer, spec(4)).fired) for _ in range(2)] == [1, 1]


def test_a_pass_for_another_target_says_so():
    report = hlopass.explain(program, spec(100), spec(5), target="sm_90")
    assert "tuned for CPU, and the target is sm_90" in str(report)


def test_a_large_program_gets_a_short_report_with_the_biggest_effect_first(tmp_path):
    lengths = [*range(100, 130), 3000, *range(130, 160)]
    lines = "".join(f"    total += jnp.cos(x[:{n}]).sum() + x[{n}:][:4].max()\n" for n in lengths)
    path = tmp_path / "<b>.py"
    path.write_text(f"def model(x, total=0):  # <script>\n{lines}    return total")
    model = runpy.run_path(str(path), {"jnp": jnp})["model"]
    report = hlopass.explain(model, spec(4000), pipeline="restructure-reductions")
    short, full = str(report).splitlines(), report.to_text(full=True).splitlines()
    assert "x[:3000]" in short[1] and len(short) < 60 < len(full)
    assert short[0] == "hlopass changed 1 line of this program, <b>.py:32 (restructure-reductions)."
    assert "51 more source lines" in short[-1]

    stored = json.loads(report.to_json())
    assert stored["version"] == 1 and len(stored["remarks"]) == len(report.remarks)
    assert stored["remarks"][0]["source"]["line"] == 32
    page = report._repr_html_()
    assert "&lt;b&gt;.py" in page and "<b>" not in page


def test_line_breaks_and_terminal_codes_are_shown_as_text():
    remark = hlopass.Remark("fired", "mine", "one\ntwo\x1b[2J")
    assert "one\\ntwo\\x1b[2J" in str(hlopass.Explanation((remark,)))


def test_a_gain_that_the_level_holds_back_comes_before_other_refusals():
    def function(a, x):
        kept = jnp.sort(x)
        return kept, a @ a @ a[0]

    report = hlopass.explain(function, spec(300, 300), spec(10**7), pipeline=RULES)
    text = report.to_text(full=True)
    assert 'numerics="fast"' in str(report) and "all of its result" not in str(report)
    assert text.index('numerics="fast"') < text.index("all of its result may be used")


def test_it_points_at_the_users_line_and_not_into_a_large_shared_library_function(tmp_path):
    (tmp_path / "site-packages").mkdir()
    path = tmp_path / "site-packages" / "large.py"
    path.write_text(
        "import jax\n@jax.jit\ndef large(x):\n    for _ in range(99): x = x + x\n    return x * 7\n"
    )
    large = runpy.run_path(str(path))["large"]
    report = hlopass.explain(lambda x: large(large(x)), spec(4), pipeline=seven_to_nine)
    assert {remark.source.file for remark in report.fired} == {__file__}
