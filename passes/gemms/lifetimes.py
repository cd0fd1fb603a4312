"""Keeps XLA from holding a launch's large result for the sake of a small one.

XLA may schedule a value that only the caller wants, such as a loss, after all else. The logits then
live through the whole backward pass. A barrier has that value ready before the gradient starts.
"""

from hlopass import Op, Rewriter, Value
from hlopass.gpu import cutile
from hlopass.ir import kinds
from hlopass.ops import CustomCall, Gather, Reduce

from . import elementwise, shards
from .epilogue import in_order

_MIN_BYTES = 16 << 20  # reading so many takes longer than the kernel that a barrier may add
_SMALLER = 16  # times, at least
_MAX_BETWEEN = 64  # ops, from a small array back to the large ones
_PASSING = kinds.BARRIER, elementwise.RESHAPE


def shorten(rw: Rewriter) -> None:
    launches = [op for op in rw.ops(CustomCall) if op.target == cutile.CUSTOM_CALL]
    for value in (value for op in launches for value in op.results):
        if value.size * value.dtype.itemsize >= _MIN_BYTES:
            _finish_side_readers(value, rw)


def _finish_side_readers(large: Value, rw: Rewriter) -> None:
    full, readers = _spread(large)
    feeds_back = {op: _feeds(op.result, full, large.size) for op in readers}
    if not (awaited := [op for op in readers if feeds_back[op]]):
        return
    last = max(filter(awaited[-1].is_beside, awaited), key=in_order)
    side = (op for op in readers if not feeds_back[op] and op.is_beside(last) and op.precedes(last))
    ends = dict.fromkeys(end for op in side if (end := _end(op.result, last, large.size)))
    if ends and not last.frontend_attributes:  # XLA cannot compile a barrier on a stream
        _tie(last.result, list(ends), rw)


def _spread(large: Value) -> tuple[set[Op], list[Op]]:
    """The elementwise ops that read no other large array, and what ends them in a small one."""
    full, readers, pending = set[Op](), dict[Op, None](), [large]

    def is_own(operand: Value) -> bool:
        source = shards.origin(elementwise.unbroadcast(shards.origin(operand))[0])
        return source is large or source.owner in full or _is_small(source, large.size)

    while pending:
        for op in shards.readers(pending.pop()):
            if op in full or len(op.results) != 1 or not op.result.is_static:
                continue
            is_fused = elementwise.is_elementwise(op) or op.name in _PASSING
            if isinstance(op, Reduce | Gather) and _is_small(op.result, large.size):
                readers[op] = None
            elif is_fused and all(x.is_static and is_own(x) for x in op.operands):
                full.add(op)
                pending.append(op.result)
    return full, list(readers)


def _is_small(value: Value, size: int) -> bool:
    return value.is_static and value.has_dtype and value.size * _SMALLER <= size


def _feeds(value: Value, full: set[Op], size: int) -> bool:
    """Whether one of `full` waits for it, by way of small arrays and their broadcasts."""
    pending, seen = [value], set[Op]()
    while pending and len(seen) < _MAX_BETWEEN:
        for op in shards.readers(pending.pop(0)):
            if op in full:
                return True
            if op in seen:
                continue
            seen.add(op)
            is_broadcast = op.name == kinds.BROADCAST
            pending += (x for x in op.results if is_broadcast or _is_small(x, size))
    return False


def _end(value: Value, last: Op, size: int) -> Value | None:
    """The last in a chain of small arrays from `value`, if all of its readers come after `last`."""
    while not all(op.is_beside(last) and last.precedes(op) for op in value.users):
        op = value.only_user
        is_before = op and op.is_beside(last) and op.precedes(last)
        if not (op and is_before and len(op.results) == 1 and _is_small(op.result, size)):
            return None
        value = op.result
    return value if value.owner and not value.owner.frontend_attributes else None


def _tie(awaited: Value, ends: list[Value], rw: Rewriter) -> None:
    tied: list[Value] = []

    def joined(value: Value) -> Value:
        tied.extend(rw.create(kinds.BARRIER, [value, *ends], [value, *ends]).results)
        return tied[0]

    # Each end's readers first get a barrier of their own, which the joint one then replaces.
    for end in ends:
        rw.redirect(end, lambda x: rw.create(kinds.BARRIER, [x], [x]).result)
    own = [end.users[0] for end in ends]
    rw.redirect(awaited, joined)
    for op, value in zip(own, tied[1:], strict=True):
        rw.replace(op, value)
