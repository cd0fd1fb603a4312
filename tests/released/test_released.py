"""What a07165c offered still works. `a07165c/` has its public names and its manual's examples."""

import dataclasses
import functools
import importlib
import inspect
import json
import pathlib

import pytest

from support import ROOT
from support.manual import BLOCK, run_examples

RELEASE = pathlib.Path(__file__).parent / "a07165c"
# Each dotted name, with its parameters in order if it has any.
NAMES = json.loads((RELEASE / "names.json").read_text())


@pytest.mark.parametrize("module", NAMES)
def test_each_name_is_there_and_takes_what_it_took(module):
    for name, before in NAMES[module].items():
        *path, last = name.split(".")
        holder = functools.reduce(getattr, path, importlib.import_module(module))
        if dataclasses.is_dataclass(holder) and last in holder.__dataclass_fields__:
            continue
        thing = getattr(holder, last)
        if before is not None:
            now = inspect.signature(thing).parameters.values()
            spelt = ["*" if p.kind is p.VAR_POSITIONAL else p.name for p in now]
            assert [word for word in spelt if word in before] == before, name
            added = (p for p, word in zip(now, spelt, strict=True) if word not in before)
            assert all(p.default is not p.empty for p in added), name


@pytest.mark.parametrize("page", sorted(RELEASE.glob("*.md")), ids=lambda page: page.name)
def test_its_examples_run(page, tmp_path, monkeypatch, opt):
    """A page whose examples are still the manual's own has been run by test_docs.py."""
    today = next(ROOT.glob(page.name), ROOT / "docs" / page.name)
    if not today.exists() or BLOCK.findall(today.read_text()) != BLOCK.findall(page.read_text()):
        run_examples(page, tmp_path, monkeypatch, opt)
