"""The ways in which each op can be computed a tile at a time."""

import dataclasses
import enum
import math
from collections.abc import Callable, Iterator

from hlopass import Declined, Op
from hlopass.ir.kinds import ELEMENTWISE

from ..common.reducers import body_op
from .estimate import is_splat

# Of the reducers for which repeating a term matters.
_IDENTITIES = {"stablehlo.add": 0, "stablehlo.xor": 0, "stablehlo.multiply": 1}


class Kind(enum.Enum):
    KEPT = enum.auto()  # each tile gives a part of the results
    REDUCED = enum.auto()  # each tile gives terms of all of them
    INDEXED = enum.auto()  # the axis is one that a gather's or a scatter's indices point into


@dataclasses.dataclass(frozen=True)
class Factor:
    """One loop of an op, like one letter of an einsum: its axis in each operand and in the results.

    All of these axes are cut into the same number of tiles. Across a reshape their lengths differ.
    """

    operands: tuple[int | None, ...]
    result: int | None
    kind: Kind = Kind.KEPT

    def lengths(self, op: Op) -> set[int]:
        pairs = zip((*op.operands, op.results[0]), (*self.operands, self.result), strict=True)
        return {value.shape[axis] for value, axis in pairs if axis is not None}


def of(op: Op) -> list[Factor]:
    """None for an op that can only run whole."""
    find = _elementwise if op.name in ELEMENTWISE else _FINDERS.get(op.name.partition(".")[2])
    try:
        if find is None or not all(
            v.size and v.dtype.itemsize for v in (*op.operands, *op.results)
        ):
            return []
        return [factor for factor in find(op) if math.gcd(*factor.lengths(op)) > 1]
    except Declined:  # a token, or a dtype that NumPy lacks
        return []


def _untouched(op: Op, is_free: Callable[[int], bool]) -> Iterator[Factor]:
    """For an op whose arrays all have one rank, the axes along which it does nothing."""
    for axis in filter(is_free, range(op.results[0].ndim)):
        yield Factor(tuple(axis if value.ndim else None for value in op.operands), axis)


def _is_as_long(op: Op, axis: int) -> bool:
    return len({value.shape[axis] for value in (*op.operands, *op.results) if value.ndim}) == 1


def _elementwise(op: Op) -> Iterator[Factor]:
    is_alike = len({v.shape for v in (*op.operands, *op.results) if v.ndim}) == 1
    return _untouched(op, lambda axis: is_alike and all(v.ndim for v in op.results))


def _custom_call(op: Op) -> Iterator[Factor]:
    is_elementwise = op.attr("call_target_name") in ("cpu_digamma_ffi", "cpu_lgamma_ffi")
    return _elementwise(op) if is_elementwise else iter(())


def _pad(op: Op) -> Iterator[Factor]:
    pads = [op.attr(name) for name in ("edge_padding_low", "edge_padding_high", "interior_padding")]
    return _untouched(op, lambda axis: not any(pad[axis] for pad in pads))


def _window(op: Op) -> Iterator[Factor]:
    padding, sizes = op.attr("padding"), op.attr("window_dimensions")
    steps = [op.attr(name, (1,) * len(sizes)) for name in ("window_strides", "base_dilations")]

    def is_free(axis: int) -> bool:
        is_padded = padding is not None and padding[axis].any()
        return not is_padded and all(numbers[axis] == 1 for numbers in (sizes, *steps))

    return _untouched(op, is_free)


def _broadcast(op: Op) -> Iterator[Factor]:
    shape = op.operands[0].shape
    source = {new: old for old, new in enumerate(op.attr("broadcast_dimensions")) if shape[old] > 1}
    return (Factor((source.get(axis),), axis) for axis in range(op.result.ndim))


def _transpose(op: Op) -> Iterator[Factor]:
    return (Factor((old,), new) for new, old in enumerate(op.attr("permutation")))


def _reshape(op: Op) -> Iterator[Factor]:
    """Two axes with as many elements before them are cut at the same places."""
    before, after = (
        {math.prod(value.shape[:axis]): axis for axis, n in enumerate(value.shape) if n > 1}
        for value in (op.operands[0], op.result)
    )
    return (Factor((before[outer],), axis) for outer, axis in after.items() if outer in before)


def _reduce(op: Op) -> Iterator[Factor]:
    count, reduced = len(op.results), op.attr("dimensions")
    kept = [axis for axis in range(op.operands[0].ndim) if axis not in reduced]
    for axis in kept if _counts_its_start(op) else (*kept, *sorted(reduced)):
        axes = (axis,) * count + (None,) * count
        yield Factor(axes, kept.index(axis)) if axis in kept else Factor(axes, None, Kind.REDUCED)


