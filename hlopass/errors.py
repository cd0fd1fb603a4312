"""What hlopass raises and warns."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that hlopass raises."""


class UsageError(Error):
    """A pipeline, target or option that is spelt wrongly."""


class Declined(Error):
    """A rule or pass does not apply. The message is the reason, and becomes a remark."""


class Miss(Declined):
    """A pattern does not match. Of a rule's misses, only the nearest become remarks."""

    def __init__(self, reason: str, nearness: float = 0) -> None:
        super().__init__(reason)
        self.nearness = nearness


class PassWarning(UserWarning):
    """A pass did not do what was asked of it."""


class OptionsWarning(UserWarning):
    """A rewritten program needs compiler options that hlopass cannot give it."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about a misspelt word: the nearest match, or else all the choices."""
    choices = sorted(known)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"; did you mean '{close[0]}'?"
    return f"; choose from {', '.join(choices)}" if choices else ""


def describe(error: BaseException) -> str:
    """An exception from code that is not ours, as part of a sentence."""
    if isinstance(error, MemoryError):
        return "out of memory"
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def printable(line: str) -> str:
    """A file's name or a message may hold a line break, or a code that a terminal would obey."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in line)
