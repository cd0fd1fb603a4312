"""Times hlopass against jax.jit, and checks the figures that the project promises.

    python tools/benchmark.py [name ...]

A name is a suite, a program, `memory`, `dispatch` or `pipeline`; the default is all. A miss gives
exit status 1. `calls` is how many it takes until hlopass has made up for its longer compiling.
"""

import argparse
import functools
import math
import os
import pathlib
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import chart
import jax
import jax.numpy as jnp
import memory_benchmark
import numpy as np
from jax.extend.mlir import ir
from workloads import (
    algebra,
    applications,
    ensembles,
    everyday,
    grids,
    layers,
    libraries,
    more_libraries,
    per_row,
    reductions,
    reports,
    rivals,
    simulations,
)
from workloads.suite import Suite, Workload

import hlopass
from hlopass.check.timing import interleaved, speedup, sure_speedup
from hlopass.cpu.codegen import linking
from hlopass.pipeline.runner import Pipeline

SUITES = {
    "everyday": everyday.SUITE,
    "more_libraries": more_libraries.SUITE,
    "reports": reports.SUITE,
    "ensembles": ensembles.SUITE,
    "reductions": reductions.SUITE,
    "libraries": libraries.SUITE,
    "algebra": algebra.SUITE,
    "applications": applications.SUITE,
    "rows": per_row.SUITE,
    "grids": grids.SUITE,
    "simulations": simulations.SUITE,
}
_ENZYME = "Enzyme-JAX"
MIN_RATIO, MAX_EXTRA_COMPILE_SECONDS = 0.95, 0.5
# A first call with kernels may take so long instead, or so many times jax.jit's.
MAX_KERNEL_SECONDS, MAX_KERNEL_COMPILE_RATIO = 1.0, 1.5
# With these, glibc keeps freed memory, so that a large temporary costs no page faults.
WARM_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}
MAX_DISPATCH_RATIO = 1.2
LARGE_MODULE_OPS, MAX_PIPELINE_SECONDS, MAX_GROWTH = 50_000, 1.0, 12.0


def report(line: str, is_met: bool = True) -> bool:
    print(line + ("" if is_met else "   MISSED"), flush=True)
    return is_met


def compiled(jitted: Any, args: list[jax.Array]) -> tuple[Any, float]:
    jax.clear_caches()
    start = time.perf_counter()
    return jitted.lower(*args).compile(), time.perf_counter() - start


def require_close(actual: Any, expected: Any, tolerance: float) -> None:
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        scale = np.nanmax(np.abs(np.asarray(wanted, complex)))
        np.testing.assert_allclose(np.asarray(got, complex), wanted, tolerance, tolerance * scale)


def agrees(actual: Any, expected: Any, tolerance: float | None) -> bool:
    """Integers exactly, and floats element by element or else in the norm."""
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(got, complex).ravel(), np.asarray(wanted, complex).ravel()
        if not jnp.issubdtype(wanted.dtype, jnp.inexact):
            is_close = np.array_equal(got, wanted)
        elif tolerance is None:
            is_close = np.allclose(a, b, 1e-4, 1e-4 * np.nanmax(np.abs(b)), equal_nan=True)
        else:
            is_close = bool(np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b))
        if not is_close:
            return False
    return True


