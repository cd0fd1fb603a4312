"""Small whole numbers make every order of summing exact, so results are compared as they are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from support import assert_close, lowered, normal, spec, whole
from support.rules import alone, assert_as_accurate, fired, reasons, rewritten, run_both

FORCED = "simplify-contractions{force=true}"


def random_group(seed):
    """Dots, products, diagonal matrices, sums and selections, some of them read twice."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def some(letters, low, high):
        return "".join(rng.permutation(list(letters))[: rng.integers(low, high + 1)])

    lengths = {letter: pick(1, 2, 3, 7, 7, 12) for letter in "abcde"}
    terms = [some(lengths, 1, 3) for _ in range(pick(2, 3, 3, 4))]
    steps, labels = [], terms[0]
    for term in terms[1:]:
        result = some(sorted({*labels, *term}), 0 if term is terms[-1] else 1, 3)
        steps.append((labels, term, result, pick("dot", "dot", "broadcast", "diag", "shared")))
        labels = result
    ending = pick("", "", "diagonal", "trace", "slice", "window", "take", "square", "entries")
    dtype, start = pick("float32", "float32", "int32", "uint8"), pick(-1, 0, 1, 20)

    def function(y, *others):
        extra = []
        for x, (own, term, result, how) in zip(others, steps, strict=True):
            if how == "broadcast":
                every = "".join(sorted({*own, *term}))
                a, b = (
                    jnp.einsum(f"{s}->{''.join(sorted(s))}", z).reshape(
                        [lengths[c] if c in s else 1 for c in every]
                    )
                    for s, z in ((own, y), (term, x))
                )
                y = jnp.einsum(f"{every}->{result}", a * b)
                continue
            if how == "diag":
                y = y @ jnp.diag(y[(0,) * (y.ndim - 1)])
            extra += [y] * (how == "shared")
            y = jnp.einsum(f"{own},{term}->{result}", y, x)
        index = (others[0].ravel()[:3].astype(np.int32) + start) * 2
        endings = {
            "diagonal": lambda: jnp.diagonal(y, start % 2, -1, 0),
            "trace": lambda: jnp.trace(y, start % 2, dtype=y.dtype),
            "slice": lambda: (y.T * 2 + 1)[1::2, :2],
            "window": lambda: lax.dynamic_slice_in_dim(y, index[0], 1, 1),
            "take": lambda: jnp.take(y, index[:2], axis=1, mode="clip"),
            "square": lambda: (y * y).sum(0, y.dtype),
            "entries": lambda: y[index, index[::-1]],
        }
        return endings[ending]() if ending and y.ndim > 1 else y, extra

    shapes = [[lengths[letter] for letter in term] for term in terms]
    return function, [whole(*s, dtype=dtype, seed=i, below=2) for i, s in enumerate(shapes)]


@pytest.mark.parametrize("seeds", [range(20), range(20, 40)])
def test_any_group_of_products(seeds):
    changed = 0
    for seed in seeds:
        function, args = random_group(seed)
        if fired(function, *args, pipeline=FORCED, numerics="fast"):
            changed += 1
            after = hlopass.jit(function, pipeline=FORCED, numerics="fast")(*args)
            assert_close(after, jax.jit(function)(*args), 1e-7)
    assert changed >= len(seeds) / 4


def flops(function, *args, **options):
    return hlopass.jit(function, **options).lower(*args).cost_analysis()["flops"]


def chain(a, b, v, precision=None):
    return jnp.dot(a, b, precision=precision) @ v


SQUARE, VECTOR = spec(512, 512), spec(512)


def test_a_chain_is_reordered_at_fast_and_the_default_points_that_out():
    args = SQUARE, SQUARE, VECTOR
    assert flops(chain, *args, numerics="fast") <= 4 * 512**2
    assert 'numerics="fast", as another order' in reasons("reorder-products", chain, *args)


def test_integer_chains_are_reordered_at_exact_and_wrap_around():
    args = [whole(*shape, dtype="int8", below=128) for shape in [(40, 40), (40, 40), (40,)]]
    assert_close(*run_both("reorder-products", chain, *args, numerics="exact"))


