"""Building a convolution's replacement, and keeping the original for operands that are not finite.

By the definition, a NaN or an infinite weight makes a NaN of each zero of padding that it meets.
XLA:CPU's plain loop skips those terms. So where XLA may use that loop, the replacement runs only
if the kernel is finite, and then the two agree. One that pads the kernel checks the input too.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Rewriter, Value
from hlopass.cpu import fusion
from hlopass.ops import Convolution

from ..common import guards
from .geometry import Geometry


def emit(
    op: Convolution,
    rw: Rewriter,
    function: Callable[..., jax.Array],
    found: Geometry,
    pads_kernel: bool = False,
    **static: Any,
) -> Value:
    """`function(x, kernel, found=found, **static)`. If it pads the kernel, `x` must be finite."""
    is_open = found.dtype.kind not in "iu" and (pads_kernel or _may_skip_zeros(op, rw, found))
    if rw.allows("fast") or not is_open:
        return rw.emit(function, *op.operands, found=found, **static)
    static |= {"quick": function, "own": op.precision or None, "checks_both": pads_kernel}
    return rw.emit(_guarded, *op.operands, found=found, **static)


def _may_skip_zeros(op: Convolution, rw: Rewriter, found: Geometry) -> bool:
    """The same on each supported JAX."""
    has_holes = any(axis.spread > 1 for axis in found.axes)
    if not any(max(axis.padding) > 0 for axis in found.axes):
        return False
    has_library = found.dtype.itemsize <= 4 and len(found.axes) <= fusion.MAX_CONVOLUTION_RANK
    is_swapped = found.taps > math.prod(axis.length for axis in found.axes)  # with its input
    return rw.is_nested(op) or not has_library or (found.groups == 1 and (has_holes or is_swapped))


def _guarded(
    x: jax.Array,
    kernel: jax.Array,
    quick: Any,
    own: Any,
    checks_both: bool,
    found: Geometry,
    **static: Any,
) -> jax.Array:
    def as_written(x: jax.Array, kernel: jax.Array) -> jax.Array:
        with guards.as_written():
            return convolved(x, kernel, found, own)

    def quickly(x: jax.Array, kernel: jax.Array) -> jax.Array:
        return quick(x, kernel, found=found, **static)

    is_finite = jnp.isfinite(kernel).all()
    is_finite = is_finite & jnp.isfinite(x).all() if checks_both else is_finite
    return lax.cond(is_finite, quickly, as_written, x, kernel)


def convolved(x: jax.Array, kernel: jax.Array, found: Geometry, precision: Any) -> jax.Array:
    """The convolution itself, in the layout that `found` has."""
    axes, dtype = found.axes, np.promote_types(x.dtype, kernel.dtype)
    (batch, *space, feature), (*taps, fan_in, fan_out) = found.input_order, found.kernel_order
    out_batch, *out_space, out_feature = found.result_order
    return lax.conv_general_dilated(
        x.astype(dtype),
        lax.rev(kernel, [taps[axis] for axis in found.reversed_axes]).astype(dtype),
        window_strides=[axis.stride for axis in axes],
        padding=[axis.padding[:2] for axis in axes],
        lhs_dilation=[axis.spread for axis in axes],
        rhs_dilation=[axis.dilation for axis in axes],
        dimension_numbers=lax.ConvDimensionNumbers(
            (batch, feature, *space), (fan_out, fan_in, *taps), (out_batch, out_feature, *out_space)
        ),
        feature_group_count=found.feature_groups,
        batch_group_count=found.batch_groups,
        precision=precision and tuple(lax.Precision[name] for name in precision),
        preferred_element_type=found.dtype,
    )
