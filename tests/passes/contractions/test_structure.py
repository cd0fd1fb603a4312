"""Products with a one-hot, banded, chosen or complex operand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.nn import one_hot

from support import assert_close, normal, spec, whole
from support.rules import assert_as_accurate, fired, reasons, rewritten, run_both


def spoilt(x):
    x = x.copy()
    x.flat[[5, 77]] = np.inf, np.nan
    return x


@pytest.mark.parametrize(
    ("function", "classes", "shape"),
    [
        (lambda i, t: one_hot(i, 20, dtype=t.dtype) @ t, (30,), (20, 6)),
        (lambda i, t: one_hot(i, 20, dtype=t.dtype) @ t, (3, 1, 9), (20, 6)),
        (lambda i, t: t @ one_hot(i, 20, dtype=t.dtype, axis=0), (30,), (2, 6, 20)),
        (lambda i, t: one_hot(i, 20, dtype=t.dtype) @ t, (4, 9), (4, 20, 6)),
        (lambda i, x: one_hot(i, 20, dtype=x.dtype).T @ x, (30,), (30, 6)),
        (
            lambda i, x: jnp.einsum("bnd,bnc->bdc", x, one_hot(i, 20, dtype=x.dtype)),
            (4, 9),
            (4, 9, 6),
        ),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_one_hot_with_classes_out_of_range(function, classes, shape, dtype):
    i, x = whole(*classes, dtype="int8", below=24), whole(*shape, dtype=dtype)
    for x in [x] if dtype == "int32" else [x, spoilt(x)]:  # noqa: B020
        assert_close(*run_both("look-up-one-hot", function, i, x), 0)


def test_many_terms_of_one_class_keep_their_accuracy():
    def function(i, x):
        return one_hot(i, 3).T @ x

    i, x = np.zeros(200_000, "int32"), np.full((200_000, 2), 0.1, "float32")
    truth = np.float64(np.eye(3)[i].T) @ x
    assert_as_accurate(*run_both("look-up-one-hot", function, i, x), truth)


def test_what_only_looks_like_one_hot():
    def function(i, t):
        return (i[:, None] == 2 * jnp.arange(900)).astype("f4") @ t, one_hot(i, 9) @ t[:9]

    assert not fired(function, spec(999, dtype="int32"), spec(900, 64))


@pytest.mark.parametrize("method", ["linear", "cubic"])
@pytest.mark.parametrize("shape", [(31, 90, 3), (20, 25, 3)])
def test_a_resized_image(method, shape):
    def function(x):
        return jax.image.resize(x, shape, method)

    for x in (normal(20, 40, 3), spoilt(normal(20, 40, 3))):
        assert_close(*run_both("apply-band", function, x), 3e-5)


def test_a_band_on_either_side_and_its_gradient():
    def energy(x):
        second = jnp.eye(50, k=1) - 2 * jnp.eye(50) + jnp.eye(50, k=-1)
        return ((second @ x + x @ second[::-1]) ** 2).sum()

    assert_close(*run_both("apply-band", jax.grad(energy), whole(50, 50)), 0)


@pytest.mark.parametrize(
    ("matrix", "reason"),
    [
        (lambda: jnp.tri(99), "its band is 99 wide"),
        (lambda: jnp.eye(99) * (jnp.arange(99.0) * 0.1 * 10 == jnp.arange(99.0)), "rounded"),
    ],
)
def test_what_is_no_sure_band(matrix, reason):
    assert reason in reasons("apply-band", lambda x: matrix() @ x, spec(99, 99), force=True)


def test_fast_tests_nothing_at_run_time():
    args = np.arange(9), spoilt(normal(20, 6))
    ours = rewritten("look-up-one-hot", lambda i, t: one_hot(i, 20) @ t, *args, numerics="fast")
    assert_close(ours, args[1][:9], 0)


@pytest.mark.parametrize(
    "choose",
    [
        lambda p, a, b, x: lax.cond(p, lambda: a @ x, lambda: x @ b),
        lambda p, a, b, x: jnp.where(p, a, b) @ x,
    ],
)
def test_a_matrix_chosen_for_each_vector(choose):
    function = jax.vmap(lambda a, b, x: choose(x[0] > 0, a, b, x), (None, None, 0))
    args = spoilt(whole(12, 12)), whole(12, 12, seed=1), whole(30, 12, seed=2)
    assert_close(*run_both("select-after-product", function, *args), 0)


def test_a_mask_that_differs_within_a_matrix_stays():
    function = jax.vmap(lambda a, b, x: jnp.where(x > 0, a, b) @ x, (None, None, 0))
    assert not fired(function, spec(99, 99), spec(99, 99), spec(99, 99))


@pytest.mark.parametrize("is_real", [False, True])
def test_complex_products(is_real):
    def function(a, b):
        return jnp.einsum("bij,bkj->bik", a, b), b[0] @ a[0].T

    a, b = whole(2, 9, 11), whole(2, 7, 11, seed=1) + 1j * whole(2, 7, 11, seed=2)
    a = a if is_real else a + 1j * a[::-1]
    b.imag[0, 0, 0] = np.inf
    for ours, theirs in zip(*run_both("multiply-as-real", function, a, b), strict=True):
        for part in (np.real, np.imag):
            np.testing.assert_array_equal(np.isfinite(part(ours)), np.isfinite(part(theirs)))
        np.testing.assert_array_equal(ours[np.isfinite(theirs)], theirs[np.isfinite(theirs)])


def test_a_complex_matrix_times_a_vector_stays():
    args = spec(999, 999, dtype="complex64"), spec(999, dtype="complex64")
    assert "taking the operands apart" in reasons("multiply-as-real", jnp.dot, *args)


def filtered(x, filters, gains):
    power = jnp.abs(x.transpose(0, 3, 1, 2)) ** 2 * gains[:, None, None]
    return jnp.einsum("mf,bfhw->bmhw", filters, jnp.where(power > 3, power, np.arange(5.0)))


def test_work_between_a_transpose_and_a_product_that_undoes_it():
    def swapped(x, filters, gains):
        return jnp.einsum("mf,bft->bmt", filters, jnp.maximum(x.mT * gains[:, None], x.mT % 3))

    args = whole(5, 5, 5), whole(4, 5, seed=1), whole(5, seed=2)
    np.testing.assert_array_equal(*run_both("transpose-last", swapped, *args))
    args = whole(2, 3, 5, 7), whole(4, 7, seed=1), whole(7, seed=2)
    np.testing.assert_array_equal(*run_both("transpose-last", filtered, *args))


def test_a_transpose_stays_if_the_work_is_read_elsewhere_or_mixes_layouts():
    def kept(x, w):
        return (y := jnp.tanh(x.mT)), jnp.einsum("mf,bft->bmt", w, y * 2)

    def mixed(x, w):
        return jnp.einsum("mf,bft->bmt", w, x.mT * x)

    args = spec(8, 99, 99), spec(9, 99)
    assert "read elsewhere" in reasons("transpose-last", kept, *args)
    reasons("transpose-last", mixed, *args)
