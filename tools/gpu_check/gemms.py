"""`outline-gemms` on hardware: does it run, is it right, and is it fast?"""

import functools
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

import hlopass
from hlopass.check import timing

from .machines import Function, Gpu

PASS = "outline-gemms"
TILINGS = (
    "",
    "tile=128x256x64 persistent=true",
    "tile=128x256x64 persistent=true num-ctas=2",
    "tile=128x128x64 persistent=true",
    "tile=128x128x64 persistent=false occupancy=2",
    "tile=128x64x64 persistent=false occupancy=2",
)
_TOO_LARGE_FOR_TWO = (*TILINGS[1:3], TILINGS[4])  # two such sums do not fit the registers
# Speed against XLA on an H100: where cuBLASLt does it all, and where XLA needs a second kernel.
FUSED_BY_XLA, NOT_FUSED_BY_XLA = 0.9, 1.15


def _specs(*shapes: Sequence[int], dtype: str = "bfloat16") -> list[Any]:
    return [jax.ShapeDtypeStruct(shape, jnp.dtype(dtype)) for shape in shapes]


def bias_gelu(x: Any, w: Any, b: Any) -> Any:
    return nn.gelu(x @ w + b)


def silu_residual(x: Any, w: Any, r: Any) -> Any:
    return nn.silu(x @ w) + r


def swiglu(x: Any, w: Any, v: Any) -> Any:
    return nn.silu(x @ w) * (x @ v)


def _every_operation(x: Any, w: Any) -> Any:
    """NaN and infinity too. The sums are exact, so no threshold is crossed by rounding."""
    y = jnp.round(x * 4) @ jnp.round(w * 4) / 16
    z = jnp.where(y > 0.5, jnp.nan, jnp.where(y < -0.5, -jnp.inf, y * 8))
    return (
        *(nn.relu(z), jnp.clip(z, -1, 1), jnp.sign(z), jnp.isfinite(z), z != z, z.astype("int8")),
        *(jnp.expm1(y), jnp.log1p(y * y), lax.erf(y * 8), lax.erfc(y * 8), jnp.round(y * 8)),
        *(nn.sigmoid(y), jnp.tanh(y), jnp.sin(y), lax.rsqrt(y * y + 1)),
    )


def _wide(dtype: str) -> Function:
    def product(x: Any, w: Any) -> Any:
        is_reference = x.dtype == "float64"
        return lax.dot(x, w, preferred_element_type=None if is_reference else dtype)

    return product


def _training_step(x: Any, w: Any, v: Any) -> Any:
    return jax.grad(lambda *args: jnp.square(swiglu(*args)).sum(), argnums=(0, 1, 2))(x, w, v)


_X, _W = (1000, 328), (328, 520)  # ragged in every direction
_highest = functools.partial(jnp.matmul, precision="highest")
_NUMERICS: dict[str, tuple[Function, list[Any], Sequence[str]]] = {
    "plain": (jnp.matmul, _specs((2600, 328), (328, 2056)), TILINGS),
    "transposed": (lambda x, w: (x.T @ w.T).T, _specs(_X[::-1], _W[::-1], dtype="float16"), [""]),
    "attention": (
        functools.partial(jnp.einsum, "bqhd,bkhd->bhqk"), _specs(*[(2, 200, 3, 64)] * 2), [""]
    ),
    "one row": (jnp.matmul, _specs(_X[1:], _W), [""]),
    "bias, GELU": (bias_gelu, _specs(_X, _W, _W[1:]), [""]),
    "SiLU, residual": (silu_residual, _specs(_X, _W, (1000, 520)), [""]),
    "SwiGLU gradient": (_training_step, _specs(_X, _W, _W), [""]),
    "tf32": (jnp.matmul, _specs(_X, _W, dtype="float32"), [""]),
    "f32": (_highest, _specs(_X, _W, dtype="float32"), [""]),
    "int8": (_wide("int32"), _specs((1000, 336), (336, 528), dtype="int8"), [""]),
    "fp8": (_wide("float32"), _specs((1000, 336), (336, 528), dtype="float8_e4m3fn"), [""]),
    "every operation": (_every_operation, _specs((64, 8), (8, 64), dtype="float32"), [""]),
}  # fmt: skip
_N = 4096
_TIMED: dict[str, tuple[Function, list[Any], float]] = {
    "plain 4096³": (jnp.matmul, _specs((_N, _N), (_N, _N)), FUSED_BY_XLA),
    "plain 8192³": (jnp.matmul, _specs((8192, 8192), (8192, 8192)), FUSED_BY_XLA),
    "bias, GELU 4096³": (bias_gelu, _specs((_N, _N), (_N, _N), (_N,)), FUSED_BY_XLA),
    "SiLU, residual 4096³": (silu_residual, _specs(*[(_N, _N)] * 3), NOT_FUSED_BY_XLA),
    "SwiGLU 4096x14336x4096": (swiglu, _specs((_N, _N), *[(_N, 14336)] * 2), NOT_FUSED_BY_XLA),
    "SiLU, residual 16384x4096x128": (
        silu_residual, _specs((16384, 128), (128, _N), (16384, _N)), NOT_FUSED_BY_XLA
    ),
}  # fmt: skip


