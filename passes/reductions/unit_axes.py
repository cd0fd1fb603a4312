"""A last axis of size 1, as `keepdims` and `vmap` leave. YNNPACK then works row by row."""

from hlopass import Op, Rewriter, Value, rule
from hlopass.cpu import threads, ynnpack
from hlopass.cpu.thresholds import Machine
from hlopass.ops import Reduce, long_axes
from hlopass.transform.slicing import Slicer, View

from . import legality
from .combiners import HALF
from .reduction import Reduction, is_of_one_array, match


def _ends_in_unit_axis(op: Op) -> bool:
    operand = op.operands[0]
    return is_of_one_array(op) and operand.size > 1 and operand.shape[-1] == 1


@rule(Reduce, numerics="exact", for_floats="rounding", only=_ends_in_unit_axis)
def drop_unit_axes(op: Reduce, rw: Rewriter) -> Value:
    """reduce(f(x)[i, j, None]) -> reduce(f(x)[i, j])"""
    reduction = match(op, rw)
    rw.weigh(_objection_to_dropping, reduction)
    graph, shape = reduction.producers(), reduction.operand.shape
    if not graph.ops or reduction.length == 1:
        rw.decline("it has no producer of its own to reshape")
    legality.require_same_arithmetic(reduction, graph, rw)
    view = View(shape, long_axes(shape))
    return reduction.repeated(Slicer(graph, rw).cut(reduction.operand, view), view, rw)


def _objection_to_dropping(reduction: Reduction) -> str | None:
    if not ynnpack.takes(reduction.op) or reduction.operand.size < threads.MIN_THREADED_SIZE:
        return "an axis of size 1 slows only large reductions of floats"
    if reduction.combiner.dtype in HALF:
        return "on 16-bit floats it can be slower"
    is_of_columns = long_axes(reduction.operand.shape)[-1] not in reduction.axes
    if is_of_columns and reduction.operand.size < Machine.min_columns_size:
        return f"on columns it pays only from {Machine.min_columns_size} elements"
    return None
