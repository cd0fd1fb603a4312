"""How long XLA:CPU takes over a group of ops, from counts of the things that it is slow at.

`thresholds.Baseline` has the time of each thing. `tools/calibrate.py` fits those again.
"""

import collections
import math
from collections.abc import Collection, Iterable, Iterator

from ..ir.handles import Op, Value
from ..ir.kinds import named
from ..ops import (
    Broadcast,
    Concatenate,
    Constant,
    CustomCall,
    Dot,
    DynamicUpdateSlice,
    Elementwise,
    Gather,
    Iota,
    Loop,
    Pad,
    Reduce,
    Reverse,
    Scatter,
    Slice,
    Sort,
    Transpose,
    Window,
    long_axes,
)
from ..pipeline.target import Target
from . import fusion, thresholds, ynnpack

__all__ = ["counts", "traffic"]

Counts = Iterator[tuple[str, float]]
Times = dict[str, tuple[float, float]]

_VECTOR = 8
_SHORT_SCAN, _TAPS_IN_ORDER = 32, 4  # a longer one takes as long as so many taps, with our rule
_APART = Dot | Window | Scatter | Loop | Sort | CustomCall  # from the ops around them


def _times(**by_names: tuple[float, float]) -> Times:
    pairs = ((names.replace("__", " "), times) for names, times in by_names.items())
    return {op: t for names, t in pairs for op in named("stablehlo", names) | named("chlo", names)}


# Nanoseconds for an element of float32 and of float64, on one thread, beyond moving it. They are
# the least on any JAX, except for those that the older ones leave to the C library.
_PLAIN = 0.016, 0.032
_FUNCTIONS = _times(
    divide__sqrt__rsqrt=(0.12, 0.3),
    exponential__exp2__erf__tanh__atan=(0.3, 0.9),
    log__log2__log_plus_one__exponential_minus_one__logistic=(0.5, 1.3),
    asin__acos__sinh__cosh=(0.6, 4),
    sine__cosine=(1.3, 5),
    asinh__acosh__atanh__erfc__erf_inv=(2, 5),
    power=(6, 13),
    tan__cbrt__atan2__remainder__lgamma__digamma=(13, 16),
)
_BEFORE_0_12_2 = _times(asin__acos__atan=(13, 9), sine__cosine=(4.5, 9))
_IN_YNNPACK = _times(sine__cosine=(0.25, 1), exponential=(0.15, 0.6))


def counts(ops: Collection[Op], target: Target) -> collections.Counter[str]:
    """`ops` are in order. Moving what they read and write is not counted."""
    found = collections.Counter[str]()
    crooked: set[Op | None] = set()  # read through something that keeps a loop from being in lanes
    unfused: set[Op | None] = set()  # from something that YNNPACK does not know
    has_reductions = any(isinstance(op, Reduce) for op in ops)
    times = _FUNCTIONS | (_BEFORE_0_12_2 if target.jax_version < (0, 12, 2) else {})
    if has_reductions and target.jax_version >= (0, 11):
        times |= _IN_YNNPACK
    for op in ops:
        feeders = {value.owner for value in op.operands if value.owner in ops}
        if _bends_rows(op) or (op.name in fusion.FUSIBLE and not crooked.isdisjoint(feeders)):
            crooked.add(op)
        is_known = isinstance(op, Broadcast | Constant | Reduce) or ynnpack.fuses(op, target)
        if not is_known or (not isinstance(op, Reduce) and not unfused.isdisjoint(feeders)):
            unfused.add(op)
        stored = [v for v in op.operands if v.owner in ops and _is_stored(v, op, unfused)]
        own = [*_own(op, op in crooked, times), *_storing(stored), *_steps(op, target)]
        for name, count in own:
            found[name] += count  # type: ignore[assignment]
    return found


def _steps(op: Op, target: Target) -> Counts:
    if isinstance(op, Loop):
        step = counts(op.body[:-1], target) + collections.Counter(step=1)
        step["stored_byte"] += 3 * sum(_bytes(c.after) for c in op.carries if not c.is_invariant)
        yield from ((name, count * (op.trip_count or 1)) for name, count in step.items())


def traffic(
    ops: Collection[Op], inputs: Iterable[Value], outputs: Iterable[Value]
) -> Iterator[tuple[Value, int]]:
    """The bytes of each that any code for the ops must read or write."""
    for value in inputs:
        readers = (op for op in value.users if op in ops)
        sizes = (op.results[0].size if op.name in fusion.MOVES else value.size for op in readers)
        yield value, min(value.size, sum(sizes)) * value.dtype.itemsize
    yield from ((value, _bytes(value)) for value in outputs)


def _bytes(value: Value) -> int:
    return value.size * value.dtype.itemsize


def _last(value: Value) -> int | None:
    return max(long_axes(value.shape), default=None)


