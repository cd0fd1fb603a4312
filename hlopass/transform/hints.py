"""Identities that steer XLA, for use in a replacement. Each returns its argument, bit for bit.

`stored`, `boundary` and `rounded` leave a marker, which later rules see as just that. The last step
of a pipeline spells each out in the barriers and idle loops that the target's JAX needs.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import batching, mlir

from ..ir import handles, kinds
from ..ops import Boundary, Marker, Rounded, Stored
from .editor import Editor

__all__ = ["boundary", "from_plus_zero", "opaque", "round_value", "rounded", "stored"]

_SALT = "hlopass.salt"


def stored(x: jax.Array) -> jax.Array:
    """Has `x` computed once, into memory, so that all its readers see the same bits."""
    return _mark.bind(x, kind=Stored, salt=0)


def boundary(x: jax.Array) -> jax.Array:
    """Stops fusion, in the way that is quickest to compile. Only speed may rest on it."""
    return _mark.bind(x, kind=Boundary, salt=0)


def rounded(x: jax.Array, salt: int = 0) -> jax.Array:
    """Keeps a product from fusing into an add that follows. YNNPACK has a broadcast stored if two
    reductions share it, so large arrays that are reduced apart each need a `salt` of their own."""
    if x.dtype not in (np.float32, np.float64):  # XLA skips roundings to others unless it stores
        return stored(x) if jnp.issubdtype(x.dtype, jnp.inexact) else x
    return stored(x) if x.size == 1 else _mark.bind(x, kind=Rounded, salt=salt)


def round_value(editor: Editor, value: handles.Value, salt: int) -> handles.Value:
    """`editor.emit(rounded, value, salt=salt)`, which traces once for all salts."""
    marked = editor.emit(rounded, value)
    if marked is not value and isinstance(op := marked.owner, Rounded):
        op._unwrap().attributes[_SALT] = mlir.i32_attr(salt)
    return marked


def opaque(x: jax.Array) -> jax.Array:
    """Rounds a float to its own precision. It is free, and XLA's passes do not see through it."""
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant)


def from_plus_zero(total: jax.Array) -> jax.Array:
    """The exception: turns -0 into +0, as a sum that starts from its initial value does."""
    return total + lax.optimization_barrier(jnp.zeros((), total.dtype))


def _marker(context: Any, x: ir.Value, kind: type[Marker], salt: int) -> Any:
    attributes = {handles.MARKER: ir.StringAttr.get(*kind.names), _SALT: mlir.i32_attr(salt)}
    return ir.Operation.create(kinds.BARRIER, [x.type], [x], attributes).results


_mark = Primitive("hlopass_marker")
_mark.def_impl(lambda x, **_: x)
_mark.def_abstract_eval(lambda x, **_: x)
mlir.register_lowering(_mark, _marker)
batching.primitive_batchers[_mark] = lambda xs, axes, **how: (_mark.bind(*xs, **how), *axes)


def spell_out(editor: Editor, is_cpu: bool, jax_version: tuple[int, ...]) -> None:
    """Replaces each marker. A barrier alone stores nothing on CPU, where JAX 0.10 fuses across."""
    for op in editor.ops(Marker):
        (value,) = op.operands
        with editor.at(op):
            if isinstance(op, Rounded) and value.size > 1:
                pair = np.array([-0.0, -1 - op.attr(_SALT)], value.dtype)
                zeros = editor.create("stablehlo.constant", [], [pair], {"value": pair}).result
                spelt = editor.emit(_plus_minus_zero, value, zeros)
            elif is_cpu and not (isinstance(op, Boundary) and jax_version >= (0, 12)):
                spelt = editor.emit(_through_idle_loop, value)
            else:
                spelt = editor.emit(lax.optimization_barrier, value)
            editor.replace(op, spelt)


def _through_idle_loop(x: jax.Array) -> jax.Array:
    """That copies nothing."""
    start = lax.optimization_barrier(np.False_), x
    return lax.while_loop(
        lambda state: state[0], lambda state: (False, lax.optimization_barrier(state[1])), start
    )[1]


def _plus_minus_zero(x: jax.Array, pair: jax.Array) -> jax.Array:
    """The greater of the pair is a -0 that XLA cannot see. With no broadcast between, it would be
    computed in sight."""
    lowest = np.array(-np.inf, x.dtype)
    return x + lax.reduce(lax.optimization_barrier(pair), lowest, lax.max, (0,))
