"""What the helper process does with a module: compile it for the CPU, run it and time it."""

import collections
import functools
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import backend
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .. import helper
from ..frontend import compat
from . import timing

_KEPT = 32
_executables: collections.OrderedDict[bytes, Any] = collections.OrderedDict()


def has(key: bytes) -> bool:
    if key in _executables:
        _executables.move_to_end(key)
    return key in _executables


def load(key: bytes, code: bytes, callbacks: int, is_reference: bool) -> None:
    compat.load_lapack()
    devices = jax.devices()
    options = backend.get_compile_options(1, len(devices), np.array([[d.id for d in devices]]))
    if is_reference:  # YNNPACK saturates 8-bit integers, and before JAX 0.12 drops NaNs
        options.env_option_overrides = [("xla_cpu_experimental_ynn_fusion_type", "")]
    proxies = [functools.partial(helper.call_back, index) for index in range(callbacks)]
    with mlir.make_ir_context():
        _executables[key] = devices[0].client.compile_and_load(
            ir.Module.parse(code), compat.DeviceList(tuple(devices)), options, proxies
        )
    if len(_executables) > _KEPT:
        _executables.popitem(last=False)


def run(key: bytes, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], float]:
    """The outputs, and the seconds that they took."""
    start = time.perf_counter()
    outputs = [np.asarray(shards[0]) for shards in _execute(_executables[key], _put(inputs))]
    return outputs, time.perf_counter() - start


def race(
    keys: Sequence[bytes], inputs: Sequence[np.ndarray], seconds: float, rounds: int
) -> np.ndarray:
    placed = _put(inputs)
    runs = [functools.partial(_execute, _executables[key], placed) for key in keys]
    return timing.interleaved(runs, seconds, rounds)


def _put(inputs: Sequence[np.ndarray]) -> list[jax.Array]:
    everywhere = NamedSharding(Mesh(jax.devices(), ("all",)), PartitionSpec())
    return jax.device_put(list(inputs), everywhere)


def _execute(executable: Any, inputs: list[jax.Array]) -> list[list[jax.Array]]:
    return executable.execute_sharded(inputs).disassemble_into_single_device_arrays()
