"""NVIDIA's handler for `cutile_launch`, and the versions on which it crashes."""

import functools
import importlib
from types import ModuleType

import jaxlib
from jax.extend.mlir import ir

from .. import compat
from ..errors import Error
from ..ir import raw
from ..pipeline.target import parse_version

CUSTOM_CALL = "cutile_launch"
INSTALL_HINT = 'install the `cutile` extra, as by `pip install ".[cutile]"` in hlopass\'s checkout'

# The handler asks XLA for the state of a stage that has none. Earlier jaxlibs happen to answer.
# The `cuda12` and `cuda13` extras hold the same bound.
_FIRST_STRICT_JAXLIB = (0, 12, 1)
_LAST_FAULTY_CUDA_TILE = (1, 9)


def load() -> ModuleType:
    """`cuda.tile`, with the handler registered. A process that runs launches calls this first."""
    try:
        importlib.import_module("cuda.tile.jax")
        ct = importlib.import_module("cuda.tile")
    except ImportError as error:
        raise Error(f"cuda-tile is missing ({error}); {INSTALL_HINT}") from None
    if crash(jaxlib.__version__, ct.__version__):
        _guard(ct.__version__)
    return ct


def crash(jaxlib_version: str, cuda_tile_version: str) -> str | None:
    """Why a launch cannot be run with these versions, if it cannot."""
    is_strict = (parse_version(jaxlib_version) or ()) >= _FIRST_STRICT_JAXLIB
    if not is_strict or (parse_version(cuda_tile_version) or ())[:2] > _LAST_FAULTY_CUDA_TILE:
        return None
    return (
        f"running a cuTile kernel with cuda-tile {cuda_tile_version} on jaxlib {jaxlib_version} "
        "would crash the process. Use jax and jaxlib 0.10.2 to 0.12.0, which hlopass's `cuda12` "
        "and `cuda13` extras select; exporting works on any version"
    )


def launches(module: ir.Module) -> list[ir.Operation]:
    calls = raw.walk(module.operation, {"stablehlo.custom_call"})
    return [call for call in calls if call.attributes["call_target_name"].value == CUSTOM_CALL]


@functools.cache
def _guard(cuda_tile_version: str) -> None:
    """Stops a launch on its way to a GPU, whichever `jit` or `Exported` it comes through."""

    def check(job: compat.Compilation) -> None:
        if job.platform == "cuda" and launches(job.module):
            raise Error(crash(jaxlib.__version__, cuda_tile_version))

    compat.before_compiling(check, is_last=True)