def _counts_its_start(op: Op) -> bool:
    """XLA takes an initial value in as often as it likes, so splitting would change the result."""
    inner, start = body_op(op) if len(op.results) == 1 else None, op.operands[-1].constant
    identity = _IDENTITIES.get(inner.name) if inner else None
    return identity is not None and start is not None and start != identity


def _dot(op: Op) -> Iterator[Factor]:
    numbers = op.attr("dot_dimension_numbers")
    batch = list(zip(numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions, strict=True))
    summed = list(
        zip(numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions, strict=True)
    )
    kept: list[tuple[int | None, ...]] = [*batch]
    for side, value in enumerate(op.operands):
        free = (a for a in range(value.ndim) if all(pair[side] != a for pair in batch + summed))
        kept += ((None, axis) if side else (axis, None) for axis in free)
    yield from (Factor(axes, place) for place, axes in enumerate(kept))
    yield from (Factor(axes, None, Kind.REDUCED) for axes in summed)


def _convolution(op: Op) -> Iterator[Factor]:
    numbers = op.attr("dimension_numbers")
    if op.attr("batch_group_count") == 1:
        yield Factor((numbers.input_batch_dimension, None), numbers.output_batch_dimension)
    if op.attr("batch_group_count") == op.attr("feature_group_count") == 1:
        features = numbers.input_feature_dimension, numbers.kernel_input_feature_dimension
        yield Factor(features, None, Kind.REDUCED)


def _gather(op: Op) -> Iterator[Factor]:
    numbers, (operand, indices) = op.attr("dimension_numbers"), op.operands
    paired = dict(
        zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    )
    listing = (axis for axis in range(indices.ndim) if axis != numbers.index_vector_dim)
    listed = (axis for axis in range(op.result.ndim) if axis not in numbers.offset_dims)
    for own, axis in zip(listing, listed, strict=True):
        yield Factor((paired.get(own), own), axis)
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    sliced = (axis for axis in range(operand.ndim) if axis not in dropped)
    for own, axis in zip(sliced, numbers.offset_dims, strict=True):
        if op.result.shape[axis] == operand.shape[own]:
            yield Factor((own, None), axis)
    for own in numbers.start_index_map:
        if op.attr("slice_sizes")[own] == 1:
            yield Factor((own, None), None, Kind.INDEXED)


def _scatter(op: Op) -> Iterator[Factor]:
    if len(op.results) != 1:
        return
    numbers, (operand, indices, updates) = op.attr("scatter_dimension_numbers"), op.operands
    paired = dict(
        zip(numbers.scatter_indices_batching_dims, numbers.input_batching_dims, strict=True)
    )
    listing = (axis for axis in range(indices.ndim) if axis != numbers.index_vector_dim)
    listed = (axis for axis in range(updates.ndim) if axis not in numbers.update_window_dims)
    for own, axis in zip(listing, listed, strict=True):
        kind = Kind.KEPT if own in paired else Kind.REDUCED
        yield Factor((paired.get(own), own, axis), paired.get(own), kind)
    dropped = (*numbers.inserted_window_dims, *numbers.input_batching_dims)
    windowed = (axis for axis in range(operand.ndim) if axis not in dropped)
    pointed = numbers.scattered_dims_to_operand_dims
    for own, axis in zip(windowed, numbers.update_window_dims, strict=True):
        if updates.shape[axis] == operand.shape[own] and own not in pointed:
            yield Factor((own, None, axis), own)
    for own in (axis for axis in pointed if axis in numbers.inserted_window_dims):
        yield Factor((own, None, None), own, Kind.INDEXED)


def _cutting(op: Op) -> Iterator[Factor]:
    return _untouched(op, lambda axis: _is_as_long(op, axis))


_FINDERS: dict[str, Callable[[Op], Iterator[Factor]]] = {
    "bitcast_convert": _elementwise,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda op: _untouched(op, lambda axis: axis != op.attr("dimension")),
    "constant": lambda op: _untouched(op, lambda axis: is_splat(op)),
    "convolution": _convolution,
    "custom_call": _custom_call,
    "dot_general": _dot,
    "dynamic_slice": _cutting,
    "dynamic_update_slice": _cutting,
    "fft": lambda op: _untouched(op, lambda a: a < op.result.ndim - len(op.attr("fft_length"))),
    "gather": _gather,
    "iota": _elementwise,
    "optimization_barrier": _elementwise,
    "pad": _pad,
    "reduce": _reduce,
    "reduce_window": _window,
    "reshape": _reshape,
    "reverse": lambda op: _untouched(op, lambda axis: axis not in op.attr("dimensions")),
    "scatter": _scatter,
    "select_and_scatter": _window,
    "slice": _cutting,
    "sort": lambda op: _untouched(op, lambda a: a != op.attr("dimension", -1) % op.results[0].ndim),
    "top_k": lambda op: _untouched(op, lambda axis: axis < op.results[0].ndim - 1),
    "transpose": _transpose,
}
