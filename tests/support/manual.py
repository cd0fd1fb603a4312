"""Running the examples on a page of the manual."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sysconfig

from . import ROOT

BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


def run_examples(page, tmp_path, monkeypatch, opt):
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
            # An audit says what streams cost, which is no fault of the example.
            assert status == 0 and "warning" not in err.replace("warning: hlopass has", ""), err
