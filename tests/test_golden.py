"""Each `golden/<pass>/<name>.mlir` is run by its `// RUN:` line and compared with `<name>.out`.

`pytest tests/test_golden.py --update-golden` rewrites the `.out` files.
"""

import re
import shlex

import pytest

from hlopass.pipeline import building, registry
from support import ROOT

pytestmark = pytest.mark.usefixtures("no_cubins")

INPUTS = sorted((ROOT / "tests" / "golden").glob("*/*.mlir"))


def arguments(path):
    (line,) = re.findall(r"^// RUN: hlopass-opt (.*)", path.read_text(), re.MULTILINE)
    return [path.name if word == "%s" else word for word in shlex.split(line)]


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_golden(opt, request, monkeypatch, path):
    monkeypatch.chdir(path.parent)
    result = opt(*arguments(path), "--explain", "--elide-cubins")
    assert result.status == 0, result.err
    actual = "".join(f"// {line}\n" for line in result.err.splitlines()) + result.out
    if request.config.getoption("--update-golden"):
        path.with_suffix(".out").write_text(actual)
    assert actual == path.with_suffix(".out").read_text()


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_computes_the_same_before_and_after(opt, monkeypatch, path):
    monkeypatch.chdir(path.parent)
    result = opt(*arguments(path), "--verify")
    assert result.status == 0 and "not checked" not in result.err, result.err


def test_every_built_in_rule_fires_and_declines_in_some_golden_file():
    remarks = "".join(path.with_suffix(".out").read_text() for path in INPUTS)
    for name, thing in registry.Registry().load_all().items():
        if building.is_pass_class(thing) and thing.__module__.startswith("hlopass."):
            for origin in [f"{name}/{rule.name}" for rule in thing.rules] or [name]:
                assert f"fired    {origin}:" in remarks
                assert f"declined {origin}:" in remarks
