"""`argmax` and `argmin`, which XLA computes one element at a time.

Both become the place of the greatest of integer keys, because on JAX 0.10 and 0.11 a large float
`max` drops NaNs. As in JAX, the first NaN wins, and otherwise the first of equals.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Rewriter, Value, rule
from hlopass.analysis.producers import ProducerGraph
from hlopass.cpu.thresholds import Folding, Machine, Staging
from hlopass.ops import DynamicUpdateSlice, Iota, Reduce, Scatter, find
from hlopass.transform import hints
from hlopass.transform.slicing import Slicer

from . import blocks
from .combiners import FLOATS, HALF

# A stage vectorizes only while LLVM unrolls it over the depth: 16 deep it ran at 0.5x.
_DEPTH = 8
_SEARCHED = 8, 32  # the shape of a block


@rule(Reduce, numerics="exact", only=lambda op: len(op.results) > 1)
def stage_argmax(op: Reduce, rw: Rewriter) -> list[Value]:
    """argmax(x) -> argmax(max(x.reshape(-1, depth, lanes), axis=1)), keeping places"""
    operand, axis, is_max = _match(op, rw)
    graph = ProducerGraph([operand], [op])
    site = blocks.Site(operand.shape, (axis,))
    if site.length < 2 * _DEPTH:
        rw.decline(f"its axis is shorter than {2 * _DEPTH}")
    rw.weigh(_objection, site, graph)
    best, place = op.results
    settings = {"is_max": is_max, "dtype": place.dtype, "shape": place.shape}

    is_searchable = site.stride == 1 and site.length >= math.prod(_SEARCHED) and not graph.ops
    is_long = site.length >= Staging.min_searched_length
    if is_searchable and rw.choose(is_long, not is_long):
        rw.note(f"finds the best block of {site.length} elements, and searches only that")
        found = rw.emit(_searched, operand, length=site.length, **settings)
    else:
        if len(graph.ops) > Staging.max_fused_ops or blocks.is_costly(graph):
            operand = rw.emit(hints.stored, operand)
            graph = ProducerGraph([operand], [op])
        plan = blocks.spread(site, _DEPTH, lanes=_DEPTH)
        slicer, views = Slicer(graph, rw), plan.views()
        rw.note(f"compares {site.length} elements {plan.depth} vectors at a time")
        parts = (slicer.cut(operand, view) for view in views)
        found = rw.emit(_staged, *parts, axis=views[0].places([axis])[0], **settings)
    unread = rw.emit(jnp.zeros, shape=best.shape, dtype=best.dtype)
    return [unread, found]


def _match(op: Reduce, rw: Rewriter) -> tuple[Value, int, bool]:
    """The operand, the axis, and whether it is `argmax`. Declines unless it is JAX's own."""
    iota = op.operands[1].owner if len(op.results) == 2 else None
    if not isinstance(iota, Iota) or op.axes != (iota.axis,):
        rw.decline("it reduces several arrays together, and is no argmax or argmin")
    operand, places, start, first = op.operands
    dtype, length, is_max = operand.dtype, op.length, _is_jaxs_reducer(op, ">")
    if not is_max and not _is_jaxs_reducer(op, "<"):
        rw.decline("its reducer is not that of argmax or argmin")
    if not (dtype in FLOATS or dtype.kind in "iub") or places.dtype.kind not in "iu":
        rw.decline(f"an argmax of {dtype} is not supported")
    limits = (-np.inf, np.inf) if dtype in FLOATS else (False, True)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype).min, np.iinfo(dtype).max
    is_known = start.constant is not None and first.constant == 0
    if not is_known or np.array(start.constant).astype(dtype) != limits[not is_max]:
        rw.decline("its initial values are not those of argmax or argmin")
    if not operand.size or length > min(np.iinfo(places.dtype).max, np.iinfo(np.int32).max):
        rw.decline("it is empty, or longer than its index type can count")
    if op.results[0].users:
        rw.decline("its extreme value is used too")
    rw.require_unsharded(op)
    return operand, iota.axis, is_max


def _is_jaxs_reducer(op: Reduce, beats: str) -> bool:
    names, wins = dict(zip("xiyj", op.arguments, strict=True)), f"(x {beats} y) | (x != x)"
    patterns = f"select({wins}, x, y)", f"select({wins} | (x == y) & (i < j), i, j)"
    return all(
        find(v, p, **names) for v, p in zip(op.blocks[0][-1].operands, patterns, strict=True)
    )