def test_a_chain_keeps_its_highest_precision():
    text = lowered(lambda *args: chain(*args, precision="highest"), SQUARE, SQUARE, VECTOR)
    after = hlopass.rewrite(text, numerics="fast", target="sm_90")
    assert after.count("[HIGHEST, HIGHEST]") == 2 and "DEFAULT" not in after


def test_an_intermediate_that_is_needed_anyway_is_used():
    def function(a, b, v):
        return (product := a @ b) @ v, product

    assert not fired(function, SQUARE, SQUARE, VECTOR, numerics="fast")


def test_a_sum_of_squares_stays_one():
    a, b = normal(300, 2), normal(2, 300)
    a[:, 1], b[1] = a[:, 0] * (1 + 1e-6), -b[0]
    assert hlopass.jit(lambda a, b: ((y := a @ b) * y).sum(), numerics="fast")(a, b) > 0


@pytest.mark.parametrize(
    "function",
    [
        lambda d, a: jnp.diag(d) @ a,
        lambda d, a: a @ jnp.diag(d) @ a[0],
        lambda d, a: (jnp.eye(len(d)) * d) @ a,
    ],
)
def test_a_diagonal_matrix_scales_rows(function):
    assert_close(*run_both("reorder-products", function, whole(9), whole(9, 9), numerics="fast"))
    assert flops(function, VECTOR, SQUARE, numerics="fast") < 8 * 512**2


PARTS = {
    "diagonal": lambda a, b, i: jnp.diag(a @ b, 2),
    "main diagonal": lambda a, b, i: jnp.diag(a @ b),
    "trace": lambda a, b, i: jnp.trace(a @ b),
    "masked sum": lambda a, b, i: jnp.where(jnp.eye(len(a), dtype=bool), a @ b, 0).sum(1),
    "last row": lambda a, b, i: jnp.tanh(a @ b + b[0])[-1],
    "window": lambda a, b, i: lax.dynamic_slice(a @ b, (i[0], i[1]), (3, 5)),
    "rows": lambda a, b, i: (a @ b)[i],
    "entries": lambda a, b, i: (a @ b)[i, i[::-1]],
    "one for each row": lambda a, b, i: jnp.take_along_axis(a @ b, jnp.resize(i, (len(a), 1)), 1),
    "of a chain": lambda a, b, i: (a @ b @ a)[:2],
}


@pytest.mark.parametrize("name", PARTS)
def test_only_the_entries_that_are_used_are_computed(name):
    args = normal(40, 6), normal(6, 40), np.array([3, -1, 99, 0], np.int32)
    report = hlopass.verify(PARTS[name], *args, pipeline=FORCED)
    assert all(result.status == "passed" for result in report.results), report
    large = spec(2048, 256), spec(256, 2048), spec(4, dtype="int32")
    assert flops(PARTS[name], *large) < flops(PARTS[name], *large, pipeline="") / 50


@pytest.mark.parametrize("select", [lambda y: y[-1], jnp.diagonal, jnp.trace, lambda y: y[:, :2]])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_residual_connection(select, dtype):
    args = whole(9, 9, dtype=dtype), whole(9, 9, dtype=dtype).T
    for function in (
        lambda x, w: select((h := x @ w) @ w + h),
        lambda x, w: select((h := abs(w @ x)) @ h + h.T),
    ):
        after = hlopass.jit(function, pipeline=FORCED)(*args)
        np.testing.assert_array_equal(after, jax.jit(function)(*args))


@pytest.mark.parametrize("select", [lambda y: y[:, 3], lambda y: y[3]])
def test_one_column_of_a_long_product_is_as_accurate_as_all(select):
    b = np.random.default_rng(0).random((1 << 17, 16), np.float32)
    after = rewritten("select-before-product", lambda b: select(b.T @ b), b)
    np.testing.assert_allclose(after, b.astype(float).T @ b[:, 3], rtol=1.5e-6)


