"""How much memory a block's intermediates take at once.

XLA decides that only after us, and its libraries do not report their scratch. So this errs upwards:
a value counts unless every back end fuses it away.
"""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence

from ..errors import Declined
from ..ir.handles import Op, Value
from ..ir.kinds import BROADCAST, CONTROL_FLOW, ELEMENTWISE, named
from ..ops import Composite, Constant, Dot, Loop, Reduce, Stored

Block = Sequence[Op]

_REPEATING = {BROADCAST, "stablehlo.constant", "stablehlo.iota"}
_FUSING = ELEMENTWISE | _REPEATING | named("stablehlo", "bitcast_convert reshape transpose")
_IN_PLACE = named("stablehlo", "dynamic_update_slice scatter") | Stored.names
_NESTING = CONTROL_FLOW | {"sdy.manual_computation", "sdy.named_computation"}
# What an op may take besides its results, in multiples of its first operand. That covers sorting
# with indices, and the partial results of `restructure-reductions`.
_SCRATCH = {
    "chlo.top_k": 2,
    "stablehlo.convolution": 1,
    "stablehlo.fft": 2,
    "stablehlo.reduce_window": 2,
    "stablehlo.select_and_scatter": 2,
}


def size_of(value: Value) -> int:
    if not value.type.startswith("tensor"):  # a token
        return 0
    try:
        width = value.dtype.itemsize
    except Declined:  # one of the rarer types of 8 bits or fewer
        width = 1
    return value.size * width


def reads(op: Op) -> list[Value]:
    """Its operands, and what its regions take from outside."""
    return [*op.operands, *(op.captures if op.name in _NESTING else ())]


def is_stored(value: Value) -> bool:
    """Whether it has a buffer of its own."""
    op = value.owner
    if op is None or op.name not in _FUSING:
        return op is not None
    if op.name == "stablehlo.reshape" or (isinstance(op, Constant) and not op.is_splat):
        return False
    users = _readers(value)
    is_fused = all(user.name in _FUSING or _only_counts(op, user) for user in users)
    return not (is_fused and (len(users) <= 1 or op.name in _REPEATING))


def _readers(value: Value) -> list[Op]:
    """A reshape only gives a buffer another name."""
    found = (_readers(u.result) if u.name == "stablehlo.reshape" else [u] for u in value.users)
    return list(itertools.chain.from_iterable(found))


def _only_counts(op: Op, user: Op) -> bool:
    return op.name == "stablehlo.iota" and user.name == "stablehlo.reduce"


