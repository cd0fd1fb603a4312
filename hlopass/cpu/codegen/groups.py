"""A group of ops, and which ops a kernel can hold."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from ...analysis.value_numbering import kind_of
from ...errors import Declined
from ...ir.handles import Op, Value
from ...ir.kinds import COMMUTATIVE, named
from ...ops import (
    Broadcast,
    Concatenate,
    Constant,
    Dot,
    Elementwise,
    Function,
    Marker,
    Reduce,
    Reducing,
    Reshape,
    Role,
    Scatter,
    Structured,
    Transpose,
    Window,
)
from . import dtypes, elementwise

# On an op whose only reader may take its result as it is: a product, or a 16-bit float.
UNROUNDED = "hlopass.unrounded"
# On a division or a power that may make use of its constant, as XLA's would.
BY_CONSTANT = "hlopass.by_constant"

# These only pick an element of their first operand.
VIEWS = named("stablehlo", "broadcast_in_dim reshape reverse slice transpose")
_OTHERS = named(
    "stablehlo",
    "concatenate constant dot_general dynamic_slice dynamic_update_slice gather iota pad reduce "
    "reduce_window scatter",
)
_NEUTRAL = dict.fromkeys(named("stablehlo", "add subtract"), 0)
_NEUTRAL |= dict.fromkeys(named("stablehlo", "divide multiply"), 1)
_MAX_IDLE = 16
_MAX_ELEMENTS = (1 << 30) - 1  # so that a position in lanes has 32 bits
_MAX_TABLE, _MAX_JOINED, _MAX_TAPS = 1024, 128, 128
# What is kept in registers: any axis of a few elements, and the last ones while they are short.
TINY_AXIS, _SHORT_AXIS, _SHORT_ROW = 4, 32, 128


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """`ops` are in order. Each output is a result of one of them."""

    ops: Collection[Op]
    outputs: Sequence[Value]
    unrounded: Collection[Op] = ()
    by_constant: Collection[Op] = ()
    arguments: Sequence[Value] | None = None

    @functools.cached_property
    def inputs(self) -> Sequence[Value]:
        read = (value for op in self.ops for value in op.operands if value.owner not in self.ops)
        return [*dict.fromkeys(read)] if self.arguments is None else self.arguments

    @functools.cached_property
    def structure(self) -> Hashable:
        """Groups that have the same are as quick as one another, under the same schedule."""
        values = [*self.inputs, *(value for op in self.ops for value in op.results)]
        numbers = {value: number for number, value in enumerate(values)}
        ops = ((kind_of(op), *map(numbers.get, op.operands)) for op in self.ops)
        return *(value.type for value in self.inputs), *ops, *map(numbers.get, self.outputs)

    @staticmethod
    def of(function: Function) -> Group:
        """Declines if a kernel cannot hold it."""
        if len(function.blocks) != 1:
            raise Declined("its decomposition is not one block of ops")
        *ops, end = function.blocks[0]
        for op in ops:
            require_support(op)
        if not end.operands or not all(value.owner for value in end.operands):
            raise Declined("its decomposition returns an argument, or nothing")
        own, by = ({op for op in ops if op.attr(mark)} for mark in (UNROUNDED, BY_CONSTANT))
        return Group(dict.fromkeys(ops), end.operands, own, by, function.arguments)


@functools.lru_cache(maxsize=4096)
def looped_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The others are unrolled."""
    row, first_short = 1, len(shape)
    while first_short > 1 and shape[first_short - 1] <= _SHORT_AXIS:
        if (row := row * shape[first_short - 1]) > _SHORT_ROW:
            break
        first_short -= 1
    if math.prod(shape) <= _SHORT_AXIS:
        return ()
    found = [axis for axis in range(first_short) if shape[axis] > TINY_AXIS]
    for axis in (axis for axis, n in enumerate(shape) if n > 1 and axis not in found):
        if math.prod(n for a, n in enumerate(shape) if a not in found) > _SHORT_ROW * TINY_AXIS:
            found.append(axis)
    return tuple(sorted(found))


