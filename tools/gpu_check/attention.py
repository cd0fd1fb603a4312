"""`outline-attention` on hardware, alone and in a training step, beside XLA's own and cuDNN's."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hlopass.check import timing

from .gemms import errors
from .machines import Function, Gpu

PASS = "outline-attention"
# On an H100: attention against XLA's and against cuDNN's, and the whole step against `jax.jit`.
GOALS, STEP_GOAL = {"XLA": 2.0, "cuDNN": 0.7}, 1.15
_CASES: dict[str, tuple[int, dict[str, Any]]] = {  # the keys' heads, and the options
    "plain": (4, {}),
    "causal, grouped": (2, {"is_causal": True}),
    "windowed": (4, {"local_window_size": (40, 8)}),
}
_WIDTH, _LAYERS = 1024, 4


def _specs(*shapes: Sequence[int]) -> list[Any]:
    return [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes]


def _with_gradient(**options: Any) -> Function:
    def both(q: Any, k: Any, v: Any, dy: Any) -> Any:
        y, pullback = jax.vjp(functools.partial(jax.nn.dot_product_attention, **options), q, k, v)
        return y, *pullback(dy)

    return both


def _is_accurate(machine: Gpu, name: str, function: Function, passes: str, specs: Any) -> bool:
    program = machine.load(function, passes, specs)
    if not machine.runs:
        return True
    arrays = jax.tree.map(np.asarray, machine.arrays(specs))
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        exact = jax.tree.leaves(function(*jax.tree.map(lambda x: x.astype("float64"), arrays)))
    found = (errors(each, arrays, exact) for each in (program, machine.load(function, "", specs)))
    pairs = list(zip(*found, strict=True))
    is_right = all(ours <= max(2 * theirs, 4 * ulp) for (ours, ulp), (theirs, _) in pairs)
    ours, theirs = (max(error for error, _ in side) for side in zip(*pairs, strict=True))
    print(f"{name:24}error {ours:.1e}, and XLA's {theirs:.1e}: {'ok' if is_right else 'FAILED'}")
    return is_right


def _race(
    machine: Gpu, name: str, ours: Any, rivals: dict[str, Any], specs: Any, goals: Any
) -> None:
    rows = machine.race([*rivals.values(), ours], specs)
    for column, rival in enumerate(rivals if machine.is_timed else ()):
        ratio, seconds = timing.speedup(rows[:, [column, -1]]), np.median(rows[:, -1])
        verdict = f"{'meets' if ratio >= goals[rival] else 'MISSES'} {goals[rival]}x"
        print(f"{name:24}{seconds * 1e3:8.3f} ms, {ratio:.2f}x {rival}'s: {verdict}")


def alone(machine: Gpu) -> bool:
    verdicts = []
    for name, (heads, options) in _CASES.items():
        specs = _specs((2, 300, 4, 64), *[(2, 300, heads, 64)] * 2, (2, 300, 4, 64))
        verdicts.append(_is_accurate(machine, name, _with_gradient(**options), PASS, specs))
    for width, is_causal in (64, False), (64, True), (128, True):
        specs, function = _specs(*[(4, 4096, 16, width)] * 4), _with_gradient(is_causal=is_causal)
        rivals = {"XLA": machine.load(function, "", specs)}
        if machine.is_timed:
            try:
                cudnn = _with_gradient(is_causal=is_causal, implementation="cudnn")
                rivals["cuDNN"] = machine.load(cudnn, "", specs)
            except (RuntimeError, NotImplementedError, ValueError) as error:
                print(f"cuDNN is left out: {str(error).partition('.')[0]}")
        name = f"4x16x4096x{width}" + ", causal" * is_causal
        _race(machine, name, machine.load(function, PASS, specs), rivals, specs, GOALS)
    return all(verdicts)


def _step(layers: Any, x: Any) -> Any:
    """A transformer's step in plain JAX, since the GPU machine may have no Flax."""

    def normed(x: Any) -> Any:
        return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)

    def loss(layers: Any) -> Any:
        y = x
        for mix, out, up, down in layers:
            heads = (
                part.reshape(*x.shape[:2], -1, 64) for part in jnp.split(normed(y) @ mix, 3, -1)
            )
            y += jax.nn.dot_product_attention(*heads, is_causal=True).reshape(x.shape) @ out / 8
            y += jax.nn.gelu(normed(y) @ up / 8) @ down / 8
        return jnp.square(y.astype(jnp.promote_types(y.dtype, jnp.float32))).mean()

    return jax.value_and_grad(loss)(layers)


def step(machine: Gpu) -> bool:
    def specs(batch: int, length: int, n: int, layers: int) -> list[Any]:
        weights = _specs((n, 3 * n), (n, n), (n, 4 * n), (4 * n, n))
        return [[weights] * layers, *_specs((batch, length, n))]

    both, large = f"{PASS},outline-gemms", specs(8, 2048, _WIDTH, _LAYERS)
    is_right = _is_accurate(machine, "a small step", _step, both, specs(2, 128, 128, 1))
    rivals = {"jax.jit": machine.load(_step, "", large)}
    for name, passes in ("attention alone", PASS), ("with outline-gemms", both):
        _race(
            machine, name, machine.load(_step, passes, large), rivals, large, {"jax.jit": STEP_GOAL}
        )
    return is_right
