"""The layout that XLA:CPU's fast convolutions need, which it sees to only outside control flow."""

import dataclasses
from typing import Any

import jax
import numpy as np

from hlopass import Op, Rewriter, Value, rule

from . import convolution, emitting
from .convolution import CONVOLUTION, Convolution

# With up to 6 features, or 210 weights for each result in space, it ran at 0.3-0.9x.
_MIN_FEATURES, _MIN_WEIGHTS = 8, 256


@rule(CONVOLUTION, numerics="exact")
def channels_last(op: Op, rw: Rewriter) -> Value:
    """conv(x, k) -> transpose(conv(x as NHWC, k as HWIO)), in a loop or a branch"""
    found = convolution.read(op)
    with rw.screening():
        if found.has_fast_layout:
            rw.decline("it has the fast layout already")
        if not (rw.may_be_nested(op) or convolution.has_nested_twin(op, rw)):
            rw.decline("XLA gives it the fast layout itself, since it is in no loop or branch")
    rw.weigh(_objection, found)
    rw.require_unsharded(op)
    return emitting.emit(op, rw, _convolved, found, precision=op.attr("precision_config"))


def _objection(found: Convolution) -> str | None:
    if (
        len(found.axes) > convolution.MAX_LIBRARY_RANK
        or found.dtype.kind in "iuc"
        or found.dtype.itemsize > 4
    ):
        return f"XLA has no library for {len(found.axes)} axes of {found.dtype}, in any layout"
    features = found.features // found.groups
    if features < _MIN_FEATURES or found.taps * found.fan_in * features < _MIN_WEIGHTS:
        return "it is too thin for the library to repay the transposes"
    return convolution.too_small(found)


def _convolved(x: jax.Array, kernel: jax.Array, found: Convolution, precision: Any) -> jax.Array:
    same = tuple(range(x.ndim))
    last = dataclasses.replace(found, input_order=same, kernel_order=same, result_order=same)
    x, kernel = x.transpose(found.input_order), kernel.transpose(found.kernel_order)
    return emitting.convolved(x, kernel, last, precision).transpose(np.argsort(found.result_order))
