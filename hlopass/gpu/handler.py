"""NVIDIA's handler for `cutile_launch`, and the mend that it needs on later jaxlibs."""

import contextlib
import ctypes
import functools
import importlib
from types import ModuleType
from typing import Any

import jax
import jaxlib
from jax.extend.mlir import ir

from .. import compat
from ..errors import Error
from ..ir import raw
from ..pipeline.target import parse_version
from ..transform.fences import LAUNCH as CUSTOM_CALL
from ..transform.fences import launches
from . import trampoline

# XLA keeps the first handler of a name, and importing cuda-tile registers NVIDIA's.
MENDED_CALL = f"{CUSTOM_CALL}_mended"
INSTALL_HINT = 'install the `cutile` extra, as by `pip install ".[cutile]"` in hlopass\'s checkout'

# Earlier ones happen to answer the handler's wrong question. Where there is no mend, the `cuda12`
# and `cuda13` extras hold the same bound. No cuda-tile is known to ask the right one.
_FIRST_STRICT_JAXLIB = (0, 12, 1)


def load() -> ModuleType:
    """`cuda.tile`, with the handler registered. A process that runs launches calls this first."""
    try:
        importlib.import_module("cuda.tile.jax")
        ct = importlib.import_module("cuda.tile")
    except ImportError as error:
        raise Error(f"cuda-tile is missing ({error}); {INSTALL_HINT}") from None
    if needs_mending():
        _hook()
    return ct


def needs_mending() -> bool:
    return (parse_version(jaxlib.__version__) or ()) >= _FIRST_STRICT_JAXLIB


def runnable(module: ir.Module) -> ir.Module:
    """What to compile for a GPU in the module's place, so that its launches do not crash."""
    if not needs_mending() or not launches(module):
        return module
    _register()
    with module.context, ir.Location.unknown():
        module = raw.clone_module(module)
        for launch in launches(module):
            launch.attributes["call_target_name"] = ir.StringAttr.get(MENDED_CALL)
    return module


@functools.cache
def mended() -> Any:
    """The handler, as a C function."""
    theirs = importlib.import_module("cuda.tile._cext").xla_ffi_get_call_handler()
    try:
        if not trampoline.is_available():
            raise OSError(0, "there is one only for Linux on x86-64")
        address = trampoline.around(raw.capsule_pointer(theirs, None))
    except OSError as error:
        raise Error(
            f"running a cuTile kernel on jaxlib {jaxlib.__version__} would crash the process "
            f"without a mend, and {error.strerror}. Use jax and jaxlib 0.10.2 to 0.12.0; "
            "exporting works on any version"
        ) from None
    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(address)


@functools.cache
def _register() -> None:
    stages = dict.fromkeys(("instantiate", "execute"), jax.ffi.pycapsule(mended()))
    jax.ffi.register_ffi_target(MENDED_CALL, stages, platform="CUDA")


@functools.cache
def _hook() -> None:
    """Meets each launch on its way to a GPU, whichever `jit` or `Exported` it comes through."""

    def mend(job: compat.Compilation) -> None:
        if job.platform == "cuda":
            job.module = runnable(job.module)

    compat.before_compiling(mend, is_last=True)
    with contextlib.suppress(Error):  # now, for an executable that is loaded and not compiled
        _register()
