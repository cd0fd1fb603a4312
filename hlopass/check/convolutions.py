"""Large float64 convolutions as loops of dots. XLA:CPU's own take minutes for one layer.

This shares no code with the passes that it helps to judge, nor the view that they read.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import ir

from ..analysis import costs
from ..ir import raw
from ..ir.handles import Handles
from ..transform import inlining, tracing

_MIN_FLOPS = 1 << 22


def expand(module: ir.Module) -> None:
    for behind in raw.walk(module.operation, {"stablehlo.convolution"}):
        op = Handles(module).op(behind)
        arrays = (*op.operands, op.result)
        if not all(x.is_static and x.type.endswith("xf64>") for x in arrays):
            continue
        if costs.flops(op) < _MIN_FLOPS or any(op.attr("window_reversal", ())):
            continue
        ones = (1,) * (op.result.ndim - 2)
        function = functools.partial(
            _by_dots,
            numbers=_orders(op.attr("dimension_numbers")),
            steps=[op.attr(name, ones) for name in ("window_strides", "rhs_dilation")],
            spreads=op.attr("lhs_dilation", ones),
            padding=op.attr("padding", np.zeros((len(ones), 2), int)).tolist(),
            groups=(op.attr("batch_group_count"), op.attr("feature_group_count")),
            shape=op.result.shape,
        )
        specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in op.operands]
        template, _ = tracing.trace(function, specs, ("cpu",), x64=True)
        main = raw.symbols(template)["main"]
        _, (result,) = inlining.paste(main, list(behind.operands), behind, relocate=None)
        behind.result.replace_all_uses_with(result)
        behind.erase()


def _orders(numbers: Any) -> list[tuple[int, ...]]:
    """Of the input, the kernel and the result, to have space last."""
    names = {
        "input": ("batch", "feature"),
        "kernel": ("output_feature", "input_feature"),
        "output": ("batch", "feature"),
    }
    return [
        (
            *(getattr(numbers, f"{array}_{axis}_dimension") for axis in axes),
            *getattr(numbers, f"{array}_spatial_dimensions"),
        )
        for array, axes in names.items()
    ]


def _by_dots(
    x: jax.Array,
    kernel: jax.Array,
    numbers: list[tuple[int, ...]],
    steps: list[tuple[int, ...]],
    spreads: tuple[int, ...],
    padding: list[list[int]],
    groups: tuple[int, int],
    shape: tuple[int, ...],
) -> jax.Array:
    """A step for each tap or for each result, whichever are fewer."""
    x, kernel = x.transpose(numbers[0]), kernel.transpose(numbers[1])
    pads = [(low, high, n - 1) for (low, high), n in zip(padding, spreads, strict=True)]
    x = lax.pad(x, 0.0, [(0, 0, 0), (0, 0, 0), *pads])
    x = x.reshape(groups[0], len(x) // groups[0], groups[1], -1, *x.shape[2:]).swapaxes(1, 2)
    x = x.reshape(-1, *x.shape[2:])
    kernel = kernel.reshape(len(x), -1, *kernel.shape[1:])
    arranged = [shape[axis] for axis in numbers[2]]
    results, taps, (strides, dilations) = arranged[2:], kernel.shape[3:], steps

    def window(index: jax.Array, moves: Any, counts: Any, gaps: Any) -> jax.Array:
        sizes = [(n - 1) * gap + 1 for n, gap in zip(counts, gaps, strict=True)]
        starts = [np.int64(0)] * 3 + list(index * np.array(moves))
        piece = lax.dynamic_slice(x, starts, (*x.shape[:3], *sizes))
        return piece[(..., *(slice(None, None, gap) for gap in gaps))]

    def indices(counts: Any) -> np.ndarray:
        return np.indices(counts).reshape(len(counts), math.prod(counts)).T

    def add_tap(total: jax.Array, tap: jax.Array) -> tuple[jax.Array, None]:
        piece, weights = window(tap, dilations, results, strides), kernel[(..., *tap)]
        return total + jnp.einsum("gnc...,goc->ngo...", piece, weights).reshape(arranged), None

    def result(place: jax.Array) -> jax.Array:
        piece = window(place, strides, taps, dilations)
        return jnp.einsum("gnc...,goc...->ngo", piece, kernel)

    if math.prod(taps) <= math.prod(results):
        y = lax.scan(add_tap, jnp.zeros(arranged), indices(taps))[0]
    else:
        y = jnp.moveaxis(lax.map(result, indices(results)), 0, -1).reshape(arranged)
    return y.transpose(np.argsort(numbers[2]))
