import jax
import jax.numpy as jnp
import pytest
from jax import lax

import hlopass
from support import assert_close, normal

RECURSIVE = """
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = call @ping(%x) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
func.func private @ping(%x: tensor<f32>) -> tensor<f32> {
  %0 = call @pong(%x) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
func.func private @pong(%x: tensor<f32>) -> tensor<f32> {
  %0 = call @ping(%x) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
"""


def test_nested_and_shared_calls_and_those_in_loops():
    inner = jax.jit(lambda x: (jnp.where(x > 0, jnp.cumsum(x), x), x))

    def program(x):
        return lax.fori_loop(0, 2, lambda _, x: sum(inner(x)), inner(x)[0])

    flat, x = hlopass.jit(program, pipeline="inline"), normal(5)
    assert flat.lower(x).as_text().count("func.func") == 2  # the program, and JAX's call of it
    assert_close(flat(x), program(x))


def test_recursion_ends():
    assert "call @" in hlopass.rewrite(RECURSIVE, "inline")


def test_a_guarded_call_stays():
    guarded = RECURSIVE.replace("-> tensor<f32> {", "-> tensor<f32> attributes {no_inline} {")
    with pytest.warns(hlopass.PassWarning, match="marked as not to be inlined"):
        hlopass.rewrite(guarded, "inline")
