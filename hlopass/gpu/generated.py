"""Kernels whose source a pass makes from a description, which lets `verify` run them on the CPU.

The launch carries the description in its `hlopass.kernel` attribute. It is data: the source is made
again by the installed pass. Version 1 is JSON, `{"version", "pass", "source", "description"}`.
`source` is a hash that shows whether the pass still makes the source that was compiled.
"""

import dataclasses
import functools
import hashlib
import json
import linecache
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import Error, describe
from ..pipeline.registry import Registry

ATTRIBUTE = "hlopass.kernel"
VERSION = 1


@dataclasses.dataclass(frozen=True)
class Generated:
    """A kernel that takes its input arrays and then its output arrays.

    Attributes:
        maker: the name of the pass whose `regenerate(description)` gives this again.
        description: anything that JSON can hold.
        source: Python functions that use the name `ct`. The last is the kernel.
        hints: the keywords of `ct.kernel`.
        definition: what the kernel should compute, as a JAX function of the inputs.
    """

    maker: str
    description: Any
    source: str
    hints: tuple[tuple[str, int], ...]
    definition: Callable[..., Sequence[Any]]

    @property
    def record(self) -> str:
        entries = {"version": VERSION, "pass": self.maker, "source": _digest(self.source)}
        return json.dumps(entries | {"description": self.description}, separators=(",", ":"))


def regenerate(record: str) -> Generated:
    try:
        entries = json.loads(record)
        if entries["version"] != VERSION:
            raise Error(f"it is of version {entries['version']}, and this hlopass reads {VERSION}")
        registry, maker = Registry(), entries["pass"]
        if maker not in registry.names():
            raise Error(f"the pass '{maker}' is not installed")
        generated = registry.load(maker).regenerate(entries["description"])
        if _digest(generated.source) != entries["source"]:
            raise Error("it does not give the source that was compiled")
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise Error(f"it is damaged ({describe(error)})") from None
    return generated


def define(source: str, ct: Any) -> Callable[..., None]:
    """The last function in `source`. cuTile reads source through `linecache`."""
    file = f"<hlopass kernel {_digest(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = {"__name__": __name__, "ct": ct}
    exec(compile(source, file, "exec"), names)
    return list(names.values())[-1]


@functools.lru_cache(maxsize=256)
def kernel(ct: Any, source: str, hints: tuple[tuple[str, int], ...]) -> Any:
    return ct.kernel(define(source, ct), **dict(hints))


def _digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]
