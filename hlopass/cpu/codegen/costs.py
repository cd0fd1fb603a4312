"""How long a kernel takes, and the schedule under which that is least.

The figures are for any processor with vectors of 256 bits, so that a module does not depend on the
one that made it.
"""

import math
from typing import NamedTuple

from ...errors import Declined
from . import accesses, instances, nesting, runtime, schedules
from .accesses import Way
from .groups import Group
from .nests import Block, Kernel, Loop, Part, RadixSort, RunningTotal
from .scalars import Budget, Node, bits
from .schedules import Schedule

_LANES = 8
# In nanoseconds, for a vector of 32-bit numbers or for one number.
_USUAL = 0.13
_SLOW = {"div": 1.0, "sqrt": 1.5, "min": 0.4, "max": 0.4, "round": 0.4, "ctlz": 1.5, "ctpop": 1.0}
_FREE = {"constant", "counter", "state", "pick", "bitcast"}
_TRANSFERS = {Way.CONTIGUOUS: 0.2, Way.INTERLEAVED: 0.5, Way.TILED: 0.6, Way.ONE_BY_ONE: 2.5}
_LIBRARY, _DIVISION, _STEP, _LOOP = 15.0, 2.5, 0.3, 3.0
_A_KEY, _A_COUNTER = 7.0, 2.0  # for all the digits of a word, in a radix sort
# Successive updates of a scatter overlap in the processor: rows of 16 to 64 took this share.
_OF_A_SCATTER = 0.5
_A_TERM = 0.6  # of a running total, out of lanes
# A step that lands on another line of the cache, or on another page.
_FAR_BYTES, _FAR = 256, 1.0
_LONG_ROW, _UNCACHED = 1024, 1 << 19
# A schedule is not tried if the best so far is within this of having no overhead, or is as quick
# as memory.
_GOOD_ENOUGH, _A_BYTE = 1.25, 0.03
# Nor if that is large, and so slow to make; but one that unrolls less always is. A large body also
# spills, and misses the processor's cache of decoded instructions.
_COMPACT, _LARGE = 200, 2500


class Estimate(NamedTuple):
    nanoseconds: float  # on one thread, with its arrays in cache
    arithmetic: float  # the part of that which is float arithmetic in full vectors
    instructions: int


class Choice(NamedTuple):
    schedule: Schedule
    kernel: Kernel
    estimate: Estimate
    nodes_tried: int = 0  # for all schedules, which tells how long the choice took

    @property
    def on_two_cores(self) -> float:
        """In nanoseconds."""
        times = ((estimate(nest).nanoseconds, nest.task_count) for nest in self.kernel.nests)
        return sum(time / min(2, runtime.threads(time, tasks)) for time, tasks in times)


def best(group: Group) -> Choice:
    """Declines if no schedule fits."""
    found: list[Choice] = []
    refusal, limit, spent = None, nesting.MAX_NODES, 0
    moved = sum(value.size * value.dtype.itemsize for value in (*group.inputs, *group.outputs))
    is_settled = False
    for schedule in schedules.candidates(group):
        if is_settled and not (schedule.merged and found[-1].estimate.instructions > _COMPACT):
            continue
        budget = Budget(min(limit, _LARGE) if schedule.merged else limit)
        try:
            kernel = nesting.kernel(group, schedule, budget)
        except Declined as reason:
            refusal = reason
            continue
        finally:
            spent += budget.spent
        found.append(Choice(schedule, kernel, own := _total(list(map(estimate, kernel.nests)))))
        is_settled |= own.nanoseconds < moved * _A_BYTE
        if any(map(instances.is_long_sort, group.ops)):  # which has no use for a schedule
            break
        if not schedule.merged or schedules.is_flat(group):  # or it may repeat work in each lane
            limit = min(limit, 3 * own.instructions + 1000)
            is_settled |= (
                own.nanoseconds < _GOOD_ENOUGH * own.arithmetic or own.instructions > _LARGE
            )
    if not found:
        raise refusal or Declined("it has no schedule")
    least = min(found, key=lambda c: c.estimate.nanoseconds * (1 + c.estimate.instructions / 5000))
    return least._replace(nodes_tried=spent)


