"""The fold: a long reduction in two stages, the first short enough to fuse with the producer."""

import dataclasses
import math

import jax
from jax import lax

from hlopass import Op, Rewriter, Target, Value, rule
from hlopass.ir.slicing import TRANSCENDENTAL, Cut, ProducerGraph

from . import consistency, xla_cpu
from .reduction import Combiner, Reduction, match, opaque

# The first stage combines `depth` vectors of `lanes` neighbouring elements, about this many in all.
_BLOCK = 256
_VECTOR = 8
_DEPTHS = (8, 16, 32)  # what `tune` tries


@dataclasses.dataclass(frozen=True)
class _Site:
    reduction: Reduction
    graph: ProducerGraph
    axes: range  # adjacent reduced axes, folded as one
    target: Target

    @property
    def length(self) -> int:
        return math.prod(self.reduction.operand.shape[self.axes.start : self.axes.stop])

    @property
    def stride(self) -> int:
        return math.prod(self.reduction.operand.shape[self.axes.stop :])

    @property
    def is_costly(self) -> bool:
        return any(op.name in TRANSCENDENTAL for op in self.graph.ops)

    @property
    def is_scalar_code(self) -> bool:
        """Whether XLA calls the C library once per element, which outweighs all else."""
        return any(xla_cpu.is_scalar_call(op, self.target) for op in self.graph.ops)

    @property
    def is_for_memory(self) -> bool:
        """Whether arithmetic so dominates that the fold is free, and worth it for the buffer."""
        is_small = self.reduction.operand.size < xla_cpu.MIN_LIBRARY_SIZE
        return self.reduction.is_full and (self.is_scalar_code or (is_small and self.is_costly))


@rule("stablehlo.reduce", numerics="exact")
def fold(op: Op, rw: Rewriter) -> Value:
    """reduce(f(x)) -> reduce(reduce(f(x.reshape(-1, depth, lanes)), axis=1))"""
    rw.weigh(_quick_objection, op)
    reduction = match(op, rw)
    graph = ProducerGraph(reduction.operand, op)
    site = max(_sites(reduction, graph, rw.target), key=_preference, default=None)
    if site is None or site.length <= xla_cpu.MAX_FUSED_AXIS:
        rw.decline(f"no reduced axis is longer than {xla_cpu.MAX_FUSED_AXIS}")
    rw.weigh(_objection, site)
    # If XLA stores the whole producer, it has fused the arguments into that already.
    is_stored = bool(graph.ops) and xla_cpu.stored_ops(reduction, graph, rw.target) == set(
        graph.ops
    )
    consistency.require(reduction, graph, rw, arguments=not is_stored)
    reduction.require_numerics(rw)

    def fusible(whole: Value, part: Value) -> Value:
        """XLA stores whatever lies upstream of an expensive op with several users. With a free op
        in between, the expensive one has a single user."""
        producer = whole.owner
        is_expensive = producer in graph.ops and producer.name in xla_cpu.EXPENSIVE
        is_wide_float = whole.dtype.kind == "f" and whole.dtype.itemsize >= 4
        if reduction.combiner.rounds and is_expensive and is_wide_float and len(whole.users) > 1:
            return rw.emit(opaque, part)
        return part

    # A remainder is cut from the inputs. Padding them instead defeats vectorization.
    blocks = rw.choose(*(_blocks(site, depth) for depth in (_depth(site), *_DEPTHS)))
    covered = math.prod(blocks)
    cuts = [Cut(site.axes, 0, blocks), Cut(site.axes, covered, (1, site.length - covered, 1))]
    parts = [graph.cut(rw, cut, fusible) for cut in cuts if math.prod(cut.shape)]

    first, shift = site.axes.start, len(blocks) - len(site.axes)
    others = [axis for axis in reduction.axes if axis not in site.axes]
    axes = (first, first + 1, first + 2, *(a + shift * (a > first) for a in others))
    rw.note(f"reduces {site.length} elements {blocks[1]} at a time, fused with their producer")
    wants_threads = site.is_scalar_code and reduction.operand.size >= xla_cpu.MIN_THREADED_SIZE
    ballast = xla_cpu.THREADING_BALLAST if wants_threads and rw.target.cores > 1 else 0
    return rw.emit(
        _in_stages, *parts, combiner=reduction.combiner, inner=first + 1, axes=axes, ballast=ballast
    )


