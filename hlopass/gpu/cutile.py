"""Compiling a cuTile kernel with no GPU, and the `cutile_launch` op that runs it."""

import dataclasses
import functools
import hashlib
import importlib
import io
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from ..errors import Declined, Error, describe
from ..ir.handles import Value
from ..pipeline.rewriter import Rewriter

CUSTOM_CALL = "cutile_launch"
INSTALL_HINT = 'install the `cutile` extra, as by `pip install ".[cutile]"` in hlopass\'s checkout'

_MAX_INDEX = 2**31 - 1
_MAX_GRID = (_MAX_INDEX, 65_535, 65_535)  # CUDA's limits, which the handler does not check
_BUFFER_ALIGNMENT = 256  # of XLA's allocations, in bytes
_VECTOR_BYTES = 16
_SHAPE_DIVISOR = 16


def load() -> ModuleType:
    """`cuda.tile`, with its handler for `cutile_launch` registered in this process."""
    try:
        importlib.import_module("cuda.tile.jax")
        return importlib.import_module("cuda.tile")
    except ImportError as error:
        raise Error(f"the cuTile compiler is missing ({error}); {INSTALL_HINT}") from None


def launch(
    rw: Rewriter,
    kernel: Any,
    grid: Sequence[int],
    inputs: Sequence[Value],
    outputs: Sequence[Any],
    constants: Sequence[bool | int | float] = (),
) -> tuple[Value, ...]:
    """Builds a launch of a `@ct.kernel` whose parameters are inputs, outputs, then constants.

    Each of `outputs` has a `shape` and a `dtype`.
    """
    arrays = [*inputs, *outputs]
    grid = (*grid, 1, 1)[:3]
    if not all(0 < n <= limit for n, limit in zip(grid, _MAX_GRID, strict=True)):
        raise Declined(f"CUDA cannot launch a grid of {grid}")
    if any(math.prod(array.shape) > _MAX_INDEX for array in arrays):
        raise Declined("an array is too large for 32-bit indices")
    if rw.target.architecture is None:
        raise Error('a cubin needs a GPU architecture, and none is known; give target="sm_90", say')

    layouts = tuple(_Layout.of(array.shape, array.dtype) for array in arrays)
    typed = tuple((repr(constant), constant) for constant in constants)  # 1 is not True
    symbol, cubin = _compile(kernel, layouts, typed, rw.target.architecture)
    # The handler reads these by their alphabetical position, so nothing may be added.
    config = {
        "buffer_ids": np.arange(len(arrays), dtype=np.int32),
        "cubin_code": cubin,
        "cubin_id": np.frombuffer(hashlib.sha256(cubin).digest(), np.uint8),
        "function_name": symbol,
        **{f"grid_{axis}": np.int32(n) for axis, n in zip("xyz", grid, strict=True)},
        "index_bitwidths": np.full(len(arrays), 32, np.int32),
        "num_inputs": np.int32(len(inputs)),
        "num_outputs": np.int32(len(outputs)),
        "scalar_packed": np.zeros(0, np.uint64),
    }
    attributes = {
        "call_target_name": CUSTOM_CALL,
        "backend_config": "",
        "mhlo.backend_config": config,
        "operand_layouts": [_row_major(len(array.shape)) for array in inputs],
        "result_layouts": [_row_major(len(array.shape)) for array in outputs],
    }
    return rw.create("stablehlo.custom_call", inputs, outputs, attributes).results


def _row_major(rank: int) -> ir.Attribute:
    minor_to_major = np.arange(rank, dtype=np.int64)[::-1].copy()
    return ir.DenseIntElementsAttr.get(minor_to_major, type=ir.IndexType.get())


@dataclasses.dataclass(frozen=True)
class _Layout:
    """What the compiler may assume of an XLA buffer. Arrays that agree on it share a cubin."""

    dtype: str
    shape_constant: tuple[int | None, ...]
    stride_constant: tuple[int | None, ...]
    shape_divisible_by: tuple[int, ...]
    stride_divisible_by: tuple[int, ...]

    @staticmethod
    def of(shape: Sequence[int], dtype: np.dtype) -> "_Layout":
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        per_vector = _VECTOR_BYTES // dtype.itemsize
        return _Layout(
            "bool_" if dtype.kind == "b" else dtype.name,
            tuple(1 if n == 1 else None for n in shape),
            tuple(1 if n == 1 else None for n in strides),
            tuple(1 if n % _SHAPE_DIVISOR else _SHAPE_DIVISOR for n in shape),
            tuple(1 if n % per_vector else per_vector for n in strides),
        )

    def constraint(self, ct: ModuleType) -> Any:
        return ct.compilation.ArrayConstraint(
            **dataclasses.asdict(self) | {"dtype": getattr(ct, self.dtype)},
            ndim=len(self.shape_constant),
            index_dtype=ct.int32,
            stride_lower_bound_incl=0,
            alias_groups=(),
            may_alias_internally=False,
            base_addr_divisible_by=_BUFFER_ALIGNMENT,
        )


@functools.lru_cache(maxsize=256)
def _compile(
    kernel: Any, layouts: tuple[_Layout, ...], constants: tuple[Any, ...], architecture: str
) -> tuple[str, bytes]:
    ct = load()
    compilation = ct.compilation
    parameters = [layout.constraint(ct) for layout in layouts]
    parameters += [compilation.ConstantConstraint(value) for _, value in constants]
    # Only the second convention can express a constant size.
    conventions = compilation.CallingConvention
    has_constant_size = any(any(layout.shape_constant) for layout in layouts)
    convention = conventions.cutile_python_v2 if has_constant_size else conventions.cutile_python_v1
    name = kernel._annotated_function.pyfunc.__name__
    signature = compilation.KernelSignature(parameters, convention()).with_mangled_symbol(name)

    cubin = io.BytesIO()
    try:
        # Line tables would triple the size, and hold this machine's paths.
        compilation.export_kernel(
            kernel, [signature], cubin, gpu_code=architecture, output_format="cubin",
            debug_info="none",
        )  # fmt: skip
    except FileNotFoundError as error:
        raise Error(f"cuTile's compiler, tileiras, is missing; {INSTALL_HINT}") from error
    except ct.TileError as error:
        raise Error(
            f"cuTile cannot compile {name} for {architecture}: {describe(error)}"
        ) from error
    return signature.symbol, cubin.getvalue()
