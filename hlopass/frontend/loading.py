"""`hlopass.load`: a program in any form, as a function."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import Exported
from jax.extend.mlir import ir
from jax.stages import Lowered

from .. import compat
from ..check import harness
from ..errors import Error
from ..formats import arrays, decoding, exports, files, reading
from ..formats.decoding import Format
from ..ir import raw
from ..ir.callbacks import is_callback
from .rewriting import INPUT, unreadable, verified_copy

compat.hide_from_tracebacks(__file__)


def load(program: Any, /) -> Callable[..., Any]:
    """Whatever `rewrite` reads, as a function to call or to jit. No pipeline is run.

    An `Exported` or a `Lowered` keeps its pytrees. Any other program takes the arguments of its
    `main`, and returns one array or a tuple. Only an `Exported` with a VJP can be differentiated.
    """
    name = files.path_in(program) or INPUT
    program = program if name is INPUT else files.read(name)
    if isinstance(program, bytes | bytearray):
        format = decoding.recognise(program := bytes(program), name)
        if format is Format.EXPORTED:
            program = exports.read(program, name)
        elif format is Format.TEXT:
            program = decoding.decode(program, name)
    match program:
        case Exported():
            return jax.jit(program.call)
        case Lowered():
            return _with_pytrees(program)
        case ir.Module():
            with program.context, ir.Location.unknown():
                return _function(verified_copy(program), name)
        case str():
            with reading.context():
                return _function(reading.read_text(decoding.tidy(program, name), name), name)
        case bytes():
            with reading.context():
                return _function(reading.read_bytecode(program, name), name)
    raise unreadable(program, "load")


def _with_pytrees(lowered: Lowered) -> Callable[..., Any]:
    flat, kept = load(lowered.compiler_ir()), compat.kept_indices(lowered)
    constants, wanted = compat.hoisted_constants(lowered), jax.tree.leaves(lowered.out_info)

    def loaded(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        if tree != lowered.in_tree:
            raise Error(f"it was lowered for the arguments {lowered.in_tree}, and got {tree}")
        if any(isinstance(leaf, jax.Ref) for leaf in leaves):
            raise Error("a loaded function cannot change a Ref; call the Lowered's compile()")
        every = [*constants, *leaves]
        results = jax.tree.leaves(flat(*(every[index] for index in kept)))
        return lowered.out_tree.unflatten(map(_as_keys, results, wanted))

    return loaded


def _as_keys(x: jax.Array, like: Any) -> jax.Array:
    is_key = jnp.issubdtype(like.dtype, jax.dtypes.prng_key)
    return jax.random.wrap_key_data(x, impl=like.dtype._impl) if is_key else x


def _function(module: ir.Module, name: str) -> Callable[..., Any]:
    calls = raw.walk(module.operation, {"stablehlo.custom_call"})
    try:
        if any(map(is_callback, calls)):
            raise Error("it calls back into the Python process that made it")
        if any(map(harness.is_check, calls)):
            raise Error("it has check ops, and `hlopass-opt --run` runs it as a test")
        if len(entries := harness.entries(module)) > 1:
            raise Error(f"none of its {len(entries)} public functions is called @main")
        harness.wrap(module)
        exported = exports.wrap(module, (jax.export.default_export_platform(),))
    except Error as error:
        raise Error(f"cannot load {name}: {error}") from None
    compat.load_lapack()
    jitted, specs = jax.jit(exported.call), exported.in_avals
    is_wide = any(_is_wide(x.dtype) for x in (*specs, *exported.out_avals))

    def loaded(*args: Any) -> Any:
        if len(args) != len(specs):
            raise Error(f"{name} takes {arrays.spelt(specs)}, and got {len(args)} argument(s)")
        if is_wide and not jax.config.jax_enable_x64 and _has_tracer(args):
            raise Error(f"{name} has 64-bit arrays; to jit it, set jax_enable_x64")
        with jax.enable_x64() if is_wide else contextlib.nullcontext():
            return jitted(*(_fitted(x, specs[i], f"argument {i}") for i, x in enumerate(args)))

    return loaded


def _is_wide(dtype: np.dtype) -> bool:
    return dtype.name in ("float64", "int64", "uint64", "complex128")


def _has_tracer(args: Sequence[Any]) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in args)


def _fitted(x: Any, spec: Any, what: str) -> Any:
    if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        x = jax.random.key_data(x)
    if not isinstance(x, jax.Array) or (x.weak_type and not isinstance(x, jax.core.Tracer)):
        return arrays.fitted(x, spec, what)
    is_weak = x.weak_type and x.dtype.kind in "if" and jnp.issubdtype(spec.dtype, jnp.inexact)
    if x.shape != spec.shape or not (x.dtype == spec.dtype or is_weak):
        raise arrays.mismatch(x, spec, what)
    return x.astype(spec.dtype)
