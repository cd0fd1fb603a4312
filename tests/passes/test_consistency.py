"""A value has the same bits for all its readers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from repeats import CONTEXTS, EXTREMES, Repeat

import hlopass
from support import assert_close, normal, spec
from support.rules import FORCED, distances, fired, rewritten, run_both


def test_the_gradient_of_a_min_finds_the_minimum():
    """It compares each distance with the least, so both must be computed alike."""
    gradient = jax.grad(lambda p, q: distances(p, q).min(1).mean())
    assert_close(*run_both("unroll-short-axis", gradient, normal(150, 3), normal(170, 3, seed=1)))


Z, W, C = (normal(5000, 3, seed=seed) for seed in range(3))


def pairs(z, w, c):
    return z[:700, None] * 1.1 - w[None, :513] * 0.3


@pytest.mark.parametrize("producer", [lambda z, w, c: z * w + c, pairs])
@pytest.mark.parametrize("reduce", [jnp.max, jnp.min])
def test_the_gradient_of_an_extreme_of_products_is_finite(producer, reduce):
    def f(*args):
        return reduce(producer(*args), -1).sum()

    # XLA's own copies can disagree too, so where no rule applies its answer stands.
    answers = jax.grad(f)(Z, W, C), jax.jit(jax.grad(f))(Z, W, C)
    for gradient in (hlopass.jit(jax.grad(f)), jax.grad(hlopass.jit(f))):
        actual = gradient(Z, W, C)
        assert any(np.allclose(actual, answer, 1e-4, 1e-4) for answer in answers)


@pytest.mark.parametrize("softmax", [jax.nn.softmax, jax.nn.log_softmax])
@pytest.mark.parametrize("logits", [lambda z: z / 1e-10, lambda z: (z + (W > 0) * -1e9) / 0.07])
def test_softmax_of_huge_scaled_logits_is_finite(softmax, logits):
    assert np.isfinite(hlopass.jit(lambda z: softmax(logits(z)))(Z)).all()
    assert np.isfinite(hlopass.jit(lambda z: softmax(logits(z)), pipeline=FORCED)(Z)).all()
    assert np.isfinite(jax.jit(lambda z: hlopass.jit(softmax)(logits(z)))(Z)).all()


@pytest.mark.parametrize(
    "count",
    [
        lambda p, q: hlopass.jit(lambda p, q: is_least(distances(p, q), distances(p, q)))(p, q),
        lambda p, q: jax.jit(lambda p, q: is_least(*[hlopass.jit(distances)(p, q)] * 2))(p, q),
    ],
    ids=["written twice", "from an inner jit"],
)
def test_a_value_equals_itself(count):
    assert count(Z[:700], W[:513]) == 700


def is_least(a, b):
    return (a == b.min(1, keepdims=True)).sum()


def test_a_constant_in_a_loop_is_not_merged_with_one_outside():
    def f(x):
        return jnp.cos(lax.fori_loop(0, 3, lambda _, x: x * 3, x * 3)).sum()

    assert hlopass.jit(f).lower(spec(99)).as_text().count("dense<3.0") == 2


@pytest.mark.parametrize("rule", ["recompute", "gather-first"])
def test_cross_entropy_of_huge_scaled_logits(rule):
    def f(z, w):
        scores = jax.nn.log_softmax(z * 3e9 + w)
        return jnp.take_along_axis(scores, z.argmax(1, keepdims=True), 1)

    assert not rewritten(rule, f, normal(90, 200), normal(90, 200, seed=1)).any()


@pytest.mark.parametrize(
    "producer",
    [
        lambda x, w: x / 0.07,
        lambda x, w: x / w,
        lambda x, w: x * 0.3 * 1.7,
        lambda x, w: x * w * w[0] * 1.7,
        lambda x, w: x + 0.3 - 1.7,
        lambda x, w: x / jnp.sqrt(w * w + 1),
    ],
)
def test_copies_are_simplified_alike(producer):
    def picked(x, w):
        d = producer(x, w)
        return (d == jnp.take_along_axis(d, jnp.arange(len(d))[:, None], 1)).any(1).all()

    def greatest(x, w):
        d = producer(x, w)
        return (d == d.max(1, keepdims=True)).any(1).all()

    for f in (picked, greatest):
        assert hlopass.jit(f)(normal(512, 1024), normal(1024, seed=1))


def test_a_pooled_value_is_found_again():
    def f(z, w):
        y = z * 1.1 + w
        return (y == lax.reduce_window(y, -jnp.inf, lax.max, (3, 3), (1, 1), "SAME")).sum()

    z, w = normal(90, 200), normal(90, 200, seed=1)
    assert rewritten("separate-window", f, z, w) == f(z, w)


@pytest.mark.parametrize("extreme", EXTREMES)
def test_what_follows_a_rewritten_sum_is_pinned_whoever_reads_it(extreme):
    program = Repeat("channels", "scaled", extreme, "no zero", "shared", (96, 130), "default")
    assert "unroll-short-axis" in fired(program, *program.arguments())
    assert program.outcome() == "passed"


@pytest.mark.parametrize("mode", ["default", "tiled"])
@pytest.mark.parametrize("context", CONTEXTS)
def test_a_distance_equals_its_minimum_wherever_it_is_written_again(context, mode):
    program = Repeat("distances", "shifted", "min", "equal", context, (300, 257), mode)
    assert mode == "tiled" or "unroll-short-axis" in fired(program, *program.arguments())
    is_whole = (context, mode) == (
        "checkpoint",
        "tiled",
    )  # a barrier of several arrays has no tiles
    assert program.outcome() == ("refused" if is_whole else "passed")


@pytest.mark.parametrize(
    "fields",
    [
        ("masked sums", "squashed", "segment max", "no zero", "custom vjp", (96, 130), "forced"),
        ("distances", "shifted", "window", "exp", "custom vjp", (300, 257), "default"),
        ("centred", "plain", "segment max", "no zero", "branch", (96, 130), "tiled"),
        ("log-softmax", "plain", "segment max", "root", "branch", (96, 130), "tiled"),
        ("masked sums", "divided", "itself", "root", "callee", (300, 257), "tiled"),
        ("thin product", "biased", "window", "root", "callee", (96, 130), "tiled"),
        ("gaussians", "scaled", "itself", "no zero", "loop", (700, 901), "tiled"),
    ],
    ids=[
        "a folded sum in two loops",
        "a broadcast that a scan saves",
        "a tile of a constant",
        "a loop that XLA compiles whole",
        "a sum that could be split",
        "copies that are inlined",
        "a copy that moves into its twin's loop",
    ],
)
def test_copies_agree_despite(fields):
    assert Repeat(*fields).outcome() == "passed"


def test_a_checkpoint_in_a_loop_is_rewritten_as_its_original_is():
    def step(p, _):
        least, again = lax.optimization_barrier((distances(p, W[:513]).min(1, keepdims=True), p))
        return p * 0.9, (jnp.exp(least - distances(again, W[:513])) == 1).any(1).all()

    assert hlopass.jit(lambda p: lax.scan(step, p, length=2)[1])(Z[:700]).all()


def test_both_halves_of_a_gradient_compute_the_same_distances():
    @jax.custom_vjp
    def nearest(p):
        return distances(p, W[:513]).min(1, keepdims=True)

    def backward(saved, _):
        return ((distances(saved[0], W[:513]) == saved[1]).any(1, keepdims=True) + 0 * saved[0],)

    nearest.defvjp(lambda p: (least := nearest(p), (p, least)), backward)
    assert jax.grad(hlopass.jit(lambda p: nearest(p).sum()))(Z[:700]).all()


def test_twins_that_no_rule_comes_near_are_left_as_they_are():
    def f(x, y):
        twice = lax.cond(y[0] > 0, lambda: jnp.tanh(y * 3), lambda: y) + jnp.tanh(y * 3)
        return x.argmax(), twice

    assert fired(f, spec(1 << 16), spec(99)) == {"stage-argmax"}
    assert (
        "tensor<i1>, tensor<99xf32>" not in hlopass.jit(f).lower(spec(1 << 16), spec(99)).as_text()
    )


def test_a_sum_that_is_written_twice_is_not_folded():
    def f(x):
        def total():
            return jnp.where(x > 0, x, 0).sum()

        return total() == lax.cond(x[0] < 99, total, lambda: 0.0)

    report = hlopass.explain(f, spec(1 << 20))
    assert not report.fired and "computes it elsewhere too" in report.to_text(full=True)


def test_selections_that_share_an_entry_keep_their_product():
    def f(a, first, second):
        y = a @ a.T
        return y[first], y[second]

    for second, rules in [(np.s_[:, :1], set()), (np.s_[5:6], {"select-before-product"})]:
        assert fired(lambda a, s=second: f(a, np.s_[:1], s), spec(300, 300)) == rules


POINTS, CENTRES = normal(600, 16), normal(500, 16, seed=1)


def misses(points, centres, least):
    return (~(distances(points, centres) == least).any(1)).sum()


def least_to(points, centres):
    return distances(points, centres).min(1, keepdims=True)


def constant_into_a_loop(points, _):
    least = least_to(points, CENTRES)
    return lax.scan(lambda c, _: (c * 0.9, misses(points, c, least)), CENTRES, length=2)[1][0]


def out_of_a_branch(points, centres):
    def both(centres):
        return centres, least_to(points, centres)

    return misses(points, *lax.cond(points[0, 0] < 99, lambda c: both(c * 2), both, centres))


@pytest.mark.parametrize("limit", [None, "1MiB"])
@pytest.mark.parametrize("function", [constant_into_a_loop, out_of_a_branch])
def test_copies_are_found_whatever_way_their_inputs_took(function, limit):
    assert hlopass.jit(function, memory_limit=limit)(POINTS, CENTRES) == 0


def test_a_sink_of_one_sweep_is_not_computed_again_in_the_next():
    attend = jax.checkpoint(lambda q, k: jax.nn.softmax(q @ k.T / 3) @ k)
    gradient = jax.grad(lambda a, b: attend(attend(a, b), b).sum())
    with pytest.raises(hlopass.Error, match="smallest limit that would do"):
        hlopass.jit(gradient, memory_limit=100_000).lower(spec(1024, 4), spec(1024, 4))
