"""`profile`. What is asserted of real times holds by a factor of ten or more."""

import inspect
import json
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from hlopass.check import profiles, thunks
from support import lowered, normal, python, spec

X = normal(300, 300)


def code(line):
    return line.code.partition("# ")[2]


def sorts(x):
    y = x + 1
    z = jnp.sort(jnp.sort(y), axis=0)  # slow
    return z * 2


def in_a_loop(x):
    def step(c, _):
        c = jnp.sort(c * x)  # slow
        return c + 1, None

    return lax.scan(step, x, None, length=3)[0][0] * 2


def fused(x):
    y = jnp.sin(jnp.tan(jnp.exp(jnp.cos(x)) ** x))  # slow
    return y + 1


def shared_helper(x):
    small = jnp.median(x[0, :9])
    return jnp.median(x) + small  # slow


@pytest.mark.parametrize("function", [sorts, in_a_loop, fused, shared_helper])
def test_the_slow_line_comes_first(function):
    report = hlopass.profile(function, X)
    assert report.lines[0].file == __file__ and code(report.lines[0]) == "slow"
    assert sum(line.before for line in report.lines) == pytest.approx(report.before)
    assert sum(line.after for line in report.lines) == pytest.approx(report.after)
    assert report.ratio == report.before / report.after and min(report.compile_seconds) > 0


def test_a_librarys_time_goes_to_the_line_that_calls_it(tmp_path):
    (tmp_path / "site-packages").mkdir()
    path = tmp_path / "site-packages" / "solver.py"
    path.write_text("import jax\n@jax.jit\ndef solve(x):\n    return jax.lax.sort(x * x)\n")
    solve = runpy.run_path(str(path))["solve"]

    def model(x):
        return solve(x)  # slow

    line = hlopass.profile(model, X, pipeline="").lines[0]
    assert code(line) == "slow" and line.inside == "solver.py:4"


def test_each_slow_line_has_what_fired_or_one_reason():
    def function(a):
        return a @ a @ a[0]

    report = hlopass.profile(function, X)
    assert 'numerics="fast"' in report.lines[0].reason and 'numerics="fast"' in str(report)
    report = hlopass.profile(function, X, numerics="fast")
    assert report.lines[0].reason.startswith("simplify-contractions/")
    assert report.temporary_bytes[0] > 10 * report.temporary_bytes[1]


def test_arguments_are_left_alone_and_shapes_will_do():
    x = jnp.asarray(X)
    report = hlopass.profile(hlopass.jit(sorts, donate_argnums=0), x)
    assert not x.is_deleted() and "donated" in str(report)
    assert "random inputs" in str(hlopass.profile(sorts, spec(9, 9)))


def test_a_program_with_no_work():
    assert "jax.jit takes" in str(hlopass.profile(lambda x: x, X))


def test_what_cannot_be_run_says_why():
    def function(x):
        return jax.experimental.io_callback(np.sin, x, x)

    with pytest.raises(hlopass.Error, match=r"cannot profile it: a callback at .*has side effects"):
        hlopass.profile(function, X)


HLO = """
%body (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  ROOT %tiny = f32[8]{0} add(%p, %p), metadata={op_name="hlopass_place_1"}
}
ENTRY %main (x: f32[8]) -> f32[8] {
  %x = f32[8]{0} parameter(0)
  %loop = f32[8]{0} while(%x), body=%body, metadata={op_name="hlopass_place_2"}
  %copy = f32[8]{0} copy(%x)
  ROOT %big = f32[8]{0} dot(%copy, %copy), metadata={op_name="hlopass_place_3"}
}
"""


def test_time_is_shared_between_threads_and_tracings_own_is_taken_out():
    graph, starts = thunks._Graph(HLO), np.arange(1000) * 1000.0
    assert graph.label("copy") == 3 and graph.holder("tiny") == "loop"
    spans = {"loop": ([0], [1e6]), "tiny": (starts, starts + 400), "big": ([1e6], [1.5e6])}
    spans = {name: tuple(map(np.array, span)) for name, span in spans.items()}
    own = thunks._own_times(spans | {"copy": (np.array([1.4e6]), np.array([1.5e6]))}, graph)
    assert own == {"loop": 6e5, "tiny": 4e5, "big": 4.5e5, "copy": 5e4}
    left = thunks._without_overhead(thunks._own_times(spans, graph), spans, graph, slowdown=2.5)
    assert left["big"] > 4 * (left["tiny"] + left["loop"])


def test_distortion_is_told(monkeypatch):
    monkeypatch.setattr("hlopass.check.profiling._DISTORTED", 0)
    assert "time by line is distorted" in str(hlopass.profile(sorts, X))


def test_it_saves_as_json_and_as_a_page_where_text_stays_text(tmp_path):
    path = tmp_path / '<b>"x.py'
    path.write_text("y = f(x)  # <script>\x1b\n")
    line = profiles.Line(str(path), 1, 2e-3, 1e-3, "<i>why", "<u>.py:1")
    report = hlopass.Profile((line,), 2e-3, 1e-3, (1, 2), (3, 4), ("<s>",))
    report.save(tmp_path / "p.html"), report.save(tmp_path / "p.JSON")
    for page in (tmp_path / "p.html").read_text(), report._repr_html_():
        assert "&lt;script&gt;" in page and "width:120.0px" in page
        assert not any(tag in page for tag in ("<script", '<b>"', "<i>", "<u>", "<s>", "\x1b"))
    stored = json.loads((tmp_path / "p.JSON").read_text())
    assert (stored["version"], stored["ratio"], stored["lines"][0]["after"]) == (1, 2, 1e-3)
    assert "2.00x" in str(report) and "\x1b" not in str(report)
    with pytest.raises(hlopass.Error, match="neither"):
        report.save(tmp_path / "p.txt")


def test_hlopass_opt(opt, tmp_path):
    source = jax.jit(sorts).lower(X).as_text(debug_info=True)
    result = opt("--save-profile", tmp_path / "p.json", stdin=source)
    assert result.status == 0 and "stablehlo.sort" in result.out and "# slow" in result.err
    first = json.loads((tmp_path / "p.json").read_text())["lines"][0]
    assert first["line"] == inspect.getsourcelines(sorts)[1] + 2
    assert "<stdin>:" in opt("--profile", stdin=lowered(sorts, X)).err
    assert opt("--profile", "--target", "sm_90", stdin=source).status == 2


def test_hlopass_run_weighs_programs_by_their_calls(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""import jax, jax.numpy as jnp, numpy as np
once = jax.jit(lambda x: jnp.sort(x, axis=0))
often = jax.jit(lambda x: jnp.sort(-x), donate_argnums=0)
x = once(np.random.default_rng(0).random((200, 200)))
jax.new_ref(jnp.zeros(3))[0]
for _ in range(60):
    x = often(x)
""")
    run = "from hlopass.cli.script import main; main()"
    python("-c", run, "-p", "", "--save-profile", tmp_path / "p.json", script)
    stored = json.loads((tmp_path / "p.json").read_text())
    assert stored["lines"][0]["line"] == 3 and "of the script's" in stored["notes"][0]