def estimate(nest: Part) -> Estimate:
    if isinstance(nest, RunningTotal):
        each = _A_TERM / (1 + 2 * (nest.inner >= _LANES)) * max(1, nest.target.dtype.itemsize / 4)
        return Estimate(nest.outer * nest.length * nest.inner * each, 0, 100)
    if isinstance(nest, RadixSort):
        each = nest.length * _A_KEY + (1 << nest.digit_bits) * _A_COUNTER
        return Estimate(nest.task_count * len(nest.words) * each, 0, 100)
    before, task = nest.blocks
    count = nest.task_count
    overhead = Estimate(count * _LOOP * len(nest.tasks), 0, 0)
    return _total([_block(before, 1), _block(task, count), overhead])


def _total(parts: list[Estimate]) -> Estimate:
    return Estimate(*map(sum, zip(*parts, Estimate(0, 0, 0), strict=True)))  # type: ignore[arg-type]


def _block(block: Block, count: float) -> Estimate:
    runs, parts = accesses.runs(block), []
    nanoseconds = arithmetic = 0.0
    size = 0
    for item in block:
        if isinstance(item, Loop):
            parts.append(_loop(item, count))
        elif item.op not in _FREE:
            width = max(1, bits(item.dtype) // 32) if item.in_lanes else 1
            own = _transfer(item, runs[item]) if item in runs else _computation(item)
            nanoseconds += own * width
            arithmetic += own * width * (item.in_lanes and item not in runs)
            size += 1 + (item in runs and runs[item].way is not Way.CONTIGUOUS) * 5
    count *= 1 + min(1, size / _LARGE)
    return _total([*parts, Estimate(nanoseconds * count, arithmetic * count, size)])


def _loop(loop: Loop, count: float) -> Estimate:
    counter = loop.counter
    if counter.in_lanes and not loop.may_overlap:
        count *= _OF_A_SCATTER
    steps: float = math.ceil(counter.length / _LANES) if counter.in_lanes else counter.length
    steps /= counter.blocks[0].length if counter.blocks else 1
    # One number at a time, each step waits for the one before.
    in_lanes = counter.in_lanes or any(total.in_lanes for total in loop.totals)
    step = _STEP * (1 if in_lanes or not loop.totals else 4) + _USUAL * len(loop.totals)
    ends = _LOOP * (1 + counter.in_lanes * len(loop.totals))
    step += (
        _FAR * sum(map(_goes_down_a_column, loop.body))
        if loop.totals and not counter.in_lanes
        else 0
    )
    own = Estimate(count * (steps * step + ends), 0, 10 + 10 * len(loop.totals))
    return _total([own, _block(loop.body, count * steps)])


def _goes_down_a_column(item: Node | Loop) -> bool:
    """In a reduction. Nothing prefetches across rows that long."""
    if not (isinstance(item, Node) and item.op == "load" and item.data.stride == 1):
        return False
    shape = item.data.buffer.shape
    return shape[-1] >= _LONG_ROW and math.prod(shape) >= _UNCACHED


def _computation(node: Node) -> float:
    lanes = _LANES if node.in_lanes else 1
    if node.op == "library":
        return _LIBRARY * lanes if node.args[0].number else 2 * _USUAL
    if (
        node.op == "convert"
        and 64 in (bits(node.dtype), bits(node.args[0].dtype))
        and node.in_lanes
    ):
        return 3 * _USUAL  # each half has to cross the vector
    if node.op in ("div", "rem") and not node.is_float:
        return _DIVISION * lanes if node.args[1].number is None else 8 * _USUAL
    return _SLOW.get(node.op, _USUAL) if node.is_float or node.op[0] == "c" else _USUAL


def _transfer(node: Node, run: accesses.Run) -> float:
    is_far = abs(node.data.stride) * bits(node.dtype) // 8 > _FAR_BYTES
    share = run.length / len(run.nodes)
    own = _TRANSFERS[run.way] * share + is_far * _FAR * _LANES / len(run.nodes) ** 1.5
    is_shuffled = run.way in (Way.TILED, Way.INTERLEAVED) and bits(node.dtype) < 32
    return own * (1 + 3 * is_shuffled) * (1.5 if node.data.is_spread else 1)
