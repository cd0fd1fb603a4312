"""A line on a terminal that says what a long job is doing."""

import contextlib
import sys
from collections.abc import Iterator

from ..errors import printable

QUIET_SECONDS = 1


@contextlib.contextmanager
def showing(doing: str, spent: float) -> Iterator[None]:
    is_shown = spent > QUIET_SECONDS and sys.stderr is not None and sys.stderr.isatty()
    if is_shown:
        line = printable(f"hlopass: after {spent:.0f} s, {doing}")
        print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        if is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
