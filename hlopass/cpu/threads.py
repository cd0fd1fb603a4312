"""What a rewrite gives up on a large machine. Gains were measured on two cores, and the threads
are those that XLA's compiled programs show."""

import math

from ..pipeline.target import Target

# XLA shares out no smaller loop.
MIN_SHARED_SIZE = 1 << 17
# XLA gives a loop threads by the bytes it moves, unless it counts more ops than bytes. A fold
# halves the bytes, so `sum(cos(x))` lost a thread at 70,000 elements and ran at 0.75x. With four
# free ops in the reducer it ran at 1.2-1.7x from 50,000 elements, but at 0.6x at 5,000.
MIN_THREADED_SIZE, BALLAST = 1 << 15, 4


def of_streaming(target: Target) -> int:
    """XLA gives a loop that mostly moves bytes the root of the cores."""
    return math.isqrt(target.cores - 1) + 1


def objection(gain: float, before: int, after: int = 1) -> str | None:
    """For a rewrite that is `gain` times as fast on one thread."""
    if before > gain * after:
        return f"XLA spreads it over {before} threads, and the rewrite would have {after}"
    return None
