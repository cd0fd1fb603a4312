"""Steps that Flax NNX and Equinox have jitted."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import hlopass
from support import assert_close, normal, seven_to_nine
from support.frameworks import load_nnx

X = normal(8, 3)


def net():
    nnx = load_nnx()

    class Net(nnx.Module):
        def __init__(self):
            rngs = nnx.Rngs(0)
            self.linear, self.norm = nnx.Linear(3, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
            self.dropout = nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x):
            return self.dropout(self.norm(self.linear(x)))

        @nnx.jit
        def scaled(self, x):
            return self(x) * 7

    return Net()


def nnx_case():
    nnx = load_nnx()

    @nnx.jit(donate_argnums=0, static_argnames="power")
    def step(model, optimizer, x, power=2):
        loss, gradient = nnx.value_and_grad(lambda model: (model(x) ** power).mean())(model)
        optimizer.update(model, gradient)
        return loss * 7

    model = net()
    return step, (model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param), X)


def equinox_case():
    @eqx.filter_jit(donate="warn")
    def step(model, x, name):
        loss, gradient = eqx.filter_value_and_grad(lambda m: jax.vmap(m)(x).mean())(model)
        return loss * 7, eqx.apply_updates(model, gradient), name

    return step, (eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(0)), jnp.asarray(X), "static")


def state(args):
    leaves = (x for x in jax.tree.leaves(args) if eqx.is_array(x))
    return [np.array(jax.random.key_data(x) if x.dtype.name[:3] == "key" else x) for x in leaves]


CASES = pytest.mark.parametrize("case", [nnx_case, equinox_case])
pytestmark = pytest.mark.filterwarnings("ignore:Some donated buffers")


@CASES
@pytest.mark.parametrize("is_ours", [False, True])
def test_each_tool_takes_the_step_and_leaves_the_model_alone(case, is_ours):
    step, args = case()
    before, options = state(args), {"pipeline": seven_to_nine}
    if is_ours:
        step, options = hlopass.jit(step, **options), {}
    (fired,) = hlopass.explain(step, *args, **options).fired
    assert fired.source.file == __file__
    report = hlopass.verify(step, *args, **options)
    assert report.status == "failed" and report.results[0].inputs == "your inputs"
    assert __file__ in {line.file for line in hlopass.profile(step, *args, **options).lines}
    np.testing.assert_equal(state(args), before)


@CASES
def test_verify_passes_them(case):
    step, args = case()
    assert hlopass.verify(step, *args, pipeline="default{force=true}", quick=True).ok


@CASES
def test_audit_takes_them(case):
    step, args = case()
    before = state(args)
    assert "no work is marked" in str(hlopass.audit(step, *args, target="sm_90"))
    np.testing.assert_equal(state(args), before)


def test_one_line_puts_an_nnx_step_under_hlopass_and_it_still_trains():
    (step, args), (_, twins) = nnx_case(), nnx_case()
    ours = hlopass.jit(step, pipeline=seven_to_nine)
    for _ in range(2):
        assert_close(ours(*args, power=4) / 9, step(*twins, power=4) / 7)
    np.testing.assert_allclose(state(args[0])[-1], state(twins[0])[-1], rtol=1e-4)
    assert args[1].step[...] == 2


def test_one_line_puts_an_equinox_step_under_hlopass():
    (step, args), (_, twins) = equinox_case(), equinox_case()
    ours, theirs = hlopass.jit(step, pipeline=seven_to_nine)(*args), step(*twins)
    assert_close(ours[0] / 9, theirs[0] / 7)
    assert isinstance(ours[1], eqx.nn.MLP) and ours[2] == "static"


def test_jitted_methods():
    class Scale(eqx.Module):
        by: jax.Array

        @eqx.filter_jit
        def scaled(self, x):
            return self.by * x * 7

    for make in lambda: Scale(jnp.ones(3)), net:
        assert len(hlopass.explain(make().scaled, X, pipeline=seven_to_nine).fired) == 1
        ours = hlopass.jit(make().scaled, pipeline=seven_to_nine)
        assert_close(ours(X) / 9, make().scaled(X) / 7)


def test_no_way_of_wrapping_an_nnx_step_loses_its_updates():
    step, args = nnx_case()
    hlopass.jit(functools.partial(step, power=4))(*args)
    assert args[1].step[...] == 1
    with pytest.raises(hlopass.Error, match=r"give static_argnames to nnx\.jit"):
        hlopass.jit(step, static_argnames="power")
    with pytest.raises(hlopass.Error, match="the step itself"):
        hlopass.jit(load_nnx().cached_partial(step, *args[:2]))
