"""What the commands write to standard error, and their exit status."""

import os
import sys
import warnings
from collections.abc import Callable

from ..check.profiles import Profile
from ..errors import Error, PassWarning, UsageError
from ..pipeline.explanation import Explanation


def say(program: str, severity: str, message: object) -> None:
    print(f"{program}: {severity}: {message}", file=sys.stderr)


def explain(explanation: Explanation, format: str) -> None:
    text = explanation.to_text(full=format in ("full", "bare"), quote=format != "bare")
    print(explanation.to_json() if format == "json" else text, file=sys.stderr)


def profile(report: Profile, path: str | None) -> None:
    print(report, file=sys.stderr)
    if path is not None:
        report.save(path)


def status_of(work: Callable[[], object], program: str) -> int:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", PassWarning)
            warnings.showwarning = lambda message, *_, **__: say(program, "warning", message)
            work()
    except Error as error:
        say(program, "error", error)
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        say(program, "error", "out of memory")
        return 1
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
