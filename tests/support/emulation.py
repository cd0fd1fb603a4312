"""Runs a cuTile kernel's own source with NumPy in place of `ct`.

This checks indexing, padding and the grid. It says nothing of code generation or of how tensor
cores round.
"""

import itertools
import types

import numpy as np


class _Tiles:
    float32 = np.float32
    PaddingMode = types.SimpleNamespace(ZERO=0)
    minimum, transpose, zeros = map(staticmethod, (min, np.transpose, np.zeros))

    def __init__(self, block, writes):
        self.block, self.writes = block, writes

    def bid(self, axis):
        return self.block[axis]

    def cdiv(self, a, b):
        return -(-a // b)

    def astype(self, tile, dtype):
        return tile.astype(dtype)

    def mma(self, a, b, total):
        return a.astype(total.dtype) @ b.astype(total.dtype) + total

    def load(self, array, index, shape, padding_mode=np.nan):
        tile = np.full(shape, padding_mode, array.dtype)
        inside = array[_window(array, index, shape)]
        tile[tuple(map(slice, inside.shape))] = inside
        return tile

    def store(self, array, index, tile):
        assert tile.dtype == array.dtype
        window = _window(array, index, tile.shape)
        array[window] = tile[tuple(map(slice, array[window].shape))]
        self.writes[window] += 1


def _window(array, index, shape):
    starts = np.multiply(index, shape)
    assert (starts >= 0).all() and (starts < array.shape).all(), "a tile is outside its array"
    return tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))


def emulate(kernel, grid, inputs, output, constants):
    source = kernel._annotated_function.pyfunc
    result, writes = np.zeros(output.shape, output.dtype), np.zeros(output.shape, int)
    for block in itertools.product(*map(range, grid)):
        run = types.FunctionType(source.__code__, {"ct": _Tiles(block, writes)})
        run(*inputs, result, *constants)
    assert (writes == 1).all(), "an element was not written exactly once"
    return result
