"""The fold: a long reduction in two stages, the first short enough to fuse with the producer."""

import math

import jax
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Target, Value, rule
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu import fusion, threads, ynnpack
from hlopass.cpu.thresholds import Folding, Machine
from hlopass.ir.kinds import TRANSCENDENTAL
from hlopass.ops import Reduce
from hlopass.transform import hints
from hlopass.transform.slicing import Finish, Slicer

from . import blocks, legality
from .blocks import Blocks
from .combiners import HALF, Combiner, with_float64
from .reduction import Reduction, is_of_one_array, is_spread, match


@rule(Reduce, numerics="exact", for_floats="rounding", only=is_of_one_array)
def fold(op: Reduce, rw: Rewriter) -> Value:
    """reduce(f(x)) -> reduce(reduce(f(x.reshape(-1, depth, lanes)), axis=1))"""
    rw.weigh(_quick_objection, op)
    reduction = match(op, rw)
    graph = reduction.producers()
    rw.weigh(objection, reduction, graph, rw.target)
    legality.require(reduction, graph, rw)
    plan = choose_blocks(reduction, graph, rw)
    size = plan.depth * (plan.lanes if plan.is_whole else 1)
    rw.note(f"reduces {plan.site.length} elements {size} at a time, fused with their producer")
    return folded(reduction, graph, plan, rw)


def choose_blocks(reduction: Reduction, graph: ProducerGraph, rw: Rewriter) -> Blocks:
    choices = blocks.choices(reduction, graph, rw.target)
    if not choices:
        rw.decline(f"no reduced axis is longer than {fusion.MAX_FUSED_AXIS}")
    return rw.choose(*choices)


def fusible(graph: ProducerGraph, rw: Rewriter) -> Finish:
    """XLA may store what lies upstream of an expensive op with several users, as on JAX 0.10. With
    a free op in between, the expensive one has a single user."""

    def finish(whole: Value, part: Value) -> Value:
        producer = whole.owner
        is_expensive = producer in graph.ops and producer.name in fusion.EXPENSIVE
        if is_expensive and whole.dtype.kind == "f" and whole.dtype.itemsize >= 4:
            readers = [v for user in whole.users for v in user.operands if v is whole]
            if len(readers) > 1 or whole.size < graph.roots[0].size or len(graph.roots) > 1:
                return rw.emit(hints.opaque, part)
        return part

    return finish


def folded(
    reduction: Reduction,
    graph: ProducerGraph,
    plan: Blocks,
    rw: Rewriter,
    finish: Finish = lambda whole, part: part,
) -> Value:
    unshare = fusible(graph, rw) if reduction.combiner.rounds else lambda whole, part: part
    slicer = Slicer(graph, rw, lambda whole, part: unshare(whole, finish(whole, part)))
    apart = plan.views()
    views = plan.views(merges_rest=1 < plan.site.stride < Machine.max_short_axis)
    is_large = reduction.operand.size >= threads.MIN_THREADED_SIZE
    wants_threads = is_large and rw.target.cores > 1 and blocks.is_scalar_code(graph, rw.target)
    has_second_stage = not plan.is_whole or plan.count > 1 or reduction.length > plan.site.length
    inner = apart[0].places(plan.site.axes)[1]
    return rw.emit(
        _in_stages,
        *(slicer.cut(reduction.operand, view) for view in views),
        combiner=reduction.combiner,
        shapes=tuple(view.shape for view in apart),
        first=(inner, inner + 1) if plan.is_whole else (inner,),
        axes=apart[0].places(reduction.axes),
        is_parted=is_large and has_second_stage,
        ballast=threads.BALLAST if wants_threads else 0,
        shape=reduction.op.result.shape,
    )


@with_float64
def _in_stages(
    *parts: jax.Array,
    combiner: Combiner,
    shapes: tuple[tuple[int, ...], ...],
    first: tuple[int, ...],
    axes: tuple[int, ...],
    is_parted: bool,
    ballast: int,
    shape: tuple[int, ...],
) -> jax.Array:
    """`shapes` and `axes` are those of the parts, were no axes merged into their lanes."""
    is_long = math.prod(shapes[0][axis] for axis in first) > fusion.MAX_FUSED_AXIS
    body, *tails = parts
    tails = [combiner.widen(tail, long_chain=is_long) for tail in tails]
    if is_long and combiner.is_sum:  # a block's rows are short chains, and need no wider type
        rows = combiner.reduce_in_loop(combiner.widen(body), first[1:], ballast)
        partials = combiner.reduce_in_loop(combiner.widen(rows, long_chain=True), first[:1])
    else:
        partials = combiner.reduce_in_loop(combiner.widen(body, is_long), first, ballast)
    if is_parted:  # in one loop with the second stage, the first would have a single thread
        partials = hints.boundary(partials)
    elif not combiner.is_sum:  # the stages have the same reducer, so XLA would merge them again
        partials = lax.optimization_barrier(partials)
    kept = [axis for axis in range(len(shapes[0])) if axis not in first]
    left, size = [shapes[0][axis] for axis in kept], sum(part.size for part in parts)
    if body.shape != shapes[0]:  # down the blocks while the lanes are still long
        partials = combiner.finish(partials, (first[0] - 1,), size)
        partials = lax.optimization_barrier(combiner.widen(partials, long_chain=True))
        left[first[0] - 1] = 1
    rest = tuple(kept.index(axis) for axis in axes if axis in kept)
    total = combiner.finish(partials.reshape(left), rest, size)
    for tail, tail_shape in zip(tails, shapes[1:], strict=True):
        is_fused = all(tail_shape[axis] <= fusion.MAX_FUSED_AXIS for axis in axes)
        is_looped = tail.size < blocks.BLOCK or (is_fused and tail.dtype == np.float64)
        reduce = combiner.reduce_in_loop if is_looped else combiner.reduce
        total = combiner.combine(total, reduce(tail.reshape(tail_shape), axes).astype(total.dtype))
    return total.astype(combiner.dtype).reshape(shape)


