"""Runs a cuTile kernel's own source with JAX in place of `ct`, as ordinary StableHLO.

This checks indexing, padding and the grid. It says nothing of code generation or of how tensor
cores round. Whatever a kernel reads out of bounds, or leaves unwritten, is NaN.
"""

import itertools
import types

import jax.numpy as jnp
import numpy as np


class _Tiles:
    float32 = jnp.float32
    PaddingMode = types.SimpleNamespace(ZERO=0)
    minimum, transpose, zeros, astype = map(
        staticmethod, (min, jnp.transpose, jnp.zeros, jnp.astype)
    )

    def __init__(self, block):
        self.block = block

    def bid(self, axis):
        return self.block[axis]

    def cdiv(self, a, b):
        return -(-a // b)

    def mma(self, a, b, total):
        return a.astype(total.dtype) @ b.astype(total.dtype) + total

    def load(self, array, index, shape, padding_mode=np.nan):
        inside = array[_window(array, index, shape)]
        overhang = [(0, size - n) for size, n in zip(shape, inside.shape, strict=True)]
        return jnp.pad(inside, overhang, constant_values=padding_mode)

    def store(self, output, index, tile):
        window = _window(output, index, tile.shape)
        assert tile.dtype == output.dtype and not output.is_written[window].any()
        output.is_written[window] = True
        inside = tile[tuple(map(slice, output.is_written[window].shape))]
        output.value = output.value.at[window].set(inside)


class _Output:
    def __init__(self, like):
        self.shape, self.dtype = like.shape, like.dtype
        self.value = jnp.full(like.shape, np.nan, like.dtype)
        self.is_written = np.zeros(like.shape, bool)


def _window(array, index, shape):
    starts = np.multiply(index, shape)
    assert (starts >= 0).all() and (starts < array.shape).all(), "a tile is outside its array"
    return tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))


def launch(rw, kernel, grid, inputs, outputs, constants):
    """Stands in for `hlopass.gpu.cutile.launch`."""
    code = kernel._annotated_function.pyfunc.__code__

    def run(*arrays):
        results = list(map(_Output, outputs))
        for block in itertools.product(*map(range, grid)):
            types.FunctionType(code, {"ct": _Tiles(block)})(*arrays, *results, *constants)
        return tuple(result.value for result in results)

    return rw.emit(run, *inputs)
