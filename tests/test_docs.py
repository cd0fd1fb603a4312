import re

import pytest
import reference

import hlopass
from hlopass.cli import arguments
from support import ROOT
from support.manual import BLOCK, run_examples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_every_example_runs(page, tmp_path, monkeypatch, opt):
    run_examples(page, tmp_path, monkeypatch, opt)


def test_the_reference_has_not_drifted():
    for path, written in reference.PAGES.items():
        assert path.read_text() == written(), "run python tools/reference.py"


def test_every_link_leads_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            text = (page.parent / file if file else page).read_text()
            headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
            assert not anchor or anchor in anchors, f"{page.name}: {file}#{anchor}"


def test_the_public_surface_is_what_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    assert set(hlopass.__all__) - words <= {"rule"} and "@rule" in manual
    for cls in hlopass.Op, hlopass.Value, hlopass.Rewriter, hlopass.Pass, hlopass.Explanation:
        assert {name for name in dir(cls) if not name.startswith("_")} - words == set()
    for parser in arguments.parser(), arguments.script_parser():
        for action in parser._actions:
            is_variant = action.dest in ("help", "emit", "before_all", "after_all", "after_change")
            assert is_variant or not action.option_strings or words & {*action.option_strings}
