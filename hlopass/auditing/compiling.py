"""Compiles a module for a GPU that need not be there, and collects what XLA writes about it.

That is done in a helper process, because XLA reads its logging settings once, and aborts on some
annotations.
"""

import contextlib
import dataclasses
import functools
import importlib
import os
import pathlib
import re
import tempfile
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.extend import backend
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .. import compat, helper
from ..analysis import partitioning
from ..errors import Error
from ..gpu import handler, hardware
from ..ir import raw

_LOGGING = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "command_executor=9"}
_UNKNOWN_TARGET = re.compile(r"No (?:FFI handler|registered \w+).*? (?:for|to) (\S+)")
_TRIAL = b"""func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %y = stablehlo.dot %x, %x : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %z = stablehlo.tanh %y : tensor<64x64xf32>
  return %z : tensor<64x64xf32>
}"""
_INSTALL_HINT = 'install the `audit` extra, as by `pip install ".[audit]"` in hlopass\'s checkout'


@dataclasses.dataclass(frozen=True)
class Dumps:
    hlo: str  # after optimizations
    thunks: str
    thunk_metadata: str
    log: str
    stand_ins: tuple[str, ...]  # the custom calls whose handlers were not there
    temporary_bytes: int


def compile(module: ir.Module, architecture: str, options: Mapping[str, Any]) -> Dumps:
    devices = partitioning.Partitioning(module, raw.symbols(module)).total
    settings = _LOGGING | {"XLA_FLAGS": os.environ.get("XLA_FLAGS", "")}
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        arguments = raw.to_bytecode(module), architecture, devices, dict(options), folder
        try:
            stand_ins, temporaries = helper.helper(settings=settings).call(_compile, *arguments)
        except helper.Crashed:
            fatal = re.findall(r"^F\d.*?\] (.*)", _read(folder, "log"), re.MULTILINE)
            if not _knows(architecture, settings, folder):
                raise Error(
                    f"the XLA of JAX {jax.__version__} cannot compile for {architecture}"
                ) from None
            raise Error(f"XLA aborts on it: {'; '.join(fatal) or 'it does not say why'}") from None
        thunks = _read(folder, "*.thunk_sequence_after_thunk_passes.txt")
        if not (hlo := _read(folder, "*_after_optimizations.txt")):
            raise Error("XLA wrote no dump; check the --xla_dump flags in XLA_FLAGS")
        thunks = thunks or _read(folder, "*.thunk_sequence.txt")
        metadata, log = _read(folder, "*.thunk_metadata.txt"), _read(folder, "log")
        return Dumps(hlo, thunks, metadata, log, stand_ins, temporaries)


def _knows(architecture: str, settings: Mapping[str, str], folder: pathlib.Path) -> bool:
    """XLA aborts on a GPU that is newer than it, whatever the program."""
    try:
        helper.helper(settings=settings).call(_compile, _TRIAL, architecture, 1, {}, folder)
    except helper.Crashed:
        return False
    return True


def _read(folder: pathlib.Path, pattern: str) -> str:
    paths = sorted(folder.glob(pattern))
    return paths[0].read_text(errors="replace") if paths else ""


# The rest runs in the helper.

_stood_in: set[str] = set()


def _compile(
    code: bytes, architecture: str, count: int, given: dict[str, Any], folder: pathlib.Path
) -> tuple[tuple[str, ...], int]:
    devices = _devices(architecture, count)
    options = backend.get_compile_options(1, count, np.array([[d.id for d in devices]]))
    options.env_option_overrides = [*given.items(), ("xla_dump_to", str(folder))]
    with mlir.make_ir_context(), open(folder / "log", "w") as log:
        os.dup2(log.fileno(), 2)
        module = ir.Module.parse(code)
        calls = raw.walk(module.operation, {"stablehlo.custom_call"})
        targets = {call.attributes["call_target_name"].value for call in calls}
        if handler.CUSTOM_CALL in targets:
            _register_launches()
        while True:
            try:
                made = devices[0].client.compile(module, compat.DeviceList(tuple(devices)), options)
                size = made.get_compiled_memory_stats().temp_size_in_bytes
                return tuple(sorted(targets & _stood_in)), size
            except jax.errors.JaxRuntimeError as error:
                missing = _UNKNOWN_TARGET.search(str(error))
                if missing is None or missing[1] in _stood_in:
                    cause = str(error).partition("\n")[0]
                    raise Error(f"XLA cannot compile it for {architecture}: {cause}") from None
            _stand_in_for(missing[1])
            for path in folder.glob("module_*"):
                path.unlink()


@functools.cache
def _devices(architecture: str, count: int) -> list[Any]:
    if "cuda" not in compat.known_platforms()[0]:
        raise Error(f"the audit needs JAX's CUDA plugin, though no GPU; {_INSTALL_HINT}")
    config, shape = hardware.target_config(architecture), f"1x1x{count}"
    return topologies.get_topology_desc(
        platform="cuda", target_config=config, topology=shape
    ).devices


@functools.cache
def _register_launches() -> None:
    """Only the stage that executes: the one before needs the driver. XLA still learns from the
    handler that a launch can go in a CUDA graph."""
    with contextlib.suppress(ImportError):
        execute = importlib.import_module("cuda.tile._cext").xla_ffi_get_call_handler()
        jax.ffi.register_ffi_target(handler.CUSTOM_CALL, execute, platform="CUDA")


def _stand_in_for(target: str) -> None:
    """Nothing is run, so any handler will do that keeps no state."""
    for name in ("jax_cuda13_plugin._prng", "jax_cuda12_plugin._prng"):
        try:
            (stand_in, *_) = importlib.import_module(name).registrations().values()
        except ImportError:
            continue
        jax.ffi.register_ffi_target(target, stand_in, platform="CUDA")
        break
    _stood_in.add(target)
