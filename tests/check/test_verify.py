"""What `verify` must catch, what it must let pass, and what it must admit that it did not run."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import hlopass
from hlopass import rule
from support import faulty, lowered, mesh, normal, seven_to_nine, spec

FORCED = "default{force=true}"
X = normal(64)


def swap(name, replacement):
    """A rule for the first op of this name, which claims to be exact."""

    @rule(f"stablehlo.{name}", numerics="exact")
    def swapped(op, rw):
        if rw in done:
            rw.decline("once is enough")
        done.append(rw)
        return rw.emit(replacement, *op.operands)

    done = []
    return swapped


def failure(report):
    assert report.status == "failed" and not report, report
    return report.results[-1].inputs


def unchecked(report):
    return {r.inputs: r.detail for r in report.results if r.status == "not checked"}


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x > y).sum(),
        lambda x, y: jnp.where(x > 0.3, y, 0).mean(),
        lambda x, y: jnp.where(jnp.abs(x - y) > 1, jnp.exp(x), y).sum(),
        lambda x, y: (x > x.mean()) * y,
        lambda x, y: x[0] > 17.125,
        lambda x, y: x.astype(int) > 1000,
    ],
)
def test_catches_a_loosened_comparison(function):
    report = hlopass.verify(function, X, X[::-1], pipeline=faulty.loosen_comparison)
    assert failure(report) in ("ties", "the program's constants")


@pytest.mark.parametrize(
    "function",
    [lambda x: x * 0.1 > 0.5, lambda x: jnp.where(x / 10 > 0.3, x, 0), lambda x: x + 0.1 > 2.1],
)
def test_catches_a_flip_at_a_tie_that_rounding_made(function):
    report = hlopass.verify(function, np.arange(8.0), pipeline=faulty.loosen_comparison)
    assert failure(report) == "your inputs"


@pytest.mark.parametrize(
    ("function", "pipeline"),
    [
        (jax.nn.softplus, swap("log_plus_one", lambda x: jnp.log(1 + x))),
        (lambda x: jnp.where((x > 20) & (x < 50), jnp.sin(x), x), swap("sine", jnp.zeros_like)),
    ],
)
def test_catches_what_needs_values_far_from_one(function, pipeline):
    failure(hlopass.verify(function, X, pipeline=pipeline))


@pytest.mark.parametrize("guard", [jnp.isnan, jnp.isinf])
def test_catches_a_dropped_guard_unless_inputs_may_be_assumed_finite(guard):
    def f(x):
        return jnp.where(guard(x), 0, x).sum()

    assert failure(hlopass.verify(f, X, pipeline=faulty.drop_guard)) in ("NaN", "infinities")
    assert hlopass.verify(f, X, pipeline=faulty.drop_guard, numerics="fast").ok


@pytest.mark.parametrize("level", ["rounding", "fast"])
@pytest.mark.parametrize(
    "function",
    [
        jnp.exp,
        lambda x: jnp.exp(x).sum() * 1e-20,
        lambda x: jnp.exp(x) @ x,
        lambda x: lax.fori_loop(0, 9, lambda _, y: y + jnp.exp(-y * y), x),
    ],
)
def test_catches_a_tenth_of_a_percent(function, level):
    failure(hlopass.verify(function, normal(5000), pipeline=faulty.sloppy_exp, numerics=level))


@pytest.mark.parametrize(("dtype", "error"), [("float32", 3e-6), ("float64", 1e-14)])
def test_the_tolerance_follows_the_dtype(dtype, error):
    off = swap("sine", lambda x: jnp.sin(x) * (1 + error))
    with jax.enable_x64(dtype == "float64"):
        failure(hlopass.verify(jnp.sin, X.astype(dtype), pipeline=off))


def test_catches_cancellation_that_only_large_offsets_show():
    @rule("stablehlo.multiply")
    def expand(op, rw):
        a, b = rw.expect(op.operands[0], "stablehlo.subtract").operands
        return rw.emit(lambda a, b: a * a + b * b - 2 * a * b, a, b)

    report = hlopass.verify(lambda a, b: ((a - b) ** 2).sum(), X, -X, pipeline=expand)
    assert failure(report) == "large offsets"


def test_catches_a_sum_that_is_many_times_less_accurate():
    in_order = swap("reduce", lambda x, zero: lax.scan(lambda s, v: (s + v, None), zero, x)[0])
    failure(hlopass.verify(jnp.sum, np.abs(normal(200_000)), pipeline=in_order))


def test_catches_a_reordered_chain_of_products_except_at_fast():
    @rule("stablehlo.dot_general")
    def right_to_left(op, rw):
        a, b = rw.expect(op.operands[0], "stablehlo.dot_general").operands
        return rw.emit(lambda a, b, v: a @ (b @ v), a, b, op.operands[1])

    differences = np.diff(np.eye(65, dtype="f"), axis=0)
    args = differences, normal(65, 64) + 1000, np.abs(X)
    reports = [
        hlopass.verify(lambda a, b, v: a @ b @ v, *args, pipeline=right_to_left, numerics=level)
        for level in ("rounding", "fast")
    ]
    assert failure(reports[0]) == "your inputs" and reports[1].ok


def test_catches_integer_overflow():
    through_floats = swap("add", lambda a, b: (a.astype(float) + b.astype(float)).astype(int))
    report = hlopass.verify(jnp.add, np.arange(5), np.arange(5), pipeline=through_floats)
    assert failure(report) == "integer extremes"


def test_catches_another_order_of_ties():
    last = swap("reduce", lambda x, i, *_: (x.max(), x.size - 1 - jnp.argmax(x[::-1])))
    assert failure(hlopass.verify(jnp.argmax, X, pipeline=last)) == "ties"


@pytest.mark.parametrize(
    ("function", "pipeline"),
    [
        (lambda a, b, c: a + b + c, faulty.reassociate),
        (lambda a, b, c: -a, swap("negate", lambda x: lax.optimization_barrier(x * 0) * 0 - x)),
    ],
    ids=["reassociation", "signed zeros"],
)
def test_exact_is_stricter_than_rounding(function, pipeline):
    args = [np.abs(normal(999, seed=seed)) for seed in range(3)]
    failure(hlopass.verify(function, *args, pipeline=pipeline, numerics="exact"))
    if pipeline is faulty.reassociate:
        assert hlopass.verify(function, *args, pipeline=pipeline).ok


def test_exact_lets_xla_fuse_a_multiply_and_add_or_not():
    unfused = swap("multiply", lambda a, b: lax.reduce_precision(a * b, 8, 23))
    args = [normal(999, seed=seed) for seed in range(3)]
    assert hlopass.verify(lambda a, b, c: a * b + c, *args, pipeline=unfused, numerics="exact").ok


def test_a_lost_multiply_add_is_no_loss_of_accuracy():
    report = hlopass.verify(
        lambda x: jnp.var(jnp.flip(x * x)), normal(1, 3) + 2560, pipeline=FORCED
    )
    assert report.ok, report


def logistic_map(x):
    def step(_, x):
        return 3.9 * x * (1 - x) + 1e-4 * jnp.cos(x).mean()

    return lax.fori_loop(0, 300, step, jnp.abs(jnp.tanh(x)) * 0.9)


def newton(x):
    target = jnp.exp(jnp.tanh(x)).sum()
    state = lax.while_loop(
        lambda s: jnp.abs(s[0] - s[1]) > 1e-3,
        lambda s: ((s[0] + target / s[0]) / 2, s[0]),
        (1.0, 0.0),
    )
    return state[0]


def neighbours(p):
    squared = ((p[:, None] - p[None]) ** 2).sum(-1)
    return squared < 2, (squared < 2).sum(), jnp.argsort(squared, axis=1)[:, 1]


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: jnp.sin(x).sum(), normal(100_003)),
        (lambda x: (x - x.mean()).sum(), normal(1000)),
        (lambda x: jnp.sqrt((x * x).mean() - x.mean() ** 2), normal(300)),
        (lambda x: jnp.exp(x).sum(0), normal(99, 5, dtype="float16")),
        (lambda x: jnp.tanh(x).sum(1), normal(9, 3, dtype="bfloat16")),
        (lambda x: jnp.where(x > 9, 0, x).max(1), normal(2, 9000)),
        (lambda x: jnp.linalg.solve(x[:3] + (x * x).sum(0), x[4]), normal(50, 3)),
        (lambda x: jnp.fft.fft(jnp.cos(x).sum(1)), normal(16, 50)),
        (neighbours, normal(300, 3)),
        (logistic_map, normal(100)),
        (newton, normal(100)),
    ],
    ids=["long", "cancelling", "root of 0", "f16", "bf16", "max", "lapack", "fft", "near ties",
         "chaos", "newton"],
)  # fmt: skip
def test_no_false_alarm(function, x):
    report = hlopass.verify(function, x, pipeline=FORCED)
    assert report.ok and not unchecked(report), report
    assert "changed nothing" not in str(report)


@pytest.mark.parametrize("x", [normal(2, 9000), np.full((2, 9000), 100, np.int8)])
def test_no_false_alarm_where_xla_gets_the_original_wrong(x):
    """It drops NaNs before JAX 0.12, and saturates 8-bit integers."""
    in_a_loop = swap(
        "reduce",
        lambda x, lowest: lax.scan(
            lambda m, v: (jnp.maximum(m, v), None), jnp.full(2, lowest), x.T
        )[0],
    )
    assert hlopass.verify(lambda x: (x + x).max(1), x, pipeline=in_a_loop, numerics="exact").ok


@pytest.mark.parametrize("x", [np.ones(33, bool), np.full(64, 0.3, "f"), normal(1031, 5, 2) > 0])
def test_no_false_alarm_on_a_variance_of_few_distinct_values(x):
    assert hlopass.verify(lambda x: jnp.var(x, tuple(range(x.ndim))[:2]), x, pipeline=FORCED).ok


def test_says_when_chaos_leaves_little_to_check():
    assert "depends so much on rounding" in str(hlopass.verify(logistic_map, X, pipeline=FORCED))


def test_a_loop_that_never_ends_on_nan_is_not_checked():
    def f(x):
        return lax.while_loop(lambda y: ~(y < 1), lambda y: y / 2, jnp.cos(x).sum() ** 2)

    report = hlopass.verify(f, X)
    assert report.ok
    assert unchecked(report).keys() == {"NaN", "infinities"}
    assert "did not end" in unchecked(report)["NaN"]


def test_prints_are_left_out_and_announced():
    seen = []

    def f(x):
        jax.debug.callback(seen.append, x, ordered=True)
        return jnp.cos(x).sum()

    report = hlopass.verify(f, X)
    jax.effects_barrier()
    assert report.ok and not seen and "side effects" in str(report)


def test_an_effect_that_the_results_need_is_not_repeated():
    seen = []
    report = hlopass.verify(lambda x: jnp.cos(io_callback(seen.append, x, x)).sum(), X)
    assert report.status == "not checked" and not report.ok and not seen
    assert f"a callback at {__file__}" in str(report)


def test_pure_callbacks_run():
    def f(x):
        return jnp.exp(jax.pure_callback(np.negative, x, x)).sum()

    assert hlopass.verify(f, X).ok
    failure(hlopass.verify(f, X, pipeline=faulty.sloppy_exp))


def test_every_kind_of_argument():
    def f(mode, tree, key, unused, ref, *, scale):
        ref[0] = 1.0
        noise = jax.random.normal(key, (64,))
        return {
            "y": jnp.cos(tree["x"] * scale + noise + ref[...]).sum(),
            "n": tree["n"] + len(mode),
        }

    donated, ref = jnp.asarray(X), jax.new_ref(jnp.zeros(64))
    fast = hlopass.jit(f, static_argnums=0, donate_argnums=1)
    args = "abc", {"x": donated, "n": 3}, jax.random.key(0), X, ref
    report = hlopass.verify(fast, *args, kwargs={"scale": 0.5})
    assert report.ok and report.results[0].inputs == "your inputs"
    assert not donated.is_deleted() and ref[0] == 0


def test_the_users_own_inputs_are_used():
    wrong_at_one_point = swap("sine", lambda x: jnp.where(x == X[5], 0, jnp.sin(x)))
    assert failure(hlopass.verify(jnp.sin, X, pipeline=wrong_at_one_point)) == "your inputs"
    assert hlopass.verify(jnp.sin, spec(64), pipeline=wrong_at_one_point).ok


def test_sharded_programs():
    def per_shard(x):
        return lax.psum(jnp.exp(x).sum(), "i"), x * 2

    f = jax.shard_map(per_shard, mesh=mesh(), in_specs=P("i"), out_specs=(P(), P("i")))
    x = jax.device_put(normal(400), NamedSharding(mesh(), P("i")))
    report = hlopass.verify(f, x, pipeline=FORCED)
    assert report.ok and not unchecked(report), report
    failure(hlopass.verify(f, x, pipeline=faulty.sloppy_exp))


def test_a_run_waits_for_a_device_that_is_still_calling_back():
    def slowly(x):
        time.sleep(0.02)
        return x

    def per_shard(x):
        return jax.pure_callback(slowly, x, x) * 7

    f = jax.shard_map(per_shard, mesh=mesh(), in_specs=P(), out_specs=P(), check_vma=False)
    report = hlopass.verify(f, jax.device_put(X, NamedSharding(mesh(), P())), pipeline=FORCED)
    assert report.ok and not unchecked(report), report


def test_before_has_no_hlopass_in_it():
    inner = hlopass.jit(lambda x: x * 7, pipeline=seven_to_nine)
    inner(X)
    report = hlopass.verify(jax.jit(lambda x: inner(x) + 1), X)
    assert report.culprit.rule == "seven-to-nine" and report.reproducer


def test_the_command(opt, tmp_path):
    source = lowered(lambda x: jnp.exp(x).sum(), X)
    passed = opt("--verify", stdin=source)
    assert (passed.status, passed.out) == (0, opt(stdin=source).out)
    assert "passed       NaN" in passed.err

    out = tmp_path / "out.mlir"
    failed = opt("--verify", "--load", faulty.__file__, "-p", "mixed", "-o", out, stdin=source)
    assert failed.status == 1 and not out.exists()
    assert "rule 'sloppy-exp' of pass 'mixed' at <stdin>:3" in failed.err


def test_the_command_does_not_pass_what_it_cannot_run(opt):
    exported = jax.export.export(jax.jit(jnp.sin))(spec(*jax.export.symbolic_shape("n")))
    result = opt("--verify", stdin=exported.mlir_module())
    assert result.status == 1 and "not checked" in result.err


@pytest.mark.parametrize("level", ["exact", "rounding"])
@pytest.mark.parametrize("finish", [jnp.sqrt, lambda gap: jnp.exp(-gap * 1e12)], ids=["NaN", "inf"])
def test_a_result_that_is_no_longer_finite_fails_on_the_given_inputs(finish, level):
    """Though a last bit is all that changes, which some rounding could explain."""

    def f(x):
        return finish((x * x).sum() - lax.optimization_barrier((x * x).sum()))

    up = swap("optimization_barrier", lambda y: jnp.nextafter(y, jnp.inf))
    assert np.isfinite(jax.jit(f)(X))
    report = hlopass.verify(f, X, pipeline=up, numerics=level)
    assert failure(report) == "your inputs" and report.culprit.rule == "swapped"
