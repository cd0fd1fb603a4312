"""Rules that are wrong on purpose, and one that is right. `hlopass-opt --load` can read this."""

import jax.numpy as jnp
from jax import lax

from hlopass import Pass, rule


@rule("stablehlo.compare", numerics="exact")
def loosen_comparison(op, rw):
    if op.attr("comparison_direction") != "GT":
        rw.decline("it is not >")
    return rw.emit(lax.ge, *op.operands)


@rule("stablehlo.select", numerics="exact")
def drop_guard(op, rw):
    return op.operands[2]


@rule("stablehlo.exponential")
def sloppy_exp(op, rw):
    return rw.emit(lambda x: (jnp.expm1(x) + 1) * 1.001, *op.operands)


@rule("stablehlo.tanh")
def crash(op, rw):
    return op.operands[1]


@rule("stablehlo.sqrt")
def invalid(op, rw):
    return rw.create("stablehlo.add", op.operands, op.results).result


@rule("stablehlo.add", numerics="exact")  # it needs `rounding`
def reassociate(op, rw):
    left, c = op.operands
    a, b = rw.expect(left, "stablehlo.add").operands
    return rw.emit(lambda a, b, c: a - (-b - c), a, b, c)


class Mixed(Pass):
    rules = (reassociate, sloppy_exp)


def swap_operands(module):
    for op in module.body.operations[0].regions[0].blocks[0]:
        if op.name == "stablehlo.subtract":
            op.operands[0], op.operands[1] = op.operands[1], op.operands[0]
