"""How to cut a long reduced axis into blocks that XLA reduces in one loop with their producer."""

import dataclasses
import math

from hlopass import Target
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu import fusion, ynnpack
from hlopass.cpu.thresholds import Folding, Machine
from hlopass.ir.kinds import TRANSCENDENTAL
from hlopass.ops import long_axes
from hlopass.transform.slicing import Cut, View

from .reduction import Reduction, is_spread

# A first stage combines `depth` vectors of `lanes` neighbouring elements, about this many in all.
BLOCK = 256
_VECTOR = 8
_DEPTHS = (8, 16, 32)  # what `tune` tries


@dataclasses.dataclass(frozen=True)
class Site:
    """Adjacent reduced axes, which are cut as one."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def length(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def stride(self) -> int:
        return math.prod(self.shape[self.axes[-1] + 1 :])


@dataclasses.dataclass(frozen=True)
class Blocks:
    """The site as (count, depth, lanes), and a tail of what is left over.

    The first stage reduces the depth. With `is_whole` it reduces the lanes too. With `is_turned`
    the site comes before the other axes, so that rows are reduced as columns.
    """

    site: Site
    depth: int
    lanes: int
    is_whole: bool = False
    is_turned: bool = False

    @property
    def count(self) -> int:
        return self.site.length // (self.depth * self.lanes)

    @property
    def covered(self) -> int:
        return self.count * self.depth * self.lanes

    def views(self, merges_rest: bool = False) -> list[View]:
        """The body and any tail, which is cut from the inputs: padding defeats vectorization.

        With `merges_rest`, the axes after the site become part of the lanes.
        """
        shape, axes, scale = self.site.shape, self.site.axes, 1
        if merges_rest:
            axes, scale = tuple(range(axes[0], len(shape))), self.site.stride
        left = self.site.length - self.covered
        cuts = [
            Cut(axes, 0, (self.count, self.depth, self.lanes * scale)),
            Cut(axes, self.covered * scale, (1, 1, left * scale)),
        ]
        others = [axis for axis in long_axes(shape) if axis not in axes]
        return [
            View(shape, [cut, *others]) if self.is_turned else View.around(shape, cut)
            for cut in cuts[: 1 + bool(left)]
        ]


def sites(graph: ProducerGraph, reduced: tuple[int, ...]) -> list[Site]:
    """The long reduced axes, with neighbours merged where every input can be reshaped to match."""
    shape = graph.roots[0].shape
    long, runs = long_axes(shape), list[tuple[int, ...]]()
    for before, axis in zip([None, *long], long, strict=False):
        if axis in reduced and runs and runs[-1][-1] == before and is_flat(graph, (before, axis)):
            runs[-1] += (axis,)
        elif axis in reduced:
            runs.append((axis,))
    return [Site(shape, axes) for axes in runs]


def is_flat(graph: ProducerGraph, axes: tuple[int, int]) -> bool:
    """Whether each input has these two axes one after the other in memory, or has neither."""
    for value, own in graph.reads():
        first, second = map(own.get, axes)
        if first is None or second is None:
            if first != second:
                return False
        elif second < first or math.prod(value.shape[first + 1 : second]) > 1:
            return False
        else:
            op = value.owner
            is_shifted = op is not None and op.name in ynnpack.SHIFTS
            if op and is_shifted and op.operands[0].shape[second] != value.shape[second]:
                return False
    return True


def across(site: Site, depth: int) -> Blocks:
    """Blocks about this deep, the first such that leave no tail: that is a second producer."""
    depth = min(depth, site.length)
    lanes = max(1, min(BLOCK // depth // site.stride, site.length // depth))
    widths = (lanes, *range(lanes + _VECTOR, 2 * lanes + 1, _VECTOR))
    choices = [(d, width) for d in range(depth, max(1, depth * 5 // 8 - 1), -1) for width in widths]
    fitting = (choice for choice in choices if site.length % math.prod(choice) == 0)
    return Blocks(site, *next(fitting, (depth, lanes)))


def spread(site: Site, depth: int, lanes: int = fusion.MAX_FUSED_AXIS) -> Blocks:
    """Blocks of this depth whose tail is shorter than that, if need be by being just one."""
    lanes = max(1, lanes // site.stride)
    is_fit = site.length >= depth * lanes and site.length % (depth * lanes) < depth
    return Blocks(site, depth, lanes if is_fit else site.length // depth)


def along(site: Site) -> Blocks:
    """Blocks of up to 32 by 32 neighbours, each reduced to one number."""
    most, length = fusion.MAX_FUSED_AXIS, site.length
    widths = [most, *(n for n in (24, 16) if length % n == 0 and length % most and length < BLOCK)]
    lanes = min(length, widths[-1] if len(widths) < 3 else widths[1])
    depths = range(min(most, length // lanes), min(_VECTOR, length // lanes) - 1, -1)
    return Blocks(site, min(depths, key=lambda d: length // lanes % d), lanes, is_whole=True)


def outermost(candidates: list[Site]) -> Site:
    """Long enough to fill a block, and then outermost, so that whole rows are the vectors."""
    return max(candidates, key=lambda site: (min(site.length, BLOCK), -site.axes[0]))


def costly_ops(graph: ProducerGraph) -> int:
    """With just one, LLVM unrolls each row of a whole block and then vectorizes across the rows,
    which ran at 0.2-0.9x. With more it leaves a loop, and with none it vectorizes the row."""
    return sum(op.name in TRANSCENDENTAL for op in graph.ops)


def is_costly(graph: ProducerGraph) -> bool:
    return costly_ops(graph) > 0


def is_scalar_code(graph: ProducerGraph, target: Target) -> bool:
    """Whether XLA calls the C library once per element, which outweighs all else."""
    return any(ynnpack.is_scalar_call(op, target) for op in graph.ops)


def is_for_memory(reduction: Reduction, graph: ProducerGraph, target: Target) -> bool:
    """Whether arithmetic so dominates that the fold is free, and worth it for the buffer."""
    size = reduction.operand.size
    if not reduction.is_full:
        return False
    if size >= ynnpack.MIN_SIZE:
        return is_scalar_code(graph, target)
    # A small buffer is nothing beside the larger arrays that its terms may come from.
    inputs = reduction.producers(lambda shared: True).inputs
    sources = (v for value in inputs if (op := value.owner) for v in op.operands)
    is_dwarfed = any(v.is_static and v.size >= size * Folding.dwarfing for v in sources)
    return is_costly(graph) and not is_dwarfed


def of_pairs(reduction: Reduction, graph: ProducerGraph) -> Blocks | None:
    """For the extreme of a small formula over all pairs, whose inputs cost nothing to transpose."""
    shape, size = reduction.operand.shape, reduction.operand.size
    if (
        not reduction.combiner.is_selection
        or len(graph.ops) not in Folding.pair_ops
        or is_costly(graph)
    ):
        return None
    if is_spread(reduction.op.result):  # a longer pass follows, so the partials are not worth it
        return None
    if any(
        math.prod(shape[a] for a in axes) * Folding.min_pair_side > size
        for _, axes in graph.reads()
    ):
        return None
    candidates = sites(graph, reduction.axes)
    site = outermost(candidates) if candidates else None
    others = [shape[axis] for axis in long_axes(shape) if site and axis not in site.axes]
    if site is None or not others or min(site.length, others[-1]) < Folding.min_pair_side:
        return None
    is_kept = (
        size * reduction.combiner.dtype.itemsize // Folding.pair_depth < Machine.max_kept_bytes
    )
    return Blocks(site, Folding.pair_depth, 1, is_turned=True) if is_kept else None


def choices(reduction: Reduction, graph: ProducerGraph, target: Target) -> list[Blocks]:
    """The ways to cut a reduction, the likely best first. None if XLA's loop is all there is."""
    candidates, combiner = sites(graph, reduction.axes), reduction.combiner
    if not candidates:
        return []
    site, last = outermost(candidates), candidates[-1]
    is_fused = all(site.shape[axis] <= fusion.MAX_FUSED_AXIS for axis in reduction.axes)
    if is_fused and not ynnpack.takes(reduction.op):
        return []
    if combiner.rounds and not combiner.is_sum:  # a product of strided factors may overflow
        return [along(last) if last.stride == 1 else Blocks(last, across(last, 16).depth, 1)]

    # A whole block is a long chain of additions, which needs a wider type.
    is_widest = combiner.is_sum and combiner.dtype.itemsize == 8
    is_chain_safe = not is_widest or last.length <= fusion.MAX_FUSED_AXIS
    wholes = [along(last)] if last.stride == 1 and is_chain_safe else []
    others = [across(site, depth) for depth in _DEPTHS]
    if turned := of_pairs(reduction, graph):
        return [turned, *others, *wholes]
    if is_for_memory(reduction, graph, target):
        is_small = site.length * site.stride < Folding.min_size
        return [_one_block(site) if is_small else others[-1], *others, *wholes]
    is_row = site is last and site.length < Folding.min_vector_row
    # Whole blocks leave the fewest partial sums, but a tail in each row is a second pass.
    is_streamed = any(value.size == reduction.operand.size for value in graph.inputs)
    is_lean = site is last or (last.length >= BLOCK and not is_streamed)
    is_unrolled = costly_ops(graph) == 1 and last.length > fusion.MAX_FUSED_AXIS
    if wholes and not is_unrolled and (is_row or (combiner.is_sum and is_lean)):
        return [*wholes, *others]
    return [across(site, _depth(site, reduction, graph)), *others, *wholes]


