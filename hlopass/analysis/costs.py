"""How much work an op is."""

import math

from ..ir import kinds
from ..ir.handles import Op
from ..ops import Composite, Convolution, Dot, Reducing, Window


def work(op: Op) -> int:
    """A rough size, for ranking: its flops, or the elements of its largest array."""
    arrays = (*op.operands, *op.results)
    if not all(value.is_static for value in arrays):
        return 0
    return max(flops(op), *(value.size for value in arrays), 0)


def flops(op: Op) -> int:
    """A multiply-add is two, and any other arithmetic one. Moving data is none."""
    match op:
        case Dot():
            return 2 * op.result.size * op.terms
        case Convolution():
            return 2 * op.result.size * math.prod(op.shapes[1][:-1])
        case Window():
            return op.results[0].size * math.prod(span.size for span in op.spans)
        case Reducing():
            return max(value.size for value in op.operands)
        case Op(name="stablehlo.dot"):
            return 2 * op.result.size * op.operands[0].shape[-1]
    return op.results[0].size if op.name in kinds.ELEMENTWISE or isinstance(op, Composite) else 0
