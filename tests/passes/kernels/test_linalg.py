"""LAPACK's routines on tiny matrices."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from support import assert_close, normal, spec, whole
from support.kernels import taken


def conditioned(*shape, dtype="float32"):
    """Far from singular, with its rows in no order."""
    *_, n = shape
    rows = np.random.default_rng(0).permuted(np.broadcast_to(np.arange(n), shape[:-1]), axis=-1)
    return normal(*shape, dtype=dtype) + 3 * n * np.eye(n, dtype=dtype)[rows]


@pytest.mark.parametrize("shape", [(101, 1, 1), (5, 9, 2, 2), (37, 3, 3), (20, 5, 5), (8, 8)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
def test_solves_inverses_and_their_gradient(shape, dtype, tolerance):
    def function(a):
        slope = jax.grad(lambda a: jnp.linalg.solve(a, a[..., :1] ** 2).sum())(a)
        return jnp.linalg.inv(a), jnp.linalg.slogdet(a), slope

    with jax.enable_x64(dtype == "float64"):
        assert_close(*taken("lapack", function, conditioned(*shape, dtype=dtype)), tolerance)


@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (6, 3), (8, 8)])
def test_lu_and_qr_have_lapacks_pivots_and_signs(shape):
    def function(a):
        return lax.linalg.lu(a), jnp.linalg.qr(a), jnp.linalg.qr(a, "complete")[0]

    assert_close(*taken("lapack", function, normal(33, *shape)), 2e-4)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_qr_squares_nothing_out_of_range(scale):
    a = normal(40, 4, 3)
    a[0, 1:, 0] = a[1] = 0
    ours, theirs = taken("lapack", jnp.linalg.qr, a * np.float32(scale))
    assert_close((ours.Q, ours.R / scale), (theirs.Q, theirs.R / scale), 1e-4)


@pytest.mark.parametrize("columns", [1, 3, 50])
def test_each_kind_of_triangular_solve(columns):
    def function(a, b):
        flags = "left_side", "lower", "transpose_a", "unit_diagonal"
        kinds = (
            dict(zip(flags, x, strict=True)) for x in itertools.product([True, False], repeat=4)
        )
        return [lax.linalg.triangular_solve(a, b if k["left_side"] else b.mT, **k) for k in kinds]

    a = normal(9, 4, 4) + 5 * np.eye(4, dtype="float32")
    assert_close(*taken("lapack", function, a, normal(9, 4, columns)), 1e-4)


def test_cholesky_fails_where_lapacks_does():
    a = whole(500, 3, 3)
    a = a @ a.transpose(0, 2, 1) + whole(500, 1, 1, seed=1) * np.eye(3, dtype="float32")
    a = a[abs(np.linalg.eigvalsh(a.astype(float))).min(1) > 1e-3]
    a[0], a[1] = 0, np.diag([1, 1, np.nan])
    ours, theirs = taken("lapack", lambda a: [jnp.linalg.cholesky(a, upper=u) for u in (0, 1)], a)
    assert_close(ours, theirs, 1e-3)
    assert 0 < np.isnan(ours[0][:, 0, 0]).mean() < 1


def test_singular_matrices():
    """Their steps do not round, so every LAPACK finds the same zeros."""
    a = np.float32([
        [[1, 2, 4], [2, 4, 8], [0, 1, 1]],
        [[0, 2, 4], [0, 1, 1], [0, 2, 2]],
        [[1, 1, 1], [-1, 1, 0], [1, -1, 0]],
        np.zeros((3, 3)),
        [[1, 2, 4], [np.inf, 1, 1], [2, 2, 1]],
    ] * 4)  # fmt: skip
    ours, theirs = taken("lapack", lambda a: (lax.linalg.lu(a), jnp.linalg.inv(a)), a)
    assert_close(ours[0], theirs[0], 0)
    np.testing.assert_array_equal(np.isfinite(ours[1]), np.isfinite(theirs[1]))


@pytest.mark.parametrize(
    ("shape", "dtype", "numerics", "reason"),
    [
        ((999, 9, 9), "float32", "rounding", "larger than 8 x 8"),
        ((999, 3, 3), "complex64", "rounding", "cannot hold a lapack_cgetrf_ffi"),
        ((999, 3, 3), "float32", "exact", "rounds floats"),
    ],
)
def test_what_is_left_to_lapack(shape, dtype, numerics, reason):
    ours = hlopass.jit(jnp.linalg.inv, numerics=numerics)
    assert "getrf" in ours.lower(spec(*shape, dtype=dtype)).compile().as_text()
    assert reason in hlopass.explain(ours, spec(*shape, dtype=dtype)).to_text(full=True)


def test_the_default_takes_a_batch():
    assert "lapack" not in hlopass.jit(jnp.linalg.inv).lower(spec(999, 3, 3)).compile().as_text()


@pytest.mark.parametrize("function", [jnp.linalg.inv, jnp.linalg.slogdet, jnp.linalg.qr])
def test_verify_knows_how_lapack_rounds(function):
    report = hlopass.verify(function, normal(300, 5, 5))
    assert report.ok and "changed nothing" not in str(report), report


def test_verify_finds_a_solve_that_is_slightly_wrong():
    skewed = hlopass.replace(jnp.tanh, lambda x: jnp.tanh(x) * 1.0001, numerics="rounding")
    report = hlopass.verify(
        lambda a: jnp.linalg.inv(jnp.tanh(a)), normal(9, 3, 3), pipeline=[skewed]
    )
    assert report.status == "failed"
