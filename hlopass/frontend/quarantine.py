"""Reads binary input in another process first.

MLIR's bytecode reader and XLA's HLO parser trust their input: a damaged file can crash or hang
them. Text can be checked beforehand, but these cannot. One helper process serves all requests.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading

from ..errors import Error

_SECONDS = 20
_SECONDS_PER_BYTE = 1e-6
READY = "ready"

_lock = threading.Lock()
_helper: subprocess.Popen[bytes] | None = None


def vet(kind: str, data: bytes, name: str) -> None:
    """Raises unless the data, `bytecode` or `hlo`, is safe to read in this process."""
    global _helper
    with _lock:
        _helper = _helper or _start()
        assert _helper.stdin and _helper.stdout
        watchdog = threading.Timer(_SECONDS + len(data) * _SECONDS_PER_BYTE, _helper.kill)
        watchdog.start()
        problem = f"{name}: the input is damaged or too deeply nested: it crashes the reader"
        try:
            pickle.dump((kind, data, name), _helper.stdin)
            _helper.stdin.flush()
            problem = pickle.load(_helper.stdout)
        except (EOFError, OSError):
            _stop()
        except BaseException:  # such as Ctrl-C; the next request must not get this one's answer
            _stop()
            raise
        finally:
            watchdog.cancel()
    if problem:
        raise Error(problem)


def _start() -> subprocess.Popen[bytes]:
    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__package__}.trial as t; t.serve()"
    helper = subprocess.Popen(
        [sys.executable, "-c", code, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
    )
    assert helper.stdout
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        if pickle.load(helper.stdout) == READY:
            return helper
    helper.kill()
    raise Error(f"cannot start {sys.executable} to check binary input before reading it")


@atexit.register
def _stop() -> None:
    global _helper
    if _helper is not None:
        with contextlib.suppress(OSError), _helper:
            _helper.kill()
        _helper = None
