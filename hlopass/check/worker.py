"""What the helper process does with a module: compile it for the CPU, run it and time it."""

import collections
import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import backend
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .. import compat, helper
from ..cpu.codegen import linking
from . import timing

_KEPT = 32
_executables: collections.OrderedDict[bytes, Any] = collections.OrderedDict()
_seconds: dict[bytes, float] = {}


def has(key: bytes) -> bool:
    if key in _executables:
        _executables.move_to_end(key)
    return key in _executables


def load(key: bytes, code: bytes, callbacks: int, is_reference: bool, is_original: bool) -> None:
    """An original's kernels run as the ops that define them."""
    start = time.perf_counter()
    compat.load_lapack()
    # YNNPACK saturates 8-bit integers, and before JAX 0.12 drops NaNs.
    flags = [("xla_cpu_experimental_ynn_fusion_type", "")] * is_reference
    proxies = [functools.partial(helper.call_back, index) for index in range(callbacks)]
    with mlir.make_ir_context():
        module = ir.Module.parse(code)
        module, _ = (module, []) if is_original else linking.linked(module)
        _executables[key] = compile_for(jax.devices(), module, flags, proxies)
    if len(_executables) > _KEPT:
        del _seconds[_executables.popitem(last=False)[0]]
    _seconds[key] = time.perf_counter() - start


def compile_seconds(key: bytes) -> float:
    return _seconds[key]


def compile_for(
    devices: Sequence[Any],
    module: ir.Module,
    flags: Sequence[tuple[str, str]] = (),
    callbacks: Sequence[Any] = (),
) -> Any:
    options = backend.get_compile_options(1, len(devices), np.array([[d.id for d in devices]]))
    options.env_option_overrides = list(flags)
    placement = compat.DeviceList(tuple(devices))
    return devices[0].client.compile_and_load(module, placement, options, list(callbacks))


def run(key: bytes, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], float]:
    """The outputs, and the seconds that they took."""
    start = time.perf_counter()
    results = execute(_executables[key], _put(inputs))
    # A device that is still running would call back in the middle of the next request.
    for shard in jax.tree.leaves(results):
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # raised below, once all have ended
            shard.block_until_ready()
    outputs = [np.asarray(shards[0]) for shards in jax.block_until_ready(results)]
    return outputs, time.perf_counter() - start


def race(
    keys: Sequence[bytes], inputs: Sequence[np.ndarray], seconds: float, rounds: int
) -> np.ndarray:
    placed = _put(inputs)
    runs = [functools.partial(execute, _executables[key], placed) for key in keys]
    return timing.interleaved(runs, seconds, rounds)


def executable(key: bytes) -> Any:
    return _executables[key]


def runner(key: bytes, inputs: Sequence[np.ndarray]) -> Callable[[], Any]:
    placed = _put(inputs)
    return lambda: jax.block_until_ready(execute(_executables[key], placed))


def _put(inputs: Sequence[np.ndarray]) -> list[jax.Array]:
    everywhere = NamedSharding(Mesh(jax.devices(), ("all",)), PartitionSpec())
    return jax.device_put(list(inputs), everywhere)


def execute(executable: Any, inputs: list[jax.Array]) -> list[list[jax.Array]]:
    return executable.execute_sharded(inputs).disassemble_into_single_device_arrays()
