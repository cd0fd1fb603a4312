"""`vmap` for ops: copies that work on a whole batch, which is the first axis of their arrays."""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import jax
from jax import lax

from ..ir.handles import Op, Value
from ..ir.kinds import BROADCAST, named
from ..ops import (
    Barrier,
    Broadcast,
    Concatenate,
    Constant,
    Dot,
    DynamicSlice,
    DynamicUpdateSlice,
    Elementwise,
    Gather,
    Iota,
    Loop,
    Marker,
    Pad,
    Reduce,
    Reshape,
    Reverse,
    Slice,
    Sort,
    Transpose,
)
from .loop_editor import LoopEditor

__all__ = ["Vectorizer", "can_vectorize"]

_BY_ATTRIBUTES = (
    Broadcast | Concatenate | Pad | Reduce | Reshape | Reverse | Slice | Sort | Transpose
)
_BY_JAX = Dot | DynamicSlice | DynamicUpdateSlice | Gather
_WITH_A_START = named("stablehlo", "pad reduce")  # a scalar, which all of the batch must share


def can_vectorize(op: Op) -> bool:
    """A loop must have a known trip count."""
    if not all(v.is_static and v.has_dtype and v.size for v in (*op.operands, *op.results)):
        return False
    if isinstance(op, Loop):
        return bool(op.trip_count) and all(map(can_vectorize, op.body[:-1]))
    if op.name in _WITH_A_START:
        return all(value.constant is not None for value in op.operands[len(op.results) :])
    if isinstance(op, Dot | Gather):
        is_last = isinstance(op, Dot) or op.vector_axis == op.indices.ndim - 1
        return is_last and op.attr("algorithm") is None
    is_plain = isinstance(op, Elementwise) and not isinstance(op, Barrier | Marker)
    return is_plain or isinstance(op, _BY_ATTRIBUTES | _BY_JAX | Constant | Iota)


class Vectorizer:
    """Builds where the editor is. `batched` has the batch for each value that differs along it.
    Any other value stands for itself, unless it is in `shared`."""

    def __init__(
        self,
        editor: LoopEditor,
        length: int,
        batched: Mapping[Value, Value],
        shared: Mapping[Value, Value],
    ) -> None:
        self._editor, self._length = editor, length
        self.batched, self.shared = dict(batched), dict(shared)

    def add(self, op: Op) -> None:
        """After the ops that it reads."""
        if isinstance(op, Loop):
            self._loop(op)
        elif not any(value in self.batched for value in op.operands):
            copy = self._editor.copy(op, list(map(self.get, op.operands)), op.results)
            self.shared |= zip(op.results, copy.results, strict=True)
        elif isinstance(op, _BY_JAX):
            function, settings = _as_jax(op)
            axes = tuple(0 if value in self.batched else None for value in op.operands)
            operands = map(self.get, op.operands)
            emit = self._editor.emit
            self.batched[op.result] = emit(_mapped, *operands, f=function, axes=axes, **settings)
        else:
            self.batched |= zip(op.results, self._copy(op).results, strict=True)

    def get(self, value: Value) -> Value:
        return self.batched.get(value) or self.shared.get(value, value)

    def spread(self, value: Value, shape: tuple[int, ...] | None = None) -> Value:
        """With the batch's axis, and for a scalar perhaps a `shape` after it."""
        own, shape = self.get(value), (self._length, *(shape or value.shape))
        if own.shape == shape and value in self.batched:
            return own
        axes = (0,) * (value in self.batched) + tuple(range(1, value.ndim + 1))
        result = jax.ShapeDtypeStruct(shape, value.dtype)
        return self._editor.create(
            BROADCAST, [own], [result], {"broadcast_dimensions": axes}
        ).result

    def _copy(self, op: Op) -> Op:
        count = len(op.results) if op.name in _WITH_A_START else len(op.operands)
        is_alike = isinstance(op, Elementwise) and op.name != "stablehlo.bitcast_convert"
        operands = [
            self.spread(x, op.result.shape if is_alike else None) for x in op.operands[:count]
        ]
        operands += map(self.get, op.operands[count:])
        results = [jax.ShapeDtypeStruct((self._length, *x.shape), x.dtype) for x in op.results]
        return self._editor.copy(op, operands, results, **_attributes(op, self._length))

    def _loop(self, loop: Loop) -> None:
        carries = [carry for carry in loop.carries if not carry.is_invariant]
        for carry in (carry for carry in loop.carries if carry.is_invariant):
            found = self.batched if carry.start in self.batched else self.shared
            found |= dict.fromkeys((carry.before, carry.result), self.get(carry.start))
        varying = _varying(loop, self.batched)

        def state(values: Iterable[Value]) -> list[Value]:
            pairs = zip(carries, values, strict=True)
            return [self.spread(x) if c.before in varying else self.get(x) for c, x in pairs]

        def bind(values: Iterable[Value], new: Iterable[Value]) -> None:
            for carry, value, own in zip(carries, values, new, strict=True):
                (self.batched if carry.before in varying else self.shared)[value] = own

        def body(_: Value, given: Iterable[Value]) -> list[Value]:
            bind((carry.before for carry in carries), given)
            for op in loop.body[:-1]:
                self.add(op)
            return state(carry.after for carry in carries)

        results = self._editor.loop(loop.trip_count or 0, state(c.start for c in carries), body)
        bind((carry.result for carry in carries), results)


