"""Random programs of the kinds that `outline-kernels` looks at, winners or not."""

from samples import FLOATS, NUMBERS, ORDERS, Draw, Sample

_ON_ROWS = (
    "x / jnp.linalg.norm(x, axis=-1, keepdims=True)", "jax.nn.softmax(x * y)",
    "jax.nn.log_softmax(x)", "jax.nn.logsumexp(x + y, -1)", "jax.nn.standardize(x) * y",
    "x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * y", "(x * y).sum(-1)", "x.max(-1)",
    "jnp.abs(x - y).argmin(-1)", "x - x.mean(0)", "(x * y).sum(0)", "x.var(0)",
    "(x * x + y).sum()",
    "jnp.concatenate([x * y, jnp.sin(x)], -1)", "jnp.stack([x + y, x - y], -1)", "(x + y).T",
    "x[..., ::-1] * y", "x[..., ::2] * x[..., ::-2]", "x[..., :1] * y + x[..., -1:]",
    "x.at[..., 0].multiply(2) + y", "jnp.roll(x, 1, -1) * y - x", "jnp.where(x > 0, x * y, 0)",
    "jax.nn.gelu(x + y)", "jax.nn.silu(x) * y", "jnp.arctan2(x, y)", "jnp.abs(x) ** y", "x % 0.3",
    "jnp.sin(x) * jnp.cos(y)", "jax.nn.softplus(x) - x * y", "0.9 * x + 0.1 * y",
    "(x > y).sum(-1)",
    "jnp.take_along_axis(x * y, x.argmax(-1, keepdims=True), -1)",
    "jnp.exp(x) * y + jnp.log(x * x)",
    "jax.nn.one_hot(x.argmax(-1), x.shape[-1]) * y", "jnp.einsum('...i,...i', x, x + y)",
    "abs(jnp.exp(1j * x.astype('f4')) + y)", "(x / (jnp.sqrt(y * y) + 1), 0.9 * x + y * y)",
)  # fmt: skip
_ON_SHORT_ROWS = (
    "x[..., None] * x[..., None, :]", "jnp.cumsum(x * y, -1)", "x @ (x[:1].T * x[1:2])",
    "(x[..., :1] * y[..., 1:2] - x[..., 1:2] * y[..., :1]) * y",
    "(x[..., None] * y[..., None, :] + 1) @ (x[..., None] - y[..., None, :])",
)  # fmt: skip
_ON_MATRICES = (
    "x @ y", "x @ y @ x.mT", "jnp.einsum('nij,nj->ni', x, y[:, 0])", "x @ y[0]", "x + y.mT",
    "jnp.trace(x @ y, 0, 1, 2)", "(x * y).sum((1, 2))", "jnp.tril(x) - y", "x[:, 0] @ y[0]",
)  # fmt: skip
_STENCILS = (
    "x + y * (jnp.roll(x, 1, 0) + jnp.roll(x, -1, 0) + jnp.roll(x, 1, -1) - 3 * x)",
    "(lambda p: p[2:] + p[:-2] - y * x)(jnp.pad(x, [(1, 1)] + [(0, 0)] * (x.ndim - 1)))",
    "(lambda p: p[..., 2:] * p[..., :-2])(jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 1)], 'edge'))",
    "x.at[..., 1:-1].add(0.1 * jnp.diff(x * y, 2))", "jnp.gradient(x, axis=-1) * y",
    "(lambda f: x - f + jnp.roll(f, 1, -1))(jnp.tanh(jnp.roll(x, -1, -1) - x) / (2 + y * y))",
    "0.5 * x + 0.1 * y", "jnp.sin(x) + y", "x.at[0].set(0) * y",
    "lax.reduce_window(x, 0.0, lax.add, (3,) * x.ndim, (1,) * x.ndim, 'SAME') / 9",
)  # fmt: skip
_ON_PAIRS = (
    "jnp.sqrt(({d} ** 2).sum(-1))", "jnp.exp(-({d} ** 2).sum(-1)).sum(1)",
    "abs({d}).sum(-1).min(0)",
    "({d} ** 2).sum(-1).argmin(1)",
    "({d} * (({d} ** 2).sum(-1, keepdims=True) + 1) ** -1.5).sum(1)",
    "jax.nn.softmax(x @ y.T)", "jnp.cos(x @ y.T).sum(1)", "x @ y.T + 1", "abs({d}).max(-1) < 1",
    "(1 / (1 + (({d} - jnp.round({d})) ** 2).sum(-1))).sum()",
)  # fmt: skip
_ON_LOOKUPS = (
    "x[{i}] * y", "(x[{i}] * y).sum(-1)", "x[{i}] - x[{i}[::-1]]", "x[{i}]", "x[{i}].mean(0)",
    "jnp.linalg.norm(x[{i}] - y, axis=-1)", "jax.ops.segment_sum(y * y, {i}, len(x))",
    "jax.ops.segment_sum(x[{i}[::-1]] * y, {i}, len(x))", "x.at[{i}].add(y)",
    "x[{i}[: len(y) // 8 * 8].reshape(-1, 8)].sum(1)", "x[{i}, 0] * y[:, -1]",
)  # fmt: skip

