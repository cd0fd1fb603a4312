"""Running a golden file, for the pytest plugin. A failed check raises Error."""

import contextlib
import dataclasses
import difflib
import io
import os
import pathlib
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from ..errors import Error
from ..formats import decoding, files
from ..pipeline.target import warn_of_untested_jax
from . import main

_RUN = re.compile(r"^[ \t]*//[ \t]*RUN:[ \t]*(hlopass-opt\b.*)", re.MULTILINE)


class Unchecked(Error):
    """This machine cannot make the check."""


@dataclasses.dataclass(frozen=True)
class _Command:
    arguments: list[str]
    checker: list[str]  # what its output is piped into


def check_output(path: pathlib.Path, update: bool, update_flag: str) -> None:
    """Pipes it into FileCheck where the line says so, and otherwise compares it with `.out`."""
    actual = ""
    for command in _commands(path):
        if command.checker:
            _file_check(path, command.checker, _opt(path, command.arguments)[0])
            continue
        # Remarks would quote a line of Python, from a file that is no part of the test.
        out, err = _opt(path, ["--explain-format=bare", "--elide-cubins", *command.arguments])
        actual += "".join(f"// {line}\n" for line in err.splitlines()) + out
    golden = path.with_suffix(".out")
    if not actual:
        return
    if update:
        files.write(str(golden), actual.encode())
    elif not golden.exists():
        raise Error(f"there is no {golden.name} yet; pytest {update_flag} writes it")
    elif (expected := _text(golden).splitlines()) != actual.splitlines():
        lines = difflib.unified_diff(expected, actual.splitlines(), golden.name, "now", lineterm="")
        raise Error("\n".join([*lines, f"if that is right, run pytest {update_flag}"]))


def check_results(path: pathlib.Path) -> None:
    """Runs the module before and after."""
    for command in _commands(path):
        _, report = _opt(path, [*command.arguments, "--verify"])
        if "not checked" in report:
            raise Unchecked(report)


def _text(path: pathlib.Path) -> str:
    return decoding.decode(files.read(str(path)), path.name)


def _commands(path: pathlib.Path) -> list[_Command]:
    commands = []
    for line in _RUN.findall(_text(path)):
        lexer = shlex.shlex(line, posix=True, punctuation_chars="|<>&;")
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            words = [word.replace("%s", path.name).replace("%S", ".") for word in lexer]
        except ValueError as error:
            raise Error(f"{path.name}: cannot read its RUN line: {error}") from None
        own, checker = (
            (words[: (i := words.index("|"))], words[i + 1 :]) if "|" in words else (words, [])
        )
        is_shell = any(word and not word.strip("|<>&;") for word in own + checker)
        if is_shell or ("|" in words and "".join(checker[:1]).lower() != "filecheck"):
            raise Error(f"{path.name}: a RUN line is hlopass-opt, alone or piped into FileCheck")
        if path.name not in own:
            raise Error(f"{path.name}: its RUN line must name the input, as %s")
        commands.append(_Command(own[1:], checker))
    if not commands:
        raise Error(f"{path.name} has no line such as `// RUN: hlopass-opt %s -p my-pass`")
    return commands


def _opt(path: pathlib.Path, arguments: Sequence[str]) -> tuple[str, str]:
    """In this process, which saves importing JAX for each file."""
    warn_of_untested_jax()  # here, or the first file to run would have it in its output
    data, err = io.BytesIO(), io.StringIO()
    out = io.TextIOWrapper(data, "utf-8", write_through=True)
    with (
        contextlib.chdir(path.parent),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            status: object = main.execute(arguments)
        except SystemExit as stop:  # bad usage
            status = stop.code
    if status:
        raise Error(err.getvalue().strip())
    return data.getvalue().decode(errors="replace"), err.getvalue()


def _file_check(path: pathlib.Path, checker: Sequence[str], output: str) -> None:
    folders = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    found = (shutil.which(name, path=folders) for name in (checker[0], "FileCheck", "filecheck"))
    if (program := next(filter(None, found), None)) is None:
        raise Unchecked("FileCheck is not installed; `pip install filecheck` gives one")
    done = subprocess.run(
        [program, *checker[1:]], input=output, cwd=path.parent, text=True, capture_output=True
    )
    if done.returncode:
        raise Error(done.stdout + done.stderr)
