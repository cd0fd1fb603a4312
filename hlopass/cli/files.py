"""Reading the input, and writing the output whole or not at all."""

import os
import sys

from ..errors import Error
from ..ir import text
from ..storage import write_atomically

STANDARD_STREAM = "-"


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD_STREAM else path


def read(path: str) -> bytes:
    """Stops just past the size limit, so that an endless input is refused too."""
    try:
        if path == STANDARD_STREAM:
            return sys.stdin.buffer.read(text.MAX_BYTES + 1)
        text.check_size(os.path.getsize(path), path)
        with open(path, "rb") as file:
            return file.read(text.MAX_BYTES + 1)
    except OSError as error:
        raise Error(f"cannot read {display_name(path)}: {error.strerror}") from None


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