def streaming(size: int) -> Callable[[], Any]:
    """A program that only reads and writes so many bytes in all: the machine's limit."""
    return functools.partial(jax.jit(jnp.negative), jnp.ones(size // 8, jnp.float32))


def time_workload(
    name: str, workload: Workload, flags: argparse.Namespace
) -> tuple[dict[str, float], bool]:
    """The speed-ups of hlopass and its rivals, and whether its goals are met."""
    arrays = workload.arguments(flags.scale)
    args = jax.device_put(arrays)
    jax.eval_shape(workload.function, *args)  # so that neither side pays for a library's import
    plain, plain_seconds = compiled(jax.jit(workload.function), args)
    settings = {"pipeline": flags.pipeline, "numerics": workload.numerics, "tune": flags.tune}
    jitted = hlopass.jit(workload.function, **settings)
    ours, our_seconds = compiled(jitted, args)
    expected = plain(*args)
    is_right = agrees(ours(*args), expected, workload.tolerance)

    others: dict[str, Callable[[], Any]] = {}
    remark = "" if is_right else "   THE RESULTS DIFFER"
    if flags.rivals and (enzyme := rivals.enzyme(workload.function)):
        try:
            require_close(enzyme(*args), expected, 1e-3)
            others[_ENZYME] = functools.partial(enzyme, *args)
        except Exception as error:
            remark = f"   {_ENZYME} fails ({type(error).__name__})"
    if flags.rivals and name in rivals.NUMPY:
        others["NumPy"] = functools.partial(rivals.NUMPY[name], *arrays)
        require_close(others["NumPy"](), expected, 1e-3)
    if flags.rivals and (loops := rivals.numba(name)):
        others["Numba"] = functools.partial(loops, *arrays)
        require_close(others["Numba"](), expected, 1e-3)
    if flags.rivals and name in per_row.SUITE:
        others["streaming"] = streaming(sum(x.nbytes for x in jax.tree.leaves((args, expected))))
    runs = [functools.partial(program, *args) for program in (plain, ours)]
    rounds = interleaved([*runs, *others.values()], flags.seconds)

    ratio, extra = speedup(rounds), our_seconds - plain_seconds
    before, after = (program.memory_analysis().temp_size_in_bytes for program in (plain, ours))
    is_slower = sure_speedup(rounds[:, 1::-1], 1) > 1 / MIN_RATIO
    allowed = plain_seconds + MAX_EXTRA_COMPILE_SECONDS
    if linking.TARGET_PREFIX in ours.as_text():
        allowed = max(MAX_KERNEL_SECONDS, MAX_KERNEL_COMPILE_RATIO * plain_seconds)
    is_met = is_right and not is_slower and (flags.tune or our_seconds <= allowed)
    ratios = {who: speedup(rounds, index) for index, who in enumerate(others, 2)}
    if workload.by_hand:  # apart, since whichever follows jax.jit finds the caches cold
        by_hand = functools.partial(jax.jit(workload.by_hand), *args)
        require_close(by_hand(), expected, 1e-3)
        ratios["by hand"] = ratio * speedup(interleaved([runs[1], by_hand], flags.seconds))
    if flags.scale == 1 and not flags.warm_allocator:
        is_met &= ratio >= (workload.goal or 0) and before >= after * (workload.memory_goal or 0)
        is_met &= ratio >= ratios.get("by hand", 0)
    label = "control" if workload.is_control else f"{workload.goal:g}x" if workload.goal else ""
    line = f"{name:26}" + "".join(f"{t * 1e3:11.3f}" for t in np.median(rounds[:, :2], axis=0))
    line += f"{ratio:8.2f}x{label:>9}{plain_seconds:6.2f}{extra:+6.2f}"
    saved = float(np.median(rounds[:, 0] - rounds[:, 1]))
    line += f"{max(1, math.ceil(extra / saved)) if ratio > 1.05 and saved > 0 else '':>7}"
    line += f"   {before:,} -> {after:,}"
    line += "".join(f"   {who} {theirs:.2f}x" for who, theirs in ratios.items())
    if flags.verify:
        verdict = hlopass.verify(jitted, *arrays)
        is_met &= verdict.ok
        remark += "   verified" if verdict.ok else f"\n{verdict}"
    return {"hlopass": ratio} | ratios, report(line + remark, is_met)


def time_suite(title: str, suite: Suite, names: list[str], flags: argparse.Namespace) -> bool:
    columns = f"{'jax.jit ms':>11}{'hlopass ms':>11}{'ratio':>9}{'goal':>9}{'compile s':>12}"
    print(f"{title:26}{columns}  calls   temporary bytes")
    results = {}
    for name in names:
        try:
            with jax.enable_x64(suite[name].is_wide):
                results[name] = time_workload(name, suite[name], flags)
        except ModuleNotFoundError as error:
            print(f"{name:26}left out: no {error.name}; install tools/workloads/requirements.txt")
    is_met = all(is_met for _, is_met in results.values())
    if len(results) == len(suite):
        counted = [results[name][0] for name in names if not suite[name].is_control]
        mean = statistics.geometric_mean(ratios["hlopass"] for ratios in counted)
        goal = suite.goal if flags.scale == 1 and not flags.warm_allocator else None
        each = sorted(ratios["hlopass"] for ratios in counted)
        line = f"without the controls: median {statistics.median(each):.2f}x, worst {each[0]:.2f}x"
        line += f", geometric mean {mean:.2f}x"
        is_met &= report(line + (f" (at least {goal:g}x)" if goal else ""), mean >= (goal or 0))
        if theirs := [ratios[_ENZYME] for ratios in counted if _ENZYME in ratios]:
            print(
                f"{_ENZYME}'s, on {len(theirs)} programs: {statistics.geometric_mean(theirs):.2f}x"
            )
    if flags.chart and results:
        machine = f"JAX {jax.__version__}, {hlopass.Target().cores} CPU cores"
        heading = f"Speed-up over jax.jit on {title}.py: {machine}"
        drawn = chart.svg(heading, {name: ratios for name, (ratios, _) in results.items()})
        flags.chart.mkdir(parents=True, exist_ok=True)
        (flags.chart / f"{title}.svg").write_text(drawn)
    return is_met


def time_dispatch(seconds: float) -> bool:
    x = jnp.ones(8)
    runs = [functools.partial(jit(lambda x: x + 1), x) for jit in (hlopass.jit, jax.jit)]
    cost = speedup(interleaved(runs, seconds))
    line = f"a cached call costs {cost:.2f}x jax.jit's (at most {MAX_DISPATCH_RATIO}x)"
    return report(line, cost <= MAX_DISPATCH_RATIO)


def count_ops(op: ir.Operation) -> int:
    return 1 + sum(count_ops(o) for region in op.regions for block in region for o in block)


def repeated(step: Callable[..., Any], ops: int) -> ir.Module:
    """A module of at least `ops` ops."""

    def lower(count: int) -> ir.Module:
        def program(x: Any, w: Any) -> Any:
            return functools.reduce(step, [w] * count, x)

        spec = jax.ShapeDtypeStruct((512, 512), jnp.float32)
        return jax.jit(program).lower(spec, spec).compiler_ir()

    per_step = count_ops(lower(3).operation) - count_ops(lower(2).operation)
    return lower(-(-ops // per_step))


def time_pipeline(step: Callable[..., Any], seconds: float, has_deadline: bool) -> bool:
    modules = [repeated(step, ops) for ops in (LARGE_MODULE_OPS, LARGE_MODULE_OPS // 10)]
    sizes = [count_ops(module.operation) for module in modules]
    rounds = interleaved([functools.partial(hlopass.rewrite, m) for m in modules], seconds)
    large, growth = float(np.median(rounds[:, 0])), speedup(rounds) * 10 * sizes[1] / sizes[0]
    remarks = Pipeline.build(None, None).run(modules[0], hlopass.Target())
    rewrites = sum(remark.kind == "fired" for remark in remarks)
    return report(
        f"default on {sizes[0]:,} ops with {rewrites:,} rewrites takes {large:.2f} s"
        + f" (under {MAX_PIPELINE_SECONDS:g})" * has_deadline
        + f"; ten times the ops take {growth:.1f}x as long (at most {MAX_GROWTH:g}x)",
        growth <= MAX_GROWTH and (large < MAX_PIPELINE_SECONDS or not has_deadline),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="name")
    parser.add_argument("--seconds", type=float, default=3, help="to spend timing each entry")
    parser.add_argument("--pipeline", help="such as 'default{disable=outline-kernels}'")
    parser.add_argument("--warm-cache", action="store_true", help="use kernels compiled before")
    parser.add_argument("--tune", action="store_true", help="measure instead of using thresholds")
    parser.add_argument("--scale", type=float, default=1, help="of each program's work")
    parser.add_argument("--rivals", action="store_true", help="time Enzyme-JAX, NumPy and Numba")
    parser.add_argument("--verify", action="store_true", help="run hlopass.verify on each too")
    parser.add_argument("--chart", type=pathlib.Path, help="a folder for an SVG of each suite")
    parser.add_argument("--warm-allocator", action="store_true", help="have glibc keep its pages")
    flags = parser.parse_args()
    everything = [*SUITES, "memory", "dispatch", "pipeline"]
    known = [*everything, *(name for suite in SUITES.values() for name in suite)]
    if unknown := set(flags.names) - set(known):
        parser.error(f"unknown name {min(unknown)!r}; choose from {', '.join(known)}")
    if flags.warm_allocator and not WARM_ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | WARM_ALLOCATOR)

    empty = tempfile.TemporaryDirectory()
    os.environ |= {} if flags.warm_cache else {"HLOPASS_CACHE_DIR": empty.name}
    jax.config.update("jax_platforms", "cpu")
    print(f"JAX {jax.__version__}, {platform.machine()}, {hlopass.Target().cores} cores")
    if flags.rivals and not rivals.enzyme(jnp.sin):
        print("Enzyme-JAX is left out: enzyme-ad is not installed")
    hlopass.jit(lambda x: jnp.cos(x).sum())(jnp.ones(99_999))  # so that no program pays for imports
    names, results = flags.names or everything, []
    for title, suite in SUITES.items():
        if chosen := [name for name in suite if title in names or name in names]:
            results.append(time_suite(title, suite, chosen, flags))
    if "memory" in names:
        results += (report(*line) for line in memory_benchmark.lines(flags.seconds))
    if "dispatch" in names:
        results.append(time_dispatch(flags.seconds))
    if "pipeline" in names:
        results.append(time_pipeline(layers.block, flags.seconds, has_deadline=True))
        # Far denser than a real program, to show what a rewrite itself costs.
        results.append(time_pipeline(layers.rewritten_layer, flags.seconds, has_deadline=False))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
