"""Where hlopass keeps files, and writing one whole or not at all."""

import contextlib
import os
import pathlib
import shutil
import uuid


def cache_folder(name: str) -> pathlib.Path:
    if chosen := os.environ.get("HLOPASS_CACHE_DIR"):
        return pathlib.Path(chosen, name)
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return pathlib.Path(caches, "hlopass", name)


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """A reader in any process sees the old contents or the new. Raises OSError."""
    path = os.path.realpath(path)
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