def _quick_objection(op: Op) -> str | None:
    """What the shape alone settles. That covers most of a network's reductions, and saves finding
    their producers."""
    operand, results = op.operands[0], op.result.size
    if results <= 1:
        return None
    length = operand.size // results
    is_rows = Folding.max_short_row < length == operand.shape[-1] < Folding.min_vector_row
    # Such rows fold at 0.9-1.1x, unless that saves mapping their buffer.
    least = Machine.max_kept_bytes // operand.dtype.itemsize if is_rows else Folding.min_size
    return _too_small(operand.size, least)


def _too_small(size: int, least: int) -> str | None:
    return f"folding it pays only from {least} elements" if size < least else None


def objection_to_narrow(graph: ProducerGraph) -> str | None:
    if not any(value.ndim and value.dtype in HALF for value in graph.inputs):
        return None
    if ynnpack.shifts(graph) or any(op.name in fusion.EXPENSIVE for op in graph.ops):
        return "its time goes into arithmetic on 16-bit floats, which a loop makes no faster"
    return _too_small(graph.roots[0].size, Folding.min_narrow_size)


def objection(reduction: Reduction, graph: ProducerGraph, target: Target) -> str | None:
    if blocks.of_pairs(reduction, graph):
        return _too_small(reduction.operand.size, Folding.min_size)
    shape, shifts = reduction.operand.shape, ynnpack.shifts(graph)
    last = max((axis for axis in reduction.axes if shape[axis] > 1), default=0)
    stride, length = math.prod(shape[last + 1 :]), reduction.length
    # YNNPACK is slow on these, whatever their producer.
    is_short_sum = reduction.combiner.is_sum and 1 < length <= Folding.max_short_row
    has_short_rows = ynnpack.takes(reduction.op) and (
        is_short_sum if stride == 1 else stride < Machine.max_short_axis
    )
    if reason := objection_to_narrow(graph):
        return reason
    if (
        has_short_rows
        and blocks.is_costly(graph)
        and not ynnpack.stored_ops(reduction.op, graph, target)
    ):
        return "XLA already fuses the costly part of its producer"
    if has_short_rows and len(reduction.operand.users) > 1 and is_spread(reduction.op.result):
        return "YNNPACK already fuses it with the other readers of its producer"
    if not has_short_rows:
        if not graph.ops and not shifts:
            return "its operand is stored anyway, so there is no producer to fuse"
        stored = ynnpack.stored_ops(reduction.op, graph, target)
        if not stored and not (shifts and ynnpack.takes(reduction.op)):
            return "XLA already fuses it with its producer"
        is_costly_fused = any(op.name in TRANSCENDENTAL and op not in stored for op in graph.ops)
        if stored and is_costly_fused and stride == 1:
            return "XLA already fuses the costly part of its producer"
        is_joined = any(op.name != "stablehlo.slice" for op in shifts)
        if is_joined and (reason := _too_small(reduction.operand.size, Folding.min_joined_size)):
            return reason
        if blocks.is_for_memory(reduction, graph, target):
            return None
        is_streamed = any(value.size == reduction.operand.size for value in graph.inputs)
        is_cached = (
            reduction.operand.size * reduction.combiner.dtype.itemsize < Machine.max_kept_bytes
        )
        is_busy = blocks.costly_ops(graph) == 1 or (reduction.combiner.is_selection and stride == 1)
        if is_busy and is_streamed and is_cached and not reduction.is_full:
            return "its time goes into arithmetic, not into storing its producer"
    is_product = reduction.combiner.rounds and not reduction.combiner.is_sum
    if is_product and stride == 1 and blocks.costly_ops(graph) == 1:
        return "its producer would not vectorize in the blocks that a product needs"
    if stride > 1 and length < Folding.min_axis:
        return f"folding columns pays only from {Folding.min_axis} rows"
    if stride == 1 and reduction.combiner.is_float and not (reduction.is_full or has_short_rows):
        return _too_small(reduction.operand.size, Folding.min_float_rows_size)
    is_costly = reduction.is_full and blocks.is_costly(graph)
    least = threads.MIN_THREADED_SIZE if is_costly else Folding.min_size
    return _too_small(reduction.operand.size, least)
