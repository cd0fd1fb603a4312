import json
import os
import subprocess
import sysconfig

import jax.numpy as jnp
import pytest

import hlopass
from hlopass.cli import diffs
from support import lowered, spec

SOURCE = lowered(lambda x: jnp.cos(x).sum(), spec(100))
PLUGIN = '''
import jax.numpy as jnp
from hlopass import Pass, rule

@rule("stablehlo.cosine", numerics="fast")
def to_sine(op, rw):
    """cos(x) -> sin(x + pi/2)"""
    print("chatter")
    return rw.emit(lambda x: jnp.sin(x + jnp.pi / 2), *op.operands)

class MyPass(Pass):
    """Prefer sines"""
    rules = (to_sine,)

def count_functions(module):
    print(len(module.body.operations), "function")
'''


def test_the_installed_command():
    command = os.path.join(sysconfig.get_path("scripts"), "hlopass-opt")
    done = subprocess.run([command, "-"], input=SOURCE, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "reduce_precision" in done.stdout


def test_an_empty_pipeline_only_prints(opt):
    assert opt("-p", "", stdin=SOURCE).out == SOURCE
    assert '"<stdin>":3:10' in opt("-p", "", "--mlir-print-debuginfo", stdin=SOURCE).out
    assert '"stablehlo.cosine"(' in opt("-p", "", "--mlir-print-op-generic", stdin=SOURCE).out


def test_version_and_list(opt):
    assert hlopass.__version__ in opt("--version").out
    listing = opt("--list-passes").out
    assert all(word in listing for word in ("outline-gemms", "force=", "rule fold", "cse"))


@pytest.mark.parametrize(
    "argv",
    [
        ["--no-such-flag"],
        ["-p", "restructure-reduction"],
        ["--target", "sm_9"],
        ["--numerics", "sloppy"],
        ["--mlir-print-ir-after", "cse"],
        ["--emit", "bytecode", "--split-input-file"],
    ],
)
def test_bad_usage_exits_with_2(opt, argv):
    result = opt(*argv, stdin=SOURCE)
    assert (result.status, result.out) == (2, "")
    assert "error:" in result.err


@pytest.mark.parametrize(
    ("flags", "expected", "absent"),
    [
        ("--explain", "<stdin>:5:\n  fired    restructure-reductions/fold", None),
        ("--mlir-print-ir-before-all", "Dump Before symbol-dce", "After"),
        ("--mlir-print-ir-after-all", "Dump After symbol-dce", "Before"),
        ("--mlir-print-ir-after=symbol-dce", "Dump After symbol-dce", "After restructure"),
        ("--mlir-print-ir-after-change", "Dump After restructure-reductions", "After symbol-dce"),
        ("--mlir-timing", "%  restructure-reductions", None),
        ("--mlir-pass-statistics", "1         0  restructure-reductions/fold", None),
    ],
)
def test_reports_go_to_standard_error(opt, flags, expected, absent):
    result = opt("-p", "restructure-reductions,symbol-dce", flags, stdin=SOURCE)
    assert result.out == opt(stdin=SOURCE).out
    assert expected in result.err
    assert absent is None or absent not in result.err


def test_only_a_named_pass_warns(opt):
    named = opt("-p", "restructure-reductions", "--numerics", "exact", stdin=SOURCE)
    assert named.status == 0 and "warning: restructure-reductions: changed nothing" in named.err
    assert opt("--numerics", "exact", stdin=SOURCE).err == ""


@pytest.mark.parametrize("name", ["my-pass", "to-sine"])
def test_load(opt, tmp_path, name):
    (tmp_path / "mine.py").write_text(PLUGIN)
    load = ("--load", tmp_path / "mine.py")
    result = opt(*load, "-p", f"{name},count-functions", "--numerics", "fast", stdin=SOURCE)
    assert "stablehlo.sine" in result.out and "chatter" not in result.out
    assert "1 function" in result.err
    assert "Prefer sines" in opt(*load, "--list-passes").out


@pytest.mark.parametrize(
    ("code", "message"),
    [("def f(:", "mine.py:1:7: SyntaxError"), ("\n1 / 0", "mine.py:2: Zero"), ("", "defines no")],
)
def test_a_broken_plugin_gets_a_place_and_no_traceback(opt, tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    result = opt("--load", tmp_path / "mine.py", stdin=SOURCE)
    assert result.status == 1 and message in result.err and "Traceback" not in result.err


def test_diff_shows_each_passs_change_and_not_the_renumbering(opt):
    source = lowered(lambda x: jnp.exp(jnp.sin(jnp.tanh(jnp.cos(x) + jnp.cos(x)))), spec(3))
    result = opt("-p", "cse,symbol-dce", "--diff", stdin=source)
    changes = [line.split()[::3] for line in result.err.splitlines() if line[:2] in ("- ", "+ ")]
    assert [words[:2] for words in changes] == [["-", "stablehlo.cosine"]]
    assert "+++ after cse" in result.err and "// symbol-dce changed nothing" in result.err
    assert result.out == opt("-p", "cse", stdin=source).out


def test_diff_shows_an_operand_that_alone_has_changed():
    before = "%0 = a %x\n%1 = b %x\n%2 = c %0, %1"
    lines = list(diffs.unified(before, before.replace("%0, %1", "%1, %0"), "swap"))
    assert lines[-2:] == ["-%2 = c %0, %1", "+%2 = c %1, %0"]


def test_explain_as_json_is_all_that_standard_error_holds(opt):
    remarks = json.loads(opt("--explain-format", "json", stdin=SOURCE).err)["remarks"]
    assert (remarks[0]["rule"], remarks[0]["source"]["file"]) == ("fold", "<stdin>")
