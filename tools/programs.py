"""A Hypothesis strategy for JAX programs. Each is data, so a failing one shrinks and prints."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from jax import Array, lax

SIZES = (3, 2, 37, 64, 5, 8, 1, 33, 131, 1031, 4099, 0)
MAX_ELEMENTS = 40_000
DTYPES = ("float32", "int32", "float16", "bfloat16", "float64", "uint8", "int8", "bool")


_BACKWARDS = ("CWN", "IWO", "WNC")


def _number(x: Array) -> Array:
    return x.astype(np.int32) if x.dtype == bool else x


def _pooled(x: Array, axes: tuple[int, ...], combine: Any, size: int, stride: int) -> Array:
    x = _number(x)
    lowest = -np.inf if jnp.issubdtype(x.dtype, jnp.floating) else np.iinfo(x.dtype).min
    start = np.array(0 if combine is lax.add else lowest, x.dtype)
    sizes, strides = ([n if a in axes[:2] else 1 for a in range(x.ndim)] for n in (size, stride))
    return lax.reduce_window(x, start, combine, sizes, strides, "SAME")


def _rows(x: Array) -> Array:
    return _number(x).reshape(-1, x.shape[-1])[:48]


def _convolved(x: Array, taps: int, depthwise: bool = True, **options: Any) -> Array:
    """Rows are channels, and the kernel is cut from the data."""
    x = _rows(x)[:6, :300]
    kernel = x[:, None, :taps] if depthwise else x[:, None, :taps] * x[None, :, :taps]
    groups = len(x) if depthwise else 1
    padding = [(taps // 2, taps // 2)]
    return lax.conv_general_dilated(
        x[None], kernel, (1,), padding, feature_group_count=groups, **options
    )


def _kernel_gradient(x: Array, spread: int) -> Array:
    """As differentiation writes it, but for any dtype."""
    x = _rows(x)[:6, :300, None]
    gradient = jnp.repeat(jnp.concatenate([x * x, x], 2), spread, 1)
    x = jnp.concatenate([x] * spread, 2)
    return lax.conv_general_dilated(x, gradient, (1,), [(2, 2)], (spread,), None, _BACKWARDS)


def _by_chosen_matrix(x: Array) -> Array:
    return jax.vmap(lambda row: jnp.where(row[0] > 0, x, x * x) @ row)(x)


def _ranks(x: Array, axis: tuple[int, ...]) -> Array:
    return jnp.argsort(jnp.argsort(x, axis[-1]), axis[-1])


# Each takes two values of one shape and dtype, and gives a third.
ON_ANY: dict[str, Callable[[Array, Array], Array]] = {
    "add": jnp.add,
    "multiply": jnp.multiply,
    "square": lambda a, b: a * a,
    "maximum": jnp.maximum,
    "where": lambda a, b: jnp.where(a > b, a, jnp.zeros_like(b)),
    "equal": lambda a, b: (a == b).astype(a.dtype),
    "reverse": lambda a, b: jnp.flip(a),
    "roll": lambda a, b: a + jnp.roll(b, 1, 0) if a.dtype != bool else a,
    "transposed twice": lambda a, b: (a.T * b.T).T,
    "with unit axis": lambda a, b: (a[..., None] * b[..., None])[..., 0],
    "counted": lambda a, b: jnp.where(lax.broadcasted_iota(int, a.shape, 0) % 3 == 0, a, b),
    "add to extreme": lambda a, b: a + b.max(-1, keepdims=True) if b.size else a,
}
ON_FLOATS: dict[str, Callable[[Array, Array], Array]] = {
    "subtract": jnp.subtract,
    "scale": lambda a, b: a * 0.3 + b,
    "divide": lambda a, b: a / (1 + b * b),
    "abs": lambda a, b: jnp.abs(a),
    "cos": lambda a, b: jnp.cos(a),
    "gaussian": lambda a, b: jnp.exp(-a * a),
    "log": lambda a, b: jnp.log(a),
    "nan to zero": lambda a, b: jnp.where(jnp.isnan(a), 0, a),
    "centre": lambda a, b: a - b.mean(0),
    "softmax": lambda a, b: jax.nn.softmax(a) if a.size else a,
}
REDUCTIONS: dict[str, Callable[..., Array]] = {
    "sum": jnp.sum,
    "max": jnp.max,
    "min": jnp.min,
    "mean": jnp.mean,
    "count": lambda x, axis: (x > 0).sum(axis),
    "any": jnp.any,
    "all": jnp.all,
    "prod": jnp.prod,
    "var": jnp.var,
    "argmax": lambda x, axis: jnp.argmax(x, axis[0]),
    "argmin": lambda x, axis: jnp.argmin(x, axis[-1]),
    "cumsum": lambda x, axis: jnp.cumsum(x, axis[0]),
    "cummax backwards": lambda x, axis: lax.cummax(_number(x), axis[-1], reverse=True),
    "range": lambda x, axis: jnp.ptp(_number(x), axis),
    "logsumexp": jax.nn.logsumexp,
    "sum with unit axis": lambda x, axis: (x[..., None] * x[..., None]).sum(axis),
    "variation": lambda x, axis: jnp.abs(jnp.diff(_number(x), axis=axis[0])).sum(axis),
    "picked": lambda x, axis: jnp.take(x * x, np.array([0, -1, 0]), axis[0]) + (x * x).sum(),
    "product": lambda x, axis: jnp.tensordot(x, x[(0,) * (x.ndim - 1)], 1),
    "weighted": lambda x, axis: jnp.einsum("...i,...ik->...k", x, jnp.stack([x, x * x], -1)),
    "moving sum": lambda x, axis: _pooled(x, axis, lax.add, 5, 1),
    "max pool": lambda x, axis: _pooled(x, axis, lax.max, 3, 2),
    "max pool's gradient": lambda x, axis: jax.grad(
        lambda x: _pooled(x, axis[:2], lax.max, 2, 2).sum()
    )(x.astype(np.float32)),
}
# These too take a value and some axes.
ALGEBRA: dict[str, Callable[..., Array]] = {
    "trace": lambda x, axis: jnp.trace(_rows(x) @ _rows(x * x).T),
    "diagonal": lambda x, axis: jnp.diag(_rows(x) @ _rows(x * x).T),
    "first row": lambda x, axis: (_rows(x) @ _rows(x * x).T)[0],
    "looked up": lambda x, axis: _rows(x)[np.arange(99) % len(_rows(x))] @ _rows(x * x).T,
    "chain": lambda x, axis: _rows(x) @ _rows(x * x).T @ _rows(x)[:, 0],
    "channels first": lambda x, axis: jnp.einsum(
        "mf,bft->bmt", _rows(x), jnp.stack([_rows(x), _rows(x * x)]).mT ** 2
    ),
    "in bytes": lambda x, axis: (y := _rows(x > 0).astype(np.int8) * 77) @ y.T,
    "depthwise": lambda x, axis: _convolved(x, 3),
    "long filter": lambda x, axis: _convolved(x, 33),
    "pointwise": lambda x, axis: _convolved(x, 1, depthwise=False),
    "dense": lambda x, axis: _convolved(x, 3, depthwise=False),
    "kernel gradient": lambda x, axis: _kernel_gradient(x, 1),
    "upsampling's gradient": lambda x, axis: _kernel_gradient(x, 2),
    "least": lambda x, axis: jnp.sort(x, -1)[..., :2],
    "ranks": _ranks,
    "order from ranks": lambda x, axis: jnp.argsort(_ranks(x, axis), axis[-1]),
    "among the best": lambda x, axis: _ranks(x, axis) < 2,
    "one hot": lambda x, axis: (
        jax.nn.one_hot((y := _rows(x))[:, 0].astype(int), len(y), dtype=y.dtype) @ y
    ),
    "band": lambda x, axis: (jnp.eye(len(y := _rows(x)), k=1) - jnp.eye(len(y))) @ y.astype(float),
    "chosen matrix": lambda x, axis: _by_chosen_matrix(_rows(x)),
    "complex product": lambda x, axis: (y := _rows(x) * (1 + 2j)) @ (y * y).T,
    "guarded update": lambda x, axis: jnp.where(x.max() > 1, x.at[0].set(x[-1]), x),
}
_NEED_ELEMENTS = (
    *("max", "min", "argmax", "argmin", "range", "logsumexp", "picked", "product"),
    *ALGEBRA,
)
REDUCTIONS |= ALGEBRA
CONTEXTS = ("plain", "gradient", "loop", "branch", "vmap", "shared function")
# Under `force`, the first rule for an op hides the later ones unless it is switched off.
DISABLED = ("", "split-short-axis", "unroll-short-axis,merge-siblings,recompute,fold")


@dataclasses.dataclass(frozen=True)
class Program:
    dtype: str
    shape: tuple[int, ...]
    repeated: tuple[int, ...]  # the axes along which the second argument is broadcast
    steps: tuple[tuple[str, int, int], ...]  # each reads two earlier values, counted from the last
    results: tuple[tuple[str, int, tuple[int, ...]], ...]  # a reduction, its value and its axes
    returns_intermediate: bool
    context: str
    disabled: str = ""

    def arguments(self) -> list[np.ndarray]:
        rng = np.random.default_rng(1)
        small = tuple(1 if axis in self.repeated else n for axis, n in enumerate(self.shape))
        arrays = [rng.standard_normal(shape) for shape in (self.shape, small)]
        if not jnp.issubdtype(self.dtype, jnp.floating):
            arrays = [(array * 3).astype(int) for array in arrays]
        return [array.astype(jnp.dtype(self.dtype)) for array in arrays]

    def body(self, x: Array, y: Array) -> list[Array]:
        values = [jnp.broadcast_to(y, x.shape), x]

        def earlier(back: int) -> Array:
            return values[-1 - back % len(values)]

        for name, a, b in self.steps:
            values.append((ON_ANY | ON_FLOATS)[name](earlier(a), earlier(b)))
        outputs = [REDUCTIONS[name](earlier(back), axes) for name, back, axes in self.results]
        return outputs + [values[-1]] * self.returns_intermediate

    def __call__(self, x: Array, y: Array) -> Any:
        match self.context:
            case "gradient" if jnp.issubdtype(self.dtype, jnp.floating):

                def loss(x: Array, y: Array) -> Array:
                    return sum((jnp.sin(out * 1.0).sum() for out in self.body(x, y)), jnp.zeros(()))

                return jax.value_and_grad(loss, (0, 1))(x, y)
            case "loop":
                return lax.scan(lambda x, _: (jnp.roll(x, 1), self.body(x, y)), x, length=2)[1]
            case "branch":
                return lax.cond((y > 0).all(), lambda x, y: self.body(x * x, y), self.body, x, y)
            case "vmap":
                return jax.vmap(self.body, (0, None))(jnp.stack([x, x * x]), y)
            case "shared function":
                shared = jax.jit(self.body)
                return shared(x, y), shared(x * x, y)
        return self.body(x, y)


def aimed(dtype: str) -> list[Program]:
    """Programs for the rules that few random ones reach."""

    def program(shape: tuple[int, ...], step: str, *names: str, axis: int = -1) -> Program:
        results = tuple((name, 0, (axis % len(shape),)) for name in names)
        return Program(dtype, shape, (), ((step, 0, 1),), results, False, "plain")

    return [
        program((131, 3), "square", "sum", axis=0),
        dataclasses.replace(program((37, 5), "square", "sum", axis=0), disabled=DISABLED[1]),
        program((131, 37), "roll", "sum", axis=0),
        program((3, 131), "square", "range"),
        program((5, 37), "add", "picked", "argmax", "cumsum"),
        dataclasses.replace(program((131,), "add", "sum with unit axis"), disabled=DISABLED[2]),
        program((37, 3), "add", "product"),
        program((5, 37), "add", "weighted"),
        program((8, 37), "add", "max pool's gradient", "moving sum"),
        dataclasses.replace(
            program((4099, 8), "square", "sum"), context="gradient", disabled=DISABLED[2]
        ),
        program((37, 5), "add", "trace", "looked up", "in bytes"),
        dataclasses.replace(program((37, 5), "add", "chain"), dtype="int32"),
        program((37, 5), "add", "first row"),
        program((3, 131), "add", "long filter", "pointwise", "depthwise"),
        program((3, 131), "add", "kernel gradient", "upsampling's gradient"),
        dataclasses.replace(program((3, 37), "add", "dense"), context="loop"),
        program((3, 37), "add", "least", "ranks", "order from ranks"),
        program((3, 37), "add", "among the best"),
        program((37, 5), "add", "one hot", "band", "complex product"),
        program((37, 5), "add", "chosen matrix", "guarded update", "channels first"),
    ]


@st.composite
def programs(draw: st.DrawFn) -> Program:
    dtype = draw(st.sampled_from(("float32", *DTYPES)))
    shape: tuple[int, ...] = ()
    for _ in range(draw(st.integers(1, 4))):
        fitting = [n for n in SIZES if n * math.prod(filter(None, shape)) <= MAX_ELEMENTS]
        shape = (draw(st.sampled_from(fitting)), *shape)
    axes = st.sets(st.sampled_from(range(len(shape))), min_size=1).map(sorted).map(tuple)
    operations = ON_ANY | ON_FLOATS if jnp.issubdtype(dtype, jnp.floating) else ON_ANY
    reductions = [name for name in REDUCTIONS if all(shape) or name not in _NEED_ELEMENTS]
    back = st.sampled_from((0, 1, 0, 2, 3))
    step = st.tuples(st.sampled_from(list(operations)), back, back)
    result = st.tuples(st.sampled_from(reductions), back, axes)
    return Program(
        dtype,
        shape,
        draw(st.just(()) | axes),
        tuple(draw(st.lists(step, min_size=1, max_size=6))),
        tuple(draw(st.lists(result, min_size=1, max_size=3))),
        draw(st.booleans()),
        draw(st.sampled_from(CONTEXTS)),
        draw(st.sampled_from(("", "", *DISABLED))),
    )
