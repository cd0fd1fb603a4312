"""Whole loops as kernels, and short ones inside a group."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from jax.sharding import PartitionSpec

import hlopass
from support import assert_close, mesh, normal, spec, whole
from support.kernels import FORCED, count, listing, taken

KEY = np.array([7, 11], "uint32")


def pendulum(state, steps=50):
    def step(state, _):
        angle, speed = state
        speed -= 0.01 * jnp.sin(angle)
        return jnp.stack([angle + 0.01 * speed, speed]), angle

    return lax.scan(step, state, length=steps)


def collatz(n):
    def step(state):
        n, steps = state
        return jnp.where(n % 2, 3 * n + 1, n // 2), steps + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


def reasons(function, *args, **options):
    remarks = hlopass.explain(function, *args, **options).remarks
    assert not any("a whole loop" in remark.message for remark in remarks)
    return "\n".join(remark.message for remark in remarks)


@pytest.mark.parametrize("batch", [1, 9, 32, 33, 4099])
def test_a_batch_of_scans_and_its_gradient(batch):
    function = jax.value_and_grad(lambda x: (jax.vmap(pendulum)(x)[1] ** 2).mean())
    assert_close(*taken("while", function, normal(batch, 2)))


@pytest.mark.parametrize("batch", [5, 40, 1001])
def test_each_instance_stops_at_its_own_step(batch):
    starts = np.arange(1, batch + 1, dtype="int32")
    assert_close(*taken("while", jax.vmap(collatz), starts, numerics="exact"))
    assert ("tiles of 16" in listing(jax.vmap(collatz), starts)) == (batch > 5)


def test_instances_that_wait_for_one_another_are_not_tiled():
    def until_all(x):
        return lax.while_loop(lambda x: (x > 0).any(), lambda x: x - 1, x)

    def centred(x):
        return lax.fori_loop(0, 99, lambda k, x: x * 3 % 7 - x.max() + jnp.roll(x, 1), x)

    x = np.arange(500, dtype="int32")
    for function in (until_all, centred):
        assert_close(*taken("while", function, x))
        assert "tiles" not in listing(function, x)


def test_a_tile_knows_its_place_in_the_batch():
    def walk(key):
        def step(x, key):
            return (x + random.randint(key, x.shape, 0, 9),) * 2

        return lax.scan(step, jnp.arange(333), random.split(key, 40))

    assert_close(*taken("while", walk, KEY))
    assert "tiles" in listing(walk, KEY)


def test_carries_that_change_places():
    def function(x, y):
        def step(k, state):
            a, b, c, p, q = state
            a = lax.cond(k % 3 == 0, lambda: a.at[k].add(p), lambda: a)
            return b, c.at[k].set(a[k + 1]), a, q, p + b[k]

        return lax.fori_loop(0, 70, step, (x, y, x, 1, 2))

    args = whole(200, dtype="int32"), whole(200, dtype="int32", seed=1)
    assert_close(*taken("while", function, *args))
    assert "copy" not in listing(function, *args).partition("do\n")[2].rpartition("swap")[0]


def test_a_window_that_does_not_fit_is_dropped_whole():
    numbers = lax.ScatterDimensionNumbers((0,), (), (0,))

    def function(x):
        def step(k, x):
            return lax.scatter_add(x, (3 * k - 9)[None], jnp.arange(1, 5), numbers)

        return lax.fori_loop(0, 40, step, x)

    assert_close(*taken("while", function, np.zeros(99, "int32")))


def test_a_filter_with_tiny_solves_and_an_empty_input():
    def likelihood(noise, ys):
        def step(state, y):
            mean, spread = state
            mean += jnp.zeros((6, 0)) @ jnp.zeros(0)
            root = jnp.linalg.cholesky(spread + noise * jnp.eye(6))
            gain = jax.scipy.linalg.cho_solve((root, True), spread).T
            spread = spread - gain @ spread + jnp.eye(6)
            return (mean + gain @ (y - mean), spread), jnp.log(jnp.diag(root)).sum() + mean @ y

        return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), ys)[1].mean()

    assert_close(*taken("while", jax.value_and_grad(likelihood), 0.5, normal(40, 6)), 1e-4)


def test_a_tall_matrix_that_each_step_reads():
    def descent(a, w):
        return lax.fori_loop(0, 40, lambda _, w: w - 1e-3 * jnp.tanh(a @ w) @ a, w)

    assert_close(*taken("while", descent, normal(700, 20), normal(20)))


@pytest.mark.parametrize("shape", [(), (3,), (20,), (300,), (40, 50), (5000,)])
def test_a_copy_outside_the_loop_has_the_same_bits(shape):
    def function(x, w):
        def value(x):
            return (jnp.tanh(x * w + 0.3) * w).sum() / 3

        first = value(x)

        def step(k, state):
            return state[0] * 0.9, state[1] + (value(state[0]) == first)

        return lax.fori_loop(0, 40, step, (x, 0))[1]

    for seed in range(8):
        args = normal(*shape, seed=seed) + 9, normal(*shape, seed=9) / 9
        assert hlopass.jit(function, pipeline="default{force=true}")(*args) >= 1
    assert "a whole loop" in listing(function, *args)


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: random.bits(key, (4099,)),
        lambda key: random.uniform(key, (37, 3, 50)),
        lambda key: random.bernoulli(key, 0.3, (64, 65)),
        lambda key: random.randint(key, (3000,), -5, 1000),
        lambda key: random.permutation(key, 3000),
        lambda key: random.categorical(key, jnp.zeros((500, 7))),
        lambda key: jax.vmap(lambda key: random.bits(key, (3,), "uint8"))(random.split(key, 999)),
        lambda key: random.poisson(key, 3.0, (500,)),
    ],
)
@pytest.mark.parametrize("is_partitionable", [True, False])
def test_random_bits_are_the_same(draw, is_partitionable):
    with jax.threefry_partitionable(is_partitionable):
        assert_close(*taken("while", draw, KEY), 0)


def test_samplers_that_round_or_reject():
    def draw(key):
        return random.normal(key, (5000,)), random.gamma(key, jnp.linspace(0.3, 9, 700))

    assert_close(*taken("while", draw, KEY), 1e-4)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_binary_search_is_part_of_its_group(side):
    def function(edges, x):
        return jnp.searchsorted(jnp.cumsum(abs(edges)), x, side) * 2

    x = np.append(whole(3000, below=99), np.float32([np.nan, np.inf, -0.0]))
    assert_close(*taken("while", function, whole(65), x))
    assert "a whole loop" not in listing(function, whole(65), x)


def test_the_default_takes_an_ordinary_loop():
    report = hlopass.explain(jax.vmap(pendulum), spec(500, 2))
    assert any("a whole loop" in remark.message for remark in report.fired)
    assert hlopass.verify(jax.vmap(pendulum), normal(500, 2)).ok


def looping(step, steps=999):
    return lambda x: lax.fori_loop(0, steps, lambda k, x: step(k, x), x)


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (looping(lambda _, x: jnp.tanh(x @ x)), (128, 128), "matrix library"),
        (looping(lambda _, x: jnp.fft.fft(x).real), (64,), "cannot hold a stablehlo.fft"),
        (looping(lambda _, x: jnp.linalg.inv(x)), (9, 9), "larger than 8 x 8"),
        (looping(lambda _, x: x.cumsum() / 99), (40,), "needs a kernel to itself"),
        (looping(lambda _, x: x * 1.5, 9), (), "too little time"),
        (looping(lambda k, x: x.at[k].add(1)), (1 << 24,), "in place"),
        (looping(lambda _, x: x + jnp.roll(x, 1)), (1 << 20,), "kernels of its own"),
    ],
)
def test_what_stays_a_loop(function, shape, reason):
    assert reason in reasons(function, spec(*shape))


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="XLA compiles no loop whole")
def test_a_tiny_search_in_a_loop_that_stays_one_is_left_to_xla():
    def step(_, x):
        count = lax.while_loop(
            lambda y: y[0] < 9, lambda y: sum(y * n for n in range(19)), x[0, :4]
        )
        return jnp.tanh(x @ x) + count[0]

    assert "perhaps the loop around it" in reasons(looping(step), spec(128, 128))


def test_exact_keeps_a_loop_that_rounds():
    assert "rounds floats" in reasons(jax.vmap(pendulum), spec(500, 2), numerics="exact")


def test_a_loop_with_an_effect_keeps_it():
    seen = []

    def step(k, x):
        jax.debug.callback(seen.append, k, ordered=True)
        return x + k

    assert hlopass.jit(looping(step, 40), pipeline="default{force=true}")(0) == 780
    jax.effects_barrier()
    assert seen == list(range(40))


def test_in_shard_map_with_donation_and_from_several_threads():
    def function(x):
        by_rows = {"in_specs": PartitionSpec("i"), "out_specs": PartitionSpec("i")}
        return jax.shard_map(lambda x: jax.vmap(pendulum)(x)[0], mesh=mesh(), **by_rows)(x)

    x, results = normal(400, 2), []
    ours = hlopass.jit(function, pipeline=FORCED, donate_argnums=0)
    assert count(ours, x) == 1
    threads = [threading.Thread(target=lambda: results.append(ours(x))) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert_close(results, [jax.jit(function)(x)] * 4)


def test_a_saved_loop_is_compiled_again_on_loading():
    x = normal(99, 2)
    saved = hlopass.export(jax.jit(jax.vmap(pendulum)), pipeline=FORCED)(x).serialize()
    loaded = jax.jit(jax.export.deserialize(saved).call)
    assert " while(" not in loaded.lower(x).compile().as_text()
    assert_close(loaded(x), jax.vmap(pendulum)(x))


def written(rows, i, row):
    return lax.dynamic_update_index_in_dim(rows, row, i, 0, allow_negative_indices=False)


@pytest.mark.parametrize("pipeline", [FORCED, "default{force=true}"])
def test_rows_that_another_carry_holds_too(pipeline):
    def function(x):
        def step(state):
            i, rows, earlier, total = state
            rows = written(rows, i, random.randint(random.key(i), (), 0, 9))
            return i + 1, rows, rows, total + earlier.sum()

        return lax.while_loop(lambda state: state[0] < 100, step, (0, x, x, 0))[2:]

    assert_close(*taken("while", function, whole(100, dtype="int32"), pipeline=pipeline))


@pytest.mark.parametrize("pipeline", [FORCED, "default{force=true}"])
def test_a_counter_too_narrow_to_number_its_steps(pipeline):
    def function(x):
        def step(state):
            i, rows, total = state
            total += random.randint(random.key(i), (), 0, 9)
            return i + 1, written(rows, i + 100, total), total

        return lax.while_loop(lambda state: state[0] < 100, step, (np.int8(-100), x, 0))

    assert_close(*taken("while", function, whole(200, dtype="int32"), pipeline=pipeline))
