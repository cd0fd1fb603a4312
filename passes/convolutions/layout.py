"""The layout that XLA:CPU's fast convolutions need, which it sees to only outside control flow."""

import dataclasses
from typing import Any

import jax
import numpy as np

from hlopass import Rewriter, Value, rule
from hlopass.cpu import fusion
from hlopass.cpu.thresholds import Patches
from hlopass.ops import Convolution

from . import emitting, geometry
from .geometry import Geometry


@rule(Convolution, numerics="exact")
def channels_last(op: Convolution, rw: Rewriter) -> Value:
    """conv(x, k) -> transpose(conv(x as NHWC, k as HWIO)), in a loop or a branch"""
    found = geometry.read(op)
    with rw.screening():
        if found.has_fast_layout:
            rw.decline("it has the fast layout already")
        if not (rw.may_be_nested(op) or geometry.has_nested_twin(op, rw)):
            rw.decline("XLA gives it the fast layout itself, since it is in no loop or branch")
    rw.weigh(_objection, found)
    rw.require_unsharded(op)
    return emitting.emit(op, rw, _convolved, found, precision=op.precision or None)


def _objection(found: Geometry) -> str | None:
    if (
        len(found.axes) > fusion.MAX_CONVOLUTION_RANK
        or found.dtype.kind in "iuc"
        or found.dtype.itemsize > 4
    ):
        return f"XLA has no library for {len(found.axes)} axes of {found.dtype}, in any layout"
    features = found.features // found.groups
    if (
        features < Patches.min_features
        or found.taps * found.fan_in * features < Patches.min_weights
    ):
        return "it is too thin for the library to repay the transposes"
    return geometry.too_small(found)


def _convolved(x: jax.Array, kernel: jax.Array, found: Geometry, precision: Any) -> jax.Array:
    same = tuple(range(x.ndim))
    last = dataclasses.replace(found, input_order=same, kernel_order=same, result_order=same)
    x, kernel = x.transpose(found.input_order), kernel.transpose(found.kernel_order)
    return emitting.convolved(x, kernel, last, precision).transpose(np.argsort(found.result_order))
