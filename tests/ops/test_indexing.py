"""Each indexing map, and each way of tiling that follows from it, against the op itself."""

import itertools
import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from hlopass import ops
from hlopass.transform import hints, tiling
from support import whole
from support.ops import inspect

SEEDS = range(12)


class Draw(random.Random):
    def shape(self, least=1, most=3):
        return tuple(self.randint(1, 4) for _ in range(self.randint(least, most)))

    def array(self, shape):
        return whole(*shape, seed=self.randrange(999), below=50)

    def some(self, count, least=0):
        return self.sample(range(count), self.randint(least, count))

    def order(self, count):
        return self.sample(range(count), count)

    def starts(self, shape):
        return [np.int32(self.randint(-2, n + 1)) for n in shape]


def broadcast(draw):
    shape = draw.shape(2)
    axes = sorted(draw.some(len(shape)))
    x = draw.array([draw.choice([1, shape[axis]]) for axis in axes])
    return lambda x: lax.broadcast_in_dim(x, (*shape, 2), axes), x


def transpose(draw):
    order = draw.choice([(1, 0, 2), (2, 0, 1), (1, 2, 0), (2, 1, 0)])
    return lambda x: x.transpose(order), draw.array(draw.shape(3))


def reshape(draw):
    shapes = (24,), (4, 6), (6, 4), (2, 3, 4), (2, 12), (4, 1, 6), (2, 2, 6), (1, 6, 2, 2)
    before, after = draw.sample(shapes, 2)
    return lambda x: x.reshape(after), draw.array(before)


def reverse(draw):
    axes = draw.some(2, least=1)
    return lambda x: lax.rev(x, axes), draw.array(draw.shape(2))


