import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from support import normal, spec, whole
from support.rules import fired, reasons, run_both

FORCED = "select-top-k{force=true}"
DTYPES = ["float32", "bfloat16", "float16", "int32", "uint32", "int8", "bool"]


def awkward(dtype, *shape, seed=0):
    """Mostly ties, among them NaNs of both signs, both zeros and the ends of the range."""
    dtype = jnp.dtype(dtype)
    if jnp.issubdtype(dtype, jnp.floating):
        info = jnp.finfo(dtype)
        sizes = np.array([0, 1, 2.5, np.nan, np.inf, info.max, info.smallest_subnormal], dtype)
        values = np.concatenate([sizes, -sizes])
    else:
        ends = (0, 1) if dtype.kind == "b" else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
        values = np.array([0, 1, 2, *ends, ends[0] + 1, ends[1] - 1], dtype)
    rng = np.random.default_rng(seed)
    rows = [rng.choice(rng.choice(values, rng.integers(2, 14)), shape[1:]) for _ in range(shape[0])]
    return np.stack(rows)


def assert_identical(actual, expected):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_array_equal(*(np.asarray(x).view(f"u{x.itemsize}") for x in (a, b)))


ENDS = [
    lambda x: jnp.sort(x)[:, :5],
    lambda x: jnp.argsort(x)[:, -7:],
    lambda x: jnp.argsort(x)[:, ::-1][:, :4],
    lambda x: jnp.argsort(x, descending=True)[:, :6],
    lambda x: [jnp.sort(x.T, 0)[i] for i in (0, 2, -2)],
    lambda x: [y[:, :3] for y in lax.sort((x, x[::-1], x[:, ::-1]))],
    lambda x: jnp.sort(x)[:, np.array([1, 0, -1])],
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_ties_nans_and_zeros_come_out_as_from_the_sort(dtype):
    xs = [awkward(dtype, 40, 29, seed=seed) for seed in range(len(ENDS))]

    def function(xs):
        return [take(x) for take, x in zip(ENDS, xs, strict=True)]

    assert len(hlopass.explain(function, xs, pipeline=FORCED).fired) == len(ENDS)
    assert_identical(*run_both("sort-only-ends", function, xs, numerics="exact"))


def test_the_best_of_negated_scores_and_its_gradient():
    x = awkward("float32", 8, 3000)
    assert_identical(*run_both("sort-only-ends", lambda x: jnp.argsort(-x)[:, :10], x))
    gradient = jax.grad(lambda x: (jnp.sort(x)[:, :3] ** 2).sum())
    assert_identical(hlopass.jit(gradient)(normal(8, 3000)), gradient(normal(8, 3000)))


def ranks(x, axis=-1, **options):
    return jnp.argsort(jnp.argsort(x, axis, **options), axis)


@pytest.mark.parametrize(
    ("rule", "function"),
    [
        ("invert-by-scatter", ranks),
        ("invert-by-scatter", lambda x: ranks(x, 0, descending=True)),
        ("invert-by-scatter", lambda x: lax.sort((jnp.argsort(x) + 1, x))),
        ("invert-by-scatter", lambda x: jnp.argsort(jnp.argsort(x), descending=True)),
        ("rank-only-ends", lambda x: ranks(x, descending=True) < 3),
        ("reuse-ranks", lambda x: jnp.argsort(ranks(x))),
        ("rank-only-ends", lambda x: jnp.where(ranks(x) < 4, x, 0)),
        ("rank-only-ends", lambda x: ranks(-x) >= 27),
        ("rank-only-ends", lambda x: jnp.where((r := ranks(x) + 1) <= 3, 1 / jnp.log1p(r), 0)),
        ("rank-only-ends", lambda x: ((r := ranks(x)) < 2) | (r > 25)),
    ],
)
def test_ranks_take_one_sort(rule, function):
    x = awkward("float32", 12, 29)
    assert_identical(*run_both(rule, function, x, numerics="exact"))
    assert hlopass.jit(function, pipeline=FORCED).lower(x).as_text().count("stablehlo.sort") <= 1


def test_a_mask_that_multiplies_needs_no_sort_and_keeps_its_nans():
    def function(scores, gains):
        r = (ranks(-scores) + 1).astype(np.float32)
        return gains * (r <= 10) / jnp.log2(1 + r)

    def in_integers(scores, gains):
        r = ranks(-scores) + 1
        return gains * (r <= 10) / jnp.log2(1.0 + r)

    args = whole(6, 400), awkward("float32", 6, 400)
    assert "stablehlo.sort" not in hlopass.jit(in_integers).lower(*args).as_text()
    for form in (function, in_integers):
        np.testing.assert_array_equal(hlopass.jit(form)(*args), jax.jit(form)(*args))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.where((r := ranks(x)) < 4, 0, r),
        lambda x: ((r := ranks(x)) < 4, r),
        lambda x: ((r := ranks(x)) < 4) / (r - 9.0),
    ],
)
def test_ranks_that_show_beyond_the_mask_are_all_computed(function):
    assert "rank-only-ends" not in fired(function, spec(12, 29), pipeline=FORCED)


def test_keys_that_are_no_permutation_are_sorted():
    for function in (
        lambda x: jnp.argsort(jnp.argsort(x, 0), 1),
        lambda x: jnp.argsort(jnp.argsort(x) // 2),
        lambda x: jnp.argsort(jnp.argsort(x).astype(np.int8)),
    ):
        assert not fired(function, spec(4, 300), pipeline=FORCED)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (jnp.sort, "all of its result may be used"),
        (lambda x: jnp.sort(x)[:, :600], "too many"),
        (lambda x: jnp.lexsort((x, -x))[:, :3], "several keys"),
        (lambda x: jnp.sort(x)[:, x[0, 0].astype(int)], "all of its result may be used"),
    ],
)
def test_other_sorts_stay(function, reason):
    assert reason in reasons("sort-only-ends", function, spec(8, 1000))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.sort(x)[:5],
        lambda x: jnp.argsort(x)[::-1][:5],
        lambda x: jax.lax.dynamic_slice(jnp.sort(x), (0,), (len(x) // 2,)),
        lambda x: jax.lax.sort((x, jnp.zeros(len(x), int)))[1][-5:],
        lambda x: jnp.argsort(jnp.argsort(x)) < 5,
    ],
)
def test_lowering_takes_no_memory_for_the_axis(function):
    tracemalloc.start()
    try:
        hlopass.explain(function, jax.ShapeDtypeStruct((500_000_000,), "float32"))
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()