def _depth(site: Site, reduction: Reduction, graph: ProducerGraph) -> int:
    """A count runs fastest 32 deep. Larger producers run out of registers and cache ways there,
    at 0.3x."""
    size = len(graph.ops)
    if size <= 3 and not reduction.combiner.is_float and site.stride == 1:
        return fusion.MAX_FUSED_AXIS
    is_long_and_costly = is_costly(graph) and site.length * site.stride > 4 * BLOCK
    return 16 if is_long_and_costly or (site.stride > 1 and size <= 12) else 8


def _one_block(site: Site) -> Blocks:
    """Leaves a tail that is short enough to fuse too, and whole vectors if it can."""
    deepest, length = min(fusion.MAX_FUSED_AXIS, site.length), site.length
    if 2 * _VECTOR <= length <= deepest**2:
        lanes = -(-length // (deepest * _VECTOR)) * _VECTOR
        return Blocks(site, length // lanes, lanes)
    for depth in range(deepest, max(1, deepest * 3 // 4 - 1), -1):
        lanes = length // depth // _VECTOR * _VECTOR
        if lanes >= 4 * _VECTOR and length - depth * lanes <= fusion.MAX_FUSED_AXIS:
            return Blocks(site, depth, lanes)
    return Blocks(site, deepest, length // deepest)
