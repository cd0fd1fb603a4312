"""A time by which work must end, for this thread. The helper process and long loops heed it."""

import contextlib
import contextvars
import dataclasses
import math
import time
from collections.abc import Iterator

from .errors import UsageError


class OutOfTime(BaseException):
    """No `Exception`, so that only whoever set the deadline catches it."""


@dataclasses.dataclass
class Deadline:
    seconds: float
    start: float = dataclasses.field(default_factory=time.monotonic)

    @property
    def spent(self) -> float:
        return time.monotonic() - self.start

    @property
    def left(self) -> float:
        return self.seconds - self.spent


_current: contextvars.ContextVar[Deadline | None] = contextvars.ContextVar(
    "hlopass deadline", default=None
)


@contextlib.contextmanager
def within(deadline: Deadline | None) -> Iterator[None]:
    token = _current.set(deadline)
    try:
        yield
    finally:
        _current.reset(token)


def check() -> float:
    """The seconds that are left. Raises OutOfTime if there are none."""
    deadline = _current.get()
    if (left := math.inf if deadline is None else deadline.left) <= 0:
        raise OutOfTime
    return left


def seconds_from(given: object, name: str) -> float:
    if not isinstance(given, int | float) or not given > 0:
        raise UsageError(f"{name} is a number of seconds above 0, not {given!r}")
    return float(given)
