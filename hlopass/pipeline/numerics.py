"""The levels of the numerics contract. Each allows all that the one before it does."""

from ..errors import UsageError, suggestion

LEVELS = ("exact", "rounding", "fast")
DEFAULT = "rounding"
# How a reason begins if the level is all that holds a rule back.
HELD_BACK = "it would apply at numerics="


def check(level: object) -> str:
    if not isinstance(level, str) or level not in LEVELS:
        raise UsageError(f"unknown numerics level {level!r}{suggestion(str(level), LEVELS)}")
    return level


def allows(chosen: str, needed: str) -> bool:
    return LEVELS.index(chosen) >= LEVELS.index(check(needed))
