"""What a rewrite gives up on a large machine. Gains were measured on two cores, and the threads
are those that XLA's compiled programs show."""

import math

from hlopass import Target

# XLA shares out no smaller loop.
MIN_SHARED_SIZE = 1 << 17


def of_streaming(target: Target) -> int:
    """XLA gives a loop that mostly moves bytes the root of the cores."""
    return math.isqrt(target.cores - 1) + 1


def objection(gain: float, before: int, after: int = 1) -> str | None:
    """For a rewrite that is `gain` times as fast on one thread."""
    if before > gain * after:
        return f"XLA spreads it over {before} threads, and the rewrite would have {after}"
    return None
