"""Reading the input, and writing the output whole or not at all."""

import itertools
import os
import re
import sys
from typing import BinaryIO

from ..errors import Error
from ..storage import write_atomically
from . import text

STANDARD_STREAM = "-"
_PIECE = 1 << 20


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD_STREAM else path


def path_in(program: object) -> str | None:
    """A string is one if it is a line with no braces, and has an ending or names a file."""
    if isinstance(program, os.PathLike):
        return (
            os.path.join(os.curdir, name)
            if (name := os.fsdecode(program)) == STANDARD_STREAM
            else name
        )
    if isinstance(program, str) and not re.search(r"[{\n\0]", program):
        return program if re.search(r"\.\w+$", program) or os.path.isfile(program) else None
    return None


def read(path: str) -> bytes:
    """Stops just past the size limit, so that an endless input is refused too."""
    try:
        if path == STANDARD_STREAM:
            return _read_up_to_the_limit(sys.stdin.buffer)
        text.check_size(os.path.getsize(path), path)
        with open(path, "rb") as file:
            return _read_up_to_the_limit(file)
    except OSError as error:
        raise Error(f"cannot read {display_name(path)}: {error.strerror}") from None


def _read_up_to_the_limit(file: BinaryIO) -> bytes:
    """In pieces, because `read(n)` sets aside n bytes however few there are."""
    pieces = iter(lambda: file.read(_PIECE), b"")
    return b"".join(itertools.islice(pieces, text.MAX_BYTES // _PIECE + 1))


def write(path: str, data: bytes) -> None:
    try:
        if path == STANDARD_STREAM:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        elif os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
            with open(path, "wb") as file:
                file.write(data)
        else:
            write_atomically(path, data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
