"""Parsing and printing MLIR text, and the limits that keep the parser from crashing."""

import re
from collections.abc import Iterator

import numpy as np
from jax.extend.mlir import ir

from ..errors import Error
from ..ir import locations, raw

# The parser, the printer and the verifier all recurse, and overflow the stack at some thousands
# of levels. A chain of aliases, such as a call stack, nests without brackets.
MAX_NESTING = 200
MAX_ALIAS_NESTING = 2000
MAX_BYTES = 1 << 30

STRING_OR_COMMENT = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//[^\n]*')
_ALIAS = re.compile(r"[#!][A-Za-z_][\w$.-]*")
_ALIAS_DEFINITION = re.compile(rf"({_ALIAS.pattern})\s*=")
_CUBIN = re.compile(r'(cubin_code = )"[^"\\]*(?:\\.[^"\\]*)*"|(cubin_id = )dense<[^>]*>')
_HIGH_BYTE = re.compile(r"\\[89A-Fa-f][0-9A-Fa-f]")
_ESCAPE = re.compile(rb"\\(?:([0-9A-Fa-f]{2})|.)")
_MAX_MESSAGE = 500
_UNREGISTERED = re.compile(r"unregistered dialect|Dialect `\w+' not found|dialect '\w+' is unknown")
_HOW_TO_PASS = (
    "; with --allow-unregistered-dialect, or allow_unregistered_dialect=True, ops of unknown "
    "dialects pass through if they are in MLIR's generic form"
)
_UNNAMED_FILE = "-"

_STEP = np.zeros(256, np.int8)
_STEP[list(b"([{<")] = 1
_STEP[list(b")]}>")] = -1


def parse(text: str, name: str, shown: str | None = None) -> ir.Module:
    """Parses and verifies a module in the current context. `name` stands for it in errors, which
    quote from `shown`, if that is given."""
    check_limits(text, name)
    try:
        module = ir.Module.parse(text)
    except ir.MLIRError as error:
        raise Error(explain_failure(error, name, shown or text)) from None
    except UnicodeError:
        raise Error(f"{name}: the text is not valid MLIR, nor valid Unicode") from None
    _name_file(module, name.encode(errors="replace").decode())
    return module


def _name_file(module: ir.Module, name: str) -> None:
    """MLIR calls all text that it parses from a string "-"."""
    for op in raw.walk(module.operation):
        at = op.location
        if isinstance(at, ir.FileLineColLoc) and at.filename == _UNNAMED_FILE:
            op.location = ir.Location.file(name, at.start_line, at.start_col)


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise Error(f"{name}: the input is over the limit of {MAX_BYTES >> 20} MiB")


def check_limits(text: str, name: str) -> None:
    check_size(len(text), name)
    if _HIGH_BYTE.search(text):
        _check_names(text, name)
    code = STRING_OR_COMMENT.sub(lambda found: " " * len(found[0]), text)
    code = code.replace("->", "  ").replace(">=", "  ")
    steps = _STEP[np.frombuffer(code.encode("ascii", "replace"), np.uint8)]
    brackets = np.flatnonzero(steps)
    depths = np.cumsum(steps[brackets], dtype=np.int32)
    if depths.max(initial=0) > MAX_NESTING:
        where = position(text, int(brackets[np.argmax(depths > MAX_NESTING)]))
        raise Error(f"{name}:{where}: brackets nest deeper than the limit of {MAX_NESTING}")

    nesting: dict[str, int] = {}
    for alias, start, end in _alias_definitions(code):
        first, last = np.searchsorted(brackets, (start, end))
        used = (nesting.get(other, 0) for other in _ALIAS.findall(code, start, end))
        nesting[alias] = int(depths[first:last].max(initial=0)) + max(used, default=0)
        if nesting[alias] > MAX_ALIAS_NESTING:
            raise Error(
                f"{name}:{position(text, start)}: "
                f"aliases nest deeper than the limit of {MAX_ALIAS_NESTING}"
            )


def _check_names(text: str, name: str) -> None:
    """An attribute's value may hold any bytes, but the bindings abort on a location that does."""
    for found in STRING_OR_COMMENT.finditer(text):
        is_value = text[max(0, found.start() - 8) : found.start()].rstrip().endswith(("=", "<"))
        if found[0][0] == '"' and not is_value and _HIGH_BYTE.search(found[0]):
            try:
                _ESCAPE.sub(
                    lambda e: bytes.fromhex((e[1] or b"").decode()), found[0].encode()
                ).decode()
            except UnicodeError:
                where = position(text, found.start())
                raise Error(f"{name}:{where}: this name is not valid UTF-8") from None


def _alias_definitions(code: str) -> Iterator[tuple[str, int, int]]:
    """Each alias, with the span from its definition to the next."""
    found = list(_ALIAS_DEFINITION.finditer(code))
    ends = [*(match.start() for match in found[1:]), len(code)]
    for match, end in zip(found, ends, strict=False):
        yield match[1], match.end(), end


def position(text: str, offset: int) -> str:
    """`line:column`, counted from 1."""
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return f"{line}:{column}"


def diagnosis(error: ir.MLIRError) -> tuple[str, locations.SourceLine | None]:
    """The cause and the place of MLIR's first diagnostic."""
    if not error.error_diagnostics:
        return error.message, None
    first = error.error_diagnostics[0]
    location = ir.Location.from_attr(first.location.attr)  # only this gives it its own class
    message = first.message[:_MAX_MESSAGE]
    if _UNREGISTERED.search(message):
        message = re.split(r"\. |; | \(tried| Available", message)[0] + _HOW_TO_PASS
    return message, next(locations.frames(location), None)


def explain_failure(error: ir.MLIRError, name: str, text: str = "") -> str:
    """`file:line:col: cause`, and the line itself if it is in `text`."""
    cause, place = diagnosis(error)
    if place is None:
        return f"{name}: {cause}"
    if place.file != _UNNAMED_FILE:
        return f"{name}: {cause} (in the op from {place})"
    heading = f"{name}:{place.line}:{place.column}: {cause}"
    line = text.split("\n")[place.line - 1 : place.line]
    return f"{heading}\n{point_at(line[0], place.column - 1)}" if any(line) else heading


def point_at(line: str, column: int, width: int = 1) -> str:
    """A window on a line, with carets under part of it."""
    start = max(0, column - 100)
    shown = "".join(c if c.isprintable() else " " for c in line[start : column + 100])
    return f"  {shown}\n  {' ' * (column - start)}{'^' * min(max(width, 1), 100)}"


def to_text(module: ir.Module, *, locations: bool = False, generic: bool = False) -> str:
    text = module.operation.get_asm(enable_debug_info=locations, print_generic_op_form=generic)
    return text.rstrip("\n") + "\n"


def elide_cubins(text: str) -> str:
    """For reading and diffing only: the result does not parse."""
    return _CUBIN.sub(lambda found: f"{found[1] or found[2]}<elided>", text)


def signature(module: ir.Module) -> ir.Attribute | None:
    main = raw.symbols(module).get("main")
    return None if main is None else main.attributes.get("function_type")
