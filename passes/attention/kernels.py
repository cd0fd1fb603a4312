"""From a description to a kernel, the plain JAX that it stands for, and the tiles it may skip."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from hlopass.gpu import cutile

from . import formulas, source
from .description import FORWARD, KEYS, Kernel, Problem

PASS_NAME = "outline-attention"

# A bias at or below the first hides its score. At the second below a row's largest, a weight is 0.
_HIDING, _VANISHING = -1e4, 110


def generate(kernel: Kernel) -> cutile.Generated:
    hints = (("num_worker_warps", kernel.warps),) * bool(kernel.warps)
    definition = functools.partial(_definition, kernel)
    return cutile.Generated(PASS_NAME, kernel.to_json(), source.source(kernel), hints, definition)


def _nodes(problem: Problem, leaves: Sequence[Array]) -> list[Array]:
    """Each has the axes of the scores, with a length of 1 along those that it does not vary
    along."""
    frame, values = problem.rows + "s", list[Array]()
    for node in problem.nodes:
        if node.op == formulas.LEAF:
            x, axes = leaves[node.arguments[0]], problem.leaves[node.arguments[0]][1]
            shape = [x.shape[axes.index(axis)] if axis in axes else 1 for axis in frame]
            value = lax.broadcast_in_dim(x if axes else x[0], shape, [*map(frame.index, axes)])
        elif node.op == formulas.NUMBER:
            value = jnp.full((1,) * len(frame), node.arguments[0], node.dtype)
        else:
            value = formulas.TABLE[node.op][1](*(values[index] for index in node.arguments))
        values.append(value.astype(node.dtype))
    return values


def _definition(kernel: Kernel, *inputs: Array) -> list[Array]:
    problem, count = kernel.problem, len(kernel.problem.leaves)
    (q, k, v), rest = (x.astype(jnp.float32) for x in inputs[:3]), inputs[3 + count :]
    nodes, frame = _nodes(problem, inputs[3 : 3 + count]), problem.rows + "s"

    def product(a: Array, left: str, b: Array, right: str, result: str) -> Array:
        return jnp.einsum(f"{left},{right}->{result}", a, b.astype(a.dtype), precision="highest")

    x, slope = product(q, problem.q, k, problem.k, frame), jnp.float32(1)
    for kind, number, index in problem.changes:
        if kind == "scale":
            x, slope = x * number, slope * number
        elif kind == "bias":
            x += number * nodes[index]
        else:
            is_kept = nodes[index] == (kind == "mask")
            x, slope = jnp.where(is_kept, x, number), jnp.where(is_kept, slope, 0)
    if kernel.kind == FORWARD:
        top = jnp.where(x.max(-1) == -math.inf, 0, x.max(-1))
        p = jnp.exp(x - top[..., None])
        out = product(p / p.sum(-1, keepdims=True), frame, v, problem.v, problem.out)
        return [out.astype(problem.dtype), top, 1 / p.sum(-1)]
    dy, (top, inverse, delta) = rest[0].astype(jnp.float32), (y[..., None] for y in rest[1:4])
    p = jnp.exp(x - top) * inverse
    dx = jnp.where(
        slope == 0, 0, slope * p * (product(dy, problem.out, v, problem.v, frame) - delta)
    )
    if kernel.kind != KEYS:
        return [product(dx, frame, k, problem.k, problem.q).astype(problem.dtype)]
    found = (
        product(dx, frame, q, problem.q, problem.k),
        product(p, frame, dy, problem.out, problem.v),
    )
    return [y.astype(problem.dtype) for y in found]


def deltas(out: Array, dy: Array, problem: Problem) -> Array:
    """What the softmax's gradient subtracts in each row."""
    found = (out.astype(jnp.float32) * dy).sum(-1)
    return jnp.moveaxis(found, problem.out.index("t"), -1)


def live_keys(
    q: Array, k: Array, v: Array, *leaves: Array, problem: Problem
) -> tuple[Array, Array]:
    """For each query, the first key that may count in any batch or head, and the one past the last.

    A hidden key is left out only if its weight is sure to be 0, and no NaN would come of it. So a
    row that is hidden altogether has all keys.
    """
    nodes, count = _nodes(problem, leaves), k.shape[problem.k.index("s")]
    bound = math.prod(jnp.sqrt(jnp.square(x.astype(jnp.float32)).sum(-1).max()) for x in (q, k))
    lowest, highest, hidden, is_live = -bound, bound, jnp.float32(-math.inf), jnp.bool_(True)
    for kind, number, index in problem.changes:
        if kind == "scale":
            lowest, highest, hidden = lowest * number, highest * number, hidden * number
        elif kind == "bias":
            bias = number * nodes[index].astype(jnp.float32)
            hides = bias <= _HIDING
            size = jnp.where(hides, 0, jnp.abs(bias)).max()
            hidden = jnp.maximum(hidden + size, highest + jnp.where(hides, bias, -math.inf).max())
            lowest, highest, is_live = lowest - size, highest + size, is_live & ~hides
        else:
            hidden, is_live = (
                jnp.maximum(hidden, number),
                is_live & (nodes[index] == (kind == "mask")),
            )
    is_tame = (hidden < lowest - _VANISHING) & jnp.isfinite(v).all()
    is_live = jnp.broadcast_to(is_live, (*is_live.shape[:-1], count))
    keys = jnp.arange(count, dtype=jnp.int32)
    start, stop = jnp.where(is_live, keys, count).min(-1), jnp.where(is_live, keys + 1, 0).max(-1)
    is_whole, others = (stop == 0) | ~is_tame, tuple(range(start.ndim - 1))
    ends = jnp.where(is_whole, 0, start).min(others), jnp.where(is_whole, count, stop).max(others)
    shape = (q.shape[problem.q.index("t")],)
    return jnp.broadcast_to(ends[0], shape), jnp.broadcast_to(ends[1], shape)


def live_tiles(
    starts: Array, stops: Array, *dy: Array, kernel: Kernel, keys: int
) -> tuple[Any, Any]:
    """For each of a kernel's own tiles, the range of those that it walks."""
    rows, columns = kernel.side("t"), kernel.side("s")
    for pulls in dy:
        is_tame = jnp.isfinite(pulls).all()
        starts, stops = jnp.where(is_tame, starts, 0), jnp.where(is_tame, stops, keys)
    starts, stops = (
        jnp.pad(x, (0, -len(x) % rows), "edge").reshape(-1, rows) for x in (starts, stops)
    )
    starts, stops = starts.min(1) // columns, -(-stops.max(1) // columns)
    if kernel.kind != KEYS:
        return starts, stops
    own, walked = (jnp.arange(n, dtype=jnp.int32) for n in (-(-keys // columns), len(starts)))
    is_live = (starts <= own[:, None]) & (own[:, None] < stops)
    return jnp.where(is_live, walked, len(walked)).min(1), jnp.where(is_live, walked + 1, 0).max(1)
