"""Timing modules on a GPU. That happens in this process, because it holds the GPU's memory."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir

from ..errors import Declined, Error, describe
from ..gpu import handler
from ..ir import raw
from ..pipeline.target import Target, architecture_of
from . import harness, inputs, programs, timing, worker

# Calls are queued this many at a time, so that the GPU does not wait for Python.
_QUEUED = 8


def gpu_for(target: Target) -> Any:
    """Declines unless this machine has the target's GPU."""
    for device in jax.local_devices():
        if target.architecture and architecture_of(device) == target.architecture:
            return device
    raise Declined(f"this machine has no {target} device to time it on")


class Race:
    """Modules that take the same arguments, compiled for one device."""

    def __init__(self, modules: Sequence[ir.Module], device: Any) -> None:
        self._executables = []
        try:
            for module in modules:
                with module.context, ir.Location.unknown():
                    copy = raw.clone_module(module)
                    harness.mute(copy)
                    specs = programs.specs_of(harness.wrap(copy).inputs)
                    self._executables.append(worker.compile_for([device], handler.runnable(copy)))
            # 64-bit arguments must stay so, and an enclosing trace must not capture them.
            with jax.enable_x64(), jax.ensure_compile_time_eval():
                self._inputs = jax.device_put(list(inputs.for_timing(specs)), device)
        except jax.errors.JaxRuntimeError as error:
            raise Error(describe(error).partition("\n")[0]) from None

    def __call__(self, seconds: float, rounds: int) -> np.ndarray:
        runs = [functools.partial(self._run, executable) for executable in self._executables]
        try:
            return timing.interleaved(runs, seconds, rounds) / _QUEUED
        except jax.errors.JaxRuntimeError as error:
            raise Error(describe(error).partition("\n")[0]) from None

    def _run(self, executable: Any) -> Any:
        for _ in range(_QUEUED):
            outputs = worker.execute(executable, self._inputs)
        return outputs
