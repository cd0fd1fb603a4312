"""Tuning records: a small JSON file for each site, under a hash of all that its timing depends on.

Version 1 is `{"version": 1, "speedups": {candidate: [median, sure]}}`, against the original.

Each whole program has a file too, in `programs/`. Its version 1 is `{"version": 1}` with the
fields of `Outcome`.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import os
import pathlib
import platform
import sys
from collections.abc import Collection, Iterator

import jaxlib

from .. import host, version
from ..storage import cache_folder, write_atomically

VERSION = 1
Speedups = dict[str, tuple[float, float]]


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How a pipeline is to run on one program."""

    variants: list[int]  # of each step
    floor: int | None = None  # the least cost of a site that its record decides
    is_kept: bool = True  # whether the passes that are there for speed run at all
    speedup: float | None = None
    refused: float | None = None  # the best speed-up among the programs that did not win
    digest: str = ""  # of the result, with the number of sites that records decided


def folder() -> pathlib.Path:
    return cache_folder("tuning")


def key(*parts: str) -> str:
    """To what the caller knows, this adds the machine and the software."""
    setting = _processor(), host.cores(), os.environ.get("XLA_FLAGS", "")
    everything = VERSION, version.__version__, jaxlib.__version__, setting, parts
    return hashlib.sha256(json.dumps(everything).encode()).hexdigest()


@functools.cache
def _processor() -> list[str]:
    described = {platform.machine(), platform.processor()}
    with contextlib.suppress(OSError):
        lines = pathlib.Path("/proc/cpuinfo").read_text().splitlines()
        described |= {x for x in lines if x.startswith(("model", "flags", "Features", "CPU part"))}
    return sorted(described)


def load(key: str, candidates: Collection[str]) -> Speedups | None:
    """None unless there is a sound record of just these candidates."""
    try:
        record = json.loads((folder() / f"{key}.json").read_bytes())
        found = {name: (float(a), float(b)) for name, (a, b) in record["speedups"].items()}
        is_sound = all(0 <= x < math.inf for pair in found.values() for x in pair)
        is_ours = record["version"] == VERSION and found.keys() == set(candidates)
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
    return found if is_sound and is_ours else None


def store(key: str, speedups: Speedups) -> None:
    """Raises OSError."""
    folder().mkdir(parents=True, exist_ok=True)
    record = {"version": VERSION, "speedups": speedups}
    write_atomically(folder() / f"{key}.json", json.dumps(record).encode())


def load_outcome(key: str) -> Outcome | None:
    try:
        record = json.loads((folder() / "programs" / f"{key}.json").read_bytes())
        is_ours, found = record.pop("version") == VERSION, Outcome(**record)
        numbers = found.floor, found.speedup, found.refused
        is_sound = all(type(index) is int for index in found.variants)
        is_sound &= all(x is None or 0 <= x < math.inf for x in numbers)
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
    return found if is_sound and is_ours else None


def store_outcome(key: str, outcome: Outcome) -> None:
    """Raises OSError."""
    (folder() / "programs").mkdir(parents=True, exist_ok=True)
    record = {"version": VERSION, **dataclasses.asdict(outcome)}
    write_atomically(folder() / "programs" / f"{key}.json", json.dumps(record).encode())


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """One process times at once, so that none disturbs another and all make the same choice."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # with no lock, records are still whole
            if sys.platform != "win32":
                import fcntl

                folder().mkdir(parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context(open(folder() / "lock", "a")), fcntl.LOCK_EX)
        yield
