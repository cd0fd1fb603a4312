"""Machine code on disk, under the hash of its group, the processor and the generator.

Version 1 of a file is a line of JSON, `{"version", "scratch", "sha256"}`, then an object file.
`scratch` has the shape and dtype of each buffer that the kernel needs besides its results. A file
that is damaged or of another version is compiled again.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import pathlib
from typing import NamedTuple

from ... import ops, storage
from ...analysis import batching
from . import machines, runtime

VERSION = 1


class Compiled(NamedTuple):
    code: bytes
    scratch: list[tuple[list[int], str]]


@functools.cache
def _generator() -> str:
    """Its source, since a checkout changes without its version."""
    folders = (pathlib.Path(file).parent for file in (__file__, ops.__file__, batching.__file__))
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py")))
    versions = [importlib.metadata.version(name) for name in ("llvmlite", "jaxlib")]
    return f"{hashlib.sha256(b''.join(sources)).hexdigest()} {versions} {runtime.api_version()}"


def _path(content: str) -> pathlib.Path:
    key = hashlib.sha256(f"{content} {machines.host()} {_generator()}".encode()).hexdigest()
    return storage.cache_folder("kernels") / f"{key}.bin"


def _digest(compiled: Compiled) -> str:
    return hashlib.sha256(json.dumps(compiled.scratch).encode() + compiled.code).hexdigest()


def read(content: str) -> Compiled | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        line, _, code = _path(content).read_bytes().partition(b"\n")
        head = json.loads(line)
        found = Compiled(code, head["scratch"])
        if head["version"] == VERSION and head["sha256"] == _digest(found):
            return found
    return None


def write(content: str, compiled: Compiled) -> None:
    """Where that fails, the next process compiles it again."""
    head = {"version": VERSION, "scratch": compiled.scratch, "sha256": _digest(compiled)}
    with contextlib.suppress(OSError):
        (path := _path(content)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        storage.write_atomically(path, json.dumps(head).encode() + b"\n" + compiled.code)
