"""Where each rule must not fire, and the reason that it gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import hlopass
from support import mesh, spec
from support.rules import FORCED, RULES, alone, distances, fired

MANY = 1 << 20


def sharded(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32, sharding=NamedSharding(mesh(), P("i")))


def pooled(x, size, stride, padding="VALID", start=-np.inf, combine=lax.max):
    return lax.reduce_window(x, start, combine, (size,) * x.ndim, (stride,) * x.ndim, padding)


def last_of_equals(x):
    def later(a, b):
        return jnp.where(a[0] > b[0], a[0], b[0]), jnp.where(a[0] > b[0], a[1], b[1])

    return lax.reduce((x, jnp.arange(len(x))), (-np.inf, 0), later, (0,))[1]


def shifted_twice(x):
    y = x * x
    return (y - y.max(1, keepdims=True)).sum(1)


ILLEGAL = [
    ("fold", lambda x: lax.reduce(-x, 1.0, lax.add, (0,)), spec(99), "not the identity"),
    ("fold", lambda x: lax.reduce(-x, 0.0, lax.sub, (0,)), spec(99), "its reducer is not"),
    ("fold", lambda x: jnp.sum(-x), spec(99, dtype="complex64"), "complex64 is not supported"),
    ("fold", lambda x: jnp.max(x + x), spec(99, dtype="int8"), "8-bit integers"),
    ("fold", lambda x: jnp.sum(-x, 0), spec(99, 0), "is empty"),
    ("fold", lambda x: jnp.sum(-x), spec(*jax.export.symbolic_shape("n")), "dynamic shape"),
    ("unroll-short-axis", lambda x: (x * x).sum(1), spec(4096, 3, dtype="bfloat16"), "round it"),
    ("split-short-axis", lambda x: (x * x).sum(0), spec(20, 3), "no reduced axis is longer"),
    ("unroll-short-axis", lambda x: (x * x).sum(1), spec(4096, 3, dtype="bfloat16"), "round it"),
    ("split-short-axis", lambda x: (x * x).sum(0), spec(20, 3), "no reduced axis is longer"),
    ("hoist-short-axis", lambda x: (x * x).sum(0), spec(20, 3), "no long axis to put last"),
    ("split-at-seams", lambda x: (x * jnp.roll(x, 1, 0)).sum(1), spec(9, 99), "joined along"),
    ("merge-siblings", lambda x: (x.max(0), x.min(1)), spec(99, 99), "along the same axes"),
    ("merge-siblings", lambda x: (x - x.sum()).max(), spec(99), "no later reduction"),
    ("recompute", shifted_twice, spec(9, 99, dtype="float16"), "shares no cheap producer"),
    ("drop-unit-axes", lambda x: x.sum(0), spec(99, 1), "no producer of its own"),
    ("break-chain", lambda x: x.sum(1), spec(4096, 40), "not reduced in turn"),
    ("stage-argmax", last_of_equals, spec(99), "not that of argmax"),
    ("unroll-contraction", lambda x: x @ x.T, spec(9, 3, dtype="bfloat16"), "XLA rounds a"),
    (
        "unroll-contraction",
        lambda x: jnp.dot(x, x.T, precision="F32_F32_F32"),
        spec(9, 3),
        "a particular algorithm",
    ),
    ("contraction-as-sum", lambda x: x.T @ x, spec(99, 3), "axes of their own"),
    ("gather-first", lambda x: x[np.array([2, 0])], spec(99), "not computed elementwise"),
    ("scan-in-order", jnp.cumsum, spec(99, dtype="complex64"), "not supported"),
    ("separate-window", lambda x: pooled(x, 3, 1, start=1.0), spec(9, 9), "not the identity"),
    ("select-by-place", jax.grad(lambda x: pooled(x, 9, 1).sum()), spec(12, 12), "more than 64"),
]


@pytest.mark.parametrize(("rule", "function", "argument", "reason"), ILLEGAL)
def test_not_even_force_breaks_legality(rule, function, argument, reason):
    source = jax.export.export(jax.jit(function))(argument).mlir_module()
    with pytest.warns(hlopass.PassWarning, match=reason):
        assert hlopass.rewrite(source, alone(rule)) == hlopass.rewrite(source, "")


def test_jit_sees_that_its_arguments_are_sharded():
    lowered = hlopass.jit(lambda x: jnp.sum(-x), pipeline=FORCED).lower(sharded(400))
    assert "tensor<100xf32>" in lowered.as_text()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.where(x > 0, x, 0).sum(),
        lambda x: distances(x[:, :3], x[:, 3:6]),
        lambda x: x.cumsum(0),
        lambda x: pooled(x, 5, 1, start=0.0, combine=lax.add),
        lambda x: jax.nn.logsumexp(x * 2, 1),
    ],
)
def test_exact_regroups_no_floats_and_says_so(function):
    report = hlopass.explain(function, spec(1024, 1024), pipeline=RULES, numerics="exact")
    assert not report.fired and 'it would apply at numerics="rounding"' in str(report)


def test_a_float64_product_needs_fast():
    with jax.enable_x64(True):
        args = lambda x: jnp.abs(x).prod(), spec(MANY, dtype="float64")
        assert 'at numerics="fast"' in str(hlopass.explain(*args, pipeline=RULES))
        assert fired(*args, numerics="fast") == {"fold"}


def entropy(x):
    return (jax.nn.softmax(x) * jax.nn.log_softmax(x)).sum(1)


@pytest.mark.parametrize(
    ("function", "argument", "reason"),
    [
        (jnp.sum, spec(MANY), "no producer to fuse"),
        (lambda x: (x * x).sum(), spec(MANY), "XLA already fuses"),
        (lambda x: (x > 0).sum(), spec(20_000), "folding pays only from"),
        (lambda x: jax.nn.elu(x).sum(1), spec(1024, 1024), "goes into arithmetic"),
        (lambda x: (x * x).sum(1), spec(9999, 24), "unrolling pays only"),
        (entropy, spec(5000, 2000), "YNNPACK already fuses"),
        (lambda x: x.argmax(1), spec(MANY, 20), "staging pays only"),
        (lambda x: x.cumsum(1), spec(MANY, 8), "a loop pays only"),
        (lambda x: pooled(x, 5, 5), spec(1000, 1000), "do not overlap"),
        (lambda x: x @ x.T, spec(1000, 3), "long enough for the matrix library"),
        (lambda x: x @ x, spec(9999, 3, 3), "a fast loop of its own"),
    ],
)
def test_what_would_not_pay_is_left(function, argument, reason):
    report = hlopass.explain(function, argument, pipeline=RULES, target="cpu{cores=2 jax=0.12.1}")
    assert not report.fired and reason in report.to_text(full=True)


def test_forces_in_a_periodic_box_take_each_remainder_once():
    def energy(x):
        squares = (((x[:, None] - x + 15) % 30 - 15) ** 2).sum(-1)
        return jnp.exp(-squares).sum()

    forces = hlopass.jit(jax.grad(energy))
    assert forces.lower(spec(900, 2)).as_text().count("stablehlo.remainder") == 1
    assert "recompute" not in fired(forces, spec(900, 2))


def test_a_small_sum_after_a_large_product_is_not_folded_for_its_buffer():
    loss = jax.value_and_grad(lambda w, x: jnp.logaddexp(x @ w + 1, 0).sum())
    assert not fired(loss, spec(20), spec(4000, 20))


def test_the_cost_model_knows_the_cores():
    assert fired(jnp.cumsum, spec(MANY), target="cpu{cores=2}") == {"scan-in-order"}
    report = hlopass.explain(jnp.cumsum, spec(MANY), target="cpu{cores=64}")
    assert not report.fired and "over 64 threads" in report.to_text(full=True)


def test_the_cost_model_knows_the_version():
    args = lambda x: jnp.cos(x).sum(), spec(MANY)
    assert fired(*args, target="cpu{jax=0.10.2}") == {"fold"}
    assert not fired(*args, target="cpu{jax=0.12.1}")


def test_other_targets_are_left_alone():
    report = hlopass.explain(jnp.cumsum, spec(MANY), target="sm_90")
    assert not report.fired and "tuned for CPU" in str(report)


def test_explain_leaves_out_the_rules_that_a_reduction_is_not_about():
    declined = hlopass.explain(jnp.sum, spec(MANY), pipeline=RULES).declined
    assert [remark.rule for remark in declined if remark.rule] == ["fold"]
