"""Runs a kernel's source on the CPU, block by block, with NumPy in place of `ct`.

It is stricter than a GPU. Padding that is not asked to be zero is poisoned, and it is an error to
touch a tile that is wholly outside its array, or to write an element other than once. It says
nothing of code generation or of how tensor cores round: `tfloat32` is `float32` here, as it is in
XLA's own products on the CPU.
"""

import functools
import itertools
import math
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..errors import Error
from . import generated

Index = Sequence[int]

_DTYPES = (
    "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float8_e4m3fn float8_e5m2 bfloat16 float16 float32 float64"
)
_AS_IN_NUMPY = "abs ceil cos exp exp2 floor isnan log log2 reshape sin sqrt tanh transpose where"
_INTEGER_POISON = 77


def run(
    source: str,
    grid: Index,
    inputs: Sequence[np.ndarray],
    outputs: Sequence[Any],
    aliases: Mapping[int, int] | None = None,
) -> list[np.ndarray]:
    """Each of `outputs` has a `shape` and a `dtype`. `aliases` has the input whose buffer an
    output takes."""
    results = [_Output(np.zeros(output.shape, output.dtype)) for output in outputs]
    inputs = [*inputs]
    for output, index in (aliases or {}).items():
        inputs[index] = results[output].array = inputs[index].copy()
    if math.prod(grid) > sum(result.array.size for result in results):
        raise Error(f"the grid of {tuple(grid)} has more blocks than there are elements to write")
    ct = _Tiles(grid)
    kernel = generated.define(source, ct)
    with np.errstate(all="ignore"):
        for ct.block in itertools.product(*map(range, grid)):
            kernel(*inputs, *results)
    for index, result in enumerate(results):
        if not result.is_written.all():
            first = np.unravel_index(result.is_written.argmin(), result.shape)
            raise Error(f"the kernel leaves its output {index} unwritten at {[*map(int, first)]}")
    return [result.array for result in results]


class _Output:
    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.is_written = np.zeros(array.shape, bool)


class _Tiles:
    """Tiles are NumPy arrays."""

    PaddingMode = types.SimpleNamespace(ZERO="zero")

    def __init__(self, grid: Index) -> None:
        self.grid, self.block = grid, (0,) * len(grid)
        functions: dict[str, Any] = {
            **{name: np.dtype(getattr(jnp, name)) for name in _DTYPES.split()},
            **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
            "tfloat32": np.dtype(np.float32),
            "arange": np.arange,
            "max": np.fmax.reduce,
            "sum": np.sum,
            "full": np.full,
            "zeros": np.zeros,
            "pow": np.power,
            "wrapping_add": np.add,
            "wrapping_sub": np.subtract,
            "wrapping_mul": np.multiply,
            "maximum": functools.partial(_extreme, np.maximum, np.fmax),
            "minimum": functools.partial(_extreme, np.minimum, np.fmin),
        }
        vars(self).update(functions)

    def __getattr__(self, name: str) -> Any:
        raise Error(f"UNIMPLEMENTED: ct.{name} is not emulated")

    def bid(self, axis: int) -> int:
        return self.block[axis]

    def num_blocks(self, axis: int) -> int:
        return self.grid[axis]

    def cdiv(self, a: int, b: int) -> int:
        return -(-a // b)

    def astype(self, tile: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return tile.astype(dtype)

    def rsqrt(self, tile: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(tile)

    def mma(self, a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
        """Rounded once, so that the result does not depend on this machine's BLAS."""
        product = a.astype(np.float64) @ b.astype(np.float64)
        is_integer = total.dtype.kind == "i"
        return ((product.astype(np.int64) if is_integer else product) + total).astype(total.dtype)

    def load(
        self, array: np.ndarray, index: Index, shape: Index, padding_mode: str | None = None
    ) -> np.ndarray:
        inside = array[_window(array, index, shape)]
        if inside.shape == tuple(shape):
            return inside.copy()
        poison = np.nan if jnp.issubdtype(array.dtype, jnp.floating) else _INTEGER_POISON
        tile = np.full(shape, 0 if padding_mode == "zero" else poison, array.dtype)
        tile[tuple(map(slice, inside.shape))] = inside
        return tile

    def store(self, output: _Output, index: Index, tile: np.ndarray) -> None:
        window = _window(output, index, tile.shape)
        if tile.dtype != output.dtype:
            raise Error(f"the kernel stores {tile.dtype} into an array of {output.dtype}")
        if output.is_written[window].any():
            raise Error(f"the kernel stores the tile {[*map(int, index)]} twice")
        output.is_written[window] = True
        output.array[window] = tile[tuple(map(slice, output.array[window].shape))]


def _window(array: np.ndarray | _Output, index: Index, shape: Index) -> tuple[slice, ...]:
    axes = list(zip(index, shape, array.shape, strict=True))
    if not all(0 <= i * size < length for i, size, length in axes):
        where = f"{[*map(int, index)]}, outside an array of {array.shape}"
        raise Error(f"the kernel touches the {tuple(shape)} tile {where}")
    return tuple(slice(i * size, (i + 1) * size) for i, size, _ in axes)


def _extreme(
    with_nan: Callable[..., Any],
    without: Callable[..., Any],
    a: Any,
    b: Any,
    propagate_nan: bool = False,
) -> Any:
    return (with_nan if propagate_nan else without)(a, b)
