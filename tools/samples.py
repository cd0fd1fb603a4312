"""For each rule in `default`, random programs of the kind that it looks at, winners or not."""

import dataclasses
import functools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Shape = tuple[int, ...]

FLOATS = ("float32",) * 5 + ("float64", "bfloat16", "float16")
NUMBERS = (*FLOATS, "int32")
ORDERS = ("random", "random", "rising", "falling", "few values")
_MAX_SIZE, _MAX_WORK = 1 << 22, 1 << 28


@dataclasses.dataclass(frozen=True)
class Sample:
    """An expression in `x`, `y` and `z`. An array has `dtype` unless its shape ends in another."""

    source: str
    shapes: Sequence[tuple[Any, ...]]
    dtype: str = "float32"
    order: str = "random"
    numerics: str = "rounding"

    @property
    def function(self) -> Callable[..., Any]:
        names = {"jax": jax, "jnp": jnp, "lax": jax.lax, "np": np}
        return eval(f"lambda {', '.join('xyz'[: len(self.shapes)])}: {self.source}", names)

    @property
    def specs(self) -> list[jax.ShapeDtypeStruct]:
        typed = (s if isinstance(s[-1], str) else (*s, self.dtype) for s in self.shapes)
        return [jax.ShapeDtypeStruct(s[:-1], jnp.dtype(s[-1])) for s in typed]

    def arguments(self) -> list[np.ndarray]:
        return [self._array(spec, 1000 * index) for index, spec in enumerate(self.specs)]

    def _array(self, spec: jax.ShapeDtypeStruct, skipped: int) -> np.ndarray:
        x = np.resize(_noise()[skipped:], spec.size)
        if self.order in ("rising", "falling"):
            x = np.linspace(-3, 3, spec.size, dtype="f4") * (-1 if self.order == "falling" else 1)
        x = x.round() if self.order == "few values" else x
        x = x if jnp.issubdtype(spec.dtype, jnp.floating) else (x * 1e5).astype("i4")
        return x.astype(spec.dtype).reshape(spec.shape)


@functools.cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(_MAX_SIZE, np.float32)


class Draw(random.Random):
    def between(self, low: float, high: float) -> int:
        """Evenly in the logarithm, and a power of two in one case of four."""
        n = math.exp(self.uniform(math.log(low), math.log(max(low, high))))
        return max(1, round(n) if self.random() < 0.75 else 1 << round(math.log2(n)))

    def shape(self, rank: int, least: int = 1 << 11, most: int = _MAX_SIZE) -> Shape:
        size, cuts = self.between(least, most), sorted(self.random() for _ in range(rank - 1))
        return tuple(
            max(2, round(size ** (b - a))) for a, b in zip([0, *cuts], [*cuts, 1], strict=True)
        )

    def axes(self, rank: int) -> Shape:
        return tuple(
            sorted(self.sample(range(rank), self.choice([1, 1, rank, self.randint(1, rank)])))
        )

    def one(self, *choices: Any) -> Any:
        return self.choice(choices)


_PRODUCERS = (
    "x", "x * y", "(x - y) ** 2", "jnp.abs(x - y)", "jnp.where(x > 0, x, y)", "(x > y)",
    "jnp.cos(x)", "jnp.exp(-x * x) * y", "jnp.tanh(x) + y", "jnp.where(x > y, jnp.exp(x), 0)",
    "x / (1 + y * y)", "jnp.sqrt(x * x + y * y)",
)  # fmt: skip
_REDUCERS = ("sum", "sum", "sum", "mean", "max", "min")


def _beside(draw: Draw, shape: Shape) -> Shape:
    """The same shape, or one that broadcasts to it."""
    return draw.one(shape, shape, tuple(draw.one(n, 1) for n in shape))


def _reduction(draw: Draw, shape: Shape, axes: Shape) -> Sample:
    source = f"({draw.choice(_PRODUCERS)}).{draw.choice(_REDUCERS)}({axes})"
    return Sample(source, [shape, _beside(draw, shape)], draw.choice(NUMBERS))


def fold(draw: Draw) -> Sample:
    shape = draw.shape(draw.randint(1, 3), draw.one(1 << 8, 1 << 16, 1 << 17))
    return _reduction(draw, shape, draw.axes(len(shape)))


