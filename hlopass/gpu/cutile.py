"""For passes: replacing ops with a launch of a cuTile kernel."""

import hashlib
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from ..errors import Declined, Error
from ..ir.handles import Op, Value
from ..pipeline.rewriter import Rewriter
from ..pipeline.target import ARCHITECTURES, OLDER_ARCHITECTURES, Target
from ..transform import fences
from . import cubins, elf, generated
from .cubins import DEFAULT_SECONDS
from .generated import Generated
from .handler import CUSTOM_CALL, load
from .parameters import MAX_INDEX, VECTOR_BYTES, InPlace, Output, Parameters

__all__ = [
    "CUSTOM_CALL",
    "DEFAULT_SECONDS",
    "MAX_INDEX",
    "VECTOR_BYTES",
    "Generated",
    "InPlace",
    "Output",
    "grid",
    "in_parallel",
    "is_idle_fence",
    "launch",
    "load",
    "stack_bytes",
    "unsupported",
]

_MAX_GRID = (MAX_INDEX, 65_535, 65_535)  # CUDA's limits, which the handler does not check


def launch(
    rw: Rewriter,
    grid: Sequence[int],
    kernel: Any,
    arguments: Sequence[Any],
    *,
    seconds: float = DEFAULT_SECONDS,
) -> tuple[Value, ...]:
    """Builds a launch, and returns its `Output` and `InPlace` arrays in the order given.

    Args:
        grid: up to three counts of blocks.
        kernel: a `@ct.kernel`, or a `Generated` one.
        arguments: for each parameter a Value, an `Output`, an `InPlace`, a number or a tuple of
            these. A number is compiled in if its parameter is a `ct.Constant`.
        seconds: the compiler is stopped after this long, and the rule declines with a warning.
            In a job of several processes there is no limit.
    """
    blocks, anchor = _checked(grid), rw._anchor()
    rw.require_unsharded(anchor)
    if rw.is_on_host(anchor):
        raise Declined("it is placed on the host")
    if rw.target.platform != "cuda":
        raise Declined(f"a cuTile kernel needs a target such as sm_90, and it is {rw.target}")
    if rw.target.architecture is None:
        raise Error('a cubin needs a GPU architecture, and none is known; give target="sm_90", say')
    if reason := unsupported(rw.target):
        raise Declined(reason)

    ct, attributes = load(), {}
    if isinstance(kernel, Generated):
        attributes[generated.ATTRIBUTE] = kernel.record
        kernel = generated.kernel(ct, kernel.source, kernel.hints)
    parameters = Parameters(ct, kernel, arguments)
    if not parameters.outputs:
        raise Error("a launch needs an Output or an InPlace argument; XLA would remove it")

    def warn(message: str) -> None:
        rw.remark("warning", message, anchor.source)

    try:
        cubin = cubins.get(kernel, parameters.signature, rw.target.architecture, seconds, warn)
    except cubins.TooSlow as reason:
        warn(str(reason))
        raise
    inputs, outputs = parameters.inputs, parameters.outputs
    everything = attributes | _attributes(parameters, blocks, cubin)

    def fenced(value: Value) -> Value:
        return rw.create(fences.BARRIER, [value], [value]).result

    launched = rw.create("stablehlo.custom_call", list(map(fenced, inputs)), outputs, everything)
    return tuple(map(fenced, launched.results))


def unsupported(target: Target) -> str | None:
    """Why cuTile cannot compile for this target, if it cannot."""
    if target.platform != "cuda":
        return f"it needs an NVIDIA target such as sm_90, and the target is {target}"
    if target.architecture in OLDER_ARCHITECTURES:
        return f"cuTile needs {ARCHITECTURES[0]} or later, and the target is {target}"
    return None


def in_parallel(rw: Rewriter, run: Callable[[Rewriter], None]) -> None:
    """`run(rw)`, with its kernels compiled side by side. To find them, it first runs on a copy."""
    with rw.scratch() as trial:
        cubins.compile_ahead(lambda: run(trial))
    run(rw)


def is_idle_fence(op: Op) -> bool:
    """Whether it is the barrier of a launch that has no slice or update near it to keep off."""
    return fences.is_idle(op._unwrap())


def grid(launch: Op) -> tuple[int, ...]:
    config = launch._unwrap().attributes["mhlo.backend_config"]
    return tuple(config[f"grid_{axis}"].value for axis in "xyz")


def stack_bytes(result: Value) -> int:
    """What a thread of the launch that gives `result` keeps in memory for want of registers."""
    op = result.owner
    op = op.operands[0].owner if op and op.name == fences.BARRIER else op
    launched = op and op._unwrap().attributes.get("mhlo.backend_config")
    if not launched or "cubin_code" not in launched:
        raise Error(f"{result!r} is not the result of a launch")
    return elf.stack_bytes(launched["cubin_code"].value_bytes)


def _checked(grid: Sequence[int]) -> tuple[int, ...]:
    is_short = isinstance(grid, tuple | list) and 1 <= len(grid) <= len(_MAX_GRID)
    if not is_short or not all(isinstance(n, numbers.Integral) for n in grid):
        raise Error(f"a grid is a tuple of one to three integers, not {grid!r}")
    blocks = (*map(int, grid), 1, 1)[:3]
    if not all(0 < n <= limit for n, limit in zip(blocks, _MAX_GRID, strict=True)):
        raise Declined(f"CUDA cannot launch a grid of {blocks}; its limits are 1 to {_MAX_GRID}")
    return blocks


def _attributes(parameters: Parameters, grid: Sequence[int], cubin: bytes) -> dict[str, Any]:
    # The handler reads these by their alphabetical position, so nothing may be added.
    config = {
        "buffer_ids": np.array(parameters.buffer_ids, np.int32),
        "cubin_code": cubin,
        "cubin_id": np.frombuffer(hashlib.sha256(cubin).digest(), np.uint8),
        "function_name": parameters.signature.symbol,
        **{f"grid_{axis}": np.int32(n) for axis, n in zip("xyz", grid, strict=True)},
        "index_bitwidths": np.array(parameters.index_bitwidths, np.int32),
        "num_inputs": np.int32(len(parameters.inputs)),
        "num_outputs": np.int32(len(parameters.outputs)),
        "scalar_packed": np.array(parameters.scalars, np.uint64),
    }
    attributes = {
        "call_target_name": CUSTOM_CALL,
        "backend_config": "",
        "mhlo.backend_config": config,
        "operand_layouts": [_row_major(len(array.shape)) for array in parameters.inputs],
        "result_layouts": [_row_major(len(array.shape)) for array in parameters.outputs],
    }
    is_tuple = len(parameters.outputs) > 1
    aliases = [
        stablehlo.OutputOperandAlias.get([result] * is_tuple, operand, [])
        for operand, result in parameters.aliases.items()
    ]
    return attributes | ({"output_operand_aliases": aliases} if aliases else {})


def _row_major(rank: int) -> ir.Attribute:
    minor_to_major = np.arange(rank, dtype=np.int64)[::-1].copy()
    return ir.DenseIntElementsAttr.get(minor_to_major, type=ir.IndexType.get())
