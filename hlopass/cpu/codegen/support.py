"""Which ops a kernel can hold."""

import math

import numpy as np

from ...analysis import batching
from ...errors import Declined
from ...ir.handles import Op, Value
from ...ir.kinds import named
from ...ops import (
    Barrier,
    Boundary,
    Concatenate,
    Constant,
    CustomCall,
    Dot,
    Elementwise,
    Loop,
    Reduce,
    Reducing,
    Scatter,
    Sort,
    Stored,
    Structured,
    Window,
)
from .. import fusion
from . import dtypes, elementwise, frames, groups, instances, linalg, weights

# Their results are their operands, in memory.
ALIASES = Barrier | Boundary | Stored
_OTHERS = named(
    "stablehlo",
    "concatenate constant dot_general dynamic_slice dynamic_update_slice gather iota pad reduce "
    "reduce_window scatter sort",
)
_MAX_ELEMENTS = (1 << 30) - 1  # so that a position in lanes has 32 bits
_MAX_TABLE, _MAX_JOINED, _MAX_TAPS = 1024, 128, 128
# Of a loop that is unrolled: its steps, and its ops for each element or for an array with no frame.
_MAX_STEPS, _MAX_WEIGHT = 32, 1000


def is_control(op: Op) -> bool:
    """Whether only a whole loop can hold it."""
    if isinstance(op, Loop):
        return not is_unrolled(op)
    return op.name in ("stablehlo.case", "stablehlo.return") or isinstance(op, ALIASES)


def is_unrolled(loop: Loop) -> bool:
    """Whether a group can hold it, like any other op."""
    try:
        require_support(loop)
    except Declined:
        return False
    return True


def require_support_in_loop(op: Op) -> None:
    """Declines unless a whole loop can hold the op, whatever that holds itself."""
    if isinstance(op, Loop) or is_control(op) or is_empty(op):
        _require_arrays(op, may_be_empty=True)
    else:
        require_support(op)


def is_empty(op: Op) -> bool:
    """Whether it has nothing to compute."""
    return isinstance(op, Structured) and not any(value.size for value in op.results)


def _require_arrays(op: Op, may_be_empty: bool) -> None:
    for value in (*op.operands, *op.results):
        is_sized = value.size <= _MAX_ELEMENTS and (value.size or may_be_empty)
        if value.dtype not in dtypes.COMPUTED or not is_sized:
            raise Declined(f"a kernel cannot hold a {value.type}")


def require_support(op: Op) -> None:
    """Declines unless a group can hold the op."""
    is_known = op.name in groups.VIEWS or op.name in _OTHERS or isinstance(op, Elementwise)
    is_known &= isinstance(op, Structured) and not isinstance(op, ALIASES)
    if not (is_known or isinstance(op, Loop) or instances.is_lapack(op) or groups.is_lgamma(op)):
        name = op.target if isinstance(op, CustomCall) else op.name
        raise Declined(f"a kernel cannot hold a {name}")
    has_no_terms = isinstance(op, Dot | Reduce) and not is_empty(op)
    _require_arrays(op, has_no_terms and frames.setting().is_in_loop)
    if isinstance(op, Elementwise):
        elementwise.operation(op)
    elif isinstance(op, Constant) and elementwise.splat(op) is None:
        if op.result.size > _MAX_TABLE or not isinstance(op.array, np.ndarray):
            raise Declined("a kernel takes such a constant as an argument")
    elif isinstance(op, Concatenate) and len(op.operands) > _MAX_JOINED:
        raise Declined(f"it joins more than {_MAX_JOINED} arrays")
    elif isinstance(op, Dot):
        _require_plain_product(op)
    elif isinstance(op, Reducing):
        _require_plain_reducer(op)
    elif isinstance(op, Loop):
        _require_few_exact_steps(op)
    elif instances.is_lapack(op):
        linalg.require_support(op)
    elif isinstance(op, Sort) and any(_has_lost_bits(op, *key) for key in op.keys):
        raise Declined("it tells the NaNs of a 16-bit float apart")


def _has_lost_bits(op: Sort, operand: int, _: bool, merges: bool) -> bool:
    return op.operands[operand].dtype in dtypes.NARROW and not merges


def _require_few_exact_steps(loop: Loop) -> None:
    """Such as the rounds of a hash or a binary search. Each point of the frame goes alone."""
    if not 0 < (loop.trip_count or 0) <= _MAX_STEPS:
        raise Declined("it has too many steps to unroll")
    tables: set[Value] = set(instances.tables(loop))
    for op in loop.body[:-1]:
        require_support(op)
        if groups.writes_its_own_result(op) or fusion.may_round(op):
            raise Declined("its steps round, or do too much to unroll")
        for value, axis in batching.crossed_axes(op):
            if axis in frames.looped_axes(value.shape) and value not in tables:
                raise Declined("its steps read along a long axis")
    found = instances.of(loop)
    assert found is not None
    size = 1 if frames.frame(found.main.shape) else found.main.size
    if not found.is_aligned or weights.weight(loop) * size > _MAX_WEIGHT:
        raise Declined("its state is too large to unroll")


def _require_plain_product(op: Dot) -> None:
    dtype = op.result.dtype
    is_widened = all(x.dtype == dtype or _holds(dtype, x.dtype) for x in op.operands)
    if op.algorithm is not None or dtype.kind == "b" or not is_widened:
        raise Declined("its product has an algorithm or types of its own")


def _holds(wide: np.dtype, narrow: np.dtype) -> bool:
    kinds = {dtypes.COMPUTED[dtype][0] for dtype in (wide, narrow)}
    return len(kinds) == 1 and wide.itemsize > narrow.itemsize and wide.kind != "c"


def _require_plain_reducer(op: Reducing) -> None:
    count = len(op.results)
    groups.reducer(op)
    if len({tuple(v.dtype for v in vs[:count]) for vs in (op.operands, op.results)}) > 1:
        raise Declined("its reducer has types of its own")
    start = op.operands[-1].constant
    is_neutral = groups.is_plain(op) and start == elementwise.identity(op.combiner, op.result.dtype)
    if isinstance(op, Reduce) and op.length == 1 and groups.is_plain(op) and not is_neutral:
        raise Declined("XLA may or may not count its initial value")
    if isinstance(op, Window):
        is_running = groups.is_running_total(op)
        if is_running and frames.setting().is_in_loop:
            raise Declined("a long running total needs a kernel to itself")
        if not is_neutral or (not is_running and math.prod(x.size for x in op.spans) > _MAX_TAPS):
            raise Declined("its window is large, or has a reducer of its own")
    elif groups.is_pushed(op) and isinstance(op, Scatter):
        if not {*op.indexed_axes} <= {*op.collapsed_axes}:
            raise Declined("its windows may overlap in part")
    elif (
        isinstance(op, Reduce)
        and op.length > frames.SHORT_AXIS
        and op.rounds
        and not groups.is_plain(op)
    ):
        raise Declined("its reducer would lose accuracy, one term after another")
