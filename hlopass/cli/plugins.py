"""`--load` and `--list-passes`."""

import dataclasses
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ..errors import Error, describe
from ..pipeline import building, discovery, native, options, rules
from ..pipeline.registry import Registry


def registry(paths: Sequence[str]) -> Registry:
    extra: dict[str, Any] = {}
    for index, path in enumerate(dict.fromkeys(map(os.path.normpath, paths))):
        found = discovery.defined_in(vars(_run(path, f"_hlopass_loaded_{index}")))
        if not found:
            raise Error(f"{path} defines no Pass, no @rule and no function of one `module`")
        for name in found.keys() & extra.keys():
            raise Error(f"{path}: there is a pass called '{name}' already")
        extra |= found
    return Registry(extra)


def _run(path: str, name: str) -> ModuleType:
    if not os.path.isfile(path):
        raise Error(f"cannot load {path}: no such file")
    loader = importlib.machinery.SourceFileLoader(name, path)
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader))
    module.__file__ = path
    sys.modules[name] = module
    sys.path.append(os.path.dirname(os.path.abspath(path)))  # for the file's own neighbours
    try:
        exec(loader.source_to_code(loader.get_data(path), path), vars(module))
    except SyntaxError as error:
        where = f"{error.filename or path}:{error.lineno}:{error.offset}"
        raise Error(f"{where}: SyntaxError: {error.msg}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f":{f.lineno}" for f in reversed(frames) if f.filename == path), "")
        raise Error(f"{path}{line}: {describe(error)}") from None
    return module


def listing(registry: Registry) -> str:
    loaded = registry.load_all()
    lines = ["Passes:"]
    for name, thing in sorted(loaded.items()):
        lines.append(_row(name, rules.summary_of(getattr(thing, "function", thing))))
        for field in building.options_of(thing):
            is_required = field.default is dataclasses.MISSING
            default = "required" if is_required else f"default: {_spelt(field.default)}"
            lines.append(_row(f"  {field.name}=", f"{options.describe(field.type)} ({default})"))
        for rule in thing.rules if building.is_pass_class(thing) else ():
            lines.append(_row(f"  rule {rule.name}", rule.summary))
    members = ",".join(member.name for member in building.default_members(loaded.values()))
    lines += ["", "Pipelines:", _row(building.DEFAULT, f"{members}, each where the target suits")]
    lines += ["", "MLIR's own passes:", *(_row(*entry) for entry in native.SUMMARIES.items())]
    return "\n".join(lines) + "\n"


def _spelt(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool | None) else str(value) or '""'


def _row(name: str, description: str) -> str:
    return f"  {name:38}{description}".rstrip()