def _keys(x: jax.Array, is_max: bool) -> jax.Array:
    """Integers in the order of the values. Comparing with zero as a float joins the two zeros, and
    the subnormals too where XLA flushes them."""
    if x.dtype not in FLOATS:
        keys = x if x.dtype.itemsize >= 4 else x.astype(np.int32)
        return keys if is_max else ~keys
    # Not by way of float32: XLA would then skip the rounding of a 16-bit producer.
    bits = lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))
    top = np.iinfo(bits.dtype).max
    bits = bits.astype(np.int32) if x.dtype in HALF else bits
    size = bits & top
    signed = jnp.where(bits < 0, -size, size) if is_max else jnp.where(bits < 0, size, -size)
    return jnp.where(x != x, top, jnp.where(x == 0, 0, signed))


def _better(a: Sequence[jax.Array], b: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
    """Of two pairs of a key and its place."""
    wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return lax.select(wins, a[0], b[0]), lax.select(wins, a[1], b[1])


def _best(*pair: jax.Array, axes: tuple[int, ...]) -> tuple[jax.Array, ...]:
    keys, places = pair
    starts = np.array(np.iinfo(keys.dtype).min, keys.dtype), np.int32(np.iinfo(np.int32).max)
    return lax.reduce((keys, places), starts, _better, axes)


def _staged(
    *parts: jax.Array, axis: int, is_max: bool, dtype: np.dtype, shape: tuple[int, ...]
) -> jax.Array:
    """Each part has (count, depth, lanes) from `axis` on."""
    found, offset = [], 0
    for part in parts:
        lengths = part.shape[axis : axis + 3]
        line = offset + jnp.arange(math.prod(lengths), dtype=np.int32).reshape(lengths)
        places = lax.broadcast_in_dim(line, part.shape, range(axis, axis + 3))
        keys, places = _best(_keys(part, is_max), places, axes=(axis + 1,))
        keys, places = (lax.collapse(y, axis, axis + 2) for y in (keys, places))
        while (length := keys.shape[axis]) >= Folding.min_axis:
            plan = blocks.spread(blocks.Site(keys.shape, (axis,)), _DEPTH, lanes=_DEPTH)
            blocked = (*keys.shape[:axis], plan.count, _DEPTH, plan.lanes, *keys.shape[axis + 1 :])
            pair = keys, places
            if plan.covered < length:
                rest = (lax.slice_in_dim(y, plan.covered, length, axis=axis) for y in pair)
                found.append(_best(*rest, axes=(axis,)))
            body = (lax.slice_in_dim(y, 0, plan.covered, axis=axis).reshape(blocked) for y in pair)
            keys, places = (lax.collapse(y, axis, axis + 2) for y in _best(*body, axes=(axis + 1,)))
        found.append(_best(keys, places, axes=(axis,)))
        offset += line.size
    _, place = functools.reduce(_better, found)
    return place.astype(dtype).reshape(shape)


def _searched(
    x: jax.Array, length: int, is_max: bool, dtype: np.dtype, shape: tuple[int, ...]
) -> jax.Array:
    block = math.prod(_SEARCHED)

    def first_best(keys: jax.Array) -> jax.Array:
        return _best(keys, jnp.arange(len(keys), dtype=np.int32), axes=(0,))[1]

    def search(row: jax.Array) -> jax.Array:
        body = row[: length - length % block].reshape(-1, *_SEARCHED)
        bests = _keys(body, is_max).max((1, 2))
        if length % block:  # the last block overlaps the one before, which wins a tie
            bests = jnp.append(bests, _keys(row[-block:].reshape(_SEARCHED), is_max).max())
        bests = hints.stored(bests)
        start = jnp.minimum(first_best(bests) * block, length - block)
        return start + first_best(_keys(lax.dynamic_slice_in_dim(row, start, block), is_max))

    rows = x.reshape(-1, length)
    places = search(rows[0]) if len(rows) == 1 else jax.vmap(search)(rows)
    return places.astype(dtype).reshape(shape)


def _objection(site: blocks.Site, graph: ProducerGraph) -> str | None:
    is_awkward = 1 < site.stride < Machine.max_short_axis or graph.roots[0].dtype.itemsize > 4
    if graph.roots[0].size < (size := Staging.min_awkward_size if is_awkward else Staging.min_size):
        return f"staging pays only from {size} elements"
    is_updated = isinstance(graph.roots[0].owner, Scatter | DynamicUpdateSlice)
    if is_updated and graph.roots[0].size * graph.roots[0].dtype.itemsize >= Machine.max_kept_bytes:
        return "XLA would then store the updated array, in pages that it maps at each call"
    if site.stride == 2:
        return "on pairs that lie side by side, it ran at 0.6-0.8x"
    is_cheap_row = site.stride == 1 and graph.roots[0].dtype not in FLOATS
    is_short = 1 < site.stride < Machine.max_short_axis
    least = Staging.min_integer_row if is_cheap_row or is_short else Folding.min_axis
    if site.length < least:
        return f"staging pays only on an axis of {least} or more"
    return None