def unroll_short_axis(draw: Draw) -> Sample:
    short = draw.randint(2, 9)
    shape = (*draw.shape(draw.randint(1, 2), 1 << 9, _MAX_SIZE // short), short)
    if len(shape) == 3 and draw.one(True, False):
        finish = draw.one("", ".min(1)", ".sum(0)", ".argmin(1)")
        source = f"({draw.choice(_PRODUCERS[1:])}).sum(-1){finish}"
        return Sample(source, [(shape[0], 1, short), shape[1:]], draw.choice(FLOATS))
    return _reduction(draw, shape, draw.one((-1,), (-1,), (0, -1)))


def split_short_axis(draw: Draw) -> Sample:
    n, m, short = *draw.shape(2, 1 << 15, 1 << 20), draw.randint(2, 7)
    terms = draw.one(*_PRODUCERS[1:], "(x - y) / (1 + ((x - y) ** 2).sum(-1, keepdims=True))")
    source = f"({terms}).{draw.choice(_REDUCERS)}({draw.one(0, 1, 1, (0, 1))})"
    return Sample(source, [(n, 1, short), (m, short)], draw.choice(FLOATS))


def hoist_short_axis(draw: Draw) -> Sample:
    sample = split_short_axis(draw)
    longer = "(jnp.tanh(x * y) * (x - y) ** 3 + (x + y) ** 2 * x / (2 + y * y) + "
    return dataclasses.replace(sample, source=sample.source.replace("(", longer, 1))


def split_at_seams(draw: Draw) -> Sample:
    shape = draw.shape(draw.randint(1, 3), 1 << 18)
    rolls = (f"jnp.roll(x, {draw.one(1, -1, 3)}, {axis})" for axis in draw.axes(len(shape)))
    terms = draw.one("({} - x) ** 2", "jnp.abs({} - x)", "({}) * x").format(" + ".join(rolls))
    return Sample(
        f"({terms}).sum({draw.one(None, draw.axes(len(shape)))})", [shape], draw.choice(FLOATS)
    )


def merge_siblings(draw: Draw) -> Sample:
    shape = draw.shape(draw.randint(1, 3), 1 << 18)
    pair = draw.one(
        "t.min({0}), t.max({0})", "t.sum({0}), (t * t).sum({0})", "t.sum({0}), t.max({0})"
    )
    source = f"(lambda t: ({pair.format(draw.axes(len(shape)))}))({draw.choice(_PRODUCERS)})"
    return Sample(source, [shape, _beside(draw, shape)], draw.choice(NUMBERS))


def recompute(draw: Draw) -> Sample:
    shape = draw.shape(draw.randint(2, 3), 1 << 19, 1 << 23)
    use = draw.one("jax.nn.logsumexp", "jnp.var", "jax.nn.softmax", "jax.nn.log_softmax", "jnp.ptp")
    terms = draw.one("x * 2", "x + y", "x * y", "(x - y) ** 2", "jnp.where(y > 0, x, -9)")
    source = f"{use}({terms}, {draw.randrange(len(shape))})"
    return Sample(source, [shape, _beside(draw, shape)], draw.choice(FLOATS))


def drop_unit_axes(draw: Draw) -> Sample:
    shape = draw.shape(draw.randint(1, 3), 1 << 14)
    return _reduction(draw, (*shape, 1), draw.axes(len(shape)))


def break_chain(draw: Draw) -> Sample:
    rows = draw.between(4096, 1 << 16)
    shape = rows, draw.between(33, _MAX_SIZE * 2 // rows)
    outer = draw.one("{}.mean()", "jnp.log(1 + {} ** 2).sum()", "{}.max()")
    return Sample(
        outer.format(_reduction(draw, shape, (1,)).source),
        [shape, _beside(draw, shape)],
        draw.choice(FLOATS),
    )


def stage_argmax(draw: Draw) -> Sample:
    shape = draw.shape(draw.randint(1, 3), 1 << 14)
    source = f"({draw.one('x', 'x', draw.choice(_PRODUCERS))}).{draw.one('argmax', 'argmin')}"
    source += f"({draw.randrange(len(shape))})"
    return Sample(source, [shape, _beside(draw, shape)], draw.choice(NUMBERS), draw.choice(ORDERS))


def _einsum(draw: Draw, formula: str, lengths: dict[str, int], first: str = "x") -> Sample:
    shapes = [tuple(map(lengths.__getitem__, side)) for side in formula.split("->")[0].split(",")]
    return Sample(f"jnp.einsum('{formula}', {first}, y)", shapes, draw.choice(NUMBERS))


def unroll_contraction(draw: Draw) -> Sample:
    formula = draw.one(
        "bk,kj->bj", "bik,bkj->bij", "bik,bk->bi", "bk,bk->b", "bk,k->b", "ibk,jbk->ijb",
        "bik,bjk->bij", "kb,kj->jb", "kib,kjb->ijb",
    )  # fmt: skip
    lengths = {x: draw.one(draw.randint(2, 8), draw.between(2, 128)) for x in "ij"}
    rest = math.prod(n for x, n in lengths.items() if x in formula)
    return _einsum(
        draw,
        formula,
        lengths | {"k": draw.randint(2, 4), "b": draw.between(2048, 1 << 21) // rest + 2},
    )


def contraction_as_sum(draw: Draw) -> Sample:
    n, m, short = *draw.shape(2, 1 << 15, 1 << 20), draw.randint(2, 7)
    terms, formula = draw.choice(_PRODUCERS[1:]), draw.one("ijk,ij->ik", "ijk,j->ik", "ijk,ij->jk")
    weights = (n, m) if ",ij" in formula else (m,)
    return Sample(
        f"jnp.einsum('{formula}', {terms}, z)",
        [(n, 1, short), (m, short), weights],
        draw.choice(FLOATS),
    )


def gather_first(draw: Draw) -> Sample:
    n, m = draw.shape(2, 1 << 19)
    scores = draw.one(
        "jax.nn.log_softmax(x)", "jax.nn.log_softmax(x * 2)", "x - x.mean(1)[:, None]", "x * x"
    )
    taken = f"jnp.take_along_axis(t, y % {m}, 1)"
    source = f"(lambda t: {taken}{draw.one('', ' + t.sum()', ' - t.max(1)[:, None]')})({scores})"
    return Sample(source, [(n, m), (n, draw.between(1, m / 8), "int32")], draw.choice(FLOATS))


def scan_in_order(draw: Draw) -> Sample:
    shape = draw.shape(draw.randint(1, 3), 1 << 9)
    name, terms = (
        draw.one("cumsum", "cumsum", "cummax", "cumprod"),
        draw.one("x", "x * x", "jnp.exp(x)"),
    )
    terms = f"1 + {terms} * 1e-6" if name == "cumprod" else terms
    source = f"lax.{name}({terms}, {draw.randrange(len(shape))}, {draw.one(False, False, True)})"
    return Sample(source, [shape], draw.choice(NUMBERS))


def _window(draw: Draw, reducer: str, most: int) -> tuple[str, Shape]:
    rank = draw.one(1, 2, 2, 3)
    size = draw.one(2, 3, 3, draw.between(2, (200, 15, 5)[rank - 1]))
    stride, padding = draw.one(1, 1, 2, size), draw.one("SAME", "VALID")
    space = [max(n, size) for n in (draw.between(8, 2 ** (16 / rank + 1)),) * rank]
    batch = draw.between(1, min(32, most // math.prod(space)))
    channels = draw.between(1, min(128, most // math.prod(space) // batch))
    is_last = draw.one(True, False)

    def laid_out(*parts: Any) -> Shape:
        return (parts[0], *parts[2], parts[1]) if is_last else (parts[0], parts[1], *parts[2])

    steps = ", ".join(str(laid_out(1, 1, [n] * rank)) for n in (size, stride))
    start = {"add": "0.0", "max": "-np.inf"}[reducer]
    return f"lax.reduce_window(x, {start}, lax.{reducer}, {steps}, '{padding}')", laid_out(
        batch, channels, space
    )


def separate_window(draw: Draw) -> Sample:
    source, shape = _window(draw, draw.one("add", "max"), _MAX_SIZE // 2)
    source = source.replace("(x,", draw.one("(x,", "(x,", "(jnp.maximum(x, 0),"))
    return Sample(source, [shape], draw.choice(FLOATS))


def select_by_place(draw: Draw) -> Sample:
    source, shape = _window(draw, "max", _MAX_SIZE // 8)
    source = f"jax.grad(lambda x: ({source} ** 2).sum())(x)"
    return Sample(source, [shape], draw.choice(FLOATS), draw.choice(ORDERS))


def _convolution(
    draw: Draw, groups: int, fan_in: int, fan_out: int, taps: int, rank: int, spread: int = 1
) -> Sample:
    space = "HWD"[:rank]
    layout = draw.one(
        (f"N{space}C", f"{space}IO", f"N{space}C"), (f"NC{space}", f"OI{space}", f"NC{space}")
    )
    stride = draw.one(1, 1, 1, 2, draw.between(1, taps), taps) if spread == 1 else 1
    dilation, channels = draw.one(1, 1, 1, 1, 2), groups * max(fan_in, fan_out) * spread**rank
    work = channels * min(fan_in, fan_out) * (taps / min(stride, 4)) ** rank
    room = min(_MAX_SIZE // 2 / channels, _MAX_WORK / 4 / work)
    side = max(draw.between(8, room ** (1 / rank)), taps * dilation)
    lengths = dict.fromkeys(space, side) | {
        "N": draw.between(1, min(64, room / side**rank)),
        "C": groups * fan_in,
    }
    kernel = dict.fromkeys(space, taps) | {"I": fan_in, "O": groups * fan_out}
    padding = [(draw.one(0, taps // 2),) * 2] * rank
    steps = (f"{(n,) * rank}" for n in (stride, spread, dilation))
    source = "lax.conv_general_dilated(x, y, {1}, {0}, {2}, {3}, {4}, {5})".format(
        padding, *steps, layout, groups
    )
    shapes = [
        tuple(sizes[x] for x in axes)
        for sizes, axes in zip((lengths, kernel), layout, strict=False)
    ]
    return Sample(source, shapes, draw.choice(FLOATS))


def _taps(draw: Draw) -> tuple[int, int]:
    rank = draw.one(1, 2, 2, 2, 3)
    return draw.one(3, draw.between(2, (512, 16, 4)[rank - 1])), rank


def _kernel_gradient(sample: Sample) -> Sample:
    return dataclasses.replace(
        sample, source=f"jax.grad(lambda y: ({sample.source} ** 2).sum())(y)"
    )


def shift_and_add(draw: Draw) -> Sample:
    fans = draw.one((1, 1), (1, 1), (1, draw.randint(2, 9)), (draw.randint(2, 9), 1))
    return _convolution(draw, draw.one(1, draw.between(2, 256)), fans[0], fans[1], *_taps(draw))


def shift_and_sum(draw: Draw) -> Sample:
    groups = draw.one(1, draw.between(2, 128), draw.between(2, 128))
    return _kernel_gradient(_convolution(draw, groups, 1, draw.one(1, 1, 2), *_taps(draw)))


def pointwise_as_dot(draw: Draw) -> Sample:
    groups = draw.one(1, 1, draw.between(2, 16))
    fan_in, fan_out = (draw.between(2, 512 / groups) for _ in range(2))
    sample = _convolution(draw, groups, fan_in, fan_out, 1, draw.one(1, 2, 2))
    return draw.one(sample, sample, _kernel_gradient(sample))


def dilated_gradient_as_dot(draw: Draw) -> Sample:
    fan_in, fan_out, taps = draw.between(1, 64), draw.between(1, 64), draw.randint(2, 5)
    return _kernel_gradient(
        _convolution(draw, 1, fan_in, fan_out, taps, draw.one(1, 2, 2), draw.one(2, 2, 4))
    )


def channels_last(draw: Draw) -> Sample:
    groups, fan_in, fan_out = draw.one(1, 1, 1, 4), draw.between(2, 32), draw.between(2, 32)
    sample = _convolution(draw, groups, fan_in, fan_out, draw.one(2, 3, 5), draw.one(1, 2, 2))
    sample = draw.one(sample, _kernel_gradient(sample))
    return dataclasses.replace(
        sample,
        source=f"lax.map(lambda t: (lambda x: {sample.source})(x * t), jnp.ones(2, x.dtype))",
    )


def convolve_by_fft(draw: Draw) -> Sample:
    rank = draw.one(1, 1, 2)
    sizes = (
        draw.one(1, 1, 3),
        draw.one(1, 1, 4),
        draw.one(1, 1, 4),
        draw.between(*((32, 4096), (6, 48))[rank - 1]),
    )
    return dataclasses.replace(_convolution(draw, *sizes, rank), numerics="fast")


def _sorted(draw: Draw, source: str) -> Sample:
    """`source` has places for the axis, the slices before it, and a count."""
    shape = draw.shape(draw.one(1, 2, 2), 1 << 9, 1 << 18)
    axis = draw.one(len(shape) - 1, len(shape) - 1, 0)
    source = source.format(axis=axis, before=":, " * axis, k=draw.between(1, shape[axis] / 3))
    return Sample(source, [shape], draw.choice(NUMBERS), draw.choice(ORDERS))


_RANKS = "jnp.argsort(jnp.argsort(x, {axis}), {axis})"


def sort_only_ends(draw: Draw) -> Sample:
    return _sorted(
        draw,
        draw.one("jnp.sort(x", "jnp.argsort(x", "jnp.argsort(-x")
        + ", {axis})[{before}"
        + draw.one(":{k}]", "-{k}:]"),
    )


def rank_only_ends(draw: Draw) -> Sample:
    return _sorted(draw, _RANKS + " < {k}")


def invert_by_scatter(draw: Draw) -> Sample:
    return _sorted(draw, _RANKS)


def reuse_ranks(draw: Draw) -> Sample:
    return _sorted(draw, f"jnp.argsort({_RANKS}, {{axis}})")


def _product(draw: Draw) -> tuple[str, list[Shape], int, int]:
    n, m, k = draw.shape(3, 1 << 15, _MAX_WORK // 2)
    n, m, k = (
        min(x, _MAX_SIZE // max(4, min(y, z, 1024)))
        for x, y, z in ((n, m, k), (m, n, k), (k, n, m))
    )
    left, right = draw.one(("x", (n, k)), ("x.T", (k, n))), draw.one(("y", (k, m)), ("y.T", (m, k)))
    return f"({left[0]} @ {right[0]})", [left[1], right[1]], n, m


def select_before_product(draw: Draw) -> Sample:
    product, shapes, n, m = _product(draw)
    rows, columns = draw.between(1, n * 0.6), draw.between(1, m * 0.6)
    source = draw.one(
        "{}[0]", "{}[:, -1]", f"{{}}[:{rows}]", f"{{}}[:, :{columns}]", "{}[::2]", "jnp.diag({})",
        f"{{}}[z % {n}]", f"{{}}[:, z % {m}]", f"{{}}[z % {n}, z % {m}]", "jnp.tanh({})[-1]",
    )  # fmt: skip
    return Sample(
        source.format(product), [*shapes, (draw.one(rows, columns), "int32")], draw.choice(NUMBERS)
    )


def sum_only_masked(draw: Draw) -> Sample:
    product, shapes, _, _ = _product(draw)
    n = draw.between(16, 1024)
    stack = Sample("jnp.trace(x, 0, 1, 2)", [(draw.between(1, _MAX_SIZE / n / n), n, n)])
    return dataclasses.replace(
        draw.one(stack, Sample(f"jnp.trace({product})", shapes)), dtype=draw.choice(NUMBERS)
    )


def multiply_before_gather(draw: Draw) -> Sample:
    rows, depth, width = draw.between(8, 4096), draw.between(16, 512), draw.between(1, 512)
    taken = draw.between(rows, min(_MAX_SIZE / max(depth, width), _MAX_WORK / depth / width))
    return Sample(
        f"x[z % {rows}] @ y", [(rows, depth), (depth, width), (taken, "int32")], draw.choice(FLOATS)
    )


def reorder_products(draw: Draw) -> Sample:
    a, b, c, d = (draw.between(1, 600) for _ in range(4))
    source, shapes = draw.one(
        ("x @ y @ z", [(a, b), (b, c), (c, d)]),
        ("x @ (y @ z)", [(a, b), (b, c), (c, d)]),
        ("jnp.diag(x) @ y", [(a,), (a, b)]),
        (f"(x @ y).sum({draw.one(0, 1, None)})", [(a, b), (b, c)]),
        ("jnp.outer(x, y) @ z", [(a,), (b,), (b, c)]),
    )
    return Sample(source, shapes, draw.choice(NUMBERS), numerics="fast")


def widen_integer_product(draw: Draw) -> Sample:
    product, shapes, _, _ = _product(draw)
    return Sample(product, shapes, draw.one("int8", "int8", "uint8", "int16"))


def look_up_one_hot(draw: Draw) -> Sample:
    classes, width = draw.between(8, 8192), draw.between(1, 512)
    count = draw.between(16, min(_MAX_SIZE * 4 / classes, _MAX_WORK * 4 / classes / width))
    matrix, dtype = f"jax.nn.one_hot(z % {classes}, {classes}, dtype=x.dtype)", draw.choice(NUMBERS)
    source, rows = draw.one((f"{matrix} @ x", classes), (f"{matrix}.T @ x", count))
    return Sample(source, [(rows, width), (1,), (count, "int32")], dtype)


def apply_band(draw: Draw) -> Sample:
    shape = (draw.between(32, 1024), draw.between(32, 1024), *draw.one((), (3,)))
    if draw.random() < 0.3:
        eye = f"jnp.eye({shape[0]}, k={{}}, dtype=x.dtype)".format
        return Sample(
            f"({eye(1)} - 2 * {eye(0)} + {eye(-1)}) @ x", [shape[:2]], draw.choice(FLOATS)
        )
    new = (*(round(n * draw.uniform(0.3, 2)) for n in shape[:2]), *shape[2:])
    method = draw.one("linear", "linear", "cubic")
    return Sample(f"jax.image.resize(x, {new}, '{method}')", [shape], draw.choice(FLOATS))


def select_after_product(draw: Draw) -> Sample:
    side, product = draw.between(4, 256), "jnp.where(v[0] > 0, y, z) @ v"
    batch = draw.between(2, _MAX_SIZE * 4 / side**2)
    product = draw.one(product, "lax.cond(v[0] > 0, lambda: y @ v, lambda: v @ z)")
    shapes = [(batch, side), (side, side), (side, side)]
    return Sample(f"jax.vmap(lambda v: {product})(x)", shapes, draw.choice(FLOATS))


def multiply_as_real(draw: Draw) -> Sample:
    rows, terms, columns = draw.between(32, 2048), draw.between(32, 512), draw.between(32, 256)
    source = f"{draw.one('x', '(x * (1 + 2j))')} @ (y * (2 + 1j)){draw.one('', '.conj()')}"
    return Sample(source, [(rows, terms), (terms, columns)])


def transpose_last(draw: Draw) -> Sample:
    batch, rows, terms = draw.between(2, 64), draw.between(4, 1024), draw.between(4, 512)
    inner = draw.one("jnp.tanh({})", "{} ** 2", "jnp.abs({}) + 1", "jnp.exp({} * y[0][:, None])")
    source = f"jnp.einsum('mf,bft->{draw.one('bmt', 'btm')}', y, {inner.format('x.mT')})"
    return Sample(source, [(batch, rows, terms), (draw.between(2, 256), terms)])


def select_before_update(draw: Draw) -> Sample:
    batch, length, width = draw.between(2, 64), draw.between(8, 4096), draw.between(1, 16)
    step = f"lambda t, a: lax.cond(t % 3 > k % 3, lambda: a.at[t + k % 5].{draw.one('set', 'add')}"
    loop = f"lax.fori_loop(0, 50, {step}(a[0] + 1), lambda: a), a)"
    shapes = [(batch, length, width), (batch, "int32")]
    return Sample(f"jax.vmap(lambda a, k: {loop})(x, y)", shapes, draw.choice(NUMBERS))


def batch_loops(draw: Draw) -> Sample:
    width, steps = draw.between(1, 200), draw.between(16, 20_000)
    noise = "jax.random.normal(jax.random.fold_in(jax.random.key(0), u.argmax()), u.shape)"
    ahead = draw.one(
        "jnp.tanh(y @ u)", "jax.nn.softmax(u)", "jnp.sin(u) ** 2", "jnp.sort(u)", noise
    )
    step = draw.one(f"(s, {ahead})", f"((0.9 * s + {ahead}).astype(s.dtype), s[0])")
    source = f"lax.scan(lambda s, u: {step}, x[0], x)[1]"
    return Sample(source, [(steps, width), (width, width)], draw.choice(FLOATS))
