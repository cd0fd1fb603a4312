"""Another library, or a later JAX, can take the place of our hooks."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest
from jax._src import compiler, pjit
from jax._src.interpreters import mlir

import hlopass
from support import seven_to_nine, spec


def times_seven():
    return hlopass.jit(lambda x: x * 7, pipeline=seven_to_nine)


@pytest.fixture
def take_over(monkeypatch):
    times_seven()
    ours = mlir._lowerings[pjit.jit_p]

    def register(rule, platform="cpu"):
        table = mlir._platform_specific_lowerings[platform] if platform else mlir._lowerings
        monkeypatch.setitem(table, pjit.jit_p, dataclasses.replace(ours, rule=rule))

    register.ours = ours.rule
    return register


@pytest.mark.parametrize("platform", ["cpu", None])
@pytest.mark.parametrize(
    "use",
    [
        lambda f: f(1.0),
        lambda f: jax.grad(f)(1.0),
        lambda f: jax.jit(lambda x: jax.lax.map(f, x))(jnp.ones(2)),
        lambda f: hlopass.explain(f, 1.0),
        lambda f: hlopass.verify(f, 1.0),
    ],
    ids=["call", "grad", "nested", "explain", "verify"],
)
def test_a_lost_hook_on_lowering_is_an_error(take_over, platform, use):
    take_over(pjit._pjit_lowering, platform)
    with pytest.raises(hlopass.Error, match="hook on the lowering of jit is lost"):
        use(times_seven())
    assert jax.jit(lambda x: jax.jit(jnp.negative)(x))(1) == -1


def test_it_may_be_lost_after_tracing_or_for_another_platform(take_over):
    traced = jax.jit(lambda x: times_seven()(x)).trace(spec())
    take_over(pjit._pjit_lowering, "cuda")
    assert traced.lower().compile()(1.0) == 9
    with pytest.raises(hlopass.Error, match="is lost"):
        traced.lower(lowering_platforms=("cuda",))


def test_a_library_may_wrap_our_hook(take_over):
    take_over(lambda *args, **params: take_over.ours(*args, **params))
    assert times_seven()(1.0) == 9


def test_a_lost_hook_on_compiling_is_an_error(monkeypatch):
    with pytest.raises(hlopass.Error, match="is lost"), hlopass.install(seven_to_nine):
        ours = compiler.compile_or_get_cached
        monkeypatch.setattr(compiler, "compile_or_get_cached", lambda *a, **k: ours(*a, **k))
        assert jax.jit(lambda x: x * 7)(1.0) == 9
        monkeypatch.setattr(compiler, "compile_or_get_cached", ours.__wrapped__)
        jax.jit(lambda x: x * 7)(1.0)
    with pytest.raises(hlopass.Error, match="hook on compiling is lost"):
        hlopass.install()
    assert jax.jit(lambda x: x * 7)(1.0) == 7
