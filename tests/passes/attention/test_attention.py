"""`outline-attention`, with its kernels emulated."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import hlopass
from hlopass import compat
from hlopass.check.programs import Program
from hlopass.gpu import emulator, generated, handler
from support.attention import ATTENTIONS, arrays, einsums, offsets, stock, with_gradient

PASS = "outline-attention"
pytestmark = pytest.mark.usefixtures("no_cubins")


def module_of(function, args, **options):
    jitted = hlopass.jit(function, pipeline=PASS, target="sm_90", **options)
    return compat.lower_with_constants(jitted.trace(*args), "cuda").compiler_ir()


def check(function, args, launches=3, **options):
    """Against float32, no result is more than twice as far off as the original's."""
    module = module_of(function, args, **options)
    assert len(handler.launches(module)) == launches and "stablehlo.exponential" not in str(module)
    truths = jax.jit(function)(*(np.asarray(x, "float32") for x in args))
    for program in Program(module), Program(module, is_original=True):
        results = program.run(args), *map(jax.tree.leaves, (jax.jit(function)(*args), truths))
        for ours, theirs, truth in zip(
            *([np.asarray(x, float) for x in own] for own in results), strict=True
        ):
            np.testing.assert_array_equal(np.isfinite(ours), np.isfinite(theirs))
            old, new = (
                np.linalg.norm(np.nan_to_num(x - truth, posinf=0, neginf=0)) for x in (theirs, ours)
            )
            assert new <= 2 * old


@pytest.mark.parametrize("name", ATTENTIONS)
def test_each_spelling_and_its_gradient(name):
    check(with_gradient(ATTENTIONS[name]), arrays())


@pytest.mark.parametrize("heads", [1, 2])
def test_grouped_heads_in_float16(heads):
    def grouped(q, k, v):  # which JAX 0.10 can run on a CPU, unlike its own
        q = q.reshape(*q.shape[:2], heads, -1, q.shape[3])
        scores = jnp.einsum("btkgd,bskd->bkgts", q, k) * 0.2
        weights = jax.nn.softmax(jnp.where(offsets(scores) >= 0, scores, -jnp.inf))
        return jnp.einsum("bkgts,bskd->btkgd", weights, v)

    check(with_gradient(grouped), arrays("float16", heads))
    check(with_gradient(stock(is_causal=True)), arrays("bfloat16", heads))


@pytest.mark.parametrize(("t", "s"), [(2, 3), (128, 256), (257, 5)])
def test_any_length(t, s):
    check(ATTENTIONS["causal"], arrays(t=t, s=s), launches=1)


def test_rows_that_minus_infinity_hides_are_nan_as_they_were():
    check(with_gradient(einsums(lambda x: jnp.where(offsets(x) > 3, x, -jnp.inf))), arrays())


@pytest.mark.parametrize("which", range(3))
def test_a_nan_in_a_hidden_tile_spreads_as_it_did(which):
    args = arrays(t=100, s=300)
    args[which][0, -1, 0, 0] = np.nan
    check(with_gradient(ATTENTIONS["causal"]), args)


@pytest.mark.parametrize(
    ("name", "share"), [("causal", 0.7), ("windowed", 0.5), ("added mask", 0.7)]
)
def test_hidden_tiles_are_skipped(monkeypatch, name, share):
    def products(name):
        count.clear()
        Program(module_of(with_gradient(ATTENTIONS[name]), args)).run(args)
        return len(count)

    args, count, mma = [x[:1, :, :1] for x in arrays(t=768, s=768)], [], emulator._Tiles.mma
    monkeypatch.setattr(emulator._Tiles, "mma", lambda *a: count.append(1) or mma(*a))
    assert products(name) < share * products("plain")


def test_a_sum_for_a_loss_and_one_array_for_all_three():
    (x, *_) = arrays()
    check(jax.grad(lambda x: ATTENTIONS["plain"](x, x, x).sum()), [x / 2])


def test_under_checkpoint_where_only_the_weights_are_computed_again():
    check(with_gradient(jax.checkpoint(ATTENTIONS["causal"])), arrays(), launches=4)


def layers(body):
    return lambda q, k, v: lax.scan(lambda q, _: (body(q, k, v), None), q, length=2)[0]


def test_under_scan():
    check(layers(ATTENTIONS["causal"]), arrays(), launches=1)
    check(with_gradient(layers(jax.checkpoint(ATTENTIONS["causal"]))), arrays(), launches=4)


def sharded(*axes):
    mesh = jax.make_mesh((2, 2), ("data", "model"), axis_types=(AxisType.Auto,) * 2)
    return NamedSharding(mesh, PartitionSpec(*axes))


def test_sharded_along_the_batch_and_the_heads():
    check(
        with_gradient(ATTENTIONS["lengths"]), arrays(), in_shardings=sharded("data", None, "model")
    )


def dropped(q, k, v):
    weights = jax.nn.softmax(jnp.einsum("bthd,bshd->bhts", q, k))
    return jnp.einsum("bhts,bshd->bthd", jnp.where(offsets(weights) % 3 == 0, 0, weights), v)


def with_weights(q, k, v):
    weights = jax.nn.softmax(jnp.einsum("bthd,bshd->bhts", q, k))
    return jnp.einsum("bhts,bshd->bthd", weights, v), weights


def learnt_bias(q, k, v):
    return jax.value_and_grad(lambda bias: stock(bias=bias)(q, k, v).sum())(
        jnp.zeros((1, 4, 150, 200)) + q[0, 0, 0, 0]
    )


def half_stopped(x):
    return x / 2 + lax.stop_gradient(x) / 2


@pytest.mark.parametrize(
    ("function", "dtype", "reason"),
    [
        (ATTENTIONS["plain"], "float32", "one 16-bit type"),
        (lambda q, k, v: stock()(q[..., :20], k[..., :20], v[..., :20]), "bfloat16", "20 features"),
        (einsums(lambda x: 30 * jnp.tanh(x / 30)), "bfloat16", "only scaled, biased and masked"),
        (dropped, "bfloat16", "as by dropout"),
        (with_weights, "bfloat16", "computed all the same"),
        (learnt_bias, "bfloat16", "gradient for its bias"),
        (with_gradient(einsums(half_stopped)), "bfloat16", "computed all the same"),
        (with_gradient(layers(ATTENTIONS["plain"])), "bfloat16", "with jax.checkpoint"),
        (
            jax.jit(ATTENTIONS["plain"], in_shardings=sharded(None, "data")),
            "bfloat16",
            "is sharded along more",
        ),
    ],
)
def test_what_it_declines(function, dtype, reason):
    report = hlopass.explain(function, *arrays(dtype), pipeline=PASS, target="sm_90")
    assert not report.fired and reason in str(report)


def test_verify_emulates_it():
    args = [x[:1, :40, :2] for x in arrays()]
    report = hlopass.verify(ATTENTIONS["causal"], *args, pipeline=PASS, target="sm_90")
    assert report.ok and "emulated" in str(report), report


def test_a_description_is_checked_before_it_enters_source():
    (launch,) = handler.launches(module := module_of(ATTENTIONS["causal"], arrays()))
    record = launch.attributes[generated.ATTRIBUTE].value
    assert module and json.loads(record)["version"] == 1 and generated.regenerate(record)
    for old in '"bfloat16"', '"forward"', '"GE"', '"atbd"', "128":
        assert old in record
        with pytest.raises(hlopass.Error, match="cannot have"):
            generated.regenerate(record.replace(old, '"import os"', 1))
