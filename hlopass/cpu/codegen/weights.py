"""How much an op computes, in plain ops for each element of its main result."""

import math
from collections.abc import Iterable

from ...ir.handles import Op
from ...ir.kinds import TRANSCENDENTAL, named
from ...ops import Constant, CustomCall, Dot, Iota, Loop, Reduce, Role, Sort, Window
from . import frames, groups, instances

_WEIGHTS = dict.fromkeys(TRANSCENDENTAL | CustomCall.names, 24) | dict.fromkeys(
    named("stablehlo", "divide remainder rsqrt sqrt gather"), 5
)
_RADIX, _RUNNING = 100, 24


def is_trivial(op: Op) -> bool:
    """Whether it computes next to nothing, and so is in every group that reads it."""
    is_plain = op.name in groups.VIEWS or isinstance(op, Constant | Iota)
    return is_plain or groups.is_mask(op) or is_a_number(op)


def is_a_number(op: Op) -> bool:
    return op.name == "stablehlo.convert" and op.result.constant is not None


def weight(op: Op) -> int:
    if groups.is_running_total(op):
        return _RUNNING
    if isinstance(op, Reduce | Dot | Window):
        return math.prod(size for size, role in op.indexing.dims if role is not Role.PARALLEL)
    if isinstance(op, Loop):
        return (op.trip_count or 1) * sum(map(work, op.body[:-1])) // instances.main(op).size
    if isinstance(op, Sort):
        network = (op.length.bit_length() ** 2 // 4) * (5 + 2 * len(op.operands))
        return _RADIX if instances.is_long_sort(op) else network
    if instances.is_lapack(op):
        return op.operands[0].shape[-1] * (1 if op.lapack_routine in ("trsm", "potrf") else 3)
    width = 3 if op.results[0].dtype.kind == "c" else 1
    return 0 if is_trivial(op) else _WEIGHTS.get(op.name, 1) * width


def work(op: Op) -> int:
    return (size := instances.main(op).size) and weight(op) * size


def instructions(op: Op) -> int:
    """For each copy of an element that is unrolled."""
    if isinstance(op, Reduce | Dot):
        return math.prod(op.indexing.dims[dim].size for dim in groups.inner_dims(op)[1])
    return 1 if op.name == "stablehlo.gather" else weight(op)


def code_size(op: Op) -> int:
    """In instructions, if it is computed once."""
    return (count := frames.unrolled(instances.main(op).shape)) and instructions(op) * count


def chief(ops: Iterable[Op]) -> Op:
    """The last of those that do the most work."""
    return max(reversed([*ops]), key=work)
