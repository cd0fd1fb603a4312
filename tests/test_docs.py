import os
import re
import runpy
import shlex
import shutil
import subprocess
import sysconfig

import pytest
import reference

import hlopass
from hlopass.cli import arguments
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_every_example_runs(page, tmp_path, monkeypatch, opt):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for index, (language, code) in enumerate(BLOCK.findall(page.read_text())):
        if language == "python":
            (script := tmp_path / f"{page.stem}_{index}.py").write_text(code)
            namespace = runpy.run_path(str(script), namespace)
            continue
        for line in code.splitlines():
            if line.startswith("hlopass-opt ") and not {*line} & {*"<>|*"}:  # quicker in here
                result = opt(*shlex.split(line)[1:])
                status, err = result.status, result.err
            else:
                settings = {
                    "env": os.environ | {"PATH": PATH},
                    "capture_output": True,
                    "text": True,
                }
                done = subprocess.run(line, shell=True, **settings)
                status, err = done.returncode, done.stderr
            assert status == 0 and "warning" not in err, err


def test_the_reference_has_not_drifted():
    assert reference.PAGE.read_text() == reference.page(), "run python tools/reference.py"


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
