"""Every use of JAX's private parts, and every difference between its versions."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax._src import compiler, source_info_util, traceback_util, util
from jax._src.interpreters import mlir as private_mlir
from jax._src.lib import lapack, xla_client
from jax.extend.core import Primitive
from jax.extend.core.primitives import jit_p
from jax.interpreters import mlir

function_name: Callable[[Any], str] = util.fun_name
DeviceList = xla_client.DeviceList


def hide_from_tracebacks(file: str) -> None:
    """Keeps a file's frames out of op locations and of JAX's error messages."""
    source_info_util.register_exclusion(os.path.abspath(file))
    traceback_util.register_exclusion(os.path.abspath(file))


def wrap_jit_lowering(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Swaps the rule that lowers a nested jit, and keeps all else that was registered with it."""
    entry = private_mlir._lowerings[jit_p]
    private_mlir._lowerings[jit_p] = dataclasses.replace(entry, rule=wrap(entry.rule))


def before_compiling(hook: Callable[[Any, Any], Any]) -> None:
    """Has JAX compile `hook(backend, module)` in place of each module. That is ahead of its
    persistent cache, whose key is then made from the module that the hook returns."""
    stock = compiler.compile_or_get_cached

    @functools.wraps(stock)
    def compile(backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        return stock(backend, hook(backend, module), *args, **kwargs)

    compiler.compile_or_get_cached = compile


def scratch_context(outer: mlir.ModuleContext, module: Any, **changes: Any) -> mlir.ModuleContext:
    """A context that lowers into `module`, and shares the outer one's callbacks, channels, axes
    and shape variables. Its caches start empty, because they refer to functions by name."""
    return outer.replace(module=module, lowering_cache={}, cached_primitive_lowerings={}, **changes)


def partitions(context: mlir.ModuleContext) -> int:
    """Over how many devices XLA will spread what is being lowered, beyond any `shard_map`."""
    axes = context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        sizes = (n for name, n in axes.mesh.shape.items() if name not in axes.manual_axes)
        return math.prod(sizes)
    return getattr(axes, "num_devices", 1)


def lowering_device(context: mlir.ModuleContext) -> Any:
    """A device that the program is being lowered for, if one is known."""
    if assigned := getattr(context.axis_context, "device_assignment", None):
        return assigned[0]
    return None if context.backend is None else context.backend.devices()[0]


def lower_afresh(traced: Any, platforms: tuple[str, ...] | None) -> Any:
    """Misses JAX's cache, so that the pipelines of nested hlopass.jit functions run again."""
    unique = mlir.LoweringParameters(
        override_lowering_rules=((Primitive("unused"), id),), hoist_constants_as_args=False
    )
    return traced.lower(lowering_platforms=platforms, _private_parameters=unique)


def platforms(lowered: Any) -> tuple[str, ...]:
    return tuple(lowered._lowering._platforms)


def host_callbacks(lowered: Any) -> Sequence[Callable[..., Any]]:
    return lowered._lowering.compile_args["host_callbacks"]


def kept_arguments(
    jitted: Any, lowered: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    """The leaves of a call's arguments that are neither static nor unused."""
    info = jitted._jit_info
    static = {index % len(args) for index in info.static_argnums if -len(args) <= index < len(args)}
    leaves = jax.tree.leaves(
        (
            [arg for index, arg in enumerate(args) if index not in static],
            {name: arg for name, arg in kwargs.items() if name not in info.static_argnames},
        )
    )
    kept = lowered._lowering.compile_args["kept_var_idx"]
    return [leaf for index, leaf in enumerate(leaves) if index in kept]


def load_lapack() -> None:
    """JAX does this when it lowers a LAPACK call. A process that only runs one would crash."""
    lapack._lapack.initialize()


def hlo_text_to_proto(text: str) -> bytes:
    return xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
