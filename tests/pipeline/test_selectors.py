import dataclasses

import jax
import jax.numpy as jnp
import pytest

import hlopass
from support import spec


@hlopass.rule("stablehlo.dot_general")
def to_zeros(op, rw):
    rw.note(str(op.result.shape[-1]))
    return rw.emit(jnp.zeros, shape=op.result.shape, dtype=op.result.dtype)


@dataclasses.dataclass(frozen=True)
class Zeros(hlopass.SelectivePass):
    rules = (to_zeros,)


@jax.jit
def shared(x):
    for _ in range(40):  # too large to be inlined as a rule
        x = jnp.sin(jnp.cos(x))
    return x @ x.T


def model(x, w):
    """Its products are told apart by their widths."""
    with jax.named_scope("encoder"):
        with jax.named_scope("mlp_1"):
            a = x @ w[:, :1]
        b = x.astype("bfloat16") @ w[:, :2].astype("bfloat16")
        d = shared(x)
    return a, b, jnp.stack([x, x]) @ w[:, :3], d, shared(-x)


def selected(where, function=model):
    report = hlopass.explain(function, spec(4, 8), spec(8, 8), pipeline=Zeros(where=where))
    return "".join(sorted(remark.message for remark in report.fired))


@pytest.mark.parametrize(
    ("where", "widths"),
    [
        ("scope == encoder", "124"),
        ("scope = 'encoder/mlp_*'", "1"),
        ("scope == code", ""),
        ("scope != encoder", "34"),
        ("dtype == bf16", "2"),
        ("dtype in (float16, bfloat16) or shape == (*, 1)", "12"),
        ("shape == 2x4x3", "3"),
        ("shape[-1] >= 2 && shape[-1] < 4 and not (ndim == 3)", "2"),
        ("shape[2] > 0", "3"),
        ("flops > 2.56e2 || size <= 4", "13"),
        ("op == dot_general and !op == add and flops == 128", "2"),
    ],
)
def test_what_is_selected(where, widths):
    assert selected(where) == widths


def test_a_scope_reaches_the_backward_pass():
    step = jax.value_and_grad(lambda x, w: sum(y.sum() for y in model(x, w)[::2]))
    assert selected("scope == encoder/mlp_1", step) == "18"


def test_explain_says_what_was_not_selected():
    report = hlopass.explain(jnp.sum, spec(9, 3), pipeline='restructure-reductions{where="size>1"}')
    assert 'where="size>1" does not select it' in str(report)


@pytest.mark.parametrize(
    ("where", "problem"),
    [
        ("flop > 1", "did you mean 'flops'"),
        ("flops > big", r"expected a number, not 'big'\n.*flops > big\n\s+\^"),
        ("flops >", "unexpected end"),
        ("dtype == bf15", "did you mean 'bf16'"),
        ("scope < a", "takes ==, != or in"),
        ("dtype == (f16, f32)", "takes one value"),
        ("size[0] > 1", "only 'shape' takes an index"),
        ("not " * 99 + "size > 1", "nests deeper"),
    ],
)
def test_mistakes_are_pointed_at(where, problem):
    with pytest.raises(hlopass.Error, match=problem):
        hlopass.jit(jnp.sum, pipeline=f'outline-gemms{{where="{where}"}}')
