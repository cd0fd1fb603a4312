"""Short axes that a reduction keeps, axes of size 1, and thin products."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from support import assert_close, normal
from support.rules import FORCED, assert_same_bits, distances, fired, run_both

KEEPING = "split-short-axis", "hoist-short-axis"


def forces(p):
    d = p[None] - p[:, None]
    return (d * lax.rsqrt((d * d).sum(-1, keepdims=True) + 0.5) ** 3).sum(1)


@pytest.mark.parametrize("rule", KEEPING)
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (forces, (67, 3)),
        (jax.vmap(forces), (2, 40, 2)),
        (jax.grad(lambda p: jnp.exp(-distances(p, p)).sum()), (37, 3)),
        (lambda p: lax.fori_loop(0, 2, lambda _, p: p + forces(p) / 99, p), (37, 3)),
        (lambda x: jnp.abs(x).max((0, 1)), (5, 263, 1, 4)),
    ],
    ids=["forces", "vmap", "gradient", "loop", "several axes"],
)
def test_a_kept_short_axis(rule, function, shape):
    assert_close(*run_both(rule, function, normal(*shape)), tolerance=1e-4)


@pytest.mark.parametrize("rule", KEEPING)
def test_a_kept_short_axis_of_integers(rule):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 259, 3), np.int32)
    assert_same_bits(*run_both(rule, lambda x: (x * x).sum(1), x, numerics="exact"))


def test_axes_of_size_one():
    def f(x, y):
        return jnp.exp(x[:, None] - y[None]).sum(1)

    assert_close(*run_both("drop-unit-axes", f, normal(40, 1), normal(50, 1, seed=1)))


@pytest.mark.parametrize(
    ("rule", "formula", "shapes"),
    [
        ("unroll-contraction", "ik,kj->ij", [(20, 3), (3, 5)]),
        ("unroll-contraction", "ki,jk->ji", [(4, 20), (5, 4)]),
        ("unroll-contraction", "bik,bk->bi", [(9, 3, 2), (9, 2)]),
        ("unroll-contraction", "kbl,lkb->b", [(2, 9, 2), (2, 2, 9)]),
        ("unroll-contraction", "aik,kj->aij", [(1, 9, 3), (3, 1)]),
        ("contraction-as-sum", "ij,ijk->ik", [(9, 40), (9, 40, 3)]),
        ("contraction-as-sum", "jik,ji->ik", [(40, 9, 3), (40, 9)]),
        ("contraction-as-sum", "ji,ijk->k", [(40, 9), (9, 40, 2)]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_thin_products(rule, formula, shapes, dtype):
    scale = 1 if dtype == "float32" else 1e8  # so that integers wrap around
    a, b = ((normal(*shape, seed=i) * scale).astype(dtype) for i, shape in enumerate(shapes))
    assert_close(*run_both(rule, lambda a, b: jnp.einsum(formula, a, -b), a, b))


def test_a_thin_product_widens_before_it_multiplies():
    x = np.full((9, 3), 30_000, np.int16)
    after, _ = run_both(
        "unroll-contraction", lambda x: jnp.dot(x, x.T, preferred_element_type=np.uint32), x
    )
    assert (after == np.uint32(2_700_000_000)).all()


def test_a_density_estimate_is_split_from_end_to_end():
    def f(data, points):
        return jax.scipy.stats.gaussian_kde(data).logpdf(points)

    args = normal(2, 600), normal(2, 500, seed=1)
    assert {"unroll-short-axis", "drop-unit-axes"} <= fired(f, *args)
    for pipeline in ("default", FORCED):
        assert_close(hlopass.jit(f, pipeline=pipeline)(*args), jax.jit(f)(*args))
