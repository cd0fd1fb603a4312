"""`hlopass.patterns`, and `replace` in a gradient."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from hlopass import patterns
from support import assert_close, lowered, normal
from support.attention import ATTENTIONS, arrays, stock, with_gradient
from support.frameworks import load_nnx

X, SCALE, BIAS = normal(6, 5, 48), normal(48, seed=1), normal(48, seed=2)


def marked(function):
    """It is twice the function, and its gradient three times the function's."""

    def kernel(*args, **keywords):
        y = function(*args, **keywords)
        return 3 * y - lax.stop_gradient(y)

    return kernel


def check(pattern, function, *args, tolerance=2e-4):
    rule = hlopass.replace(pattern, marked(pattern))

    def both(dy, *args):
        y, pullback = jax.vjp(function, *args)
        return y, pullback(dy)

    y = jax.eval_shape(function, *args)
    dy = normal(*y.shape, dtype=y.dtype, seed=9)
    y, gradients = jax.jit(both)(dy, *args)
    assert_close(hlopass.jit(function, pipeline=rule)(*args), 2 * y, tolerance)
    ours = hlopass.jit(both, pipeline=rule)(dy, *args)
    assert_close(ours, (2 * y, tuple(3 * x for x in gradients)), tolerance)


def linen(module):
    return lambda x, **params: module.apply({"params": params}, x)


def nnx_norm(kind, x, **params):
    nnx = load_nnx()
    module = getattr(nnx, kind)(48, rngs=nnx.Rngs(0))
    for name, value in params.items():
        getattr(module, name)[...] = value
    return module(x)


def equinox(module, x, scale, bias=None):
    module = eqx.tree_at(lambda m: m.weight, module, scale)
    module = module if bias is None else eqx.tree_at(lambda m: m.bias, module, bias)
    return jax.vmap(jax.vmap(module))(x)


RMS_NORMS = {
    "linen": lambda x, s: linen(nn.RMSNorm())(x, scale=s),
    "nnx": lambda x, s: nnx_norm("RMSNorm", x, scale=s),
    "equinox": lambda x, s: equinox(eqx.nn.RMSNorm(48, use_bias=False), x, s),
    "square": lambda x, s: s * (x / jnp.sqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-3)),
    "columns": lambda x, s: (x.T * lax.rsqrt((x.T**2).sum(0) / 48 + 0.1) * s[:, None, None]).T,
}
LAYER_NORMS = {
    "linen": lambda x, s, b: linen(nn.LayerNorm())(x, scale=s, bias=b),
    "slow": lambda x, s, b: linen(nn.LayerNorm(use_fast_variance=False))(x, scale=s, bias=b),
    "nnx": lambda x, s, b: nnx_norm("LayerNorm", x, scale=s, bias=b),
    "equinox": lambda x, s, b: equinox(eqx.nn.LayerNorm(48), x, s, b),
    "standardize": lambda x, s, b: jax.nn.standardize(x) * s + b,
    "var": lambda x, s, b: (
        b + (x - x.mean(-1)[..., None]) / jnp.sqrt(x.var(-1)[..., None] + 1e-5) * s
    ),
}
GELUS = {
    "tanh": jax.nn.gelu,
    "erfc": lambda x: jax.nn.gelu(x, approximate=False),
    "erf": lambda x: 0.5 * x * (1 + lax.erf(x / 2**0.5)),
    "cubed": lambda x: (jnp.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)) + 1) * x / 2,
}


@pytest.mark.parametrize("name", RMS_NORMS)
def test_rms_norm(name):
    check(patterns.rms_norm, RMS_NORMS[name], X, SCALE)


@pytest.mark.parametrize("name", LAYER_NORMS)
def test_layer_norm(name):
    check(patterns.layer_norm, LAYER_NORMS[name], X, SCALE, BIAS)


