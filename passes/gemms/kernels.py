"""From a description to a kernel, and to the plain JAX that the kernel stands for."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import lax

from hlopass.gpu import cutile

from . import operations, source
from .description import CONSTANT, INPUT, PRODUCT, Gemm, Step

PASS_NAME = "outline-gemms"


def generate(gemm: Gemm) -> cutile.Generated:
    definition = functools.partial(_definition, gemm)
    text = source.source(gemm)
    return cutile.Generated(PASS_NAME, gemm.to_json(), text, gemm.tiling.hints, definition)


def _definition(gemm: Gemm, *inputs: Any) -> list[Any]:
    axes = gemm.outputs[0].axes
    lengths = {
        axis: length
        for array, x in zip(gemm.inputs, inputs, strict=True)
        for axis, length in zip(array.axes, x.shape, strict=False)
    }
    shape = tuple(lengths[axis] for axis in axes)
    values: list[Any] = []

    def product(step: Step) -> Any:
        left, right = (gemm.inputs[i].axes for i in step.arguments)
        dtype = "int32" if gemm.multiplied == "bytes" else "float32"
        rounded = gemm.multiplied if gemm.multiplied in operations.FLOATS else dtype
        operands = (inputs[i].astype(rounded).astype(dtype) for i in step.arguments)
        return jnp.einsum(f"{left},{right}->{axes}", *operands, precision="highest")

    for step in gemm.steps:
        if step.op == PRODUCT:
            value = product(step)
        elif step.op == INPUT:
            own, x = gemm.inputs[step.arguments[0]].axes, inputs[step.arguments[0]]
            value = lax.broadcast_in_dim(x if own else x[0], shape, [*map(axes.index, own)])
        elif step.op == CONSTANT:
            value = jnp.full(shape, step.arguments[0], step.dtype)
        else:
            value = operations.TABLE[step.op].definition(*(values[i] for i in step.reads))
        values.append(value.astype(step.dtype))
    pairs = zip(gemm.outputs, gemm.stored, strict=True)
    return [values[index].transpose(*map(axes.index, array.axes)) for array, index in pairs]
