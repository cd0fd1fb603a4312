"""Patterns for `replace` that match however a library spells them, in a gradient too.

Each is also the function that it stands for. A replacement takes the same arrays, and whichever of
the keywords it can handle; where the program needs another, the rule declines.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .errors import Declined
from .idioms import attention as attentions
from .idioms import rows
from .idioms.attention import DEPTH, WIDTH, View
from .ir.handles import Op
from .pipeline.replacing import Idiom, Keywords
from .pipeline.rewriter import Rewriter
from .pipeline.substituting import Match

__all__ = ["attention", "gelu", "layer_norm", "rms_norm", "softmax"]

_HIDDEN = -1e4  # a masked score is at most this


def _along_rows(
    found: rows.Found, call: Callable[..., Any], arrays: int = 1, **keywords: Any
) -> Match:
    """The replacement sees the rows along the last axis."""
    given = [value for value in (found.scale, found.bias) if value is not None]
    order = [axis for axis in range(found.x.ndim) if axis not in found.axes] + [*found.axes]
    dtype, has_scale, has_bias = found.result.dtype, found.scale is not None, found.bias is not None

    def function(x: jax.Array, *rest: jax.Array) -> jax.Array:
        moved = x.transpose(order)
        flat = moved.reshape(*moved.shape[: x.ndim - len(found.axes)], -1) if found.axes else x
        width = flat.shape[-1:]
        scale = rest[0].reshape(width) if has_scale else jnp.ones(width, x.dtype)
        bias = rest[-1].reshape(width) if has_bias else jnp.zeros(width, x.dtype)
        y = call((flat, scale, bias)[:arrays], flat.shape, **keywords).reshape(moved.shape)
        return y.transpose([*map(order.index, range(x.ndim))]).astype(dtype)

    return Match([found.x, *given], found.result, found.ops, function)


def _softmax(op: Op, rw: Rewriter, call: Keywords) -> Match:
    return _along_rows(rows.softmax(op), call)


def _gelu(op: Op, rw: Rewriter, call: Keywords) -> Match:
    return _along_rows(rows.gelu(op), call, **call.needing(approximate=op.name == "stablehlo.tanh"))


def _rms_norm(op: Op, rw: Rewriter, call: Keywords) -> Match:
    found = rows.norm(op, is_centred=False)
    return _along_rows(found, call, 2, **call.needing(eps=found.eps))


def _layer_norm(op: Op, rw: Rewriter, call: Keywords) -> Match:
    found = rows.norm(op, is_centred=True)
    return _along_rows(found, call, 3, **call.needing(eps=found.eps))


def _require_one_mask(changes: Sequence[attentions.Change]) -> None:
    """Whatever the masks hide must get one score. That decides a row that is hidden altogether."""
    scores: list[float] = []
    for change in changes:
        if change.kind == "scale":
            scores = [score * change.number for score in scores]
        elif change.kind != "bias":
            scores.append(change.number)
        elif any(map(math.isfinite, scores)):
            raise Declined("it adds a bias to masked scores; add it before the mask")
    if not all(score <= _HIDDEN for score in scores):
        raise Declined(f"a masked score is above {_HIDDEN:g}, so it still counts")
    if len({*scores}) > 1:
        raise Declined("its masks give different scores to what they hide")


def _attention(op: Op, rw: Rewriter, call: Keywords) -> Match:
    found = attentions.find(op, rw)
    found.backward()
    lengths, query, key = found.lengths, (found.query,), (found.key,)
    leading = found.q.labels[: found.q.labels.index(found.query)]
    batch = tuple(x for x in found.batch if x in leading)
    shared = tuple(x for x in found.batch if x not in leading)
    heads = shared + tuple(x for x in found.rows if x != found.query)
    if any(x.kind == "scale" and x.number < 0 for x in found.changes):
        raise Declined("its scale is negative")
    _require_one_mask(found.changes)
    scale = math.prod(x.number for x in found.changes if x.kind == "scale")
    call.needing(**{x.kind.removeprefix("anti"): ... for x in found.changes if x.array})
    places = {value: index for index, value in enumerate(found.inputs)}
    shape, dtype = found.result.value.shape, found.result.value.dtype

    def function(*inputs: jax.Array) -> jax.Array:
        def laid_out(view: View, *axes: Sequence[int]) -> jax.Array:
            """Of length 1 along an axis that it does not vary along."""
            own = [axis if {*axis} & {*view.labels} else () for axis in axes]
            every = [x for axis in own for x in axis]
            x = inputs[places[view.value]].reshape([lengths[x] for x in view.labels])
            x = x.transpose([view.labels.index(x) for x in every if x in view.labels])
            x = x.reshape([lengths[label] if label in view.labels else 1 for label in every])
            x = jnp.broadcast_to(x, [lengths[label] for label in every])
            return x.reshape([math.prod(lengths[label] for label in axis) for axis in own])

        q = laid_out(found.q, batch, query, heads, (DEPTH,))
        k = laid_out(found.k, batch, key, shared, (DEPTH,))
        v = laid_out(found.v, batch, key, shared, (WIDTH,))
        given: dict[str, Any] = {}
        for change in found.changes:
            if change.array is None:
                given |= {"bias": given["bias"] * change.number} if "bias" in given else {}
            elif change.kind == "bias":
                x = laid_out(change.array, batch, heads, query, key)
                given["bias"] = given.get("bias", 0) + change.number * x
            else:
                x = laid_out(change.array, batch, heads, query, key)
                given["mask"] = given.get("mask", True) & (x if change.kind == "mask" else ~x)
        if call.takes("scale"):
            given["scale"] = scale
        elif not math.isclose(
            ratio := scale * math.sqrt(q.shape[-1]), 1, rel_tol=jnp.finfo(q.dtype).eps
        ):
            q = q * ratio
        labels = *batch, *query, *heads, WIDTH
        y = call((q, k, v), (*q.shape[:3], v.shape[3]), **given)
        y = y.reshape([lengths[x] for x in labels]).transpose(
            [*map(labels.index, found.result.labels)]
        )
        return y.reshape(shape).astype(dtype)

    return Match(found.inputs, found.result.value, found.ops, function)


@Idiom.of(_softmax, "stablehlo.exponential")
def softmax(x: jax.Array) -> jax.Array:
    """Along the last axis. The program's own axis is moved there."""
    return jax.nn.softmax(x)


