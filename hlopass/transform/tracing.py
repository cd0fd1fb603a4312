"""From a JAX function to StableHLO that can be pasted into a module."""

import concurrent.futures
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.mlir import ir

from .. import compat
from ..errors import Declined, Error
from ..ir import callbacks, raw
from ..ir.handles import Value
from . import inlining

_WIDE = re.compile(r"64>|\b(?:u?int64|float64|complex128)\b")

# Passes run while JAX lowers the user's program, inside whatever the user entered: a mesh,
# metadata, `disable_jit`, a name scope. All of that is per thread, so another thread is clean.
_CLEAN_THREADS = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="hlopass-trace")


class Templates:
    """Traces a function once for each signature and settings."""

    def __init__(self, platforms: Sequence[str]) -> None:
        self._platforms = tuple(platforms)
        self._known: dict[Any, tuple[ir.Module, Any]] = {}

    def get(
        self,
        function: Callable[..., Any],
        operands: Sequence[Value],
        static: dict[str, Any],
        nearby: Sequence[Value],
    ) -> tuple[ir.Module, Any]:
        """64-bit types are allowed if the operands, the settings or the values nearby have one."""
        # The repr tells apart settings that compare equal: 0.0 and -0.0, 1 and True.
        types, settings = [value.type for value in operands], repr(static)
        is_wide = _WIDE.search(f"{types} {[value.type for value in nearby]} {settings}")
        x64 = jax.config.jax_enable_x64 or is_wide is not None
        key: Any = (function, *types, *static.items(), settings, x64)
        try:
            return self._known[key]
        except TypeError:  # a setting that cannot be hashed
            key = object()
        except KeyError:
            pass
        specs = [jax.ShapeDtypeStruct(operand.shape, operand.dtype) for operand in operands]
        traced = trace(lambda *args: function(*args, **static), specs, self._platforms, x64)
        self._known[key] = traced
        return traced


def trace(
    function: Callable[..., Any],
    arguments: Sequence[jax.ShapeDtypeStruct],
    platforms: Sequence[str],
    x64: bool,
) -> tuple[ir.Module, Any]:
    """A module in the current context whose `main` is `function`, and the tree of its results."""
    settings = x64, jax.config.jax_default_matmul_precision
    lowered = [_CLEAN_THREADS.submit(_lower, function, arguments, p, *settings) for p in platforms]
    (text, tree, functions), *others = [future.result() for future in lowered]
    if any(other != text for other, _, _ in others):
        raise Declined(f"its replacement lowers differently for {' and '.join(platforms)}")
    module = ir.Module.parse(text)
    inlining.expose(module, max_shared_ops=math.inf)
    raw.run_native(module, "trivial-dce")  # what JAX leaves unused differs by its version
    callbacks.adopt(module, functions)
    return module, tree


def _lower(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    platform: str,
    x64: bool,
    precision: str | None,
) -> tuple[str, Any, Sequence[Any]]:
    def replacement(*args: Any) -> Any:  # a new function each time, so that JAX caches nothing
        return function(*args)

    with (
        jax.enable_x64(x64),
        jax.default_matmul_precision(precision),
        jax.disable_jit(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        traced = jax.jit(replacement, keep_unused=True).trace(*arguments)
        if compat.closes_over_tracer(traced):
            raise Error("its function closes over a traced value; make that an argument")
        lowered = compat.lower_with_constants(traced, platform)
        return lowered.as_text(), lowered.out_tree, compat.host_callbacks(lowered)
