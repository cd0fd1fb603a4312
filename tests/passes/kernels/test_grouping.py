"""What goes in a kernel, what is stored between two, and what stays with XLA."""

import functools

import jax
import jax.numpy as jnp
import kernel_samples
import numpy as np
import pytest
import repeats
from jax import lax
from samples import Draw

import hlopass
from support import assert_close, normal, spec, whole
from support.kernels import FORCED, count, forced


def reasons(function, *args, **options):
    remarks = hlopass.explain(function, *args, **options).remarks
    own = [remark for remark in remarks if remark.pass_name == "outline-kernels"]
    assert not any(remark.kind == "fired" for remark in own)
    return "\n".join(map(str, own))


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (lambda x: 2 * x + 1, (1 << 20,), "where XLA takes"),
        (lambda x: x @ x, (512, 512), "matrix library"),
        (lambda x: x.astype("float16").cumsum(0), (64, 999), "afresh for each element"),
        (
            lambda x: lax.reduce_window(x, 0.0, lax.add, (7, 7), (1, 1), "SAME"),
            (99, 99),
            "one axis",
        ),
        (lambda x: (jnp.tan(x[:9]), x @ x), (2048, 2048), "of the program's time"),
        (lambda x: x.at[5].set(1), (1000, 1000), "in place"),
        (lambda x: jnp.arctan2(x, 1), (100,), "no array of"),
        (lambda x: x.astype("float8_e5m2") * 2, (1 << 20,), "cannot hold"),
    ],
)
def test_what_xla_does_well_is_left_to_it(function, shape, reason):
    assert reason in reasons(function, spec(*shape))


def test_exact_allows_only_what_does_not_round():
    assert 'numerics="rounding"' in reasons(jnp.tan, spec(1 << 20), numerics="exact")
    x = normal(50_000, 5)
    assert count(hlopass.jit(lambda x: x.argmax(1), pipeline=FORCED, numerics="exact"), x) == 1


def test_where_and_min_gain_choose():
    def two(x, y):
        with jax.named_scope("first"):
            x = jnp.tan(x)
        return x, jnp.tan(y)

    def kernels(pipeline):
        return count(hlopass.jit(two, pipeline=pipeline), spec(9000), spec(8000))

    assert [kernels("outline-kernels"), kernels('outline-kernels{where="scope == first"}')] == [
        2,
        1,
    ]
    with pytest.warns(hlopass.PassWarning, match="where XLA takes"):
        assert kernels("outline-kernels{min_gain=1000}") == 0


def test_tune_times_the_program_with_and_without():
    report = hlopass.explain(lambda x: jnp.arctan2(x, 1 - x), spec(1 << 16), tune=True)
    assert any("the whole measured at" in remark.message for remark in report.remarks)


def test_costly_work_is_stored_and_cheap_work_repeated():
    def differences(inner):
        def function(x):
            y = inner(x)
            return y - jnp.roll(y, 1, 0)

        return count(hlopass.jit(function, pipeline=FORCED), spec(300, 300))

    assert [differences(lambda x: x * 2), differences(jnp.tan)] == [1, 2]


def test_a_product_between_two_results_keeps_them_apart():
    def function(x):
        y = x * x + 1
        return y, lax.optimization_barrier(y) * y - x

    x = whole(99, 70)
    assert_close(forced(function, x), function(x), 0)


def test_a_long_chain_is_split():
    def function(x):
        for k in range(400):
            x = jnp.roll(x, 1, 1) * (1 if k % 2 else -1) + 1
        return x

    x = whole(40, 16)
    assert 1 < count(hlopass.jit(function, pipeline=FORCED), x) < 9
    assert_close(forced(function, x), jax.jit(function)(x), 0)


@pytest.mark.parametrize("steps", [4, 7])
def test_a_loop_takes_two_steps_at_once(steps):
    def function(x):
        def step(state, k):
            u, v = state
            return (jnp.roll(u, 1) - v + k, u), k * 2

        return lax.scan(step, (x, x), jnp.arange(steps))

    x = whole(5000, dtype="int32")
    ours = hlopass.jit(function, pipeline="outline-kernels{min_gain=0}")
    assert count(ours, x) == 2 + steps % 2
    assert_close(ours(x), function(x))


COPIES = {
    "two kernels": lambda y, x: (y(x).max(0), y(x).max(1)[0]),
    "a kernel and a sort": lambda y, x: (y(x).max(0), jnp.sort(y(x))[0, -1]),
    "a branch": lambda y, x: (y(x).max(0), lax.cond(x[0, 0] < 9, lambda: y(x)[0].max(), x.min)),
    "a loop": lambda y, x: (y(x).max(0), lax.fori_loop(0, 2, lambda *_: y(x)[0].max(), x[0, 0])),
}


@pytest.mark.parametrize("pipeline", [None, FORCED])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("where", COPIES)
def test_a_value_has_the_same_bits_for_all_its_readers(where, dtype, pipeline):
    def y(x):
        return jnp.tan(x * 0.3 + 0.1) * x + x / 3

    def function(x):
        columns, first = COPIES[where](y, x)
        return ((y(x) == columns).any(0).all(), (y(x) <= columns).all(), (y(x)[0] == first).any())

    ours = hlopass.jit(function, pipeline=pipeline)
    assert count(ours, spec(200, 300, dtype=dtype))
    assert all(np.all(ours(normal(200, 300, dtype=dtype, seed=seed))) for seed in range(9))


def test_the_samples_are_taken_and_declined():
    drawn = (kernel_samples.outline_kernels(Draw(index)) for index in range(20))
    taken = [count(hlopass.jit(s.function), *s.specs) > 0 for s in drawn if s.dtype != "float64"]
    assert {*taken} == {False, True}


def test_a_function_that_a_reducer_calls_gets_no_kernel():
    @jax.jit
    def combine(a, b):
        return functools.reduce(lambda y, _: y * 1 + 0 * a, range(40), jnp.maximum(a, b))

    def function(x):
        return lax.reduce(x, 0.0, combine, (0,)) + lax.reduce(x, 0.0, combine, (1,))

    x = whole(9, 9)
    assert_close(hlopass.jit(function, pipeline=FORCED)(x), jax.jit(function)(x))


@pytest.mark.parametrize("context", repeats.CONTEXTS)
def test_copies_of_a_sum_that_stays_with_xla_are_still_found_by_the_rules(context):
    program = repeats.Repeat(
        "masked sums", "biased", "sort", "above", context, (96, 130), "kernels"
    )
    assert program.outcome() != "failed"
