"""The layout that XLA:CPU's fast convolutions need, which it sees to only outside control flow."""

from typing import Any

import jax
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value, rule

from . import convolution
from .convolution import CONVOLUTION, Convolution

_MAX_RANK = 3  # of the library's convolutions


@rule(CONVOLUTION, numerics="exact")
def channels_last(op: Op, rw: Rewriter) -> Value:
    """conv(x, k) -> transpose(conv(x as NHWC, k as HWIO)), in a loop or a branch"""
    found = convolution.read(op)
    orders = found.input_order, found.kernel_order, found.result_order
    with rw.screening():
        if all(list(order) == sorted(order) for order in orders):
            rw.decline("it has the fast layout already")
        if not rw.may_be_nested(op):
            rw.decline("XLA gives it the fast layout itself, since it is in no loop or branch")
    rw.weigh(_objection, found)
    rw.require_unsharded(op)
    return rw.emit(_convolved, *op.operands, found=found, precision=op.attr("precision_config"))


def _objection(found: Convolution) -> str | None:
    if len(found.axes) > _MAX_RANK or found.dtype.kind in "iuc":
        return f"XLA has no library for {len(found.axes)} axes of {found.dtype}, in any layout"
    return convolution.too_small(found)


def _convolved(x: jax.Array, kernel: jax.Array, found: Convolution, precision: Any) -> jax.Array:
    axes, rank = found.axes, len(found.axes)
    features_last = (0, rank + 1, *range(1, rank + 1))
    y = lax.conv_general_dilated(
        x.transpose(found.input_order),
        lax.rev(kernel.transpose(found.kernel_order), found.reversed_axes),
        window_strides=[axis.stride for axis in axes],
        padding=[axis.padding[:2] for axis in axes],
        lhs_dilation=[axis.spread for axis in axes],
        rhs_dilation=[axis.dilation for axis in axes],
        dimension_numbers=lax.ConvDimensionNumbers(
            features_last, (rank + 1, rank, *range(rank)), features_last
        ),
        feature_group_count=found.feature_groups,
        batch_group_count=found.batch_groups,
        precision=precision and tuple(lax.Precision[name] for name in precision),
        preferred_element_type=found.dtype,
    )
    return y.transpose(np.argsort(found.result_order))