def slice(draw):
    shape = (*draw.shape(), 5)
    starts, strides = (
        [draw.randrange(n) // 2 for n in shape],
        [draw.choice([1, 1, 2]) for _ in shape],
    )
    return lambda x: lax.slice(x, starts, (*shape[:-1], 4), strides), draw.array(shape)


def dynamic_slice(draw):
    shape = (*draw.shape(), 5)
    sizes = [draw.choice([n, draw.randint(1, n)]) for n in shape[:-1]] + [2]

    def f(x, *starts):
        return lax.dynamic_slice(x, starts, sizes, allow_negative_indices=False)

    return f, draw.array(shape), *draw.starts(shape)


def dynamic_update_slice(draw):
    shape = (*draw.shape(), 5)
    sizes = [draw.choice([n, draw.randint(1, n)]) for n in shape[:-1]] + [2]

    def f(x, part, *starts):
        return lax.dynamic_update_slice(x, part, starts, allow_negative_indices=False)

    return f, draw.array(shape), draw.array(sizes), *draw.starts(shape)


def pad(draw):
    shape = draw.shape()
    padding = [(draw.randint(-1, 2), draw.randint(1, 2), draw.randint(0, 2)) for _ in shape]
    return (
        lambda x, y: lax.pad(x, y, [*padding, (0, 0, 0)]),
        draw.array((*shape, 4)),
        draw.array(()),
    )


def concatenate(draw):
    shape, axis = draw.shape(2), draw.randrange(2)
    parts = [draw.array((*shape[:axis], n, *shape[axis + 1 :])) for n in draw.shape(2)]
    return lambda *parts: lax.concatenate(parts, axis), *parts


def dot(draw):
    lengths = dict(zip("bijkl", (*draw.shape(3), 2, 3), strict=True))
    batch, summed = (draw.sample(own, draw.randint(0, len(own))) for own in ("b", "kl"))
    sides = [draw.sample(own := [*batch, *summed, free], len(own)) for free in "ij"]
    numbers = [[[side.index(x) for x in own] for side in sides] for own in (summed, batch)]
    arrays = (draw.array([lengths[x] for x in side]) for side in sides)
    return lambda a, b: lax.dot_general(a, b, numbers), *arrays


def convolution(draw):
    rank, groups = draw.randint(1, 2), draw.choice([(1, 1), (1, 1), (2, 1), (1, 2)])
    orders = [tuple(draw.order(rank + 2)) for _ in range(3)]
    steps = [[draw.choice([1, 1, 2]) for _ in range(rank)] for _ in range(3)]
    padding = [(draw.randint(-1, 1), draw.randint(0, 1)) for _ in range(rank)]
    shapes = (2, 2 * groups[0], *[4] * rank), (2, 2, *[draw.randint(1, 2) for _ in range(rank)])
    numbers = lax.ConvDimensionNumbers(*orders)

    def f(x, k):
        return lax.conv_general_dilated(x, k, steps[0], padding, *steps[1:], numbers, *groups)

    return f, *(draw.array(np.take(s, np.argsort(o))) for s, o in zip(shapes, orders, strict=False))


def reduce(draw):
    axes = draw.some(2, least=1)
    return lambda x: lax.reduce(x, x.dtype.type(0), lambda a, b: a + b, axes), draw.array(
        draw.shape(2)
    )


def windows(draw, count):
    return [(1, *(draw.choice([1, 2]) for _ in range(2))) for _ in range(count)]


def window(draw):
    (sizes, strides, spacing, dilation), low = windows(draw, 4), draw.randint(0, 1)
    padding = (0, 0), (low, 1), (0, low)
    x = draw.array((2, 4, 3))
    return lambda x: lax.reduce_window(
        x, 0.0, lax.add, sizes, strides, padding, spacing, dilation
    ), x


def lookup(draw):
    """A table whose axes are batched, indexed or neither, and the indices into it."""
    shape, roles = (2, 4, 3, 2), ["indexed", *(draw.choice(["indexed", "plain"]) for _ in range(2))]
    roles.insert(0, draw.choice(["batched", "plain"]))
    batched = (0,) * (roles[0] == "batched")
    indexed = draw.sample(own := [a for a, role in enumerate(roles) if role == "indexed"], len(own))
    collapsed = tuple(sorted(draw.sample(indexed, draw.randint(0, len(indexed)))))
    sizes = [1 if a in collapsed + batched else draw.choice([n, 2]) for a, n in enumerate(shape)]
    count = 4 - len(collapsed + batched)
    spanning = tuple(sorted(draw.sample(range(count + 2), count)))
    indices = np.array([draw.randint(-1, 4) for _ in range(4 * len(indexed))], "i4")
    numbers = spanning, collapsed, tuple(indexed), batched, batched
    return draw.array(shape), indices.reshape(2, 2, -1), numbers, sizes


def gather(draw):
    table, indices, numbers, sizes = lookup(draw)
    numbers = lax.GatherDimensionNumbers(*numbers)
    return lambda x, i: lax.gather(x, i, numbers, sizes, mode="promise_in_bounds"), table, indices


def scatter(draw):
    """Within bounds: whether a window that lies partly outside is dropped whole is XLA's choice."""
    table, indices, numbers, sizes = lookup(draw)
    indices = np.clip(indices, 0, [table.shape[a] - sizes[a] for a in numbers[2]]).astype("i4")
    taken = lax.gather(table, indices, lax.GatherDimensionNumbers(*numbers), sizes)
    numbers = lax.ScatterDimensionNumbers(*numbers)
    updates = draw.array(taken.shape)
    return lambda x, i, u: lax.scatter_add(x, i, u, numbers), table, indices, updates


def elementwise(draw):
    shape = draw.shape()
    return lax.select, np.array(draw.random() < 0.5), draw.array(shape), draw.array(shape)


def compare(draw):
    return lax.lt, draw.array(shape := draw.shape()), draw.array(shape)


def sort(draw):
    axis = draw.randrange(2)
    return lambda x: lax.sort(x, axis), draw.array((4, 3, 2))


def top_k(draw):
    return lambda x: lax.top_k(x, 2)[0], draw.array((*draw.shape(), 4))


def fft(draw):
    lengths = (4, 2)[draw.randrange(2) :]
    return lambda x: lax.fft(x, "rfft", lengths), draw.array((2, 4, 2))


def pool_gradient(draw):
    sizes, strides = windows(draw, 2)

    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, sizes, strides, "VALID")

    x = draw.array((2, 4, 3))
    return lambda x, g: jax.vjp(pool, x)[1](g)[0], x, draw.array(jax.eval_shape(pool, x).shape)


def marker(draw):
    return draw.choice([hints.stored, hints.boundary, hints.rounded]), draw.array(
        (*draw.shape(), 2)
    )


def barrier(draw):
    return lax.optimization_barrier, draw.array(draw.shape())


# How the elements at the points of a map make up the result.
PICKED = {
    ops.Broadcast: broadcast, ops.Transpose: transpose, ops.Reshape: reshape, ops.Reverse: reverse,
    ops.Slice: slice, ops.DynamicSlice: dynamic_slice, ops.Pad: pad, ops.Gather: gather,
    ops.DynamicUpdateSlice: dynamic_update_slice, ops.Concatenate: concatenate,
    ops.Barrier: barrier, ops.Marker: marker,
}  # fmt: skip
SUMMED = {
    ops.Dot: dot, ops.Convolution: convolution, ops.Reduce: reduce, ops.Window: window,
    ops.Scatter: scatter,
}  # fmt: skip
OTHERS = {
    ops.Elementwise: elementwise, ops.Compare: compare, ops.Sort: sort, ops.TopK: top_k,
    ops.Fft: fft, ops.SelectAndScatter: pool_gradient,
}  # fmt: skip
ALL = PICKED | SUMMED | OTHERS


def each(cases):
    return pytest.mark.parametrize("view", cases, ids=lambda view: view.__name__)


