"""A pass of one rule. Run this file, or give it to `hlopass-opt --load`."""

import jax.numpy as jnp
from jax import lax

import hlopass
from hlopass import Op, Pass, Rewriter, Value, rule


@rule("stablehlo.divide", numerics="rounding")
def divide_by_sqrt(op: Op, rw: Rewriter) -> Value:
    """a / sqrt(b) -> a * rsqrt(b)"""
    a, root = op.operands
    (b,) = rw.expect(root, "stablehlo.sqrt").operands
    return rw.emit(lambda a, b: a * lax.rsqrt(b), a, b)


class UseRsqrt(Pass):
    """Multiply by reciprocal square roots"""

    rules = (divide_by_sqrt,)


if __name__ == "__main__":

    @hlopass.jit(pipeline=[UseRsqrt])
    def squash(x):
        return x / jnp.sqrt(1 + x * x)

    print(squash(jnp.arange(3.0)))
    print(hlopass.explain(squash, jnp.arange(3.0)))
