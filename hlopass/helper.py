"""A second process, for work that may crash or never end: nothing can stop XLA or MLIR in ours."""

import atexit
import contextlib
import math
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from . import deadlines
from .errors import Error, describe


class Crashed(Error):
    """The helper died."""


class TimedOut(Error):
    """The helper was stopped."""


class Helper:
    """Starts when first called, and again after it dies. `settings` go into its environment."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._process: subprocess.Popen[bytes] | None = None
        self.lock = threading.RLock()  # held around calls that rely on what an earlier one left
        atexit.register(self.stop)

    def call(
        self,
        function: Callable[..., Any],
        *args: Any,
        seconds: float | None = None,
        callbacks: Sequence[Callable[..., Any]] = (),
    ) -> Any:
        """`function(*args)`, over there. It reaches `callbacks` through `call_back`."""
        with self.lock:
            if self._process is not None and self._process.poll() is not None:
                self.stop()  # it was killed while idle, as by Ctrl-C in a notebook
            process = self._process = self._process or self._start()
            assert process.stdin and process.stdout
            limit = min(seconds or math.inf, deadlines.check(), threading.TIMEOUT_MAX)
            watchdog = threading.Timer(limit, process.kill)
            watchdog.start()
            failures: list[tuple[str, Any]] = []  # of callbacks, which XLA buries in a traceback
            try:
                _send(process.stdin, (function, args))
                while (message := pickle.load(process.stdout))[0] == "callback":
                    _send(process.stdin, reply := _outcome(callbacks[message[1]], message[2]))
                    failures += [reply] * (reply[0] == "error")
            except (EOFError, OSError, pickle.UnpicklingError):
                self.stop()
                if watchdog.finished.wait(0.1):
                    deadlines.check()
                    raise TimedOut(f"it did not end in {limit:.0f} s") from None
                raise Crashed(f"it crashed the process (status {process.returncode})") from None
            except BaseException:  # such as Ctrl-C; the next call must not get this one's answer
                self.stop()
                raise
            finally:
                watchdog.cancel()
        return _unwrap(failures[0] if failures and message[0] == "error" else message)

    def _start(self) -> subprocess.Popen[bytes]:
        code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as h; h.serve()"
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            process = subprocess.Popen(
                [sys.executable, "-c", code, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, **self._settings, "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"},
            )
            assert process.stdout
            while line := process.stdout.readline():  # start-up hooks may print
                if line.endswith(_READY):
                    return process
        raise Error(f"cannot start {sys.executable} as a helper process")

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(OSError), process:
                process.kill()


_READY = b"hlopass helper ready\n"
_helpers: dict[tuple[Any, ...], Helper] = {}


def helper(devices: int = 1, settings: Mapping[str, str] | None = None) -> Helper:
    """One that has this many CPU devices."""
    everything = {"JAX_NUM_CPU_DEVICES": str(devices), **(settings or {})}
    key = os.getpid(), *everything.items()  # a forked child must not share its parent's
    return _helpers.get(key) or _helpers.setdefault(key, Helper(everything))


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _outcome(function: Callable[..., Any], args: Sequence[Any]) -> tuple[str, Any]:
    try:
        return "result", function(*args)
    except Exception as error:
        return "error", describe(error)


def _unwrap(outcome: tuple[str, Any]) -> Any:
    kind, value = outcome
    if kind == "error":
        raise Error(value)
    return value


# The rest runs in the helper.

_replies: IO[bytes]
_one_callback = threading.Lock()


def serve() -> None:
    global _replies
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever prints must not end up among the replies
    threading.Thread(target=_die_with, args=(os.getppid(),), daemon=True).start()
    _replies.write(_READY)
    _replies.flush()
    while True:
        _send(_replies, _outcome(*pickle.load(sys.stdin.buffer)))


def call_back(index: int, *args: Any) -> Any:
    with _one_callback:
        _send(_replies, ("callback", index, args))
        return _unwrap(pickle.load(sys.stdin.buffer))


def _die_with(parent: int) -> None:
    """An endless loop must not outlive a parent that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
