"""Pipeline strings, options and targets."""

import dataclasses
from typing import Literal

import pytest

import hlopass
from hlopass import Pass, Target
from hlopass.pipeline.building import build
from hlopass.pipeline.registry import Registry


@dataclasses.dataclass(frozen=True)
class TileLoops(Pass):
    size: int = 8
    scale: float = 1.0
    where: str | None = None
    loop_order: Literal["rows", "columns"] = "rows"


def steps(source):
    return build(source, Registry({"tile-loops": TileLoops}))


@pytest.mark.parametrize(
    "source",
    ["cse,inline", " cse ,\n inline ", "builtin.module(cse,inline)", "func.func(cse),inline{}"],
)
def test_spellings_of_one_pipeline(source):
    assert [step.name for step in steps(source)] == ["cse", "inline"]


def test_options_are_typed():
    (step,) = steps('tile-loops{size=4 scale=1e-3, where="a > 1, b" loop-order=columns force}')
    assert step.options == TileLoops(4, 1e-3, "a > 1, b", "columns", force=True)


def test_force_on_default_reaches_its_members():
    assert {step.options.force for step in steps("default{force=true}")} == {True}


@pytest.mark.parametrize(
    ("source", "message", "pointer"),
    [
        ("cse,tile-lops", "did you mean 'tile-loops'?", "    ^^^^^^^^^"),
        ("tile-loops{sise=1}", "did you mean 'size'?", "           ^^^^"),
        ("tile-loops{size=big}", "takes an integer", "                ^^^"),
        ("tile-loops{loop-order=z}", "takes rows or columns", "                      ^"),
        ("tile-loops{size=1 size=2}", "given twice", "                  ^^^^"),
        ("tile-loops{size=1", "unexpected end", "                 ^"),
        ("tile-loops(size)", "options go in braces", "^^^^^^^^^^"),
        ("cse,,cse", "expected a name", "    ^"),
        ("canonicalize{top-dwn=true}", "did you mean 'top-down'?", "             ^^^^^^^"),
        ("canonicalize{top-down=7}", "bad value", "                      ^"),
    ],
)
def test_a_mistake_gets_a_caret(source, message, pointer):
    with pytest.raises(hlopass.Error) as caught:
        steps(source)
    heading, *shown = str(caught.value).splitlines()
    assert message in heading
    assert shown == ["  " + source, "  " + pointer]


def test_a_pass_with_options_must_be_a_dataclass():
    class Forgetful(Pass):
        size: int = 8

    with pytest.raises(hlopass.Error, match="needs @dataclass"):
        build("forgetful{size=1}", Registry({"forgetful": Forgetful}))


def test_targets():
    assert Target.parse("cpu{cores=3 jax=0.11.2}") == Target(("cpu",), None, 3, (0, 11, 2))
    assert Target.parse("sm_90") == Target(("cuda",), "sm_90")


@pytest.mark.parametrize("spelling", ["sm90", "gpu", "", "cpu,tpu", "cpu{cores=0}", "cpu{jax=x}"])
def test_bad_targets(spelling):
    with pytest.raises(hlopass.Error):
        Target.parse(spelling)
