"""`Op` and `Value`: read-only views of a module that cannot dangle.

There is one handle per op and per value, so they compare by identity. The editor marks a handle
dead before it frees what is behind it, and all of them when the pass ends.

Only two things about a live handle change: what an op reads and holds, and who uses a value. Reads
of either are logged and changes are stamped, so the driver can tell whose view is out of date.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir

from ..errors import Declined, Error
from . import kinds, locations, raw, values

_SAME_VALUES = ("stablehlo.broadcast_in_dim", "stablehlo.reshape")
# A barrier with this attribute is a marker, and its handle has the attribute's value for a name.
MARKER = "hlopass.marker"
_VIEWS: dict[str, type[Op]] = {}


class Op:
    """An operation. It is valid until it is replaced, or the pass that obtained it ends."""

    __slots__ = ("_handles", "_operands", "_place", "_raw", "_results", "_source", "_stamp", "name")

    # Of the ops that are instances of this class: those of a typed view, and of its subclasses.
    names: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls, names: Iterable[str] = ()) -> None:
        cls.names = frozenset(names)
        _VIEWS.update(dict.fromkeys(cls.names, cls))
        for base in cls.__mro__[1:]:
            if issubclass(base, Op) and base is not Op:
                base.names |= cls.names

    def __init__(self, op: ir.Operation, name: str, handles: Handles) -> None:
        self._raw: ir.Operation | None = op
        self._handles = handles
        self._operands: tuple[Value, ...] | None = None
        self._results: tuple[Value, ...] | None = None
        self._place: tuple[ir.Block, Op | None] | None = None
        self._source: locations.SourceLine | None = None
        self._stamp = 0
        self.name = name

    def __repr__(self) -> str:
        return f"<Op {self.name}{'' if self.is_alive else ' (gone)'}>"

    def _unwrap(self) -> ir.Operation:
        if self._raw is None:
            raise Error(f"a {self.name} op was used after it was replaced or its pass had ended")
        return self._raw

    @property
    def is_alive(self) -> bool:
        return self._raw is not None

    @property
    def operands(self) -> tuple[Value, ...]:
        self._handles.reads.append(self)
        if self._operands is None:
            self._operands = tuple(map(self._handles.value, self._unwrap().operands))
        return self._operands

    @property
    def results(self) -> tuple[Value, ...]:
        if self._results is None:
            self._results = tuple(map(self._handles.value, self._unwrap().results))
        return self._results

    @property
    def result(self) -> Value:
        """The only result. Declines if there are several."""
        results = self.results
        if len(results) != 1:
            raise Declined(f"the {self.name} has {len(results)} results")
        return results[0]

    @property
    def parent(self) -> Op | None:
        """The op whose region holds this one; None for a function."""
        return self._locate()[1]

    def _locate(self) -> tuple[ir.Block, Op | None]:
        op = self._unwrap()
        if self._place is None:
            parent = self._handles.op(op.parent)
            self._place = op.block, None if parent.name == "builtin.module" else parent
        return self._place

    @property
    def blocks(self) -> tuple[tuple[Op, ...], ...]:
        """The ops of each block of each region, terminators included."""
        self._handles.reads.append(self)
        return tuple(
            tuple(map(self._handles.op, raw.children(block)))
            for region in self._unwrap().regions
            for block in region
        )

    @property
    def arguments(self) -> tuple[Value, ...]:
        """The arguments of each block of each region."""
        blocks = (block for region in self._unwrap().regions for block in region)
        return tuple(self._handles.value(arg) for block in blocks for arg in block.arguments)

    @property
    def captures(self) -> tuple[Value, ...]:
        """What its regions read from outside."""
        inside = self.walk()
        own = {value for op in inside for value in (*op.results, *op.arguments)}
        return tuple(value for op in inside[1:] for value in op.operands if value not in own)

    @property
    def source(self) -> locations.SourceLine | None:
        """The line that the user wrote."""
        op = self._unwrap()
        self._source = self._source or locations.source_line(op)
        return self._source

    @property
    def scope(self) -> tuple[str, ...]:
        """The named scopes and jitted functions around it, outermost first."""
        return locations.scope(self._unwrap().location)

    @property
    def frontend_attributes(self) -> dict[str, Any]:
        return self.attr(raw.FRONTEND_ATTRIBUTES, {})

    def attr(self, name: str, default: Any = None) -> Any:
        """An attribute as a Python value: a number, string, tuple, dict or NumPy array."""
        found = raw.attribute(self._unwrap(), name)
        if found is None and name in self._unwrap().attributes:
            raise Declined(f"its '{name}' holds complex numbers, which cannot be read")
        return default if found is None else values.to_python(found)

    def _forget_attributes(self) -> None:
        """A view keeps what it has decoded."""
        getattr(self, "__dict__", {}).clear()

    def walk(self) -> list[Op]:
        """This op and all inside it, in program order."""
        self._handles.reads.append(self)
        return list(map(self._handles.op, raw.walk(self._unwrap())))

    def has_same_origin(self, other: Op) -> bool:
        """Whether both are known to be parts of one JAX operation."""
        return self._unwrap().location == other._unwrap().location and self.source is not None

    def is_beside(self, other: Op) -> bool:
        """Whether the two are in the same block, and so run equally often."""
        return self._locate()[0] == other._locate()[0]

    def precedes(self, other: Op) -> bool:
        """Whether this op comes before another in the same block."""
        return self.is_beside(other) and self._unwrap().is_before_in_block(other._unwrap())


def names_of(*wanted: str | type[Op]) -> tuple[str, ...]:
    """Of ops, each given by its name or by its view."""
    return tuple(
        n for kind in wanted for n in ([kind] if isinstance(kind, str) else sorted(kind.names))
    )


class Value:
    """A result of an op or an argument of a block.

    Asking for what it does not have, such as the shape of a dynamic tensor, declines the rule.
    """

    __slots__ = ("_handles", "_owner", "_raw", "_stamp", "_type")

    def __init__(self, value: ir.Value, handles: Handles) -> None:
        self._raw: ir.Value | None = value
        self._handles = handles
        self._type = handles.type(value.type)
        self._owner: Op | None = None
        self._stamp = 0

    def __repr__(self) -> str:
        return f"<Value {self.type}>"

    def _unwrap(self) -> ir.Value:
        if self._raw is None:
            raise Error(
                "a value was used after its op was replaced, its pass had ended, "
                "or the `with rw.at(...)` that built it had ended with it unused"
            )
        return self._raw

    @property
    def is_alive(self) -> bool:
        return self._raw is not None

    @property
    def type(self) -> str:
        """The type as MLIR spells it."""
        return self._type.text

    @property
    def is_static(self) -> bool:
        """Whether this is a tensor with a known shape."""
        return self._type.shape is not None

    @property
    def shape(self) -> tuple[int, ...]:
        if self._type.shape is None:
            problem = "has a dynamic shape" if self.type.startswith("tensor") else "is no tensor"
            raise Declined(f"{self.type} {problem}")
        return self._type.shape

    @property
    def has_dtype(self) -> bool:
        """Whether this is a tensor whose element type NumPy has."""
        return self._type.dtype is not None

    @property
    def dtype(self) -> np.dtype:
        if self._type.dtype is None:
            raise Declined(f"the element type of {self.type} is not supported")
        return self._type.dtype

    @property
    def is_inexact(self) -> bool:
        """Whether this is a tensor of floats or complex numbers, with a known shape."""
        return self._type.is_inexact

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def owner(self) -> Op | None:
        """The op that computes this value; None for an argument."""
        value = self._unwrap()
        if self._owner is None and (op := raw.defining_op(value)) is not None:
            self._owner = self._handles.op(op)
        return self._owner

    @property
    def users(self) -> tuple[Op, ...]:
        """The ops that read this value, each once."""
        return tuple(dict.fromkeys(self._users()))

    @property
    def only_user(self) -> Op | None:
        """The one op that reads this value; None if there are more, or none."""
        users = self._users()
        first = next(users, None)
        return first if all(user is first for user in users) else None

    def is_read_only_by(self, ops: Container[Op]) -> bool:
        return all(user in ops for user in self._users())

    def _users(self) -> Iterator[Op]:
        self._handles.reads.append(self)
        return (self._handles.op(use.owner.operation) for use in self._unwrap().uses)

    @property
    def constant(self) -> bool | int | float | None:
        """The number that fills this value, if it is a constant or a broadcast of one."""
        op = self.owner
        while op is not None and op.name in _SAME_VALUES:
            op = op.operands[0].owner
        if op is not None and op.name == "stablehlo.convert" and self.has_dtype:
            return values.converted_exactly(op.operands[0].constant, self.dtype)
        if op is None or op.name not in ("stablehlo.constant", "sdy.constant"):
            return None
        return values.splat(raw.attribute(op._unwrap(), "value"))


class _Type:
    __slots__ = ("dtype", "is_inexact", "shape", "text")

    def __init__(self, type: ir.Type) -> None:
        self.text = str(type)
        is_tensor = isinstance(type, ir.RankedTensorType)
        self.shape = tuple(type.shape) if is_tensor and type.has_static_shape else None
        self.dtype = values.dtype_of(type.element_type) if is_tensor else None
        is_known = self.shape is not None and self.dtype is not None
        self.is_inexact = is_known and jnp.issubdtype(self.dtype, jnp.inexact)  # type: ignore[arg-type]


class Handles:
    """Every handle into one module."""

    def __init__(self, module: ir.Module) -> None:
        self._module = module  # keeps the ops allocated
        self._ops: dict[int, Op] = {}
        self._values: dict[ir.Value, Value] = {}
        self._types: dict[ir.Type, _Type] = {}
        self.reads: list[Op | Value] = []
        self.clock = 0

    def op(self, op: ir.Operation) -> Op:
        key = raw.address(op)
        handle = self._ops.get(key)
        if handle is None:
            name = op.name
            if name == kinds.BARRIER and isinstance(
                mark := op.attributes.get(MARKER), ir.StringAttr
            ):
                name = mark.value
            handle = self._ops[key] = _VIEWS.get(name, Op)(op, name, self)
        return handle

    def function(self, name: str) -> Op:
        return self.op(raw.symbols(self._module)[name])

    def value(self, value: ir.Value) -> Value:
        handle = self._values.get(value)
        if handle is None:
            handle = self._values[value] = Value(value, self)
        return handle

    def type(self, type: ir.Type) -> _Type:
        parsed = self._types.get(type)
        if parsed is None:
            parsed = self._types[type] = _Type(type)
        return parsed

    def unwrap(self, handle: Op | Value, kind: Any) -> Any:
        """What is behind a handle that a pass gave us, which must be a `kind` of this module."""
        if not isinstance(handle, kind):
            raise Error(f"expected a hlopass.{kind.__name__}, got {type(handle).__name__}")
        behind = handle._unwrap()
        if handle._handles is not self:
            raise Error(f"{handle!r} belongs to another module")
        return behind

    def touch(self, changed: Iterable[Op | Value]) -> None:
        """Records that these ops' operands or contents, or these values' users, have changed."""
        self.clock += 1
        for handle in changed:
            handle._stamp = self.clock
            if isinstance(handle, Op):
                handle._operands = handle._place = None

    def is_stale(self, reads: Iterable[Op | Value], since: int) -> bool:
        return any(handle._stamp > since or handle._raw is None for handle in reads)

    def forget(self, root: ir.Operation) -> None:
        """Kills the handles of an op that is about to be freed, and of all inside it."""
        for op in raw.walk(root):
            held = [*op.results]
            held += (arg for region in op.regions for block in region for arg in block.arguments)
            for value in held:
                if value_handle := self._values.pop(value, None):
                    value_handle._raw = None
            if handle := self._ops.pop(raw.address(op), None):
                handle._raw = handle._operands = handle._results = None

    def close(self) -> None:
        for op in self._ops.values():
            op._raw = op._operands = op._results = op._place = None
        for value in self._values.values():
            value._raw = value._owner = None
        self.reads.clear()
        self._ops.clear()
        self._values.clear()
