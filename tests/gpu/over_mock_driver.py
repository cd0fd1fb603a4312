"""Loads an exported module that launches a generated GEMM and then `axpy`, and runs it."""

import dataclasses
import pathlib
import pickle
import sys

import jax
import numpy as np

from hlopass.gpu import cutile, emulator
from support import mock_driver

blob, (gemm, source), axpy, arguments = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())


def run_gemm(grid, words):
    *inputs, out = (words.array(ndim, "float32") for ndim in (2, 2, 1, 2))
    out[:] = emulator.run(source, grid, inputs, [out])[0]


def run_axpy(grid, words):
    scale, y = words.number("float32"), words.array(2, "float32", "int64")
    offset, x = words.number("int64"), words.array(2, "float32")
    print(grid, scale, offset)
    y += scale * x


kernels = {gemm[0]: (gemm[1], run_gemm), axpy[0]: (axpy[1], run_axpy)}
mock_driver.install(kernels, is_mended=sys.argv[2] == "mended")
cutile.load()
exported = dataclasses.replace(jax.export.deserialize(blob), platforms=("cpu",))
np.save(sys.argv[1], exported.call(*arguments))
