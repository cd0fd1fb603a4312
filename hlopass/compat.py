"""Every use of JAX's private parts, and every difference between its versions."""

import contextvars
import copy
import dataclasses
import functools
import importlib.util
import inspect
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
from jax._src import (
    compiler,
    core,
    distributed,
    pjit,
    source_info_util,
    traceback_util,
    util,
    xla_bridge,
)
from jax._src.interpreters import mlir as private_mlir
from jax._src.interpreters import pxla
from jax._src.lib import _jax, _profiler, lapack, xla_client
from jax.extend.core import Primitive
from jax.extend.core.primitives import jit_p
from jax.interpreters import mlir

function_name: Callable[[Any], str] = util.fun_name
DeviceList = xla_client.DeviceList


def hide_from_tracebacks(file: str) -> None:
    """Keeps a file's frames out of op locations and of JAX's error messages."""
    source_info_util.register_exclusion(os.path.abspath(file))
    traceback_util.register_exclusion(os.path.abspath(file))


hide_from_tracebacks(__file__)


def wrap_jit_lowering(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Swaps the rule that lowers a nested jit, and keeps all else that was registered with it."""
    entry = private_mlir._lowerings[jit_p]
    private_mlir._lowerings[jit_p] = dataclasses.replace(entry, rule=wrap(entry.rule))


def jit_lowerings() -> tuple[Any, ...]:
    """The rules that may lower a nested jit. Another library can put its own in their place."""
    tables = {None: private_mlir._lowerings, **private_mlir._platform_specific_lowerings}
    return tuple((name, table[jit_p].rule) for name, table in tables.items() if jit_p in table)


def compile_function() -> Any:
    """What JAX compiles by, which another library can replace too."""
    return compiler.compile_or_get_cached


@dataclasses.dataclass
class Compilation:
    """A module on its way to XLA."""

    module: Any
    platform: str
    device: Any
    callbacks: list[Any]
    _options: Any

    def add_options(self, options: Mapping[str, Any]) -> None:
        """Those that it has already stay as they are."""
        own = dict(self._options.env_option_overrides)
        self._options.env_option_overrides = list({**options, **own}.items())


_before_compiling: list[Callable[[Compilation], None]] = []


def before_compiling(hook: Callable[[Compilation], None], is_last: bool = False) -> None:
    """The hook may swap the module. That is ahead of JAX's persistent cache, whose key is then
    made from the new one. A hook that is last may be added by an earlier one as it runs."""
    _before_compiling.insert(len(_before_compiling) * is_last, hook)
    _wrap_compiling()


@functools.cache
def _wrap_compiling() -> None:
    stock = compiler.compile_or_get_cached
    signature = inspect.signature(stock)  # JAX 0.12.2 has one argument fewer

    @functools.wraps(stock)
    def compile(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        job = Compilation(
            given["computation"],
            getattr(given["backend"], "_raw_platform", given["backend"].platform),
            given["executable_devices"][0],
            list(given["host_callbacks"]),
            given["compile_options"],
        )
        for hook in _before_compiling:
            hook(job)
        return stock(**given | {"computation": job.module, "host_callbacks": job.callbacks})

    compiler.compile_or_get_cached = compile


def around_executables(hook: Callable[[Any, Callable[[], Any]], None]) -> None:
    """Calls `hook(executable, compile_again)` on each that JAX makes."""
    stock = pxla.UnloadedMeshExecutable.from_hlo

    @functools.wraps(stock)
    def from_hlo(name: str, module: Any, *rest: Any, **more: Any) -> Any:
        def again() -> Any:  # JAX's cache goes by the module's identity
            with module.context:
                copy = type(module).parse(private_mlir.module_to_bytecode(module))
            return stock(name, copy, *rest, **more)

        hook(executable := stock(name, module, *rest, **more), again)
        return executable

    pxla.UnloadedMeshExecutable.from_hlo = staticmethod(from_hlo)  # type: ignore[method-assign]


def serialize_as(executable: Any, other: Callable[[str], Any]) -> None:
    """`serialize_executable` then writes `other(its HLO)` in its place, unless that is None."""
    if executable._unloaded_executable is not None:
        executable._unloaded_executable = _StandIn(executable._unloaded_executable, other)


@dataclasses.dataclass(frozen=True)
class _StandIn:
    unloaded: Any
    other: Callable[[str], Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unloaded, name)

    def __reduce__(self) -> tuple[Any, ...]:
        twin = self.other("".join(m.to_string() for m in self.xla_executable.hlo_modules()))
        return operator.getitem, ([self.unloaded if twin is None else twin._unloaded_executable], 0)


def around_lowering(hook: Callable[[Any, str, bool, Callable[[], Any]], Any]) -> None:
    """Has each outermost jit lowered by `hook(jaxpr, name, is_for_export, lower)`."""
    stock = pxla.lower_sharding_computation

    @functools.wraps(stock)
    def lower(jaxpr: Any, api: str, name: str, *rest: Any, **more: Any) -> Any:
        lower = functools.partial(stock, jaxpr, api, name, *rest, **more)
        return hook(jaxpr, name, more["lowering_parameters"].for_export, lower)

    pxla.lower_sharding_computation = lower


def jit_names(jaxpr: Any) -> Iterator[str]:
    """Of the jits in a jaxpr, at any depth."""
    seen, pending = set(), [getattr(jaxpr, "jaxpr", jaxpr)]
    while pending:
        if id(inner := pending.pop()) not in seen:
            seen.add(id(inner))
            yield from (eqn.params["name"] for eqn in inner.eqns if eqn.primitive is jit_p)
            pending += core.subjaxprs(inner)


def compiler_options(lowering: Any) -> dict[str, Any]:
    """Of what `around_lowering` gives, or of a `Lowered`."""
    return dict(getattr(lowering, "_lowering", lowering)._compiler_options_kvs)


def add_compiler_options(lowering: Any, options: Mapping[str, Any]) -> None:
    """Those that it has already stay as they are."""
    lowering = getattr(lowering, "_lowering", lowering)
    lowering._compiler_options_kvs = tuple({**options, **compiler_options(lowering)}.items())


def known_platforms() -> tuple[set[str], set[str]]:
    """Those that are installed, and those that JAX uses or may yet use. Starts no backend."""
    xla_bridge._discover_and_register_pjrt_plugins()
    installed = set(xla_bridge._backend_factories) - {"proxy"}
    if importlib.util.find_spec("libtpu") is None and "TPU_LIBRARY_PATH" not in os.environ:
        installed.discard("tpu")
    if xla_bridge.backends_are_initialized():
        return installed, set(xla_bridge.backends())
    chosen = [name for name in (jax.config.jax_platforms or "").split(",") if name]
    expanded = {platform for name in chosen for platform in xla_bridge.expand_platform_alias(name)}
    return installed, installed & expanded if chosen else installed


def has_backend() -> bool:
    return xla_bridge.backends_are_initialized()


def process_count() -> int:
    """Starts no backend."""
    return jax.process_count() if has_backend() else distributed.global_state.num_processes or 1


def scratch_context(outer: mlir.ModuleContext, module: Any, **changes: Any) -> mlir.ModuleContext:
    """A context that lowers into `module`, and shares the outer one's callbacks, channels, axes
    and shape variables. Its caches start empty, because they refer to functions by name."""
    return outer.replace(module=module, lowering_cache={}, cached_primitive_lowerings={}, **changes)


def is_for_export(context: mlir.ModuleContext) -> bool:
    return context.lowering_parameters.for_export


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


def closes_over_tracer(traced: Any) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in traced._consts)


def lower_with_constants(traced: Any, platform: str) -> Any:
    """From JAX 0.12, an array that the function closes over would become an argument."""
    embedded = mlir.LoweringParameters(hoist_constants_as_args=False)
    return traced.lower(lowering_platforms=(platform,), _private_parameters=embedded)


def lower_afresh(traced: Any, platforms: tuple[str, ...] | None) -> Any:
    """Misses JAX's cache, so that the pipelines of nested hlopass.jit functions run again."""
    unique = mlir.LoweringParameters(
        override_lowering_rules=((Primitive("unused"), id),), hoist_constants_as_args=False
    )
    _lend_backend()
    token = _is_only_looking.set(True)
    try:
        return traced.lower(lowering_platforms=platforms, _private_parameters=unique)
    finally:
        _is_only_looking.reset(token)


_is_only_looking = contextvars.ContextVar("hlopass will not run this lowering", default=False)


@functools.cache
def _lend_backend() -> None:
    """JAX lowers a host callback only for a platform that is here, though any would do."""
    stock = mlir.ModuleContext.get_backend

    def get_backend(self: mlir.ModuleContext, optional: bool = False) -> Any:
        is_lent = _is_only_looking.get() and not optional and self.backend is not None
        return self.backend if is_lent and len(self.platforms) == 1 else stock(self, optional)

    mlir.ModuleContext.get_backend = get_backend  # type: ignore[method-assign]


def platforms(lowered: Any) -> tuple[str, ...]:
    """Of what `around_lowering` gives, or of a `Lowered`."""
    return tuple(getattr(lowered, "_lowering", lowered)._platforms)


def host_callbacks(lowered: Any) -> list[Callable[..., Any]]:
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
    return [leaves[index] for index in kept_indices(lowered) if index < len(leaves)]


def kept_indices(lowered: Any) -> list[int]:
    """Of the leaves of its arguments, those that its module takes."""
    return sorted(lowered._lowering.compile_args["kept_var_idx"])


def hoisted_constants(lowered: Any) -> list[Any]:
    """What the function closes over, and its module takes ahead of the arguments."""
    return list(lowered._lowering.const_args)


def with_module(lowered: Any, module: Any) -> Any:
    """A `Lowered` that compiles another module of the same signature."""
    twin = copy.copy(lowered)
    twin._lowering = copy.copy(lowered._lowering)
    twin._lowering._hlo, twin._lowering._executable = module, None
    return twin


def jit_like(jitted: Any, fun: Callable[..., Any]) -> Any:
    """`jax.jit(fun)`, with the options of another jit."""
    return pjit._cpp_pjit(fun, jitted._jit_info)


def static_options(jitted: Any) -> dict[str, Any]:
    return {name: getattr(jitted._jit_info, name) for name in ("static_argnums", "static_argnames")}


def watch_calls(hook: Callable[[Any, list[Any]], Callable[..., Any]]) -> None:
    """Each executable that JAX makes from now on is run by `hook(module, callbacks)(run, args)`,
    where `args` are those of the module. That takes it off JAX's fast path."""
    stock = pxla.UnloadedMeshExecutable.from_hlo

    @functools.wraps(stock)
    def from_hlo(name: str, module: Any, *rest: Any, **more: Any) -> Any:
        executable = stock(name, module, *rest, **more)
        run = executable.unsafe_call
        executable._unsafe_call = _Watched(run, hook(module, list(more["host_callbacks"])))
        return executable

    pxla.UnloadedMeshExecutable.from_hlo = staticmethod(from_hlo)  # type: ignore[method-assign]


@dataclasses.dataclass(frozen=True)
class _Watched:
    run: Any
    watcher: Callable[..., Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.run, name)

    def __call__(self, *args: Any) -> Any:
        kept = [arg for index, arg in enumerate(args) if index in self.run.kept_var_idx]
        return self.watcher(lambda: self.run(*args), kept)


def start_trace() -> Callable[[], Any]:
    """Starts JAX's profiler, and returns what stops it and gives a `ProfileData`. The public way
    also writes files, which takes far longer."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    session = _profiler.ProfilerSession(options)
    return lambda: jax.profiler.ProfileData.from_serialized_xspace(session.stop())


def load_lapack() -> None:
    """JAX does this when it lowers a LAPACK call. A process that only runs one would crash."""
    lapack._lapack.initialize()


def hlo_text_to_proto(text: str) -> bytes:
    return xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


def hlo_proto_to_text(proto: bytes) -> str:
    return xla_client.hlo.HloModule.from_serialized_hlo_module_proto(proto).to_string()


def hlo_proto_to_mlir(proto: bytes) -> str:
    return _jax.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(proto))


def mlir_to_hlo_proto(module: Any) -> bytes:
    text = module.operation.get_asm(enable_debug_info=True)
    converted = _jax.mlir.mlir_module_to_xla_computation(text, False, False)
    return converted.as_serialized_hlo_module_proto()