def smoke(machine: Gpu) -> bool:
    print(f"JAX {jax.__version__} on {machine.describe()}")
    x = (np.arange(128 * 128).reshape(128, 128) % 5).astype(jnp.bfloat16)
    program = machine.load(_wide("float32"), PASS, [x, x])
    exact = x.astype(float) @ x.astype(float)
    is_right = not machine.runs or np.array_equal(program(x, x), exact)
    print("one launch:", "exact" if is_right else "FAILED")
    return is_right


def numerics(machine: Gpu) -> bool:
    """Ours may have twice the error that XLA has on the same GPU, or four ulp."""
    print(f"{'largest error against float64':62}{'ours':>9}{'XLA':>9}")
    verdicts = []
    for name, (function, specs, tilings) in _NUMERICS.items():
        programs = [machine.load(function, f"{PASS}{{{tiling}}}", specs) for tiling in tilings]
        if not machine.runs:
            continue
        arrays = [np.asarray(x) for x in machine.arrays(specs)]
        with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
            exact = jax.tree.leaves(function(*(x.astype("float64") for x in arrays)))
        theirs = errors(machine.load(function, "", specs), arrays, exact)
        for tiling, program in zip(tilings, programs, strict=True):
            pairs = list(zip(errors(program, arrays, exact), theirs, strict=True))
            bad = [i for i, ((a, ulp), (b, _)) in enumerate(pairs) if not a <= max(2 * b, 4 * ulp)]
            (ours, _), (xla, _) = pairs[bad[0] if bad else 0]
            verdict = f"FAILED in results {bad}" if bad else "ok"
            print(f"{name:16}{tiling:46}{ours:9.1e}{xla:9.1e}  {verdict}")
            verdicts.append(not bad)
    return all(verdicts)


def errors(program: Any, arrays: list[Any], exact: list[Any]) -> list[tuple[float, float]]:
    """For each result, its largest error and an ulp, over the largest finite value."""
    found = []
    for result, wanted in zip(jax.tree.leaves(program(*arrays)), exact, strict=True):
        a, b = np.asarray(result).astype(float), np.asarray(wanted).astype(float)
        is_same = (a == b) | (np.isnan(a) & np.isnan(b))
        gaps = np.nan_to_num(np.abs(np.where(is_same, 0, a) - np.where(is_same, 0, b)), nan=np.inf)
        is_float = jnp.issubdtype(result.dtype, jnp.floating)
        scale = np.abs(b[np.isfinite(b)]).max(initial=1e-30)
        found.append((gaps.max() / scale, float(jnp.finfo(result.dtype).eps) if is_float else 0))
    return found


def speed(machine: Gpu) -> bool:
    """A missed target is reported, and is no failure."""
    print(f"{'bf16, against jax.jit':78}{'ms':>7}{'speed':>7}")
    for name, (function, specs, goal) in _TIMED.items():
        tilings = [t for t in TILINGS if function is not swiglu or t not in _TOO_LARGE_FOR_TWO]
        pipelines = ["", *(f"{PASS}{{{tiling}}}" for tiling in tilings)]
        rows = machine.race([machine.load(function, p, specs) for p in pipelines], specs)
        labels = ["jax.jit", f"usual: {_tiles(machine, function, specs)}", *tilings[1:]]
        speedups = [timing.speedup(rows, column) for column in range(len(labels))]
        for label, seconds, speedup in zip(labels, np.median(rows, 0), speedups, strict=True):
            is_judged = label.startswith("usual") and machine.is_timed
            verdict = f"  {'meets' if speedup >= goal else 'MISSES'} {goal}x" * is_judged
            title = name * (label == "jax.jit")
            figures = f"{seconds * 1e3:7.3f}{speedup:6.2f}x" if machine.is_timed else "  not timed"
            print(f"{title:32}{label:46}{figures}{verdict}")
    return True


def _tiles(machine: Gpu, function: Callable[..., Any], specs: list[Any]) -> str:
    report = hlopass.explain(function, *specs, pipeline=PASS, target=machine.target)
    return re.sub(".* in tiles of ", "", report.fired[0].message)


def tuning(machine: Gpu) -> bool:
    function, specs, _ = _TIMED["SwiGLU 4096x14336x4096"]
    with machine.tuning(), warnings.catch_warnings():
        warnings.simplefilter("ignore", hlopass.PassWarning)
        report = hlopass.explain(function, *specs, pipeline=PASS, target=machine.target, tune=True)
    print(*(f"{remark.kind}: {remark.message}" for remark in report.remarks), sep="\n")
    return "measured at" in str(report)