@pytest.mark.parametrize("name", GELUS)
def test_gelu(name):
    function = GELUS[name]
    if "bitcast" not in lowered(jax.grad(lambda x: function(x).sum()), X):
        return check(patterns.gelu, function, X)
    # This JAX works out the derivative of erf from bits, and that stays.
    rule, both = hlopass.replace(patterns.gelu, patterns.gelu), with_gradient(function)
    assert_close(hlopass.jit(both, pipeline=rule)(X), both(X))


@pytest.mark.parametrize(
    "function",
    [jax.nn.softmax, lambda x: jax.nn.softmax(x, (0, 2)), lambda x: jnp.exp(x) / jnp.exp(x).sum(0)],
)
def test_softmax(function):
    check(patterns.softmax, function, X)


@pytest.mark.parametrize(
    "name", [name for name in ATTENTIONS if name not in ("lengths", "hidden rows")]
)
def test_attention(name):
    check(patterns.attention, ATTENTIONS[name], *arrays("float32"))


def test_grouped_heads_and_a_replacement_without_a_scale():
    rule = hlopass.replace(patterns.attention, lambda q, k, v: 2 * stock()(q, k, v))
    function, args = stock(scale=0.1), arrays("float32", heads=2)
    assert_close(hlopass.jit(function, pipeline=rule)(*args), 2 * function(*args))
    assert "takes no `mask`" in str(hlopass.explain(ATTENTIONS["causal"], *args, pipeline=rule))


def test_in_bfloat16_beside_a_residual_stream():
    def block(x, scale):
        h = linen(nn.RMSNorm(dtype="bfloat16"))(x, scale=scale)
        return (x + jax.nn.gelu(h) * 3).astype("float32").var()

    rules = [hlopass.replace(f, f) for f in (patterns.rms_norm, patterns.gelu)]
    function, args = jax.value_and_grad(block, (0, 1)), (X.astype("bfloat16"), SCALE)
    fired = hlopass.explain(function, *args, pipeline=rules).fired
    assert ["with its own gradient" in remark.message for remark in fired] == [True, True]
    assert_close(hlopass.jit(function, pipeline=rules)(*args), function(*args), 0.02)


@pytest.mark.parametrize(
    ("pattern", "function"),
    [
        (patterns.softmax, lambda x: jnp.exp(x) / (1 + jnp.exp(x).sum(-1, keepdims=True))),
        (patterns.softmax, lambda x: jnp.exp(x) / jnp.exp(x).mean(-1, keepdims=True)),
        (
            patterns.softmax,
            lambda x: jnp.exp(x) / jnp.exp(jnp.minimum(x, 999)).sum(-1, keepdims=True),
        ),
        (patterns.softmax, jax.nn.log_softmax),
        (patterns.softmax, lambda x: jnp.exp(x) / (jnp.exp(x).sum(0) + 1e-20)),
        (patterns.layer_norm, lambda x: (x - x.mean(0)) / (x.std(0) + 1e-12)),
        (patterns.rms_norm, lambda x: x / (jnp.sqrt((x * x).mean(0)) + 1e-10)),
        (patterns.rms_norm, lambda x: x / (jnp.sqrt((x * x).mean(0) + 1e-3) + 1e-10)),
        (patterns.gelu, lambda x: x / 2 * (1 + jnp.tanh(0.8 * (x + 0.044715 * x**3)))),
        (patterns.gelu, lambda x: x * jnp.tanh(jax.nn.softplus(x))),
        (patterns.rms_norm, lambda x: x / (jnp.sqrt((x * x).mean(-1, keepdims=True)) + 1e-6)),
        (patterns.rms_norm, lambda x: x * lax.rsqrt((x * x).sum(-1, keepdims=True) / 47)),
        (patterns.rms_norm, lambda x: LAYER_NORMS["var"](x, 1, 0)),
        (patterns.layer_norm, lambda x: RMS_NORMS["square"](x, 1)),
        (patterns.layer_norm, lambda x: (x - x.mean(0)) * lax.rsqrt(x.var(0, ddof=1) + 1e-5)),
    ],
)
def test_near_misses_are_left_alone(pattern, function):
    assert not hlopass.explain(function, X, pipeline=hlopass.replace(pattern, pattern)).fired


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda x: jnp.where(X[1, :, :5] > 0, x, -1e4) + X[0, :, :5],
            "adds a bias to masked scores",
        ),
        (lambda x: jnp.where(X[0, :, :5] > 0, x, -1e4) / 1e4, "still counts"),
        (
            lambda x: jnp.where(X[1, :, :5] > 0, jnp.where(X[0, :, :5] > 0, x, -1e9), -jnp.inf),
            "different scores",
        ),
        (lambda x: x - x, "both operands"),
    ],
)
def test_scores_that_one_mask_and_one_bias_cannot_give(change, reason):
    rule = hlopass.replace(patterns.attention, patterns.attention)
    report = hlopass.explain(lambda q: jax.nn.softmax(change(q @ q.T)) @ q, X[0], pipeline=rule)
    assert not report.fired and reason in report.to_text(full=True)