_STEPS = (
    "0.9 * s + u", "jnp.tanh(y @ s / 9 + u)", "jnp.tanh(s @ y / 9) * jax.nn.sigmoid(u)",
    "s + 0.01 * (jnp.roll(s, 1) - s) * jnp.cos(u)", "jax.nn.logsumexp(s + y, 1) + u - s.max()",
    "(s[:, None] + y).max(0) / 2 + u", "(s + u) / jnp.linalg.norm(s + u)", "jnp.maximum(s + u, 0)",
    "lax.cond(u[0] > 0, lambda: s * 0.5, lambda: s + u)", "s.at[u.argmax()].add(u[0])",
    "0.1 * jnp.cumsum(s) / len(s) + u", "jnp.sort(s + u) / 2",
)  # fmt: skip
_SOLVES = (
    "jnp.linalg.solve({a}, y)", "jnp.linalg.inv({a})", "jnp.linalg.slogdet(x)[1]",
    "jnp.linalg.cholesky({a})", "jnp.linalg.qr(x)", "jax.scipy.linalg.solve_triangular({a}, y)",
)  # fmt: skip
_SORTS_AND_DRAWS = (
    "jnp.sort(x)", "jnp.sort(x, 0)", "jnp.argsort(x)", "jnp.median(x, -1)", "jnp.lexsort((x, y))",
    "jnp.searchsorted(x.ravel(), y)", "jnp.interp(y, jnp.arange(99.0), x.ravel()[:99])",
    "jnp.histogram(x, 50)[0]", "x + jax.random.normal({key}, x.shape)",
    "x * jax.random.bernoulli({key}, 0.9, x.shape)", "jax.random.permutation({key}, x)",
    "jax.random.categorical({key}, x * 1.0)", "jax.random.poisson({key}, abs(x) % 9)",
)  # fmt: skip


def _rows(draw: Draw) -> Sample:
    width = draw.one(draw.between(2, 32), draw.between(2, 32), draw.between(32, 4096))
    count = max(2, draw.between(1 << 11, 1 << 22) // width)
    if width <= 8 and draw.random() < 0.3:
        return Sample(draw.choice(_ON_SHORT_ROWS), [(max(2, count // width), width)] * 2)
    shape = draw.one((count, width), (count, width), (max(1, count // 16), 16, width))
    return Sample(draw.choice(_ON_ROWS), [shape, draw.one(shape, (width,))])


def _matrices(draw: Draw) -> Sample:
    side = draw.between(2, 16)
    return Sample(
        draw.choice(_ON_MATRICES), [(draw.between(1 << 11, 1 << 21) // side**2, side, side)] * 2
    )


def _stencil(draw: Draw) -> Sample:
    shape, step = (
        tuple(max(4, n) for n in draw.shape(draw.randint(1, 3), most=1 << 21)),
        draw.choice(_STENCILS),
    )
    return Sample(draw.one(step, f"lax.fori_loop(0, 10, lambda _, x: {step}, x)"), [shape] * 2)


def _pairs(draw: Draw) -> Sample:
    width = draw.one(2, 3, 3, draw.between(1, 64))
    n, m = draw.shape(2, 1 << 11, (1 << 22) // width)
    return Sample(draw.choice(_ON_PAIRS).format(d="(x[:, None] - y)"), [(n, width), (m, width)])


def _lookups(draw: Draw) -> Sample:
    width = draw.between(1, 256)
    rows, count = (max(8, draw.between(1 << 11, 1 << 21) // width) for _ in range(2))
    source = draw.choice(_ON_LOOKUPS).format(i=f"(z % {rows})")
    return Sample(source, [(rows, width), (count, width), (count, "int32")])


def _totals(draw: Draw) -> Sample:
    shape = draw.shape(draw.randint(2, 3), 1 << 12, 1 << 22)
    terms, axis = draw.one("x", "x * y", "jnp.exp(x / 9)"), draw.randrange(len(shape))
    total = (
        f"lax.{draw.one('cumsum', 'cumsum', 'cummax')}({terms}, {axis}, {draw.one(True, False)})"
    )
    source = draw.one(total, f"{total} * y", f"jnp.tanh({total}).sum({axis})")
    return Sample(source, [shape] * 2, draw.one("float32", "float32", "float64"))


def _loop(draw: Draw) -> Sample:
    """`s` is the state, and `u` a row of inputs."""
    width, steps = draw.between(1, 128), draw.between(8, 2000)
    batch = draw.one(0, draw.between(2, max(2, (1 << 22) // steps // width // 8)))
    step = draw.choice(_STEPS)
    loop = f"lax.scan(lambda s, u: (({step}).astype(s.dtype), s{draw.one('', '[0]')}), x[0], x)[1]"
    source = f"jax.vmap(lambda x: {loop})(x)" if batch else loop
    return Sample(source, [(*(batch,) * bool(batch), steps, width), (width, width)])


def _tiny_solves(draw: Draw) -> Sample:
    side = draw.randint(2, 8)
    source = draw.choice(_SOLVES).format(a=f"(x @ x.mT + jnp.eye({side}, dtype=x.dtype))")
    return Sample(
        source, [(draw.between(4, 1 << 15), side, side)] * 2, draw.one("float32", "float64")
    )


def _sorted_or_random(draw: Draw) -> Sample:
    shape, dtype = draw.shape(draw.randint(1, 2), 1 << 7, 1 << 20), draw.choice(NUMBERS)
    source = draw.choice(_SORTS_AND_DRAWS).format(key="jax.random.key(z[0])")
    return Sample(source, [shape, shape, (1, "int32")], dtype, draw.choice(ORDERS))


def outline_kernels(draw: Draw) -> Sample:
    if draw.random() < 0.2:
        return draw.one(_tiny_solves, _sorted_or_random, _totals)(draw)
    kinds = _rows, _rows, _rows, _matrices, _stencil, _pairs, _lookups, _loop, _loop
    sample = draw.choice(kinds)(draw)
    source, names = sample.source, ", ".join("xyz"[: len(sample.shapes)])
    if draw.random() < 0.25 and not any(
        word in source for word in ("argmin", "<", "> y", "(x / (")
    ):
        source = f"jax.grad(lambda {names}: (({source}) ** 2).sum())({names})"
    return Sample(source, sample.shapes, draw.choice(FLOATS + FLOATS[:1] * 4))
