"""What only hardware can show: aliasing, alignment, races, and the ways in that are not `jit`.

Inputs are small whole numbers and sums are exact, so every result must equal `jax.jit`'s.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import hlopass
from hlopass.gpu.streams import GRAPH_SIZE

from .machines import Function, Gpu

GEMMS = "outline-gemms,default"
_WIDTH = 512
_ROWS = 1 << 15  # several waves of blocks, so that a late one would read what an early one wrote
_STREAMS = 4


@dataclasses.dataclass(frozen=True)
class _Case:
    function: Function
    shapes: Sequence[tuple[int, ...]]
    pipeline: str = GEMMS
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    calls: int = 3  # with each of two sets of arguments
    way: str = "load"  # the machine's method


def _in_place(b: Any, w: Any) -> Any:
    return b.at[:_ROWS].set(b[:_ROWS] @ w)


def _misaligned(x: Any, p: Any) -> Any:
    return x @ p[3 : 3 + _WIDTH**2].reshape(_WIDTH, _WIDTH)


def _in_a_loop(b: Any, w: Any) -> Any:
    def step(index: Any, b: Any) -> Any:
        rows = lax.dynamic_slice_in_dim(b, index * _ROWS, _ROWS)
        return lax.dynamic_update_slice_in_dim(b, rows @ w, index * _ROWS, 0)

    return lax.fori_loop(0, 2, step, b)


def _layers(x: Any, w: Any, depth: int = 3) -> Any:
    for _ in range(depth):
        x = jnp.clip(x @ w, -1, 1)
    return x


def _towers(x: Any, w: Any) -> Any:
    """Of unlike depths, twice over, so that a missing wait reads a buffer that is not ready."""
    for _ in range(2):
        ends = []
        for index in range(1, _STREAMS + 1):
            with hlopass.stream(index):
                ends.append(_layers(jnp.roll(x, index, 0), w, depth=index))
        x = jnp.clip(sum(ends), -1, 1)
    return x


def _nearest(x: Any, y: Any) -> Any:
    distances = jnp.abs(x[:, None] - y).sum(-1)
    return distances.min(1), distances.argmin(1)


_W = (_WIDTH, _WIDTH)
_LARGE, _SMALL = [(2 * _ROWS, _WIDTH), _W], [(256, _WIDTH), _W]
_DONATED = {"donate_argnums": 0}
_CASES = {
    "a launch under donation": _Case(_in_place, _LARGE, options=_DONATED),
    "a launch on a misaligned slice": _Case(_misaligned, [_SMALL[0], (_WIDTH**2 + 64,)]),
    "a launch in a loop": _Case(_in_a_loop, _LARGE, options=_DONATED),
    "launches in a replayed CUDA graph": _Case(
        _layers, _SMALL, options={"compiler_options": {GRAPH_SIZE: 1}}, calls=20
    ),
    "launches on streams": _Case(_towers, _SMALL, calls=500),
    "stream marks": _Case(_towers, _SMALL, "default", calls=500),
    "install": _Case(_layers, _SMALL, way="installed"),
    "install, with streams inside XLA": _Case(
        lambda x, w: sum(_layers(jnp.roll(x, n, 0), w.T * n) for n in (1, -1)),
        _SMALL,
        "assign-streams{streams=2 force=true}",
        calls=100,
        way="installed",
    ),
    "fit-memory": _Case(_nearest, [(4099, 8), (4096, 8)], "fit-memory{limit=16MiB}"),
    "an exported module": _Case(_in_place, _LARGE, way="exported"),
}


def check(machine: Gpu) -> bool:
    """One case that raises does not cost the results of the others."""
    verdicts = []
    for name, case in _CASES.items():
        print(f"{name:36}", end="", flush=True)
        try:
            verdicts.append(_verdict(case, machine))
        except Exception as error:
            if not machine.runs:
                raise
            verdicts.append(f"FAILED: {type(error).__name__}: {error}")
        print(verdicts[-1])
    return not any(verdict.startswith("FAILED") for verdict in verdicts)


def _verdict(case: _Case, machine: Gpu) -> str:
    specs = [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in case.shapes]
    load: Callable[..., Any] = getattr(machine, case.way)
    program = load(case.function, case.pipeline, specs, **case.options)
    if not machine.runs:
        return "compiled"
    rng = np.random.default_rng(0)
    sets = [
        [rng.integers(-1, 2, s.shape, np.int8).astype(s.dtype) for s in specs] for _ in range(2)
    ]
    wanted = [jax.jit(case.function)(*arrays) for arrays in sets]
    # All results are kept, so that each call has new buffers, and none waits for the one before.
    turns = [0, 1] * (case.calls if machine.is_timed else 1)
    results = [program(*map(jnp.array, sets[turn])) for turn in turns]
    wrong = sum(
        not all(jax.tree.leaves(jax.tree.map(np.array_equal, result, wanted[turn])))
        for turn, result in zip(turns, results, strict=True)
    )
    return f"FAILED in {wrong} of {len(turns)} calls" if wrong else f"equal in {len(turns)} calls"
