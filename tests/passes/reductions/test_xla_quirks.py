"""What the CPU rules assume of XLA. When one of these fails, a rule may have lost its reason."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from workloads import reductions

import hlopass
from hlopass import Target
from hlopass.cpu import fusion, ynnpack
from hlopass.passes.reductions import fold
from hlopass.passes.reductions.combiners import Combiner
from hlopass.transform import hints
from support import normal, spec
from support.rules import RULES

IS_OLD = Target().jax_version < (0, 11)


def compiled(function, *shape):
    return jax.jit(function).lower(spec(*shape)).compile()


def stores_producer(function, n):
    return compiled(function, n).memory_analysis().temp_size_in_bytes >= 4 * n


def uses_library(function, *shape):
    return "ynn" in compiled(function, *shape).as_text()


def test_a_long_axis_stores_its_producer():
    lengths = fusion.MAX_FUSED_AXIS, fusion.MAX_FUSED_AXIS + 1
    assert [stores_producer(lambda x: jnp.cos(x).sum(), n) for n in lengths] == [False, True]


def test_the_library_takes_large_float_reductions():
    sizes = ynnpack.MIN_SIZE - 1, ynnpack.MIN_SIZE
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


@pytest.mark.skipif(jax.__version_info__ >= (0, 12, 2), reason="not seen on JAX 0.12.2")
def test_the_library_saturates_8_bit_integers():
    x = np.full((2, ynnpack.MIN_SIZE), 100, np.int8)
    assert jax.jit(lambda x: (x + x).max(1))(x)[0] == 127


@pytest.mark.skipif(not IS_OLD, reason="seen only on JAX 0.10")
def test_an_expensive_op_with_two_readers_is_stored_unless_a_free_one_lies_between(monkeypatch):
    def temporary():
        jitted = hlopass.jit(lambda p: reductions.lennard_jones(p), pipeline=RULES)
        return jitted.lower(spec(512, 3)).compile().memory_analysis().temp_size_in_bytes

    with_free_op = temporary()
    monkeypatch.setattr(fold, "fusible", lambda graph, rw: lambda whole, part: part)
    assert with_free_op < 512 * 512 <= temporary()


def test_the_library_stores_a_producer_that_two_reductions_share():
    assert stores_producer(lambda x: jax.nn.logsumexp((x * x + x).reshape(64, -1), 1), 1 << 16)


def test_the_library_stores_a_slice():
    assert stores_producer(lambda x: (jnp.diff(x) ** 2).sum(), (1 << 16) + 1)


def test_a_reduction_of_several_arrays_fuses_at_any_length():
    assert not stores_producer(lambda x: jnp.abs(x).argmax(), 1 << 16)


def test_a_scan_is_a_tree_of_windows():
    assert compiled(jnp.cumsum, 1 << 16).as_text().count("reduce-window(") > 1


def test_a_window_is_not_separated():
    def blur(x):
        return lax.reduce_window(x, 0.0, lax.add, (5, 5), (1, 1), "VALID")

    assert "size=5x5" in compiled(blur, 99, 99).as_text()


def test_the_gradient_of_pooling_is_a_scatter():
    gradient = jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2,), (2,), "VALID").sum())
    assert "scatter(" in compiled(gradient, 1 << 12).as_text()


def spelt_out(function):
    return hlopass.jit(function, pipeline=lambda module: None)


@pytest.mark.filterwarnings("ignore::hlopass.PassWarning")
def test_stored_stops_fusion_and_copies_nothing():
    n = 1 << 16

    def stores(function):
        return stores_producer(spelt_out(function), n)

    assert not stores(lambda x: (x * x).reshape(8, -1)[:2] + 1)
    assert stores(lambda x: hints.stored(x * x).reshape(8, -1)[:2] + 1)
    assert not stores(lambda x: hints.stored(x) + 1)


@pytest.mark.filterwarnings("ignore::hlopass.PassWarning")
def test_rounded_keeps_a_product_out_of_a_fused_multiply_add():
    x = normal(99)
    assert not spelt_out(lambda x, y: hints.rounded(x * x, 0) - y)(x, x * x).any()


def test_from_plus_zero_is_not_simplified_away():
    assert not np.signbit(jax.jit(hints.from_plus_zero)(np.float32([-0.0, -0.0]))).any()


@pytest.mark.skipif(IS_OLD, reason="YNNPACK joins reductions from JAX 0.11")
def test_the_library_joins_a_chain_of_reductions():
    def f(x, hint):
        return jnp.sqrt(hint((x * x).sum(1))).sum()

    joined, parted = (
        compiled(lambda x, hint=hint: f(x, hint), 4096, 64).as_text().count("kind=kCustom")
        for hint in (lambda y: y, lax.optimization_barrier)
    )
    assert (joined, parted) == (1, 2)