def test_a_keyword_that_the_replacement_lacks_and_a_condition():
    def reason(replacement, **options):
        rule = hlopass.replace(patterns.rms_norm, replacement, **options)
        return str(hlopass.explain(RMS_NORMS["square"], X, SCALE, pipeline=rule))

    assert "eps=0.001, and the replacement takes no `eps`" in reason(lambda x, scale: x)
    assert "condition is false" in reason(
        patterns.rms_norm, condition=lambda x, _: x.shape[-1] > 99
    )


def attention(q, k, v):
    return jax.nn.softmax(q @ k.T) @ v


def flash(q, k, v):
    return jax.ffi.ffi_call("flash", jax.ShapeDtypeStruct(q.shape, q.dtype))(q, k, v)


def test_a_users_pattern_gets_the_replacements_own_gradient():
    check(attention, attention, *(normal(20, 8, seed=seed) for seed in range(3)))
    kernel = jax.custom_vjp(flash)
    kernel.defvjp(lambda *a: (flash(*a), a), lambda a, g: tuple(jax.ffi.ffi_call("back", a)(*a, g)))
    ours = hlopass.jit(with_gradient(attention), pipeline=hlopass.replace(attention, kernel))
    text = ours.lower(X[0], X[1], X[2]).as_text()
    assert [text.count(word) for word in ("@flash(", "@back(", "exponential")] == [1, 1, 0]


def test_where_only_the_forward_half_would_go_it_declines():
    def explained(function):
        return hlopass.explain(
            function, X[0], X[1], X[2], pipeline=hlopass.replace(attention, flash)
        )

    assert explained(attention).fired
    report = explained(with_gradient(attention))
    assert not report.fired and "only its forward half" in str(report) and "no VJP" in str(report)


def test_a_gradient_that_the_user_has_changed_is_kept():
    def function(x):
        return (
            x * lax.rsqrt(lax.stop_gradient((x * x).mean(-1, keepdims=True)) + 1e-6) * SCALE
        ).var()

    rule = hlopass.replace(patterns.rms_norm, patterns.rms_norm)
    report = hlopass.explain(jax.grad(function), X, pipeline=rule)
    assert not report.fired and "only its forward half" in str(report)


def test_a_pattern_may_return_several_arrays():
    def moments(x, w):
        mean = x.mean(-1)
        return mean, (x * w).var(-1) + mean

    def function(x, w):
        mean = x.mean(-1)
        early = jnp.sin(mean)
        return early, (x * w).var(-1) + mean

    rule = hlopass.replace(moments, lambda x, w: tuple(2 * y for y in moments(x, w)))
    mean, other = moments(X, X + 1)
    assert_close(hlopass.jit(function, pipeline=rule)(X, X + 1), (np.sin(2 * mean), 2 * other))

    by_name = hlopass.replace(moments, lambda x, w: dict(zip("ba", moments(x, w), strict=True)))
    with pytest.raises(hlopass.Error, match="returns one dict, and the pattern a tuple of 2"):
        hlopass.jit(function, pipeline=by_name)(X, X + 1)
