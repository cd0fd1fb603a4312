"""`batch-loops`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

import hlopass
from support import assert_close, normal, spec, whole

KEY, FORCED = np.array([3, 5], "uint32"), "batch-loops{force=true}"


def both(function, *args, pipeline=FORCED, **options):
    ours = hlopass.jit(function, pipeline=pipeline, **options)
    assert any("at once" in remark.message for remark in hlopass.explain(ours, *args).fired)
    return ours(*args), jax.jit(function)(*args)


def reasons(function, *args, **options):
    report = hlopass.explain(function, *args, pipeline="batch-loops", **options)
    assert not report.fired
    return report.to_text(full=True)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("pipeline", ["batch-loops", "default"])
def test_a_key_that_is_split_at_each_step(reverse, pipeline):
    def walk(key, xs):
        def step(state, x):
            key, total = state
            key, draw = random.split(key)
            return (key, total * 3 % 1009 + random.randint(draw, (3,), 0, x + 9)), (total, key)

        return lax.scan(step, (key, jnp.zeros(3, int)), xs, reverse=reverse)

    assert_close(*both(walk, KEY, whole(2000, dtype="int32"), pipeline=pipeline, numerics="exact"))


def test_a_key_that_is_folded_with_a_counter_from_anywhere():
    def walk(key):
        def step(t, x):
            return 0.9 * x + random.normal(random.fold_in(key, t), (2,))

        return lax.fori_loop(-5, 200, step, jnp.zeros(2))

    assert_close(*both(walk, KEY, pipeline="default"))


@pytest.mark.parametrize(
    "body",
    [
        lambda x, w: jnp.tanh(w @ x.sum(1)),
        lambda x, w: jnp.exp(jnp.pad(x, 1)[::-1, ::2].T).max(0),
        lambda x, w: jnp.sin(jnp.concatenate([jnp.sort(x, 0), w[:2, :3]])).argmax(),
        lambda x, w: jnp.cos(w)[x.argmin() % 4] + x.ravel()[jnp.argsort(w[0])].sum(),
        lambda x, w: lax.dynamic_update_slice(w, jnp.sin(x[:2]), (x.argmax(), 1)),
        lambda x, w: lax.fori_loop(0, 3, lambda k, y: jnp.where(k > 0, jnp.sin(y), y * w[0, k]), x),
    ],
)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_map_is_no_loop_any_more(body, reverse):
    def function(xs, w):
        return lax.scan(lambda _, x: (None, body(x, w)), None, xs, reverse=reverse)[1]

    args = normal(41, 5, 3), normal(4, 5, seed=1)
    assert_close(*both(function, *args))
    text = hlopass.jit(function, pipeline=FORCED).lower(*args).compile().as_text()
    assert '"known_trip_count":{"n":"41"}' not in text


def test_a_recurrence_and_its_gradient_keep_only_what_they_must():
    def loss(w, xs):
        def step(h, x):
            return (0.5 * jnp.tanh(h) + jax.nn.softmax(w @ x),) * 2

        return (lax.scan(step, jnp.ones(4), xs)[1] ** 2).mean()

    assert_close(*both(jax.value_and_grad(loss), normal(4, 9), normal(50, 9)))


def test_effects_stay_in_their_order():
    seen = []

    def step(total, x):
        jax.debug.callback(seen.append, jnp.exp(x), ordered=True)
        return total + jnp.exp(x), None

    total = hlopass.jit(lambda xs: lax.scan(step, 0.0, xs)[0], pipeline=FORCED)(xs := normal(9))
    jax.effects_barrier()
    assert_close([np.float32(seen), total], [np.exp(xs), np.exp(xs).sum()])


def test_a_value_that_is_computed_outside_too_stays():
    def function(xs):
        def value(x):
            return jnp.tanh(x * 1.7 + 0.3).sum()

        greatest = lax.map(value, xs).max()
        return lax.scan(lambda n, x: (n + (value(x) == greatest), None), 0, xs)[0]

    assert "would round apart" in reasons(function, spec(999, 9))


@pytest.mark.parametrize(
    ("step", "shape", "options", "reason"),
    [
        (lambda s, x: jnp.tanh(s + x), (999, 9), {}, "too little"),
        (lambda s, x: s + jnp.tanh(x), (9, 9), {}, "32 steps"),
        (lambda s, x: s + jnp.tanh(x), (99, 999), {}, "fill the lanes"),
        (lambda s, x: s + jnp.tanh(x), (1 << 20, 9), {}, "an array of"),
        (lambda s, x: s + jnp.tanh(x), (999, 9), {"numerics": "exact"}, "too little"),
    ],
)
def test_what_stays_in_its_loop(step, shape, options, reason):
    def function(xs):
        return lax.scan(lambda s, x: (step(s, x), None), xs[0], xs)

    assert reason in reasons(function, spec(*shape), **options)
