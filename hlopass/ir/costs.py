"""How much work an op is."""

import math

from . import kinds
from .handles import Op

_REDUCING = kinds.named("stablehlo", "reduce select_and_scatter scatter")


def work(op: Op) -> int:
    """A rough size, for ranking: its flops, or the elements of its largest array."""
    arrays = (*op.operands, *op.results)
    if not all(value.is_static for value in arrays):
        return 0
    return max(flops(op), *(value.size for value in arrays), 0)


def flops(op: Op) -> int:
    """A multiply-add is two, and any other arithmetic one. Moving data is none."""
    match op.name:
        case "stablehlo.dot_general":
            axes = op.attr("dot_dimension_numbers").lhs_contracting_dimensions
            return 2 * op.result.size * math.prod(op.operands[0].shape[axis] for axis in axes)
        case "stablehlo.dot":
            return 2 * op.result.size * op.operands[0].shape[-1]
        case "stablehlo.convolution":
            kernel, axis = (
                op.operands[1],
                op.attr("dimension_numbers").kernel_output_feature_dimension,
            )
            return 2 * op.result.size * kernel.size // max(1, kernel.shape[axis])
        case "stablehlo.reduce_window":
            return op.results[0].size * math.prod(op.attr("window_dimensions"))
    if op.name in _REDUCING:
        return max(value.size for value in op.operands)
    is_arithmetic = op.name in kinds.ELEMENTWISE or op.name == "stablehlo.composite"
    return op.results[0].size if is_arithmetic else 0