def drawn(view, seed):
    """The function, its arguments and its op's map. Any further operand is the scalar 0."""
    function, *args = ALL[view](Draw(f"{view.__name__} {seed}"))
    indexing = inspect(function, *args, look=lambda rw: rw.ops(view)[-1].indexing)
    return jax.jit(function), args, indexing


def element(indices, shape, point, args):
    found = []
    for index, length in zip(indices, shape, strict=True):
        at = index.offset + sum(stride * point[dim] for dim, stride in index.terms)
        if lookup := index.lookup:
            array = args[lookup.operand]
            start = int(array[element(lookup.at, array.shape, point, args)])
            at += lookup.sign * (start if lookup.last is None else min(max(start, 0), lookup.last))
        at, rest = divmod(at, index.spacing)
        at = at // index.inner % index.wrap if index.wrap else at // index.inner
        if rest or not 0 <= at < length:
            return None
        found.append(at)
    return tuple(found)


def points(indexing, args):
    """At each, the result's element and each argument's."""
    arrays = list(zip((*indexing.operands, indexing.result), indexing.shapes, strict=True))
    for point in itertools.product(*(range(dim.size) for dim in indexing.dims)):
        *read, written = (element(indices, shape, point, args) for indices, shape in arrays)
        yield point, written, read[: len(args)]


@each(PICKED)
def test_the_map_of_a_move_gives_each_element(view):
    for seed in SEEDS:
        function, args, indexing = drawn(view, seed)
        result = np.full(indexing.shapes[-1], np.nan)
        order = [1, 0] if view is ops.DynamicUpdateSlice else range(len(args))
        for _, written, read in points(indexing, args):
            result[written] = next(args[i][read[i]] for i in order if read[i] is not None)
        np.testing.assert_array_equal(result, function(*args), str(seed))


@each(SUMMED)
def test_the_map_of_a_sum_gives_each_term(view):
    for seed in SEEDS:
        function, args, indexing = drawn(view, seed)
        is_scatter = view is ops.Scatter
        result = args[0].copy() if is_scatter else np.zeros(indexing.shapes[-1])
        for point, written, read in points(indexing, args):
            if is_scatter and not point[-1]:  # which runs over the components of an index
                result[written] += args[2][read[2]]
            elif not is_scatter and None not in read:
                result[written] += math.prod(x[at] for x, at in zip(args, read, strict=True))
        np.testing.assert_array_equal(result, function(*args), str(seed))


@each(OTHERS)
def test_no_element_depends_on_what_its_map_leaves_out(view):
    for seed in SEEDS[:4]:
        function, args, indexing = drawn(view, seed)
        expected, everything = np.asarray(function(*args)), list(points(indexing, args))
        for place in np.ndindex(expected.shape):
            changed = [np.array(whole(*x.shape, seed=seed, below=99), x.dtype) for x in args]
            for read in (read for _, written, read in everything if written == place):
                for new, old, at in zip(changed, args, read, strict=True):
                    new[at] = old[at]
            assert np.asarray(function(*changed))[place] == expected[place], (seed, place)


@each(ALL)
def test_an_op_in_tiles_gives_the_same(view):
    tiled = []

    class InTiles(hlopass.Pass):
        sees_through_calls = True

        def run(self, rw):
            op = rw.ops(view)[-1]
            kept = [factor for factor in tiling.factors(op) if factor.result is not None]
            value, copies = op.results[0], []
            with rw.at(op):
                for factor in kept:
                    units = math.gcd(*factor.lengths(op))

                    def body(index, state, factor=factor, units=units):
                        tile = tiling.Tile(rw, index, 1, units)
                        tile.compute(op, factor)
                        return [tile.written(state[0], value, factor.result)]

                    zeros = rw.emit(jnp.zeros, shape=value.shape, dtype=value.dtype)
                    copies += rw.loop(units, [zeros], body)
                tiled.extend(kept)
                if copies:  # one wrong element of any shows in the result
                    others = [rw.emit(jnp.zeros, shape=v.shape, dtype=v.dtype) for v in op.results]
                    rw.replace(op, [rw.emit(unanimous, *copies), *others[1:]])
            rw.remark("fired", "looked")

    def unanimous(first, *others):
        agree = jnp.isclose(jnp.stack([first, *others]), first, atol=1e-3).all(0)
        return jnp.where(agree, first, ~first if first.dtype == bool else 777)

    for seed in SEEDS[:5]:
        function, *args = ALL[view](Draw(f"{view.__name__} {seed}"))
        with hlopass.frontend.reporting.collecting():
            ours = hlopass.jit(function, pipeline=InTiles())(*args)
        np.testing.assert_allclose(ours, jax.jit(function)(*args), atol=1e-3, err_msg=str(seed))
    assert tiled


def test_every_view_with_a_map_is_tested():
    """Constants and iotas read nothing, and a custom call's map is that of an elementwise op."""
    tested = ops.Constant.names | ops.Iota.names | ops.CustomCall.names
    assert ops.Structured.names == tested.union(*(view.names for view in ALL))
