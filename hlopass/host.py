"""This machine, and the job that it is a part of."""

import os

from . import compat


def cores() -> int:
    """The size of XLA:CPU's thread pool, which reads the same variables."""
    for name in ("PJRT_NPROC", "NPROC"):
        try:
            return max(1, int(os.environ[name]))
        except (KeyError, ValueError):
            continue
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def is_one_of_several() -> bool:
    """Whether other processes compile the same programs, which must then come out the same. They
    cannot be asked: a jit that only one of them calls would wait for the others for ever."""
    return compat.process_count() > 1
