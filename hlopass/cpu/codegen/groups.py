"""A group of ops, and what its ops are to a kernel."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeGuard

from ...analysis.value_numbering import kind_of
from ...ir.handles import Op, Value
from ...ir.kinds import COMMUTATIVE, CONTROL_FLOW, named
from ...ops import (
    Broadcast,
    CustomCall,
    Dot,
    Elementwise,
    Reduce,
    Reducing,
    Reshape,
    Role,
    Scatter,
    Structured,
    Transpose,
    Window,
)
from .. import fusion
from . import dtypes, elementwise, frames, instances
from .addresses import Buffer

# On an op whose only reader may take its result as it is: a product, or a 16-bit float.
UNROUNDED = "hlopass.unrounded"
# On a division or a power that may make use of its constant, as XLA's would.
BY_CONSTANT = "hlopass.by_constant"
# On an op in a whole loop that has a copy elsewhere, and is computed just as that is.
REPEATED = "hlopass.repeated"

# These only pick an element of their first operand.
VIEWS = named("stablehlo", "broadcast_in_dim reshape reverse slice transpose")
_NEUTRAL = dict.fromkeys(named("stablehlo", "add subtract"), 0)
_NEUTRAL |= dict.fromkeys(named("stablehlo", "divide multiply"), 1)
_MAX_IDLE = 16


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """`ops` are in order. Each output is a result of one of them."""

    ops: Collection[Op]
    outputs: Sequence[Value]
    unrounded: Collection[Op] = ()
    by_constant: Collection[Op] = ()
    arguments: Sequence[Value] | None = None
    # How its inputs and outputs lie in memory, where that is not row-major.
    layouts: Mapping[Value, Buffer] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def inputs(self) -> Sequence[Value]:
        read = (value for op in self.ops for value in reads(op) if value.owner not in self.ops)
        return [*dict.fromkeys(read)] if self.arguments is None else self.arguments

    @functools.cached_property
    def structure(self) -> Hashable:
        """Groups that have the same are as quick as one another, under the same schedule."""
        values = [*self.inputs, *(value for op in self.ops for value in op.results)]
        numbers = {value: number for number, value in enumerate(values)}
        ops = ((kind_of(op), *map(numbers.get, op.operands)) for op in self.ops)
        return *(value.type for value in self.inputs), *ops, *map(numbers.get, self.outputs)

    def buffer(self, value: Value, number: int) -> Buffer:
        """Of an input or an output."""
        layout = self.layouts.get(value) or Buffer(value.shape, value.dtype)
        return dataclasses.replace(layout, number=number)


def reads(op: Op) -> Sequence[Value]:
    """Its operands, and what a loop or a branch reads from outside."""
    return (*op.operands, *op.captures) if op.name in CONTROL_FLOW else op.operands


def inner_dims(op: Structured) -> tuple[list[int], list[int]]:
    """Those of the map that an element of a reduction, a product or a window goes through: the
    looped ones and the unrolled ones. A short float sum has one order wherever it is."""
    indexing = op.indexing
    looped_axes = frames.usually_looped if op.results[0].is_inexact else frames.looped_axes
    inner = [dim for dim, (_, role) in enumerate(indexing.dims) if role is not Role.PARALLEL]
    short = {
        dim
        for letters, shape in zip(indexing.letters, indexing.shapes, strict=True)
        for axis, dim in enumerate(letters)
        if axis not in looped_axes(shape)
    }
    is_unrolled = isinstance(op, Window) or not all(size for size, _ in indexing.dims)
    looped = [dim for dim in inner if dim not in short and not is_unrolled]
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
    return math.prod(n for n, role in op.indexing.dims if role is Role.REDUCED) > frames.SHORT_AXIS


def is_running_total(op: Op | None) -> TypeGuard[Window]:
    """Whether it goes once along each line. A short one is a window like any other."""
    if not (isinstance(op, Window) and op.scan and is_plain(op)):
        return False
    is_wide = fusion.is_wide(op.result) or op.result.dtype.kind in "iu"
    return is_wide and op.result.shape[op.scan[0]] > frames.SHORT_AXIS


def writes_its_own_result(op: Op) -> bool:
    """Whether it fills a buffer in an order of its own, so that no reader can ask for one
    element."""
    return is_pushed(op) or instances.is_long_sort(op) or is_running_total(op)


def is_lgamma(op: Op) -> bool:
    """As JAX 0.12 has it: a call of the C library's."""
    is_named = isinstance(op, CustomCall) and op.target == "cpu_lgamma_ffi"
    return is_named and len(op.operands) == 1 and fusion.is_wide(op.result)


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
