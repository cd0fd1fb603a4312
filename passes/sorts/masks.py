"""Finding the ranks that cannot show in any result, because a mask hides them.

The elementwise work on a rank is followed for all ranks at once, as tables. Over a range of ranks,
a value is a table, or is the same whatever the rank, or is also known to be a zero or a NaN.
"""

import enum
from collections.abc import Mapping, Sequence

import numpy as np

from hlopass import Declined, Op, Value
from hlopass.analysis import constants
from hlopass.ir import kinds

from .ends import ends_of

_MAX_OPS = 64
# NumPy's floats may differ a little from XLA's, so a factor must be well inside its dtype's range.
_MARGIN = 16


class _State(enum.Enum):
    SAME = enum.auto()
    NOTHING = enum.auto()  # ±0, or NaN from a product with an infinity
    UNKNOWN = enum.auto()


State = np.ndarray | _State


def applied(op: Op, tables: Mapping[Value, State]) -> np.ndarray | None:
    """The op's table, if each of its operands is a table or a constant."""
    operands = []
    for value in op.operands:
        table = tables[value] if value in tables else _scalar(value)
        if not isinstance(table, np.ndarray):
            return None
        operands.append(table)
    return constants.elementwise(op, operands)


def _scalar(value: Value) -> np.ndarray | None:
    """A constant, or a function of one: some JAX versions divide by `log(2)` for `log2`."""
    if value.constant is not None:
        return np.array(value.constant).astype(value.dtype)
    op = value.owner
    while op is not None and op.name == kinds.BROADCAST:
        op = op.operands[0].owner
    is_simple = op is not None and op.name in kinds.TRANSCENDENTAL and len(op.operands) == 1
    return applied(op, {}) if op is not None and is_simple else None


def ranks_that_matter(ranks: Sequence[Value], length: int) -> tuple[int, int]:
    """How many of the first and of the last. Those between may all be taken for the lowest."""
    ranks = [value for value in ranks if value.users]
    ops = _downstream(ranks)
    tables = _followed(ranks, ops, np.arange(length))
    changes = np.zeros(length, bool)
    for value, table in tables.items():
        if isinstance(table, np.ndarray) and value.dtype == bool and table.any() != table.all():
            changes |= table != (2 * table.sum() > length)
    head, tail = ends_of(np.flatnonzero(changes).repeat(2).reshape(-1, 2), length)
    if not 0 < head + tail < length - 1:
        raise Declined("no mask picks a few of its ranks")
    states = _followed(ranks, ops, np.arange(head, length - tail))
    for value, state in states.items():
        if not value.is_read_only_by(ops) and not _is_same(state, value):
            raise Declined("ranks beyond its mask are used too")
    return head, tail


def _downstream(values: Sequence[Value]) -> dict[Op, None]:
    """The elementwise ops that read these, each after what it reads."""
    found: dict[Op, None] = {}
    pending = list(values)
    while pending and len(found) < _MAX_OPS:
        value = pending.pop(0)
        for user in value.users:
            if user.name in kinds.ELEMENTWISE and user not in found and user.is_beside(value.owner):  # type: ignore[arg-type]
                found[user] = None
                pending.append(user.result)
    if pending:
        raise Declined("too much is computed from its ranks to follow")
    return dict.fromkeys(sorted(found, key=lambda op: sum(other.precedes(op) for other in found)))


def _followed(ranks: Sequence[Value], ops: dict[Op, None], span: np.ndarray) -> dict[Value, State]:
    states: dict[Value, State] = {value: span.astype(value.dtype) for value in ranks}
    for op in ops:
        states[op.result] = _state(op, states)
    return states


def _state(op: Op, states: Mapping[Value, State]) -> State:
    read = [states.get(value, _State.SAME) for value in op.operands]
    name, table = op.name.removeprefix("stablehlo."), applied(op, states)
    is_exact = all(value.dtype.kind in "biu" for value in op.operands)
    is_decided = (
        name == "select" and isinstance(read[0], np.ndarray) and _is_same(read[0], op.operands[0])
    )
    if table is not None and (is_exact or (op.result.dtype.kind == "f" and not is_decided)):
        return table
    if is_decided and isinstance(read[0], np.ndarray):
        picked = op.operands[2 - bool(read[0].flat[0])]
        return _State.NOTHING if picked.constant == 0 else states.get(picked, _State.SAME)

    pairs = list(zip(read, op.operands, strict=True))
    hidden = [_is_nothing(state, value) for state, value in pairs]
    if name == "and" and any(hidden):
        return np.zeros((), op.result.dtype)
    if (name == "multiply" and any(hidden)) or (name == "divide" and hidden[0]):
        others = (pair for pair, is_hidden in zip(pairs, hidden, strict=True) if not is_hidden)
        is_integer = op.result.dtype.kind in "iu"
        if is_integer and name == "multiply":
            return np.zeros((), op.result.dtype)
        if not is_integer and all(_is_same(*pair) or _is_tame(pair[0]) for pair in others):
            return _State.NOTHING
    if name in ("convert", "negate") and hidden[0] and op.result.dtype.kind not in "biu":
        return _State.NOTHING
    return _State.SAME if all(_is_same(*pair) for pair in pairs) else _State.UNKNOWN


def _is_same(state: State, value: Value) -> bool:
    """A float table counts only if it is of a mask: others may agree here and not in XLA."""
    if not isinstance(state, np.ndarray):
        return state is not _State.UNKNOWN
    is_exact = value.dtype.kind in "biu" or _is_from_mask(value)
    return is_exact and bool((state == state.flat[0]).all())


def _is_from_mask(value: Value) -> bool:
    op = value.owner
    if op is None or op.name not in ("stablehlo.convert", "stablehlo.select"):
        return False
    first, *others = op.operands
    return first.dtype == bool and all(other.constant is not None for other in others)


def _is_nothing(state: State, value: Value) -> bool:
    is_zero = isinstance(state, np.ndarray) and _is_same(state, value) and not state.any()
    return is_zero or state is _State.NOTHING


def _is_tame(state: State) -> bool:
    """Whether a zero times or over any of its entries is the same zero."""
    if not isinstance(state, np.ndarray) or state.dtype.kind != "f":
        return False
    info, sizes = np.finfo(state.dtype), np.abs(state)
    is_bounded = (sizes > max(info.tiny, info.eps) * _MARGIN) & (sizes < info.max / _MARGIN)
    return bool(is_bounded.all() and ((state > 0).all() or (state < 0).all()))
