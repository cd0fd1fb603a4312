"""A pass that loses precision on purpose: products of float32 matrices read bfloat16."""

import jax
import jax.numpy as jnp

import hlopass
from hlopass.ops import Dot


@hlopass.rule(Dot, numerics="lossy", tolerance=0.02, once=True)
def multiply_in_bf16(dot, rw):
    """a @ b -> bf16(a) @ bf16(b), summed in f32"""
    if any(operand.dtype != "float32" for operand in dot.operands):
        rw.decline("its operands are not float32")
    numbers = dot.dimension_numbers

    def product(a, b):
        a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
        return jax.lax.dot_general(a, b, numbers, preferred_element_type=dot.result.dtype)

    return rw.emit(product, *dot.operands)


def loss(weights, x):
    for w in weights:
        x = jnp.tanh(x @ w)
    return (x**2).mean()


if __name__ == "__main__":
    x, *weights = jax.random.normal(jax.random.key(0), (4, 64, 64)) / 8
    step = hlopass.jit(jax.grad(loss), pipeline=multiply_in_bf16, numerics="lossy")
    print(hlopass.explain(step, weights, x))
    print(hlopass.verify(step, weights, x))  # with the error that it measured
