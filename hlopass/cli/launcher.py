"""Runs the script of `hlopass-run`. It is started by its path, and must not import JAX itself.

JAX reads variables such as `JAX_ENABLE_X64` on import, and a script may set them first. So the
pipeline is installed when the script's own import of JAX, or of hlopass, has finished.
"""

import argparse
import importlib
import json
import os
import runpy
import sys
import types
from typing import Any


class _AfterImport:
    def __init__(self, flags: argparse.Namespace) -> None:
        self._flags = flags
        self.conclude: Any = lambda: None

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in ("jax", "hlopass"):
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            sys.meta_path.remove(self)
            execute(module)
            self.conclude = importlib.import_module("hlopass.cli.script").start(self._flags)

        spec.loader.exec_module = exec_module
        return spec


def _run(flags: argparse.Namespace) -> None:
    hook = _AfterImport(flags)
    sys.meta_path.insert(0, hook)
    sys.argv = [flags.script, *flags.arguments]
    try:
        if flags.is_module:
            sys.path.insert(0, os.getcwd())
            runpy._run_module_as_main(flags.script)  # type: ignore[attr-defined]
        else:
            sys.path.insert(0, os.path.dirname(os.path.realpath(flags.script)))
            _run_file(os.path.abspath(flags.script))
    except Exception as error:
        if isinstance(error, getattr(sys.modules.get("hlopass"), "Error", ())):
            print(f"hlopass-run: error: {error}", file=sys.stderr)
        else:
            sys.excepthook(type(error), _without_our_frames(error), error.__traceback__)
        sys.exit(1)
    finally:
        hook.conclude()
        if hook in sys.meta_path:
            print("hlopass-run: warning: the script did not import JAX", file=sys.stderr)


def _run_file(path: str) -> None:
    """As Python does. `runpy` would put the path in `argv`, and drop `__main__` before the exit."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(module))


def _without_our_frames(error: Exception) -> Exception:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename in (__file__, "<frozen runpy>"):
        frames = frames.tb_next
    return error.with_traceback(frames)


if __name__ == "__main__":
    _run(argparse.Namespace(**json.loads(sys.argv[1])))
