"""What the CPU rules assume of XLA. When one of these fails, a rule may have lost its reason."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlopass import Target
from hlopass.passes.reductions import xla_cpu
from hlopass.passes.reductions.reduction import Combiner
from support import spec

IS_OLD = Target().jax_version < (0, 11)


def compiled(function, *shape):
    return jax.jit(function).lower(spec(*shape)).compile()


def stores_producer(function, n):
    return compiled(function, n).memory_analysis().temp_size_in_bytes >= 4 * n


def uses_library(function, *shape):
    return "ynn" in compiled(function, *shape).as_text()


def test_a_long_axis_stores_its_producer():
    lengths = xla_cpu.MAX_FUSED_AXIS, xla_cpu.MAX_FUSED_AXIS + 1
    assert [stores_producer(lambda x: jnp.cos(x).sum(), n) for n in lengths] == [False, True]


def test_the_library_takes_large_float_reductions():
    sizes = xla_cpu.MIN_LIBRARY_SIZE - 1, xla_cpu.MIN_LIBRARY_SIZE
    assert [uses_library(jnp.sum, n) for n in sizes] == [False, True]


@pytest.mark.parametrize(
    ("producer", "is_stored"),
    [(jnp.exp, False), (jnp.cos, IS_OLD), (lambda x: jnp.where(x > 0, x, 1), True)],
)
def test_which_producers_the_library_fuses(producer, is_stored):
    assert stores_producer(lambda x: producer(x).sum(), 1 << 16) == is_stored


def test_an_opaque_reducer_keeps_the_library_off():
    add = Combiner("add", np.dtype("float32"))
    assert uses_library(lambda x: add.reduce(x, (0,)), 8, 4096)
    assert not uses_library(lambda x: add.reduce_in_loop(x, (0,)), 8, 4096)


def test_the_library_saturates_8_bit_integers():
    x = np.full((2, xla_cpu.MIN_LIBRARY_SIZE), 100, np.int8)
    assert jax.jit(lambda x: (x + x).max(1))(x)[0] == 127
