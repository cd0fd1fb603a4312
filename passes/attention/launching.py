"""Attention as one `cutile_launch`, and its gradient as two more."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from hlopass import Declined, Op, Rewriter, Value, rule
from hlopass.gpu import cutile
from hlopass.idioms import attention
from hlopass.idioms.attention import View

from . import kernels
from .description import FORWARD, KEYS, QUERIES, Kernel, Problem
from .problems import Setup

# A block's own side, the side that it walks, and its warps: the first that does not spill is taken.
_TILES = {
    FORWARD: ((128, 128, 8), (128, 64, 8), (64, 64, 0), (64, 32, 0), (64, 16, 0)),
    QUERIES: ((128, 64, 8), (64, 64, 0), (64, 32, 0), (64, 16, 0)),
    KEYS: ((128, 64, 8), (128, 32, 8), (64, 32, 0), (64, 16, 0), (64, 16, 8)),
}
_LEAST_FEATURES = 16

Labelled = tuple[Any, str]  # an array, and its axes
_shardings = weakref.WeakKeyDictionary[Rewriter, Any]()


@rule("stablehlo.exponential", numerics="rounding")
def attention_to_cutile(op: Op, rw: Rewriter) -> dict[Value, Value]:
    """softmax(mask(q @ k' + bias)) @ v -> cutile_launch(q, k, v, ...)"""
    if rw.devices(op) > 1 and rw not in _shardings:  # before any op is added
        _shardings[rw] = rw.shardings()
    found = attention.find(op, rw)
    setup, backward = Setup(found), found.backward()
    problem, views = setup.problem, (found.q, found.k, found.v)
    if backward and not {*backward.terms} <= {view.value for view in views}:
        rw.decline("the gradient for its bias is needed, which is as large as the scores")
    rw.require_numerics("rounding", "it reorders the terms of each sum")
    spread = (
        _spreader(setup, rw)
        if rw.devices(op) > 1
        else lambda build, arrays, _: build(*(x for x, _ in arrays))
    )

    assert found.result.value.owner is not None
    rw.move_to(found.result.value.owner)
    arrays = [(setup.arranged(view, axes, rw), axes) for view, axes in setup.arrays]
    made = [(problem.dtype, problem.out), *[("float32", problem.rows)] * 2]
    out, *saved = spread(functools.partial(_forward, problem, rw), arrays, made)
    changes = {found.result.value: setup.restored(out, problem.out, found.result, rw)}

    if backward is not None:
        rw.move_to(backward.site)
        dy = View(rw.emit(backward.to_result, backward.cotangent), found.result.labels)
        pulls = rw.emit(_converted, setup.arranged(dy, problem.out, rw), dtype=problem.dtype)
        more = [(pulls, problem.out), (out, problem.out), *((x, problem.rows) for x in saved)]
        made = [(problem.dtype, axes) for _, axes in arrays[:3]]
        gradients = spread(functools.partial(_backward, problem, rw), arrays + more, made)
        totals: dict[Value, Value] = {}
        for view, gradient, (_, axes) in zip(views, gradients, made, strict=True):
            own = setup.restored(gradient, axes, view, rw)
            totals[view.value] = (
                rw.emit(_sum, totals[view.value], own) if view.value in totals else own
            )
        changes |= backward.replacements(totals, rw)

    for old, new in changes.items():
        rw.redirect(old, functools.partial(_first, new))
    sides = "x".join(map(str, setup.shape("ts")))
    heads = math.prod(setup.shape(problem.rows[:-1]))
    words = f"{sides} {problem.dtype} attention" + f" in a batch of {heads}" * (heads > 1)
    rw.note(
        f"{words} as a cuTile launch for {rw.target}" + ", and its gradient as two" * bool(backward)
    )
    return {}


def _first(new: Value, _: Value) -> Value:
    return new


def _sum(a: Any, b: Any) -> Any:
    return a + b


def _converted(x: Any, dtype: str) -> Any:
    return x.astype(dtype)


def _spreader(setup: Setup, rw: Rewriter) -> Callable[..., Sequence[Value]]:
    """Each device gets its own part of the batch and of the heads, as the scores are sharded."""
    (mesh, known), found = _shardings[rw], setup.found

    def cuts_of(view: View) -> dict[str, tuple[str, ...]]:
        if view.value not in known and view.value in (found.q.value, found.k.value, found.v.value):
            raise Declined("it is not known how its arrays are sharded")
        pairs = zip(view.by_axis(found.lengths), known.get(view.value, ()), strict=False)
        return {setup.letters[labels[0]]: axes for labels, axes in pairs if labels and axes}

    cuts = cuts_of(found.q)
    if not {*cuts} <= {*setup.problem.k} - {"d"} or any(
        setup.shape(x)[0] % mesh.parts(cuts[x]) for x in cuts
    ):
        raise Declined("it is sharded along more than its batch and its keys' heads")
    for view in (*(view for view, _ in setup.arrays), found.result):
        if not cuts_of(view).items() <= cuts.items():
            raise Declined(
                "its arrays are sharded in different ways, so it would need a collective"
            )

    def sharding(axes: str) -> tuple[tuple[str, ...], ...]:
        return tuple(cuts.get(axis, ()) for axis in axes) or ((),)

    def spread(build: Any, arrays: Sequence[Labelled], made: Sequence[Labelled]) -> Sequence[Value]:
        results = [
            (cutile.Output(setup.shape(axes), dtype), sharding(axes)) for dtype, axes in made
        ]
        return rw.per_shard(mesh, build, [(x, sharding(axes)) for x, axes in arrays], results)

    return spread


def _forward(problem: Problem, rw: Rewriter, *inputs: Value) -> Sequence[Value]:
    made = [(problem.dtype, problem.out), *[("float32", problem.rows)] * 2]
    return _launch(problem, FORWARD, inputs, (), made, rw)


def _backward(problem: Problem, rw: Rewriter, *arrays: Value) -> Sequence[Value]:
    *inputs, dy, out, tops, inverses = arrays
    more = dy, tops, inverses, rw.emit(kernels.deltas, out, dy, problem=problem)
    q, k, v = ((problem.dtype, axes) for axes in (problem.q, problem.k, problem.v))
    return *_launch(problem, QUERIES, inputs, more, [q], rw), *_launch(
        problem, KEYS, inputs, more, [k, v], rw
    )


def _launch(
    problem: Problem,
    kind: str,
    inputs: Sequence[Value],
    more: Sequence[Value],
    made: Sequence[Labelled],
    rw: Rewriter,
) -> tuple[Value, ...]:
    spelt = zip(
        problem.q + problem.k + problem.v, (n for x in inputs[:3] for n in x.shape), strict=True
    )
    lengths = dict(spelt)
    outputs = [cutile.Output([lengths[axis] for axis in axes], dtype) for dtype, axes in made]
    features = [max(_LEAST_FEATURES, 1 << (lengths[axis] - 1).bit_length()) for axis in "de"]
    live = rw.emit(kernels.live_keys, *inputs, problem=problem) if problem.skips else ()
    own, axes = ("s", problem.k) if kind == KEYS else ("t", problem.q)
    tried = []
    for *pair, warps in _TILES[kind]:
        sides = pair[:: -1 if kind == KEYS else 1]
        ragged = "".join(axis for axis, n in zip("ts", sides, strict=True) if lengths[axis] % n)
        kernel = Kernel(problem, kind, (*sides, *features), ragged, warps)
        ranges = live and rw.emit(
            kernels.live_tiles, *live, *more[:1], kernel=kernel, keys=lengths["s"]
        )
        blocks = math.prod(lengths[x] for x in axes if x not in "tsd") * -(-lengths[own] // pair[0])
        arguments, seconds = [*inputs, *more, *ranges, *outputs], rw.options.compile_seconds
        tried.append(
            cutile.launch(rw, (blocks,), kernels.generate(kernel), arguments, seconds=seconds)
        )
        if not cutile.stack_bytes(tried[-1][0]):
            break
    return min(tried, key=lambda results: cutile.stack_bytes(results[0]))