def _row(value: Value) -> int:
    return 1 if (axis := _last(value)) is None else value.shape[axis]


def _bends_rows(op: Op) -> bool:
    """Whether neighbours in its result are not neighbours in memory."""
    if not op.operands or (last := _last(op.results[0])) is None:
        return False
    match op:
        case Concatenate():
            return op.axis >= last
        case Pad():
            return any(map(any, op.padding[last:]))
        case Transpose():
            return op.permutation[last] != _last(op.operands[0])
        case Gather():
            return last not in op.window_axes or _row(op.result) < _VECTOR
        case Slice() | Reverse() | Broadcast():
            is_strided = isinstance(op, Slice) and _last(op.operands[0]) != last
            return op.operands[0].size > 1 and (is_strided or _row(op.result) < _VECTOR)
    return False


def _is_stored(value: Value, reader: Op, unfused: set[Op | None]) -> bool:
    """For this reader's sake, if it is the first."""
    op = value.owner
    assert op is not None
    if isinstance(op, Constant | Iota | Broadcast) and not isinstance(reader, Dot | Scatter):
        return False
    if isinstance(op, Reduce | DynamicUpdateSlice | _APART):
        return reader is value.users[0]
    if isinstance(reader, Reduce):
        is_long = reader.length > fusion.MAX_FUSED_AXIS and len(reader.results) == 1
        return (op in unfused or len(value.users) > 1) if ynnpack.takes(reader) else is_long
    if isinstance(reader, _APART):
        return True
    return op.name in fusion.EXPENSIVE and reader is value.users[0] and len(value.users) > 1


def _storing(values: Iterable[Value]) -> Counts:
    for size in map(_bytes, values):
        yield (
            "fresh_stored_byte" if size >= thresholds.Machine.max_kept_bytes else "stored_byte",
            size,
        )


def _own(op: Op, is_crooked: bool, times: Times) -> Counts:
    result = op.results[0]
    size, is_short = result.size, _row(result) < _VECTOR
    if isinstance(op, Elementwise):
        yield from _arithmetic(op, is_crooked, times)
    elif isinstance(op, Reduce):
        terms = op.operands[0]
        is_by_library = ynnpack.takes(op) and terms.dtype != "float16"
        is_of_rows = _last(terms) in op.axes
        if is_by_library:
            yield "library_term", terms.size
            rows = "library_row" if is_of_rows else "library_short_row"
            yield rows, terms.size / _row(terms) * (is_of_rows or _row(terms) < 2 * _VECTOR)
        elif op.length > 1:
            is_unrolled = op.length <= _VECTOR and len(op.results) == 1
            yield (
                "unrolled_term" if is_unrolled else "term" if op.combiner else "index_term",
                terms.size,
            )
    elif isinstance(op, Dot):
        batch, *sides = op.sizes
        yield "matrix", batch * (min(sides) > 1 and max(sides) > 3)
        yield "product", size * op.terms
    elif isinstance(op, Window):
        taps = math.prod(span.size for span in op.spans)
        yield "tap", size * (_TAPS_IN_ORDER if op.scan and taps > _SHORT_SCAN else taps)
    elif isinstance(op, Sort):
        yield "comparison", size * math.log2(op.length)
    elif isinstance(op, CustomCall) and not op.lapack_routine:
        yield "call", size * times["chlo.lgamma"][0]
    elif isinstance(op, CustomCall):
        yield "lapack", math.prod(op.operands[0].shape[:-2])
        yield "product", size * op.operands[0].shape[-1]
    elif isinstance(op, Gather):
        yield "lookup", op.indices.size
    elif isinstance(op, Scatter):
        yield "update", op.indices.size
        is_by_rows = op.table.ndim - 1 not in op.indexed_axes or not op.window_axes
        yield "updated" if is_by_rows else "update", op.updates.size * (1 if is_by_rows else 3)
    elif isinstance(op, Concatenate | Pad):
        yield "short_seam" if is_short else "seam", size * _bends_rows(op)
    elif _bends_rows(op):
        yield "transposed" if isinstance(op, Transpose) else "strided", size


def _arithmetic(op: Elementwise, is_crooked: bool, times: Times) -> Counts:
    source, size = op.operands[-1], op.result.size
    is_plain = not source.is_inexact or op.operands[-1].constant in (2, 3)
    is_plain |= op.name == "stablehlo.divide" and fusion.is_constant(source)
    time = (_PLAIN if is_plain else times.get(op.name, _PLAIN))[source.dtype == "float64"]
    yield "call" if time > 4 else "arithmetic", size * time
    if is_crooked and time <= 4:
        yield "crooked", size * time
    if source.dtype.kind == "c":
        yield "complex_function" if op.name in fusion.EXPENSIVE else "complex_op", size
    elif source.is_inexact and source.dtype.itemsize == 2:
        yield "narrow_op", size
