"""A reproducer is a module as text, with what is needed to replay it in a comment at the end.

Version 1: the last line is `// hlopass-reproducer ` and a JSON object with `version`, `pipeline`,
`numerics`, `target`, `case` (a name, and `inputs` of `dtype`, `shape` and `data`) and `rewritten`.
`data` is an array's little-endian bytes and `rewritten` a module's text, both deflated and in
base 64. `pipeline` is null for a pass that has no name outside its process.
"""

import base64
import dataclasses
import json
import os
import pathlib
import shlex
import sys
import tempfile
import zlib
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir

from ..errors import Error, describe
from ..formats import text
from ..ir import locations, raw
from ..pipeline import building, discovery, gate, numerics, options, passes, rules
from ..pipeline.registry import Registry
from ..pipeline.steps import CallableStep, NativeStep, PassStep, Step
from ..storage import write_atomically
from .inputs import Case
from .shrinking import Small

VERSION = 1
_MARK = "// hlopass-reproducer "


@dataclasses.dataclass(frozen=True)
class Reproducer:
    pipeline: str | None
    numerics: str
    target: str
    case: Case | None
    rewritten: str | None


def write(
    small: Small, start: gate.StepStart, path: str | os.PathLike[str] | None
) -> tuple[pathlib.Path, str]:
    """Returns the file and the command that replays it."""
    case, rewritten = small.failure.case, small.failure.rewritten
    pipeline, file = _spelling(small.step) if small.step else (None, None)
    record = {
        "version": VERSION,
        "pipeline": pipeline,
        "numerics": start.numerics,
        "target": start.target.pinned,
        "case": case and {"name": case.name, "inputs": list(map(_describe, case.inputs))},
        "rewritten": rewritten and _pack(text.to_text(rewritten.module).encode()),
    }
    summary = f"{start.step.name} fails here: {small.failure.result.detail}"
    content = "".join(f"// {line}\n" for line in summary.splitlines())
    content += f"{_with_source_lines(small.module)}{_MARK}{json.dumps(record)}\n"
    written = pathlib.Path(path or os.path.join(tempfile.mkdtemp(prefix="hlopass-"), "repro.mlir"))
    write_atomically(written, content.encode(errors="replace"))
    words = [
        "hlopass-opt",
        "--replay",
        os.path.abspath(written),
        *(["--load", file] if file else []),
    ]
    return written, shlex.join(words)


def read(source: str, name: str) -> Reproducer:
    _, found, rest = source.rpartition("\n" + _MARK)
    if not found:
        raise Error(f"{name}: this is no reproducer: it has no '{_MARK.strip()}' line")
    try:
        record = json.loads(rest.partition("\n")[0])
        if record["version"] != VERSION:
            raise Error(f"it has version {record['version']}, and this hlopass reads {VERSION}")
        case, rewritten, pipeline = record["case"], record["rewritten"], record["pipeline"]
        return Reproducer(
            None if pipeline is None else str(pipeline),
            numerics.check(record["numerics"]),
            str(record["target"]),
            Case(str(case["name"]), list(map(_array, case["inputs"]))) if case else None,
            _unpack(rewritten).decode() if rewritten else None,
        )
    except (Error, ValueError, TypeError, KeyError, RecursionError, zlib.error) as error:
        line = source.count("\n", 0, len(source) - len(rest)) + 1
        raise Error(f"{name}:{line}: cannot read this reproducer: {describe(error)}") from None


def _with_source_lines(module: ir.Module) -> str:
    """As text, with the user's line for each op in place of its whole call stack."""
    with module.context, ir.Location.unknown() as unknown:
        copy = raw.clone_module(module)
        for op in reversed(raw.walk(copy.operation)):
            line = locations.source_line(op)
            op.location = ir.Location.file(*dataclasses.astuple(line)) if line else unknown
            for argument in (a for region in op.regions for b in region for a in b.arguments):
                argument.set_location(unknown)
        return text.to_text(copy, locations=True)


def _describe(array: np.ndarray) -> dict[str, Any]:
    return {"dtype": array.dtype.name, "shape": array.shape, "data": _pack(array.tobytes())}


def _array(entry: dict[str, Any]) -> np.ndarray:
    return np.frombuffer(_unpack(entry["data"]), jnp.dtype(entry["dtype"])).reshape(entry["shape"])


def _pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _unpack(packed: str) -> bytes:
    return zlib.decompressobj().decompress(base64.b64decode(packed), text.MAX_BYTES)


def _spelling(step: Step) -> tuple[str | None, str | None]:
    """The step as a pipeline string, if it has one, and the file to load for it, if any."""
    if isinstance(step, NativeStep):
        return step.spelling, None
    if isinstance(step, PassStep):
        thing: Any = passes.origin(step.options)
        settings = options.spell(step.options, building.options_of(thing))
    else:
        assert isinstance(step, CallableStep)
        thing, settings = step.function, ""
    if settings is None:
        return None, None
    for name, registered in Registry().load_all().items():
        if registered is thing:
            return name + settings, None
    defined = thing.function if isinstance(thing, rules.Rule) else thing
    module = sys.modules.get(getattr(defined, "__module__", ""))
    file = getattr(module, "__file__", None)
    if file and os.path.isfile(file) and discovery.defined_in(vars(module)).get(step.name) is thing:
        return step.name + settings, os.path.abspath(file)
    return None, None