def scratch(op: Op) -> list[int]:
    """What an op takes while it runs: for its result, and for each of its first operands."""
    if isinstance(op, Reduce):  # partial results, which for argmax are keys and places
        first = op.operands[0]
        return [0, first.size * 2 if len(op.results) > 1 else size_of(first) // 8]
    if isinstance(op, Dot):
        return [_widened(op.result), _copy_for_product(op, 0), _copy_for_product(op, 1)]
    return [0, _SCRATCH[op.name] * size_of(op.operands[0])] if op.name in _SCRATCH else []


def _widened(value: Value) -> int:
    return 4 * value.size * (size_of(value) < 4 * value.size)


def _copy_for_product(dot: Dot, side: int) -> int:
    """An operand is copied to widen it or to bring its axes in order, and may be to pack it."""
    value, (batch, free, summed) = dot.operands[side], dot.axes[side]
    orders = [batch + free + summed] + [batch + summed + free] * side
    is_copied = (side == 1 and value.owner is not None) or tuple(range(value.ndim)) not in orders
    return max(_widened(value), size_of(value) * is_copied)


@dataclasses.dataclass(frozen=True)
class Step:
    """`results` take memory from here on. What it `consumes` may be the same memory."""

    reads: Sequence[Value]
    results: Sequence[Value]
    scratch: int = 0
    consumes: Sequence[Value] = ()


def step_of(op: Op, is_in_loop: bool) -> Step:
    if isinstance(op, Loop):
        changed = [carry for carry in op.carries if not carry.is_invariant]
        consumed = [carry.start for carry in changed]
        read = [value for value in reads(op) if value not in consumed]
        return Step(read, [carry.result for carry in changed], 0, consumed)
    if op.name in _IN_PLACE and len(op.results) == 1:
        is_carried = is_in_loop and op.operands[0].owner is None
        return Step(op.operands[1:], () if is_carried else op.results, 0, op.operands[:1])
    return Step(reads(op), list(filter(is_stored, op.results)), sum(scratch(op)))


def lifetimes(steps: Sequence[Step], free: Collection[Value]) -> dict[Value, range]:
    """The steps during which each value takes memory. The caller provides that of the `free`."""
    born = {value: index for index, step in enumerate(steps) for value in step.results}
    last: dict[Value, int] = {}
    for index, step in reversed(list(enumerate(steps))):
        for values, end in ((step.reads, index), (step.consumes, index - 1)):
            pending = list(values)
            while pending:  # what is fused into this step keeps its own inputs alive
                value = pending.pop()
                if last.get(value, -1) < end:
                    last[value] = end
                    if value not in born and (op := value.owner) and op.name in _FUSING:
                        pending += op.operands
    return {v: range(i, max(i, last.get(v, i)) + 1) for v, i in born.items() if v not in free}


def profile(steps: Sequence[Step], free: Collection[Value]) -> list[int]:
    """The bytes in use during each step."""
    changes = [0] * (len(steps) + 1)
    for value, life in lifetimes(steps, free).items():
        changes[life.start] += size_of(value)
        changes[life.stop] -= size_of(value)
    return [n + step.scratch for n, step in zip(itertools.accumulate(changes), steps, strict=False)]


def is_in_loop(block: Block) -> bool:
    return isinstance(block[-1].parent, Loop)


def provided(block: Block) -> set[Value]:
    """The block's results, whose memory its holder counts. A loop's next state needs its own."""
    found, pending = set(), [] if is_in_loop(block) else list(block[-1].operands)
    while pending:
        found.add(value := pending.pop())
        if (op := value.owner) is None:
            continue
        if op.name == "stablehlo.reshape":
            pending += op.operands
        elif op.name == "stablehlo.while" or op.name in _IN_PLACE:  # it works in that memory
            start = op.operands[op.results.index(value)]
            pending += [start] * start.is_read_only_by({op})
    return found


def own_profile(block: Block) -> list[int]:
    """For each op, without what its regions or its callee take."""
    return profile(_steps(block), provided(block))


def _steps(block: Block) -> list[Step]:
    in_loop = is_in_loop(block)
    return [step_of(op, in_loop) for op in block]


def inner_blocks(op: Op, callee: Callable[[Op], Op]) -> Iterable[Block]:
    is_defined = isinstance(op, Composite) and not op.stands_for.startswith("chlo.")
    if is_defined or op.name == "func.call":
        return callee(op).blocks
    return op.blocks if op.name in _NESTING else ()


@dataclasses.dataclass(frozen=True)
class Peak:
    size: int = 0
    held: tuple[Value, ...] = ()
    op: Op | None = None  # the innermost that is running then


class Estimator:
    """Valid until the module changes."""

    def __init__(self, callee: Callable[[Op], Op]) -> None:
        self._callee = callee
        self._peaks: dict[Op, Peak] = {}

    def peak(self, block: Block) -> Peak:
        if block[-1] not in self._peaks:
            self._peaks[block[-1]] = Peak()  # for a recursive function
            steps, free = _steps(block), provided(block)
            inner = [self._inner_peak(op) for op in block]
            sizes = [n + peak.size for n, peak in zip(profile(steps, free), inner, strict=True)]
            at = sizes.index(max(sizes))
            held = (value for value, life in lifetimes(steps, free).items() if at in life)
            running = inner[at].op if inner[at].size else block[at]
            self._peaks[block[-1]] = Peak(sizes[at], (*held, *inner[at].held), running)
        return self._peaks[block[-1]]

    def _inner_peak(self, op: Op) -> Peak:
        peaks = map(self.peak, inner_blocks(op, self._callee))
        return max(peaks, key=lambda peak: peak.size, default=Peak())
