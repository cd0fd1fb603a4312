"""What a module is rewritten for."""

from __future__ import annotations

import dataclasses
import functools
import re
import warnings
from collections.abc import Sequence
from typing import Any

import jax

from .. import host
from ..errors import Error, UsageError, suggestion
from . import options, syntax

# Those that cuTile compiles for, and those before them, for which its passes decline.
ARCHITECTURES = tuple(f"sm_{n}" for n in (80, 86, 87, 88, 89, 90, 100, 103, 107, 110, 120, 121))
OLDER_ARCHITECTURES = tuple(f"sm_{n}" for n in (50, 52, 53, 60, 61, 62, 70, 72, 75))
PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
NEWEST_TESTED_JAX = "0.12.2"

_PINS = (options.Field("cores", int, None), options.Field("jax", str, None))
# What each host of a job is taken to have. With many, no rewrite gives up threads.
_CORES_IN_A_JOB = 32


class _Detected(int):
    """A count that the user did not give, which is found anew for each module."""


def _cores() -> int:
    return _Detected(_CORES_IN_A_JOB if host.is_one_of_several() else host.cores())


def parse_version(text: str) -> tuple[int, ...] | None:
    found = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", text)
    return tuple(int(part or 0) for part in found.groups()) if found else None


@functools.cache
def warn_of_untested_jax() -> None:
    """Once in a process."""
    if (parse_version(jax.__version__) or ()) > (parse_version(NEWEST_TESTED_JAX) or ()):
        warnings.warn(
            f"hlopass is tested up to JAX {NEWEST_TESTED_JAX}, and this is {jax.__version__}; "
            "hlopass.verify shows whether it works on your program",
            stacklevel=2,
        )


@dataclasses.dataclass(frozen=True)
class Target:
    """Platforms, GPU architecture, CPU cores and JAX version. The last two default to ours.

    `stays_here` is whether the module is to run in this process only, as under `jit` and `install`.
    """

    platforms: tuple[str, ...] = ("cpu",)
    architecture: str | None = None
    cores: int = dataclasses.field(default_factory=_cores)
    jax_version: tuple[int, ...] = parse_version(jax.__version__) or ()
    stays_here: bool = dataclasses.field(default=False, compare=False, repr=False, kw_only=True)

    @property
    def platform(self) -> str | None:
        """`cpu`, `cuda`, `rocm` or `tpu`; None for a module that serves several."""
        return self.platforms[0] if len(self.platforms) == 1 else None

    def __str__(self) -> str:
        return self.architecture or "+".join(self.platforms)

    @property
    def pinned(self) -> str:
        """A spelling that means the same on any machine. Of several platforms, it names one."""
        name = self.architecture or self.platforms[0]
        cores = f"cores={self.cores} " * ("cpu" in self.platforms)
        return f"{name}{{{cores}jax={'.'.join(map(str, self.jax_version))}}}"

    @staticmethod
    def parse(spelling: str | Target) -> Target:
        """Reads `cpu`, `sm_90` and the like, with pins as in `cpu{cores=2 jax=0.12.1}`."""
        if isinstance(spelling, Target):
            return spelling
        items = syntax.parse(spelling) if isinstance(spelling, str) else []
        if len(items) != 1:
            raise UsageError(f"expected one target, such as 'cpu' or 'sm_90'; got {spelling!r}")
        (item,) = items
        name = item.name.value
        is_gpu = name in ARCHITECTURES + OLDER_ARCHITECTURES
        if not is_gpu and name not in PLATFORMS:
            hint = suggestion(name, PLATFORMS + ARCHITECTURES)
            if name == "gpu" or re.match(r"sm_\d", name):  # the nearest is another GPU
                hint = f"; choose from {', '.join(ARCHITECTURES)}"
            raise item.name.error(f"unknown target '{name}'{hint}")
        target = Target(("cuda",), name) if is_gpu else Target((name,))

        pins = options.read(item, _PINS)
        cores = pins.get("cores", target.cores)
        version = parse_version(pins["jax"]) if "jax" in pins else target.jax_version
        if cores < 1 or version is None:
            raise item.name.error("'cores' must be positive, and 'jax' a version such as 0.12.1")
        return dataclasses.replace(target, cores=cores, jax_version=version)


def architecture_of(device: Any) -> str | None:
    capability = getattr(device, "compute_capability", "")
    is_nvidia = isinstance(capability, str) and capability.replace(".", "").isdigit()
    return f"sm_{capability.replace('.', '')}" if is_nvidia else None


def for_platforms(
    platforms: Sequence[str], asked: Target | None, architecture: str | None = None
) -> Target:
    """The target of a module that is bound to `platforms`, and perhaps to a device."""
    found = Target(tuple(platforms), architecture)
    if asked is None:
        return found
    clash = architecture and asked.architecture and architecture != asked.architecture
    if asked.platforms != found.platforms or clash:
        raise Error(f"the target is {asked}, but the program is lowered for {found}")
    cores = found.cores if isinstance(asked.cores, _Detected) else asked.cores
    return dataclasses.replace(asked, architecture=asked.architecture or architecture, cores=cores)
