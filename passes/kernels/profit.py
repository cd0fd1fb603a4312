"""Which groups gain by a kernel."""

import collections
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from hlopass import Declined, Op, Rewriter, Target, Value
from hlopass.analysis import costs, memory
from hlopass.analysis.connected import components
from hlopass.cpu import baseline, fusion, kernels, threads
from hlopass.cpu.kernels import Choice, Group
from hlopass.cpu.thresholds import Baseline, Kernels, KernelTimes, Machine, Scanning
from hlopass.ops import (
    Convolution,
    CustomCall,
    Dot,
    DynamicUpdateSlice,
    Elementwise,
    Function,
    Loop,
    Reduce,
    Scatter,
    Sort,
    Window,
)

from ..common import guards


def is_large(op: Op) -> bool:
    is_slow = isinstance(op, Loop | Sort) or (isinstance(op, CustomCall) and op.lapack_routine)
    least = Kernels.min_slow_size if is_slow else Kernels.min_size
    return any(v.is_static and v.size >= least for v in (*op.operands, *op.results))


def is_for_xla(op: Op) -> str | None:
    if isinstance(op, Loop | Sort | CustomCall) and not is_large(op):
        return "it is too small to be worth compiling"
    if isinstance(op, Dot):
        batch, rows, columns, terms = op.sizes
        narrow, wide = sorted((rows, columns))
        is_thin = terms <= Kernels.max_terms and narrow <= Kernels.max_side
        is_computed = isinstance(max(op.operands, key=lambda x: x.size).owner, Elementwise)
        is_by_vector = narrow == 1 and (batch > 1 or wide == 1 or is_computed)
        if not (is_thin or is_by_vector or terms <= Kernels.max_outer_terms):
            return "XLA's matrix library does such a product well"
    if isinstance(op, Window) and not kernels.is_running_total(op):
        sizes = [span.size for span in op.spans if span.size > 1]
        if math.prod(sizes) > Kernels.max_taps_an_edge * sum(sizes):
            return "its window takes fewer steps one axis at a time"
        shape = op.result.shape
        if op.scan and kernels.frame(shape) != kernels.frame(_without(shape, op.scan[0])):
            return "a kernel would start a running total afresh for each element"
    is_search = isinstance(op, Reduce) and len(op.results) > 1 and op.length > fusion.MAX_FUSED_AXIS
    if is_search and not isinstance(op.operands[0].owner, Elementwise | Reduce | Dot):
        return "a kernel would search a stored array in order, with nothing to fuse"
    if isinstance(op, DynamicUpdateSlice | Scatter):
        part = op.updates if isinstance(op, Scatter) else op.operands[1]
        is_in_rows = kernels.frame(part.shape) == kernels.frame(op.result.shape)
        if not is_in_rows and part.size * Kernels.max_rewritten < op.result.size:
            return "XLA updates the array in place, where a kernel would write all of it"
    return None


def gives_up_threads(op: Op, target: Target) -> str | None:
    """A few running totals go on one thread, where XLA shares out a tree of windows."""
    if not kernels.is_running_total(op) or op.result.size < threads.MIN_SHARED_SIZE:
        return None
    is_few = op.result.size < Kernels.min_lines * max(span.size for span in op.spans)
    return threads.objection(Scanning.gain, target.cores) if is_few else None


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], 1, *shape[axis + 1 :])


class Weighing:
    """Of a family of groups, as counts of things whose times are in `thresholds`."""

    def __init__(self, family: Sequence[Group], target: Target) -> None:
        self.family, self.choices = family, list[Choice]()
        self.ops = {op: None for group in family for op in group.ops}
        self.by_xla = baseline.counts(self.ops, target)
        self.by_kernels = collections.Counter({"launch": len(family)})
        for group in family:
            for value, size in baseline.traffic(group.ops, group.inputs, group.outputs):
                is_output = value.owner in group.ops
                kind = "fresh_byte" if is_output and size >= Machine.max_kept_bytes else "byte"
                is_carried = is_output and any(map(_ends_a_step, value.users))
                self.by_kernels[kind] += size * (1 + is_carried)  # XLA copies it back
                self.by_xla[kind] += 0 if _would_fuse(value) else size

    def schedule(self, choose: Callable[[Group], Choice]) -> None:
        self.choices = list(map(choose, self.family))
        self.by_kernels["work"] = round(sum(choice.on_two_cores for choice in self.choices))

    @property
    def nanoseconds(self) -> tuple[float, float]:
        """XLA's, and the kernels'. Until they are scheduled, that is the least they could take."""
        theirs, ours = (
            sum(count * getattr(times, name) for name, count in counts.items())
            for counts, times in ((self.by_xla, Baseline), (self.by_kernels, KernelTimes))
        )
        return theirs, ours

    @property
    def source(self) -> Any:
        return kernels.chief(self.ops).source

    def __str__(self) -> str:
        theirs, ours = (nanoseconds / 1000 for nanoseconds in self.nanoseconds)
        more = "" if self.choices else " or more"
        return f"an estimated {ours:.0f} µs{more}, where XLA takes {theirs:.0f}"

    def objection(self, min_gain: float) -> str | None:
        theirs, ours = self.nanoseconds
        around = (x for op in self.ops for x in (*_owners(op), *kernels.main_result(op).users))
        if any(isinstance(op, Convolution) for op in around):
            min_gain *= Kernels.beside_convolution
        is_slow = theirs < ours * min_gain or theirs - ours < Kernels.min_saving
        return f"a kernel would take {self}" if is_slow and min_gain else None


def _owners(op: Op) -> list[Op | None]:
    return [value.owner for value in op.operands]


