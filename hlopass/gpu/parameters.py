"""From the arguments of a launch to the kernel's signature, and the handler's view of them."""

import dataclasses
import math
import struct
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import Declined, Error
from ..ir.handles import Value

MAX_INDEX = 2**31 - 1
VECTOR_BYTES = 16

_BUFFER_ALIGNMENT = 256  # of XLA's allocations, in bytes
_SHAPE_DIVISOR = 16


@dataclasses.dataclass(frozen=True)
class Output:
    """An array that the kernel fills, and the launch returns. It takes the buffer of `over`, an
    earlier argument, of which each block must read only what it then writes, and read it first."""

    shape: Sequence[int]
    dtype: Any
    over: Value | None = None


@dataclasses.dataclass(frozen=True)
class InPlace:
    """An array that the kernel changes. The launch returns the result; `value` stays as it was."""

    value: Value


class Parameters:
    """The handler has one list of inputs, outputs and scalars, and `buffer_ids` index into it."""

    def __init__(self, ct: ModuleType, kernel: Any, arguments: Sequence[Any]) -> None:
        if not isinstance(kernel, ct.kernel):
            raise Error(f"expected a @ct.kernel, got {type(kernel).__name__}")
        function = kernel._annotated_function
        self._ct, self._name = ct, function.pyfunc.__name__
        names = list(function.pysig.parameters)
        if len(names) != len(arguments):
            raise Error(f"{self._name} takes {len(names)} arguments, and got {len(arguments)}")

        self.inputs: list[Value] = []
        self.outputs: list[Output] = []
        self.scalars: list[int] = []
        self.aliases: dict[int, int] = {}  # from an input to an output
        self.index_bitwidths: list[int] = []
        self._slots: list[tuple[int, int]] = []  # which of the three lists, and where in it
        self._read = _values_in(arguments)
        self._needs_v2 = False  # the calling convention that has tuples and constant sizes
        annotations = function.parameter_annotations
        constraints = list(map(self._constraint, arguments, annotations, names))

        conventions = ct.compilation.CallingConvention
        convention = (
            conventions.cutile_python_v2 if self._needs_v2 else conventions.cutile_python_v1
        )
        signature = ct.compilation.KernelSignature(constraints, convention())
        self.signature = signature.with_mangled_symbol(self._name)

    @property
    def buffer_ids(self) -> list[int]:
        starts = 0, len(self.inputs), len(self.inputs) + len(self.outputs)
        return [starts[kind] + index for kind, index in self._slots]

    def _constraint(self, argument: Any, annotation: Any, name: str) -> Any:
        if annotation.KIND != "leaf":
            return self._tuple(argument, annotation, name)
        argument = argument.item() if isinstance(argument, np.generic) else argument
        if isinstance(argument, bool | int | float):
            if annotation.constant:
                return self._ct.compilation.ConstantConstraint(argument)
            return self._scalar(argument, annotation, name)
        if annotation.constant:
            raise self._error(name, f"is a ct.Constant, so it takes a number, not {argument!r}")
        if not isinstance(argument, Value | Output | InPlace):
            kinds = "a Value, an Output, an InPlace or a number"
            raise self._error(name, f"takes {kinds}, not {type(argument).__name__}")
        return self._array(argument, annotation, name)

    def _tuple(self, argument: Any, annotation: Any, name: str) -> Any:
        if not isinstance(argument, tuple):
            raise self._error(name, f"takes a tuple, not {type(argument).__name__}")
        is_uniform = annotation.KIND == "homogeneous_tuple"
        items = [annotation.each] * len(argument) if is_uniform else annotation.items
        if len(items) != len(argument):
            raise self._error(name, f"takes a tuple of {len(items)}, not of {len(argument)}")
        self._needs_v2 = True
        names = (f"{name}[{index}]" for index in range(len(items)))
        parts = list(map(self._constraint, argument, items, names))
        return self._ct.compilation.TupleConstraint(parts)

    def _scalar(self, number: bool | int | float, annotation: Any, name: str) -> Any:
        ct = self._ct
        is_wide = annotation.scalar is not None and annotation.scalar.dtype == ct.int64
        dtype, code = (ct.int64, "<q") if is_wide and type(number) is int else (ct.int32, "<i")
        dtype, code = (ct.float32, "<f") if isinstance(number, float) else (dtype, code)
        try:
            bits = int.from_bytes(struct.pack(code, number), "little")
        except (struct.error, OverflowError):
            hint = "; annotate it as a ct.ScalarInt64" * (dtype == ct.int32)
            raise self._error(name, f"cannot hold {number} in a {dtype}{hint}") from None
        self._slots.append((2, len(self.scalars)))
        self.scalars.append(bits)
        self.index_bitwidths.append(0)
        return ct.compilation.ScalarConstraint(dtype)

    def _array(self, argument: Value | Output | InPlace, annotation: Any, name: str) -> Any:
        ct = self._ct
        array = argument.value if isinstance(argument, InPlace) else argument
        shape, dtype = tuple(array.shape), np.dtype(array.dtype)
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        is_wide = annotation.array is not None and annotation.array.index_dtype == ct.int64
        if not is_wide and max((*shape, *strides), default=0) > MAX_INDEX:
            raise Declined(f"'{name}' is too large for 32-bit indices; see ct.IndexedWithInt64")
        element = getattr(ct, "bool_" if dtype.kind == "b" else dtype.name, None)
        if not isinstance(element, ct.DType):
            raise Declined(f"cuTile has no {dtype}")

        groups: tuple[str, ...] = ()
        if isinstance(array, Value):
            if self._read.count(array) > 1:
                groups = (f"G{self._read.index(array)}",)
            if isinstance(argument, InPlace):
                self.aliases[len(self.inputs)] = len(self.outputs)
            self._slots.append((0, len(self.inputs)))
            self.inputs.append(array)
        else:
            self._slots.append((1, len(self.outputs)))
            if (over := array.over) is not None:
                if self.inputs.count(over) != 1 or (over.shape, over.dtype) != (shape, dtype):
                    raise self._error(
                        name, "must be over an array like it, that is given once before it"
                    )
                self.aliases[self.inputs.index(over)] = len(self.outputs)
                groups = (f"G{self._read.index(over)}",)
        if not isinstance(argument, Value):
            self.outputs.append(Output(shape, dtype))
        self.index_bitwidths.append(64 if is_wide else 32)
        self._needs_v2 |= 1 in shape

        # All that the compiler may assume of an XLA buffer. Arrays that agree on it share a cubin.
        per_vector = VECTOR_BYTES // dtype.itemsize
        return ct.compilation.ArrayConstraint(
            dtype=element,
            ndim=len(shape),
            index_dtype=ct.int64 if is_wide else ct.int32,
            shape_constant=tuple(1 if n == 1 else None for n in shape),
            stride_constant=tuple(1 if n == 1 else None for n in strides),
            shape_divisible_by=tuple(1 if n % _SHAPE_DIVISOR else _SHAPE_DIVISOR for n in shape),
            stride_divisible_by=tuple(1 if n % per_vector else per_vector for n in strides),
            stride_lower_bound_incl=0,
            alias_groups=groups,
            may_alias_internally=False,
            base_addr_divisible_by=_BUFFER_ALIGNMENT,
        )

    def _error(self, name: str, problem: str) -> Error:
        return Error(f"the parameter '{name}' of {self._name} {problem}")


def _values_in(argument: Any) -> list[Value]:
    if isinstance(argument, tuple | list):
        return [value for item in argument for value in _values_in(item)]
    value = argument.value if isinstance(argument, InPlace) else argument
    value = value.over if isinstance(value, Output) else value
    return [value] if isinstance(value, Value) else []
