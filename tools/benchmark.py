"""Times hlopass against jax.jit, and checks the figures that the project promises.

    python tools/benchmark.py [name ...]

A name is a workload, `dispatch` or `pipeline`; the default is all. Exits with 1 on a miss.
"""

import argparse
import functools
import platform
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from jax.extend.mlir import ir

import hlopass
from hlopass.check.timing import interleaved, speedup

NOISE = 0.9  # a control under this ratio counts as slower
MAX_DISPATCH_RATIO = 1.2
LARGE_MODULE_OPS, MAX_PIPELINE_SECONDS, MAX_GROWTH = 50_000, 2.0, 12.0


def report(line: str, is_met: bool = True) -> bool:
    print(line + ("" if is_met else "   MISSED"), flush=True)
    return is_met


def time_workload(name: str, seconds: float, tune: bool) -> bool:
    workload = workloads.WORKLOADS[name]
    args = jax.device_put(workload.arguments())
    jitted = jax.jit(workload.function), hlopass.jit(workload.function, tune=tune)
    programs = [function.lower(*args).compile() for function in jitted]
    expected, actual = (np.asarray(program(*args)) for program in programs)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4 * np.abs(expected).max())

    rounds = interleaved([functools.partial(program, *args) for program in programs], seconds)
    before, after = np.median(rounds, axis=0) * 1e3
    memory = (f"{program.memory_analysis().temp_size_in_bytes:,}" for program in programs)
    goal = NOISE if workload.is_control else workload.goal
    label = "control" if workload.is_control else f"{goal:g}x" if goal else ""
    line = f"{name:18}{before:11.3f}{after:11.3f}{speedup(rounds):8.2f}x{label:>9}   "
    return report(line + " -> ".join(memory), goal is None or speedup(rounds) >= goal)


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
    rewrites = str(hlopass.rewrite(modules[0])).count("reduce_precision")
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
    parser.add_argument("--tune", action="store_true", help="measure instead of using thresholds")
    flags = parser.parse_args()
    everything = [*workloads.WORKLOADS, "dispatch", "pipeline"]
    if unknown := set(flags.names) - set(everything):
        parser.error(f"unknown name {min(unknown)!r}; choose from {', '.join(everything)}")

    jax.config.update("jax_platforms", "cpu")
    print(f"JAX {jax.__version__}, {platform.machine()}, {hlopass.Target().cores} cores")
    names = flags.names or everything
    if workloads.WORKLOADS.keys() & names:
        print(
            f"{'':18}{'jax.jit ms':>11}{'hlopass ms':>11}{'ratio':>9}{'goal':>9}   temporary bytes"
        )
    results = [
        time_workload(name, flags.seconds, flags.tune)
        for name in names
        if name in workloads.WORKLOADS
    ]
    if "dispatch" in names:
        results.append(time_dispatch(flags.seconds))
    if "pipeline" in names:
        results.append(time_pipeline(workloads.block, flags.seconds, has_deadline=True))
        # Far denser than a real program, to show what a rewrite itself costs.
        results.append(time_pipeline(workloads.rewritten_layer, flags.seconds, has_deadline=False))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