def _varying(loop: Loop, batched: Container[Value]) -> set[Value]:
    """The values in a loop's body that may differ along the batch."""
    found = {carry.before for carry in loop.carries if carry.start in batched}
    found.update(value for value in loop.captures if value in batched)
    while True:
        for op in loop.body:
            if not found.isdisjoint((*op.operands, *(op.captures if op.blocks else ()))):
                found.update(op.results)
        if not (new := {carry.before for carry in loop.carries if carry.after in found} - found):
            return found
        found |= new


def _attributes(op: Op, length: int) -> dict[str, Any]:
    """Those that name axes, for a copy with one more in front."""
    if isinstance(op, Sort | Concatenate):
        return {"dimension": op.axis + 1}
    if isinstance(op, Reduce | Reverse):
        return {"dimensions": tuple(axis + 1 for axis in op.axes)}
    if isinstance(op, Broadcast | Transpose):
        name = "permutation" if isinstance(op, Transpose) else "broadcast_dimensions"
        return {name: (0, *(axis + 1 for axis in op.attr(name)))}
    firsts = {"start_indices": 0, "limit_indices": length, "strides": 1}
    firsts |= dict.fromkeys(("edge_padding_low", "edge_padding_high", "interior_padding"), 0)
    return {n: (first, *own) for n, first in firsts.items() if (own := op.attr(n)) is not None}


def _mapped(*xs: jax.Array, f: Callable[..., Any], axes: tuple[Any, ...], **settings: Any) -> Any:
    return jax.vmap(lambda *own: f(*own, **settings), axes)(*xs)


def _as_jax(op: Op) -> tuple[Callable[..., Any], dict[str, Any]]:
    if isinstance(op, Dot):
        return lax.dot_general, {
            "dimension_numbers": op.dimension_numbers,
            "precision": tuple(lax.Precision[name] for name in op.precision) or None,
            "preferred_element_type": op.result.dtype,
        }
    if isinstance(op, Gather):
        axes = op.window_axes, op.collapsed_axes, op.indexed_axes
        numbers = lax.GatherDimensionNumbers(*axes, (*op.batch_axes.values(),), (*op.batch_axes,))
        return lax.gather, {"dimension_numbers": numbers, "slice_sizes": op.sizes, "mode": "clip"}
    return (_sliced, {"shape": op.result.shape}) if isinstance(op, DynamicSlice) else (_updated, {})


def _sliced(x: jax.Array, *starts: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return lax.dynamic_slice(x, starts, shape, allow_negative_indices=False)


def _updated(x: jax.Array, part: jax.Array, *starts: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice(x, part, starts, allow_negative_indices=False)