def frame(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The lengths of the looped axes. The outputs of one kernel have the same."""
    return tuple(shape[axis] for axis in looped_axes(shape))


def inner_dims(op: Structured) -> tuple[list[int], list[int]]:
    """Those of the map that an element of a reduction, a product or a window goes through: the
    looped ones and the unrolled ones."""
    indexing = op.indexing
    inner = [dim for dim, (_, role) in enumerate(indexing.dims) if role is not Role.PARALLEL]
    short = {
        dim
        for letters, shape in zip(indexing.letters, indexing.shapes, strict=True)
        for axis, dim in enumerate(letters)
        if axis not in looped_axes(shape)
    }
    looped = [dim for dim in inner if dim not in short and not isinstance(op, Window)]
    return looped, [dim for dim in inner if dim not in looped]


def is_plain(op: Op) -> bool:
    """Whether it may combine its terms in any order."""
    if not isinstance(op, Reducing):
        return isinstance(op, Dot)
    return len(op.results) == 1 and elementwise.identity(op.combiner, op.result.dtype) is not None


def is_ordered_by_context(op: Op) -> bool:
    """Whether it is a long float sum, whose terms go in lanes or not by the loops around it."""
    is_long = isinstance(op, Reduce | Dot) and bool(inner_dims(op)[0]) and op.results[0].is_inexact
    return is_long and (not isinstance(op, Reduce) or op.rounds)


def is_pushed(op: Op) -> bool:
    """Whether a scatter goes through its updates. With a few, each element looks at them all."""
    if not isinstance(op, Scatter):
        return False
    return math.prod(n for n, role in op.indexing.dims if role is Role.REDUCED) > _SHORT_AXIS


def is_mask(op: Op | None) -> bool:
    """Whether it turns booleans into numbers, or hands those on as they are."""
    return isinstance(op, Elementwise) and len(op.results) == 1 and _mask(op.result) is not None


def _mask(value: Value) -> Value | None:
    op = origin(value).owner
    is_found = op is not None and op.name == "stablehlo.convert" and op.operands[0].has_dtype
    return op.operands[0] if op and is_found and op.operands[0].dtype == bool else None


def masking_side(op: Op) -> int | None:
    """Which factor of a product XLA takes for a choice between the other and 0, so that a NaN or
    an infinity under a mask is dropped. It does not if the mask is repeated, nor in bfloat16."""
    is_product = op.sizes[1:3] == (1, 1) if isinstance(op, Dot) else op.name == "stablehlo.multiply"
    if not (is_product and op.result.is_inexact) or op.result.dtype == dtypes.BRAIN:
        return None
    if isinstance(op, Dot) and op.result.dtype == dtypes.HALF:
        return None
    for side, value in enumerate(op.operands):
        mask = _mask(value)
        if mask is not None and not isinstance(origin(mask).owner, Broadcast):
            return side
    return None


def origin(value: Value) -> Value:
    """What XLA finds it to be, but for the places of its elements: `x` for `1 * x.T`."""
    for _ in range(_MAX_IDLE):
        op = value.owner
        if isinstance(op, Broadcast | Reshape | Transpose | Reduce) and len(op.results) == 1:
            source = op.operands[0] if op.operands[0].is_static else None
        elif op is not None and op.name == "stablehlo.convert":
            source = op.operands[0] if op.operands[0].type == value.type else None
        elif op is not None and op.name in _NEUTRAL:
            (a, b), neutral = op.operands, _NEUTRAL[op.name]
            is_swapped = op.name in COMMUTATIVE and a.constant == neutral
            source = a if b.constant == neutral else b if is_swapped else None
        else:
            break
        if source is None or not value.is_static or source.size != value.size:
            break
        value = source
    return value


def reducer(op: Reducing) -> elementwise.Body:
    return elementwise.Body(op.arguments, op.blocks[-1])


def require_support(op: Op) -> None:
    """Declines unless a kernel can hold the op."""
    is_known = op.name in VIEWS or op.name in _OTHERS or isinstance(op, Elementwise)
    if not is_known or isinstance(op, Marker) or not isinstance(op, Structured):
        raise Declined(f"a kernel cannot hold a {op.name}")
    for value in (*op.operands, *op.results):
        if value.dtype not in dtypes.COMPUTED or not 0 < value.size <= _MAX_ELEMENTS:
            raise Declined(f"a kernel cannot hold a {value.type}")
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
    reducer(op)
    if len({tuple(v.dtype for v in vs[:count]) for vs in (op.operands, op.results)}) > 1:
        raise Declined("its reducer has types of its own")
    start = op.operands[-1].constant
    is_neutral = is_plain(op) and start == elementwise.identity(op.combiner, op.result.dtype)
    if isinstance(op, Reduce) and op.length == 1 and is_plain(op) and not is_neutral:
        raise Declined("XLA may or may not count its initial value")
    if isinstance(op, Window):
        if not is_neutral or math.prod(span.size for span in op.spans) > _MAX_TAPS:
            raise Declined("its window is large, or has a reducer of its own")
    elif is_pushed(op) and isinstance(op, Scatter):
        if not {*op.indexed_axes} <= {*op.collapsed_axes}:
            raise Declined("its windows may overlap in part")
    elif isinstance(op, Reduce) and op.length > _SHORT_AXIS and op.rounds and not is_plain(op):
        raise Declined("its reducer would lose accuracy, one term after another")
