"""The fold: a long reduction in two stages, the first short enough to fuse with the producer."""

import dataclasses
import math

import jax
from jax import lax

from hlopass import Op, Rewriter, Target, Value, rule
from hlopass.ir.slicing import TRANSCENDENTAL, Cut, ProducerGraph

from . import xla_cpu
from .reduction import Combiner, Reduction, match

# The first stage combines `depth` vectors of `lanes` neighbouring elements. Cheap producers run
# fastest 8 deep (32 deep thrashes the cache at 0.3x), and costlier ones 16 deep. Where the point
# is memory, or arithmetic hides the loads, 32 deep leaves the fewest partial results.
_CHEAP, _COSTLY, _DEEPEST = 8, 16, xla_cpu.MAX_FUSED_AXIS
_BLOCK = 256


@dataclasses.dataclass(frozen=True)
class _Site:
    reduction: Reduction
    graph: ProducerGraph
    axes: range  # adjacent reduced axes, folded as one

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
    def is_for_memory(self) -> bool:
        """Whether the producer's arithmetic so dominates that the fold is free at any size."""
        if any(op.name in xla_cpu.TRIGONOMETRIC for op in self.graph.ops):
            return self.reduction.is_full
        is_small = self.reduction.operand.size < xla_cpu.MIN_LIBRARY_SIZE
        return is_small and self.is_costly and self.reduction.is_full


@rule("stablehlo.reduce", numerics="exact")
def fold(op: Op, rw: Rewriter) -> Value:
    """reduce(f(x)) -> reduce(reduce(f(x.reshape(-1, depth, lanes)), axis=1))"""
    reduction = match(op, rw)
    graph = ProducerGraph(reduction.operand, op)
    site = max(_sites(reduction, graph), key=_preference, default=None)
    if site is None or site.length <= xla_cpu.MAX_FUSED_AXIS:
        rw.decline(f"no reduced axis is longer than {xla_cpu.MAX_FUSED_AXIS}")
    rw.weigh(_objection, site, rw.target)
    reduction.require_numerics(rw)

    # A remainder is cut from the inputs. Padding them instead defeats vectorization.
    blocks = _blocks(site)
    covered = math.prod(blocks)
    parts = [graph.cut(rw, Cut(site.axes, 0, blocks))]
    if covered < site.length:
        parts.append(graph.cut(rw, Cut(site.axes, covered, (1, site.length - covered, 1))))

    first, shift = site.axes.start, len(blocks) - len(site.axes)
    others = [axis for axis in reduction.axes if axis not in site.axes]
    axes = (first, first + 1, first + 2, *(a + shift * (a > first) for a in others))
    rw.note(f"reduces {site.length} elements {blocks[1]} at a time, fused with their producer")
    return rw.emit(_in_stages, *parts, combiner=reduction.combiner, inner=first + 1, axes=axes)


def _in_stages(
    body: jax.Array,
    tail: jax.Array | None = None,
    *,
    combiner: Combiner,
    inner: int,
    axes: tuple[int, ...],
) -> jax.Array:
    partials = combiner.reduce_in_loop(combiner.widen(body), (inner,))
    partials = lax.optimization_barrier(partials)  # or XLA merges the stages again
    rest = tuple(sorted(axis - (axis > inner) for axis in axes if axis != inner))
    total = combiner.reduce(partials, rest)
    if tail is not None:
        total = combiner.combine(total, combiner.reduce(combiner.widen(tail), tuple(sorted(axes))))
    return total.astype(combiner.dtype)


def _sites(reduction: Reduction, graph: ProducerGraph) -> list[_Site]:
    """The reduced axes, with neighbours merged where every input can be reshaped to match."""
    runs: list[range] = []
    for axis in reduction.axes:
        merged = range(runs[-1].start, axis + 1) if runs and runs[-1].stop == axis else None
        if merged and not graph.is_split_by_broadcast(merged):
            runs[-1] = merged
        else:
            runs.append(range(axis, axis + 1))
    return [_Site(reduction, graph, axes) for axes in runs]


def _preference(site: _Site) -> tuple[int, int]:
    """Long enough to fill a block, and then as contiguous as possible."""
    return min(site.length, _BLOCK), site.axes.start


def _blocks(site: _Site) -> tuple[int, int, int]:
    """The shape, (count, depth, lanes), of the part that the first stage covers."""
    is_strided = site.stride >= _BLOCK // _CHEAP
    depth = _DEEPEST if site.is_for_memory else _COSTLY if site.is_costly or is_strided else _CHEAP
    lanes = min(max(1, _BLOCK // depth // site.stride), site.length // depth)
    if site.length * site.stride < xla_cpu.MIN_LIBRARY_SIZE and site.is_for_memory:
        lanes = site.length // depth  # one block, so that the tail is short enough to fuse too
    return site.length // (depth * lanes), depth, lanes


def _objection(site: _Site, target: Target) -> str | None:
    reduction, graph = site.reduction, site.graph
    if not graph.ops:
        return "its operand is stored anyway, so there is no producer to fuse"
    stored = xla_cpu.stored_ops(reduction, graph, target)
    if not stored:
        return "XLA already fuses it with its producer"
    if any(op.name in TRANSCENDENTAL and op not in stored for op in graph.ops):
        return "XLA already fuses the costly part of its producer"
    if site.is_for_memory:
        return None
    if reduction.operand.size < xla_cpu.MIN_FOLD_SIZE:
        return f"folding pays only from {xla_cpu.MIN_FOLD_SIZE} elements"
    if site.length * site.stride < xla_cpu.MIN_FOLD_ROW:
        return f"folding pays only on rows of {xla_cpu.MIN_FOLD_ROW} elements or more"
    if site.is_costly and site.stride == 1 and not reduction.is_full:
        return "folding rows slows a producer with transcendental functions"
    return None
