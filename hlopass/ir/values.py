"""MLIR's types and attributes as NumPy and Python values, and back."""

import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

_DTYPES: dict[str, np.dtype] = {
    "i1": np.dtype(bool),
    **{f"i{bits}": jnp.dtype(f"int{bits}") for bits in (4, 8, 16, 32, 64)},
    **{f"ui{bits}": jnp.dtype(f"uint{bits}") for bits in (4, 8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": jnp.dtype("bfloat16"),
    "f8E4M3FN": jnp.dtype("float8_e4m3fn"),
    "f8E5M2": jnp.dtype("float8_e5m2"),
    "complex<f32>": np.dtype("complex64"),
    "complex<f64>": np.dtype("complex128"),
}
_DIMENSION_NUMBERS = (
    stablehlo.DotDimensionNumbers,
    stablehlo.ConvDimensionNumbers,
    stablehlo.GatherDimensionNumbers,
    stablehlo.ScatterDimensionNumbers,
)
_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
_ENUM = re.compile(r"#stablehlo(?:<\w+ |\.\w+<)(\w+)>")


def dtype_of(element_type: ir.Type) -> np.dtype | None:
    return _DTYPES.get(str(element_type))


def dtypes_by_name() -> dict[str, np.dtype]:
    """As MLIR spells them, and as NumPy does."""
    return _DTYPES | {dtype.name: dtype for dtype in _DTYPES.values()}


def spec_of(type: ir.Type) -> jax.ShapeDtypeStruct | None:
    """None unless the type is an array with a static shape and a dtype that NumPy has."""
    is_static = isinstance(type, ir.RankedTensorType) and type.has_static_shape
    dtype = dtype_of(type.element_type) if is_static else None
    return None if dtype is None else jax.ShapeDtypeStruct(tuple(type.shape), dtype)


def tensor_type(shape: Sequence[int], dtype: Any) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), mlir.dtype_to_ir_type(np.dtype(dtype)))


def to_python(attribute: ir.Attribute) -> Any:
    """Attributes with no natural Python form come back as they are: they are immutable."""
    match attribute:
        case ir.DenseI64ArrayAttr() | ir.DenseI32ArrayAttr() | ir.DenseBoolArrayAttr():
            return tuple(attribute)
        case ir.UnitAttr():
            return True
        case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.FlatSymbolRefAttr():
            return attribute.value
        case ir.StringAttr():
            return attribute.value_bytes.decode(errors="surrogateescape")
        case ir.ArrayAttr():
            return tuple(map(to_python, attribute))
        case ir.DictAttr():
            return {entry.name: to_python(entry.attr) for entry in attribute}
        case ir.DenseElementsAttr():
            return _to_array(attribute)
    for kind in _DIMENSION_NUMBERS:
        if kind.isinstance(attribute):
            return kind(attribute)
    enum = _ENUM.fullmatch(str(attribute))
    return enum[1] if enum else attribute


def _to_array(attribute: ir.DenseElementsAttr) -> Any:
    dtype = dtype_of(attribute.type.element_type)
    if dtype is not None and (scalar := splat(attribute)) is not None:
        return np.broadcast_to(np.array(scalar).astype(dtype), attribute.type.shape)
    try:
        array = np.array(attribute)
    except (TypeError, ValueError, BufferError):  # an element type that NumPy's buffers lack
        return attribute
    return array if array.dtype != object else attribute


def splat(attribute: ir.Attribute | None) -> bool | int | float | None:
    """The one real value that fills a dense attribute, if there is one."""
    is_real = isinstance(attribute, ir.DenseIntElementsAttr | ir.DenseFPElementsAttr)
    if attribute is None or not is_real or not attribute.is_splat:
        return None
    return attribute.get_splat_value().value


def converted_exactly(number: float | None, dtype: np.dtype) -> bool | int | float | None:
    """None if the dtype cannot hold the number, or XLA might flush it to zero."""
    if number is None or dtype.kind == "c" or 0 < abs(number) < _SMALLEST_NORMAL:
        return None
    with np.errstate(all="ignore"):
        converted = np.array(number).astype(dtype).item()
    return (
        converted if converted == number or (math.isnan(converted) and math.isnan(number)) else None
    )


def to_attribute(value: Any) -> ir.Attribute:
    """Tuples of ints become `array<i64: ...>`, the form that StableHLO's dimensions take."""
    match value:
        case ir.Attribute():
            return value
        case tuple() if all(isinstance(item, int) for item in value):
            return ir.DenseI64ArrayAttr.get(list(value))
        case list() | tuple():
            return ir.ArrayAttr.get([to_attribute(item) for item in value])
        case dict():
            return ir.DictAttr.get({key: to_attribute(item) for key, item in value.items()})
    return mlir.ir_attribute(value)
