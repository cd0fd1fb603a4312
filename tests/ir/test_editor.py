"""Whatever a pass does with a Rewriter ends in valid IR or an error, never in freed memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from support import assert_close, lowered

X = np.arange(1, 5, dtype=np.float32)


def chain(x):
    return jnp.exp(jnp.cos(jnp.sin(x)))


def looping(x):
    return jnp.sin(lax.while_loop(lambda x: x[0] < 9, lambda x: jnp.exp(x), x))


def as_pass(run):
    return type("UnderTest", (hlopass.Pass,), {"run": lambda self, rw: run(rw)})


def edit(function, run):
    return hlopass.rewrite(lowered(function, X), as_pass(run))


def only(rw, name):
    (op,) = rw.ops(f"stablehlo.{name}")
    return op


def test_an_op_keeps_its_handle_when_it_is_edited():
    def run(rw):
        cosine, sine = only(rw, "cosine"), only(rw, "sine")
        rw.set_frontend_attributes(cosine, note="edited")
        assert only(rw, "cosine") is cosine
        rw.replace(sine, sine.operands[0])
        assert only(rw, "cosine") is cosine
        rw.replace(cosine, cosine.operands[0])
        assert not cosine.is_alive

    assert "sine" not in edit(chain, run)


def test_attributes_can_be_set_and_removed():
    def run(rw):
        sine = only(rw, "sine")
        rw.set_attribute(sine, "sizes", (1, 2))
        assert sine.attr("sizes") == (1, 2)
        rw.set_attribute(sine, "sizes", None)
        assert sine.attr("sizes") is None

    assert "sizes" not in edit(chain, run)


@pytest.mark.parametrize("use", [lambda op, _: op.operands, lambda _, value: value.users])
@pytest.mark.parametrize("name", ["while", "exponential"])
def test_handles_die_with_their_op_and_with_the_op_around_it(name, use):
    def run(rw):
        op, loop = only(rw, name), only(rw, "while")
        value = op.result
        rw.replace(loop, loop.operands)
        use(op, value)

    with pytest.raises(hlopass.Error, match="was used after"):
        edit(looping, run)


def test_handles_and_the_rewriter_die_with_the_pass():
    kept = []
    with pytest.warns(hlopass.PassWarning):
        edit(chain, lambda rw: kept.extend([rw, only(rw, "sine")]))
    for use in (kept[0].ops, lambda: kept[1].results):
        with pytest.raises(hlopass.Error, match="was used after"):
            use()


@pytest.mark.parametrize(
    ("function", "run", "message"),
    [
        (looping, lambda rw: rw.replace(only(rw, "sine"), only(rw, "exponential").result), "see"),
        (chain, lambda rw: rw.replace(only(rw, "sine"), only(rw, "exponential").result), "invalid"),
        (chain, lambda rw: rw.replace(rw.ops("func.return")[0], []), "cannot be replaced"),
        (chain, lambda rw: rw.emit(jnp.abs, only(rw, "sine").result), "only in a rule"),
        (chain, lambda rw: rw.inline(only(rw, "sine")), "expected a func.call"),
        (chain, lambda rw: rw.outline([rw.ops("func.return")]), "not return"),
        (chain, lambda rw: rw.outline([[only(rw, "sine"), only(rw, "exponential")]]), "own result"),
        (looping, lambda rw: rw.outline([[only(rw, "sine"), only(rw, "exponential")]]), "block"),
    ],
)
def test_misuse_is_an_error(function, run, message):
    with pytest.raises(hlopass.Error, match=message):
        edit(function, run)


def test_an_effect_outlives_its_last_use():
    def noisy(x):
        return jnp.sin(jax.experimental.io_callback(np.copy, x, x))

    def run(rw):
        rw.replace(only(rw, "sine"), rw.ops("func.func")[0].arguments[0])

    assert "custom_call" in edit(noisy, run)


def test_outlining_and_inlining_keep_the_results():
    def program(x):
        a = jnp.sin(x)
        b = jnp.exp(x)  # between the two that are outlined
        return lax.fori_loop(0, 2, lambda _, y: y * a, jnp.cos(a) * b), a

    def run(rw):
        calls = rw.outline([[only(rw, "sine"), only(rw, "cosine")], [only(rw, "while")]], "part")
        assert [len(call.results) for call in calls] == [2, 1]

    outlined = hlopass.jit(program, pipeline=as_pass(run))
    assert outlined.lower(X).as_text().count("call @part_") == 2
    assert_close(outlined(X), program(X))
    assert_close(hlopass.jit(program, pipeline=[as_pass(run), "inline"])(X), program(X))


def test_a_replacement_may_close_over_an_array():
    table = np.arange(4096, dtype=np.float32)

    @hlopass.rule("stablehlo.sine")
    def look_up(op, rw):
        return rw.emit(lambda x: jnp.asarray(table)[x.astype(int)], *op.operands)

    assert_close(hlopass.jit(jnp.sin, pipeline=look_up)(X), X)


def test_a_replacement_may_hold_calls_loops_and_composites():
    def replacement(x):
        return lax.fori_loop(0, 2, lambda _, y: jnp.where(y > 2, lax.erf(y), jnp.cumsum(y)), x)

    @hlopass.rule("stablehlo.sine")
    def swap(op, rw):
        return rw.emit(replacement, *op.operands)

    exported = hlopass.export(lambda x: jnp.sin(jnp.sin(x)), pipeline=swap)(X)
    assert_close(exported.call(X), replacement(replacement(X)))
