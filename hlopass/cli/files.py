"""Reading the input, and writing the output whole or not at all."""

import contextlib
import os
import shutil
import sys
import uuid

from ..errors import Error
from ..ir import text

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
            _replace(os.path.realpath(path), data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def _replace(path: str, data: bytes) -> None:
    temporary = os.path.join(os.path.dirname(path), f".hlopass-{uuid.uuid4().hex}")
    try:
        with open(temporary, "xb") as file:
            file.write(data)
        if os.path.exists(path):
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