@Idiom.of(_gelu, "stablehlo.tanh", "chlo.erf", "chlo.erfc", "stablehlo.abs")
def gelu(x: jax.Array, *, approximate: bool = True) -> jax.Array:
    """By tanh if it is `approximate`."""
    return jax.nn.gelu(x, approximate)


@Idiom.of(_rms_norm, "stablehlo.rsqrt", "stablehlo.sqrt")
def rms_norm(x: jax.Array, scale: jax.Array, *, eps: float = 1e-6) -> jax.Array:
    """Along the last axis. Where the program has no scale, it is ones."""
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + eps) * scale


@Idiom.of(_layer_norm, "stablehlo.rsqrt", "stablehlo.sqrt")
def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, *, eps: float = 1e-6) -> jax.Array:
    """Along the last axis. Where the program has no scale or bias, they are ones and zeros."""
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return rms_norm(wide - wide.mean(-1, keepdims=True), scale, eps=eps) + bias


@Idiom.of(_attention, "stablehlo.exponential")
def attention(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    *,
    bias: jax.Array | None = None,
    mask: jax.Array | None = None,
    scale: float | None = None,
) -> jax.Array:
    """As `jax.nn.dot_product_attention`: arrays are (batch, length, heads, features), and a bias or
    a mask broadcasts to (batch, heads, queries, keys). With no `scale`, `q` is scaled to suit
    1/√d."""
    return jax.nn.dot_product_attention(q, k, v, bias, mask, scale=scale)
