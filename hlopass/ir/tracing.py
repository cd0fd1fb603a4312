"""From a JAX function to StableHLO that can be pasted into a module."""

import concurrent.futures
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.interpreters import mlir

from ..errors import Declined, Error
from . import inlining, raw

# Passes run while JAX lowers the user's program, inside whatever the user entered: a mesh,
# metadata, `disable_jit`, a name scope. All of that is per thread, so another thread is clean.
_CLEAN_THREADS = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="hlopass-trace")


def trace(
    function: Callable[..., Any],
    arguments: Sequence[jax.ShapeDtypeStruct],
    platforms: Sequence[str],
    x64: bool,
) -> tuple[ir.Module, Any]:
    """A module in the current context whose `main` is `function`, and the tree of its results."""
    lowered = [_CLEAN_THREADS.submit(_lower, function, arguments, p, x64) for p in platforms]
    (text, tree), *others = [future.result() for future in lowered]
    if any(other != text for other, _ in others):
        raise Declined(f"its replacement lowers differently for {' and '.join(platforms)}")
    module = ir.Module.parse(text)
    inlining.expose(module, max_shared_ops=math.inf)
    for call in raw.walk(module.operation, {"stablehlo.custom_call"}):
        if "_python_" in call.attributes["call_target_name"].value:
            raise Error("a replacement cannot hold a host callback")
    return module, tree


def _lower(
    function: Callable[..., Any], arguments: Sequence[Any], platform: str, x64: bool
) -> tuple[str, Any]:
    def replacement(*args: Any) -> Any:  # a new function each time, so that JAX caches nothing
        return function(*args)

    with (
        jax.enable_x64(x64),
        jax.disable_jit(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        traced = jax.jit(replacement, keep_unused=True).trace(*arguments)
        # From JAX 0.12, an array that the function closes over would become an argument.
        embedded = mlir.LoweringParameters(hoist_constants_as_args=False)
        lowered = traced.lower(lowering_platforms=(platform,), _private_parameters=embedded)
        return lowered.as_text(), lowered.out_tree