def _ends_a_step(op: Op) -> bool:
    return not op.results and isinstance(op.parent, Loop)


def _would_fuse(value: Value) -> bool:
    """Whether it is stored only for the sake of a kernel."""
    is_cheap = isinstance(value.owner, Elementwise) and value.owner.name not in fusion.EXPENSIVE
    return is_cheap and all(user.name in fusion.FUSIBLE for user in value.users)


def _cuts(family: Sequence[Group]) -> list[Value]:
    values = (value for group in family for value in (*group.inputs, *group.outputs))
    return [value for value in values if value.size >= Kernels.min_size and _would_fuse(value)]


def seconds_allowed(rw: Rewriter) -> float:
    """What kernels may add to a first call."""
    return Kernels.max_seconds + len(rw.ops()) * Kernels.seconds_an_op / 4


def chosen(
    families: Sequence[Sequence[Group]], seconds: float, rw: Rewriter
) -> dict[Group, Choice]:
    """Families that XLA would fuse are weighed together first. The slowest under XLA come first,
    while there is time to compile them."""

    def matters(op: Op) -> bool:
        return not kernels.is_trivial(op) and (rw.options.force or is_large(op))

    own = [tuple(f) for f in families if any(matters(op) for group in f for op in group.ops)]
    chains = components(own, ((family, value) for family in own for value in _cuts(family)))
    wholes = [(Weighing(sum(chain, ()), rw.target), chain) for chain in chains]
    weighings, chooser = [whole for whole, _ in wholes], _Chooser(rw, seconds)
    rw.weigh(_too_little, weighings, weighings, rw)
    for whole, chain in sorted(wholes, key=lambda pair: -pair[0].nanoseconds[0]):
        if len(chain) == 1 or rw.options.force or not chooser.takes(whole, is_quiet=True):
            for family in chain:
                chooser.takes(whole if len(chain) == 1 else Weighing(family, rw.target))
    rw.weigh(_too_little, chooser.taken, weighings, rw)
    found = dict[Group, Choice]()
    for weighing in chooser.taken:
        found |= zip(weighing.family, weighing.choices, strict=True)
        count = len(weighing.family)
        place = f"{count} kernels" if count > 1 else f"a kernel with {weighing.choices[0].schedule}"
        rw.remark("fired", f"put {len(weighing.ops)} ops in {place}: {weighing}", weighing.source)
    return found


def _too_little(taken: Sequence[Weighing], every: Sequence[Weighing], rw: Rewriter) -> str | None:
    """XLA reuses buffers less around a kernel, so a small gain is not worth having."""
    runs = functools.cache(_runs)
    held = {op for weighing in every for op in weighing.ops}
    products = (op for op in rw.ops(Dot, Convolution) if op not in held and is_large(op))
    total = (
        sum(costs.work(op) * runs(op.parent) for op in products if not guards.is_kept(op))
        * Baseline.flop
    )
    total += sum(w.nanoseconds[0] * runs(next(iter(w.ops)).parent) for w in every)
    pairs = ((w.nanoseconds, runs(next(iter(w.ops)).parent)) for w in taken)
    saved = sum(max(0, theirs - ours) * count for (theirs, ours), count in pairs)
    total_asked = total * min(1, rw.options.min_gain / Kernels.min_gain)
    if not taken or saved >= Kernels.min_share * total_asked:
        return None
    if saved >= Kernels.min_safe_share * total_asked and _has_room(rw):
        return None
    return f"kernels would save at most {saved / total:.0%} of the program's time"


def _has_room(rw: Rewriter) -> bool:
    blocks = (block for f in rw.ops(Function) if f.is_public for block in f.blocks)
    try:
        peaks = [memory.Estimator(rw.callee).peak(block).size for block in blocks]
    except Declined:
        return False
    return 2 * max(peaks, default=0) < Machine.max_kept_bytes


def _runs(holder: Op | None) -> int:
    """Of its body, in each call of its function."""
    own = (holder.trip_count or Kernels.usual_steps) if isinstance(holder, Loop) else 1
    return 1 if holder is None else own * _runs(holder.parent)


class _Chooser:
    def __init__(self, rw: Rewriter, seconds: float) -> None:
        self.rw, self.taken = rw, list[Weighing]()
        self._choices: dict[Hashable, Choice] = {}
        self._compiled: set[Hashable] = set()
        self._seconds = seconds

    def takes(self, weighing: Weighing, is_quiet: bool = False) -> bool:
        rw = self.rw
        count = sum(len(op.body) if isinstance(op, Loop) else 1 for op in weighing.ops)
        spared = count * Kernels.seconds_an_op  # of XLA's compiling
        try:
            rw.weigh(weighing.objection, rw.options.min_gain)
            weighing.schedule(functools.partial(self._choice, spared=spared))
            rw.weigh(weighing.objection, rw.options.min_gain)
        except Declined as reason:
            if not is_quiet:
                rw.remark("declined", str(reason), weighing.source)
            return False
        self._seconds += spared
        for group, choice in zip(weighing.family, weighing.choices, strict=True):
            if group.structure not in self._compiled:
                self._compiled.add(group.structure)
                self._seconds -= Kernels.seconds_a_kernel
                self._seconds -= choice.estimate.instructions * Kernels.seconds_an_instruction
        self.taken.append(weighing)
        return True

    def _choice(self, group: Group, spared: float) -> Choice:
        if group.structure not in self._choices:
            if self._seconds + spared < 0 and not self.rw.options.force:
                self.rw.decline("the kernels before it take long enough to compile")
            self._choices[group.structure] = choice = kernels.best(group)
            self._seconds -= choice.nodes_tried * Kernels.seconds_a_node
        return self._choices[group.structure]
