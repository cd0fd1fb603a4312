"""Marking work for a GPU stream."""

import contextlib
import numbers
from collections.abc import Iterator

from jax.experimental.xla_metadata import set_xla_metadata

from ..errors import Error
from ..ir import raw

ANNOTATION = raw.STREAM_ANNOTATION
# XLA aborts the process on an id that is no 32-bit integer, and a negative one wraps around.
# It sets up every stream up to the largest id, so a huge one is a mistake too.
MAX_STREAM = 1023


def stream(number: int) -> contextlib._GeneratorContextManager[None]:
    """Marks the work traced inside for a GPU stream. A context manager, or a decorator.

    The mark takes effect through `assign-streams`, which `default` runs on a GPU.
    """
    is_integer = isinstance(number, numbers.Integral) and not isinstance(number, bool)
    if not is_integer or not 0 <= number <= MAX_STREAM:
        raise Error(f"a stream is an integer from 0 to {MAX_STREAM}, not {number!r}")
    return _marking(int(number))


@contextlib.contextmanager
def _marking(number: int) -> Iterator[None]:
    with set_xla_metadata(**{ANNOTATION: str(number)}):
        yield
