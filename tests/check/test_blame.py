"""Blame, shrinking and reproducers."""

import inspect
import shlex

import jax.numpy as jnp
import pytest
from jax import lax

import hlopass
from support import ROOT, faulty, normal

X = normal(60, 40)


def program(x):
    y = jnp.cos(x).sum(1, keepdims=True) + x + x * x
    harmless = jnp.exp(y) > -1
    y = jnp.tanh(y) - jnp.sqrt(jnp.abs(x))
    return lax.fori_loop(0, 2, lambda _, y: y + jnp.exp(-y * y), y), harmless


def line_of(report):
    assert report.culprit.source.file == __file__
    return report.culprit.source.line - inspect.getsourcelines(program)[1]


def replay(opt, report):
    command, *argv = shlex.split(report.command)
    assert command == "hlopass-opt"
    return opt(*argv)


@pytest.mark.parametrize(
    ("culprit", "rule", "line", "symptom"),
    [
        (faulty.Mixed, "sloppy-exp", 4, "elements are wrong"),
        (faulty.crash, "crash", 3, "IndexError"),
        (faulty.invalid, "invalid", 3, "produced invalid IR"),
    ],
)
def test_the_firing_is_named_and_replayed_in_small(opt, tmp_path, culprit, rule, line, symptom):
    pipeline = ["default{force=true disable=outline-kernels}", culprit, "cse"]
    report = hlopass.verify(program, X, pipeline=pipeline, reproducer=tmp_path / "it's.mlir")
    assert (report.culprit.rule, line_of(report)) == (rule, line)
    assert symptom in str(report)

    text = report.reproducer.read_text()
    assert text.count("= stablehlo.") == 1 and len(text) < 5000
    result = replay(opt, report)
    assert result.status == 1 and symptom in result.err


def test_a_pass_without_rules_is_blamed_whole(opt):
    report = hlopass.verify(program, X[:4], pipeline=["cse", faulty.swap_operands, "default"])
    assert str(report.culprit) == "pass 'swap-operands'"
    assert replay(opt, report).status == 1


def test_a_rule_that_cannot_be_loaded_replays_from_its_output(opt):
    @hlopass.rule("stablehlo.tanh")
    def local(op, rw):
        return op.operands[0]

    result = replay(opt, hlopass.verify(program, X, pipeline=local))
    assert result.status == 1 and "stored output" in result.err and "failed" in result.err


def test_a_fault_that_needs_the_caller_gets_the_whole_program(opt):
    inner = hlopass.jit(lambda x: x * 2, pipeline=hlopass.rule("stablehlo.multiply")(nudge))
    report = hlopass.verify(lambda x: inner(x) == x * 2, X[0])
    assert report.culprit.rule == "nudge" and "the whole program" in str(report)
    assert replay(opt, report).status == 1


def nudge(op, rw):
    return rw.emit(lambda x: lax.nextafter(x + x, x), op.operands[0])


def test_a_rewrite_that_never_ends_is_blamed():
    @hlopass.rule("stablehlo.sine")
    def spin(op, rw):
        return rw.emit(lambda x: lax.while_loop(lambda x: ~(x < -9), jnp.abs, x), *op.operands)

    report = hlopass.verify(jnp.sin, 1.0, pipeline=spin)
    assert report.culprit.rule == "spin" and "did not end" in str(report)


def test_switching_the_rule_off_mends_it():
    assert hlopass.verify(program, X[:9], pipeline=faulty.Mixed(disable="sloppy-exp")).ok


# Written by the first version. It must keep opening.
STORED = ROOT / "tests" / "check" / "reproducer_v1.mlir"


def test_a_stored_reproducer_fails_until_its_rule_is_mended(opt, tmp_path):
    assert "elements are wrong" in opt("--replay", STORED, "--load", faulty.__file__).err
    mended = tmp_path / "mended.py"
    mended.write_text(
        inspect.getsource(faulty).replace("(jnp.expm1(x) + 1) * 1.001", "rw.decline('no')")
    )
    assert opt("--replay", STORED, "--load", mended).status == 0
    assert "may need --load" in opt("--replay", STORED).err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 9', "it has version 9"),
        ('"data": "', '"data": "AAAA', "cannot read this reproducer"),
        ("hlopass-reproducer", "other", "this is no reproducer"),
    ],
)
def test_a_damaged_reproducer_is_an_error(opt, old, new, message):
    result = opt("--replay", stdin=STORED.read_text().replace(old, new))
    assert result.status == 1 and message in result.err
