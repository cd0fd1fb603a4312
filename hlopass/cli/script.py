"""`hlopass-run`: a script under a pipeline."""

import argparse
import atexit
import functools
import itertools
import json
import os
import pathlib
import re
import sys
from collections.abc import Callable, Sequence

from jax.extend.mlir import ir

from ..check import profiles, tuning
from ..errors import Error
from ..formats import files, text
from ..frontend import installing
from ..ir import raw
from ..pipeline.runner import Pipeline
from ..pipeline.target import Target
from . import arguments, messages, plugins, recording

_PROGRAM = "hlopass-run"


def main(argv: Sequence[str] | None = None) -> int:
    """Checks the flags, and then becomes an interpreter that has not imported JAX."""
    flags = arguments.script_parser().parse_args(argv)
    if status := messages.status_of(functools.partial(_check, flags), _PROGRAM):
        return status
    launcher = os.path.join(os.path.dirname(__file__), "launcher.py")
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, "-P", launcher, json.dumps(vars(flags))])


def _check(flags: argparse.Namespace) -> None:
    if not flags.is_module and (os.path.isdir(flags.script) or not os.path.exists(flags.script)):
        cause = "it is a folder" if os.path.isdir(flags.script) else "no such file"
        raise Error(f"cannot run {flags.script}: {cause}")
    flags.load = list(map(os.path.abspath, flags.load))  # the script may change directory
    _pipeline(flags)
    if flags.save_profile is not None:
        profiles.is_json(flags.save_profile)
        flags.profile, flags.save_profile = True, os.path.abspath(flags.save_profile)
    if flags.dump is not None:
        flags.dump = os.path.abspath(flags.dump)
        try:
            os.makedirs(flags.dump, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder {flags.dump}: {error.strerror}") from None


def _pipeline(flags: argparse.Namespace) -> Pipeline:
    return tuning.pipeline(flags.pipeline, flags.numerics, flags.tune, plugins.registry(flags.load))


def start(flags: argparse.Namespace) -> Callable[[], object]:
    """In the script's process, as soon as it has imported JAX. Returns what to call when its last
    line has run, which may start threads, as nothing can at exit."""
    pipeline, recorder = _pipeline(flags), recording.Recorder() if flags.profile else None
    installation = installing.add(_Dumping(pipeline, flags.dump))

    def profile() -> None:
        if recorder is not None:
            messages.profile(recorder.profile(pipeline), flags.save_profile)

    def finish() -> None:
        messages.status_of(installation.remove, _PROGRAM)
        if flags.explain:
            messages.explain(installation.explain(), flags.explain)
        if flags.explain != "json":
            counts = f"changed {installation.changed} of {installation.seen} modules"
            messages.say(_PROGRAM, "note", counts + f", saved in {flags.dump}" * bool(flags.dump))

    atexit.register(finish)
    return functools.partial(messages.status_of, profile, _PROGRAM)


class _Dumping(installing.Installation):
    """Numbers go on from those in the folder, so that no file is overwritten."""

    def __init__(self, pipeline: Pipeline, folder: str | None) -> None:
        super().__init__(pipeline, None)
        self._folder = folder and pathlib.Path(folder)
        taken = (re.match(r"\d+(?=-)", name) for name in (os.listdir(folder) if folder else ()))
        self._numbers = itertools.count(max((int(m[0]) + 1 for m in taken if m), default=0))

    def _rewrite(self, original: ir.Module, target: Target) -> ir.Module:
        name = re.sub(r"\W", "_", raw.symbol_name(original.operation), flags=re.ASCII)[:80]
        stem = f"{next(self._numbers):04}-{name}"
        self._save(original, stem)  # first, in case the pipeline fails on it
        module = super()._rewrite(original, target)
        if module is not original:
            self._save(module, f"{stem}.rewritten")
        return module

    def _save(self, module: ir.Module, stem: str) -> None:
        if self._folder:
            with module.context, ir.Location.unknown():
                printed = text.to_text(module, locations=True)
            files.write(str(self._folder / f"{stem}.mlir"), printed.encode())
