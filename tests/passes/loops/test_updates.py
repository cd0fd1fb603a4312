import jax
import jax.numpy as jnp
import pytest
from jax import lax

from support import spec, whole
from support.rules import assert_same_bits, fired, reasons, run_both

RULE = "select-before-update"
UPDATES = {
    "set": lambda x, i: x.at[i].set(i * 0.5),
    "add twice": lambda x, i: x.at[jnp.array([i, i, 2 * i])].add(1.0),
    "window": lambda x, i: lax.dynamic_update_slice(x, x[:3] + 1, (i, 1)),
    "two updates": lambda x, i: x.at[i, 0].set(7.0).at[i + 1].add(x[0]),
}


def guarded(update, is_negated=False):
    def run(x, start):
        def step(t, x):
            ways = (lambda: update(x, start + t), lambda: x)[:: -1 if is_negated else 1]
            return lax.cond((start + t) % 3 > 0, *ways)

        return lax.fori_loop(0, 30, step, x)

    return run


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize("is_negated", [False, True])
def test_a_cond_under_vmap(name, is_negated):
    function = jax.vmap(guarded(UPDATES[name], is_negated))
    args = -whole(4, 20, 5), whole(4, dtype="int32", below=25)
    assert_same_bits(*run_both(RULE, function, *args))


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize("mask", [lambda x, t: t % 2 > 0, lambda x, t: x[::-1] > t % 2])
def test_any_mask(name, mask):
    def function(x):
        return lax.fori_loop(0, 25, lambda t, x: jnp.where(mask(x, t), UPDATES[name](x, t), x), x)

    assert_same_bits(*run_both(RULE, function, whole(20, 5)))


def test_the_default_fires_only_in_a_loop_on_a_large_array():
    function = jax.vmap(guarded(UPDATES["set"]))
    assert RULE in fired(function, spec(4, 999), spec(4, dtype="int32"))
    assert RULE not in fired(function, spec(4, 9), spec(4, dtype="int32"))
    assert "outside a loop" in reasons(
        RULE, lambda x: jnp.where(x[0] > 0, x.at[3].set(1), x), spec(999)
    )


def test_another_kind_of_scatter_stays():
    function = jax.vmap(guarded(lambda x, i: x.at[i].multiply(2)))
    assert "neither sets nor adds" in reasons(RULE, function, spec(4, 999), spec(4, dtype="int32"))