def _in_stages(
    body: jax.Array,
    tail: jax.Array | None = None,
    *,
    combiner: Combiner,
    inner: int,
    axes: tuple[int, ...],
    ballast: int,
) -> jax.Array:
    partials = combiner.reduce_in_loop(combiner.widen(body), (inner,), ballast)
    if not combiner.rounds:  # the stages have the same reducer, so XLA would merge them again
        partials = lax.optimization_barrier(partials)
    rest = tuple(sorted(axis - (axis > inner) for axis in axes if axis != inner))
    total = combiner.finish(partials, rest, body.size + (0 if tail is None else tail.size))
    if tail is not None:
        reduce = combiner.reduce_in_loop if tail.size < _BLOCK else combiner.reduce
        total = combiner.combine(total, reduce(combiner.widen(tail), tuple(sorted(axes))))
    return total.astype(combiner.dtype)


def _sites(reduction: Reduction, graph: ProducerGraph, target: Target) -> list[_Site]:
    """The reduced axes, with neighbours merged where every input can be reshaped to match."""
    runs: list[range] = []
    for axis in reduction.axes:
        merged = range(runs[-1].start, axis + 1) if runs and runs[-1].stop == axis else None
        if merged and not graph.is_split_by_broadcast(merged):
            runs[-1] = merged
        else:
            runs.append(range(axis, axis + 1))
    return [_Site(reduction, graph, axes, target) for axes in runs]


def _preference(site: _Site) -> tuple[int, int]:
    """Long enough to fill a block, and then outermost, so that whole rows are the vectors."""
    return min(site.length, _BLOCK), -site.axes.start


def _depth(site: _Site) -> int:
    """A count runs fastest 32 deep. Larger producers run out of registers and cache ways there,
    at 0.3x. Where the point is memory, 32 leaves the fewest partial results."""
    size = len(site.graph.ops)
    is_count = size <= 3 and not site.reduction.combiner.is_float and site.stride == 1
    if site.is_for_memory or is_count:
        return xla_cpu.MAX_FUSED_AXIS
    return 16 if site.is_costly or (site.stride > 1 and size <= 12) else 8


def _blocks(site: _Site, depth: int) -> tuple[int, int, int]:
    """The shape, (count, depth, lanes), of the part that the first stage covers."""
    length = site.length
    if site.is_for_memory and length * site.stride < xla_cpu.MIN_FOLD_SIZE:
        return _one_block(length, depth)
    lanes = max(1, min(_BLOCK // depth // site.stride, length // depth))
    widths = (lanes, *range(lanes + _VECTOR, 2 * lanes + 1, _VECTOR))
    choices = [(d, width) for d in range(depth, depth * 5 // 8 - 1, -1) for width in widths]
    # The first that leaves no tail, which would be a second copy of the producer.
    depth, lanes = next((c for c in choices if length % math.prod(c) == 0), choices[0])
    return length // (depth * lanes), depth, lanes


def _one_block(length: int, deepest: int) -> tuple[int, int, int]:
    """Leaves a tail that is short enough to fuse too, and whole vectors if it can."""
    for depth in range(deepest, deepest * 3 // 4 - 1, -1):
        lanes = length // depth // _VECTOR * _VECTOR
        if lanes >= 4 * _VECTOR and length - depth * lanes <= xla_cpu.MAX_FUSED_AXIS:
            return 1, depth, lanes
    return 1, deepest, length // deepest


def _quick_objection(op: Op) -> str | None:
    """What the shape alone settles. That covers most of a network's reductions, and saves finding
    their producers."""
    shape, axes = op.operands[0].shape, op.attr("dimensions")
    length = math.prod(shape[axis] for axis in axes)
    if length == math.prod(shape):
        return None
    is_rows = len(axes) == 1 and math.prod(shape[axes[0] + 1 :]) == 1
    return _too_short(math.prod(shape), length, is_rows)


def _too_short(size: int, length: int, is_rows: bool) -> str | None:
    if size < xla_cpu.MIN_FOLD_SIZE:
        return f"folding pays only from {xla_cpu.MIN_FOLD_SIZE} elements"
    if length < xla_cpu.MIN_FOLD_AXIS:
        return f"folding pays only on an axis of {xla_cpu.MIN_FOLD_AXIS} or more"
    if is_rows and length < xla_cpu.MIN_FOLD_ROW:
        return f"folding pays only on rows of {xla_cpu.MIN_FOLD_ROW} elements or more"
    return None


def _objection(site: _Site) -> str | None:
    reduction, graph = site.reduction, site.graph
    if not graph.ops:
        return "its operand is stored anyway, so there is no producer to fuse"
    stored = xla_cpu.stored_ops(reduction, graph, site.target)
    if not stored:
        return "XLA already fuses it with its producer"
    if any(op.name in TRANSCENDENTAL and op not in stored for op in graph.ops):
        return "XLA already fuses the costly part of its producer"
    if site.is_for_memory:
        return None
    is_rows = site.stride == 1 and not reduction.is_full
    if is_rows and (site.is_costly or reduction.combiner.is_selection):
        return "folding rows does not pay for a float min or max, or a costly producer"
    return _too_short(reduction.operand.size, site.length, is_rows)
