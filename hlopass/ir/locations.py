"""From an op's location to the line that the user wrote."""

import dataclasses
import itertools
import linecache
import os
import re
import sysconfig
from collections.abc import Iterator

from jax.extend.mlir import ir

from . import raw

_MAX_FRAMES, _MAX_CODE = 200, 100
_TRANSFORMS = re.compile(r"^(?:(?:p?jit|jvp|transpose|vmap|pmap|remat|checkpoint|shard_map)\()+")
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


@dataclasses.dataclass(frozen=True)
class SourceLine:
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def source_line(op: ir.Operation) -> SourceLine | None:
    """The innermost frame in the user's own code, or else in a library's.

    Ops inside JAX's own functions have no frames, so the ops around them are asked too.
    """
    fallback = None
    for holder in raw.ancestors(op):
        for frame in frames(holder.location):
            if not is_library(frame.file):
                return frame
            fallback = fallback or frame
    return fallback


def code_at(file: str, line: int) -> str:
    """The file is named by the module, so only Python source is quoted, or a notebook's cell."""
    is_python = file.endswith(".py") or file.startswith("<ipython-input")
    code = linecache.getline(file, line).strip() if is_python else ""
    return code[:_MAX_CODE] + "..." * (len(code) > _MAX_CODE)


def frames(location: ir.Location) -> Iterator[SourceLine]:
    """The call stack that a location records, innermost first."""
    pending = [location]
    for _ in itertools.repeat(None, 3 * _MAX_FRAMES):
        if not pending:
            return
        match pending.pop():
            case ir.FileLineColLoc() as place:
                yield SourceLine(place.filename, place.start_line, place.start_col)
            case ir.NameLoc() as named:
                pending.append(named.child_loc)
            case ir.CallSiteLoc() as site:
                pending += [site.caller, site.callee]
            case ir.FusedLoc() as fused:
                pending += reversed(fused.locations)


def is_library(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) or any(name in file for name in _PACKAGE_FOLDERS)


def in_package(file: str) -> str:
    """A library's file, as its authors name it."""
    return re.split(r"(?:site|dist)-packages.", file)[-1].removeprefix(_STANDARD_LIBRARY)


def inlined(location: ir.Location, call: ir.Location) -> ir.Location:
    """The location of a callee's op at one call site.

    JAX wraps a stack in a name such as `jit(f)/scope/add`, which the profiler shows. Names in a
    callee are relative to its call's, so the two are joined.
    """
    name, stack = split_name(location)
    call_name, call_stack = split_name(call)
    if isinstance(stack, ir.UnknownLoc):
        stack = call_stack
    elif not isinstance(call_stack, ir.UnknownLoc):
        stack = ir.Location.callsite(stack, [call_stack])
    return with_name("/".join(filter(None, (call_name, name))), stack)


def scope(location: ir.Location) -> tuple[str, ...]:
    """`jit(f)/transpose(jvp(mlp))/add` is in `f` and `mlp`."""
    names = (_TRANSFORMS.sub("", name) for name in split_name(location)[0].split("/")[:-1])
    return tuple(filter(None, (_balanced(name) for name in names)))


def _balanced(name: str) -> str:
    return name[: len(name) - max(0, name.count(")") - name.count("("))]


def split_name(location: ir.Location) -> tuple[str, ir.Location]:
    if isinstance(location, ir.NameLoc):
        return location.name_str, location.child_loc
    return "", location


def with_name(name: str, stack: ir.Location) -> ir.Location:
    return ir.Location.name(name, stack) if name else stack
