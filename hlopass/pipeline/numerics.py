"""The levels of the numerics contract. Each allows all that the one before it does."""

import math

from ..errors import UsageError, suggestion

LEVELS = ("exact", "rounding", "fast", "lossy")
DEFAULT = "rounding"
# How a reason begins if the level is all that holds a rule back.
HELD_BACK = "it would apply at numerics="


def check(level: object) -> str:
    if not isinstance(level, str) or level not in LEVELS:
        raise UsageError(f"unknown numerics level {level!r}{suggestion(str(level), LEVELS)}")
    return level


def allows(chosen: str, needed: str) -> bool:
    return LEVELS.index(chosen) >= LEVELS.index(check(needed))


def check_tolerance(tolerance: object, *needed: str | None) -> float:
    """That of a rule which needs these levels. Only a lossy one has any."""
    if "lossy" not in needed:
        if tolerance is not None:
            raise UsageError('only a rule at numerics="lossy" has a tolerance')
        return 0.0
    if not isinstance(tolerance, int | float) or not 0 < tolerance < math.inf:
        raise UsageError("a lossy rule states the relative error that it allows: tolerance=0.01")
    return float(tolerance)
