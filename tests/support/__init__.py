"""Helpers that several test files share."""

import pathlib
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType

from hlopass import rule

ROOT = pathlib.Path(__file__).parents[2]


def spec(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, jnp.dtype(dtype))


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(jnp.dtype(dtype))


def whole(*shape, dtype="float32", seed=0, below=4):
    """Whole numbers of either sign, whose sums and products do not round."""
    return np.random.default_rng(seed).integers(1 - below, below, shape).astype(jnp.dtype(dtype))


def mesh(axis_type=AxisType.Auto):
    return jax.make_mesh((4,), ("i",), axis_types=(axis_type,))


def lowered(function, *args):
    return jax.jit(function).lower(*args).as_text()


def assert_close(actual, expected, tolerance=1e-5):
    """Two pytrees: the same structure, dtypes and shapes, and nearly the same numbers."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if jnp.issubdtype(a.dtype, jnp.floating):
            np.testing.assert_allclose(a.astype(float), b.astype(float), tolerance, tolerance)
        else:
            np.testing.assert_array_equal(a, b)


def python(*arguments, **options):
    """The output of a fresh interpreter."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@rule("stablehlo.constant", numerics="exact")
def seven_to_nine(op, rw):
    """7 -> 9

    Wrong on purpose: a result then shows whether the pipeline ran.
    """
    if op.result.constant != 7:
        rw.decline("it is not 7")
    return rw.emit(jnp.full, shape=op.result.shape, fill_value=9, dtype=op.result.dtype)
