"""A last axis of size 1, as `keepdims` and `vmap` leave. YNNPACK then works row by row."""

from hlopass import Op, Rewriter, Value, rule
from hlopass.ir.producers import long_axes
from hlopass.ir.slicing import Slicer, View

from . import fusing, xla_cpu
from .combiners import HALF
from .reduction import Reduction, is_of_one_array, match


def _ends_in_unit_axis(op: Op) -> bool:
    operand = op.operands[0]
    return is_of_one_array(op) and operand.size > 1 and operand.shape[-1] == 1


@rule("stablehlo.reduce", numerics="exact", only=_ends_in_unit_axis)
def drop_unit_axes(op: Op, rw: Rewriter) -> Value:
    """reduce(f(x)[i, j, None]) -> reduce(f(x)[i, j])"""
    reduction = match(op, rw)
    graph, shape = reduction.producers(), reduction.operand.shape
    if not graph.ops or reduction.length == 1:
        rw.decline("it has no producer of its own to reshape")
    rw.weigh(_objection_to_dropping, reduction)
    fusing.require_same_arithmetic(reduction, graph, rw)
    reduction.require_numerics(rw)
    view = View(shape, long_axes(shape))
    return reduction.repeated(Slicer(graph, rw).cut(reduction.operand, view), view, rw)


def _objection_to_dropping(reduction: Reduction) -> str | None:
    if not xla_cpu.goes_to_library(reduction) or reduction.operand.size < xla_cpu.MIN_THREADED_SIZE:
        return "an axis of size 1 slows only large reductions of floats"
    if reduction.combiner.dtype in HALF:
        return "on 16-bit floats it can be slower"
    return None