@pytest.mark.parametrize("select", [lambda y: y[:, 3], lambda y: y[2, 3], jnp.diagonal])
@pytest.mark.parametrize("summed", [(100_003,), (300, 301), (30, 31)], ids=str)
def test_a_long_sum_of_any_length_keeps_the_contract(select, summed):
    b, axes = np.random.default_rng(0).random((*summed, 8), np.float32), [[*range(len(summed))]] * 2
    results = run_both("select-before-product", lambda b: select(jnp.tensordot(b, b, axes)), b)
    wide = b.astype(float).reshape(-1, 8)
    assert_as_accurate(
        *results, np.diag(wide.T @ wide) if select is jnp.diagonal else select(wide.T @ wide)
    )


def test_a_sum_of_negative_zeros_is_positive_at_exact():
    args = np.zeros((300, 300), np.float32), -np.ones((300, 300), np.float32)
    after = rewritten("select-before-product", lambda a, b: (a @ b)[3], *args, numerics="exact")
    assert not np.signbit(after).any()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8"])
def test_a_trace_of_narrow_numbers(dtype):
    a = whole(12, 12, dtype=dtype)
    after = rewritten("sum-only-masked", lambda a: jnp.trace(a @ a), a)
    assert after == jax.jit(lambda a: jnp.trace(a @ a))(a)


def test_work_is_removed_on_every_target():
    for target in ("sm_90", "cpu"):
        found = fired(PARTS["trace"], SQUARE, SQUARE, None, target=target)
        assert "sum-only-masked" in found


def test_a_trace_reads_only_the_diagonal():
    x = whole(6, 6, 3)
    x[0, 1] = np.nan
    np.testing.assert_array_equal(rewritten("sum-only-masked", jnp.trace, x), np.trace(x))


def test_a_product_with_a_mask_keeps_its_nans():
    a = normal(70, 70)
    a[3, 5] = np.inf
    fast = hlopass.jit(lambda a: (a * jnp.eye(70)).sum(), pipeline="default{force=true}")
    assert np.isnan(fast(a)) == np.isnan(jax.jit(lambda a: (a * jnp.eye(70)).sum())(a))


def test_a_product_that_is_needed_whole_stays():
    assert not fired(lambda a, b: (jnp.diag(y := a @ b), y), SQUARE, SQUARE, pipeline=FORCED)
    text = reasons("select-before-product", lambda a, b: (a @ b)[1:], SQUARE, SQUARE)
    assert "100% of the product is used" in text


@pytest.mark.parametrize(
    "function",
    [
        lambda table, w, i: table[i] @ w,
        lambda table, w, i: jnp.take(table, i, axis=0) @ w,
        lambda table, w, i: jnp.einsum("kn,kab->anb", w, table.T[:, i]),
    ],
)
def test_a_table_is_multiplied_before_its_rows_are_repeated(function):
    args = whole(5, 7), whole(7, 3), whole(4, 6, dtype="int32", below=8)
    assert_close(*run_both("multiply-before-gather", function, *args, numerics="exact"))


def test_a_few_rows_of_a_large_table_are_taken_first():
    args = spec(5000, 64), spec(64, 64), spec(100, dtype="int32")
    text = reasons("multiply-before-gather", lambda t, w, i: t[i] @ w, *args, force=True)
    assert "no more rows than the table has" in text


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_integer_products_wrap_around(dtype):
    a, b = (whole(*shape, dtype=dtype, below=1 << 15) for shape in [(2, 20, 700), (2, 700, 17)])
    after = rewritten("widen-integer-product", jnp.matmul, a, b, numerics="exact")
    np.testing.assert_array_equal(after, a @ b, strict=True)


def test_a_narrow_product_with_a_vector_is_left_alone():
    args = spec(1024, 1024, dtype="int8"), spec(1024, dtype="int8")
    assert "vector" in reasons("widen-integer-product", jnp.matmul, *args)


def test_an_algorithm_is_not_dropped():
    def function(a, b):
        return jnp.dot(a, b, precision="BF16_BF16_F32")[:2]

    pipeline = alone("select-before-product")
    assert "algorithm" in str(hlopass.explain(function, SQUARE, SQUARE, pipeline=pipeline))
