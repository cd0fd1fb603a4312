"""From a description to the kernel's source. Sizes are read at run time, so a cubin serves many."""

import math
import re
from collections.abc import Iterator

import numpy as np

from . import operations
from .description import CONSTANT, INPUT, PRODUCT, Array, Gemm, Step
from .operations import FLOATS, INTEGERS

_INDENT = "    "


def source(gemm: Gemm) -> str:
    text = "".join(f"{line}\n" for line in _kernel(gemm))
    for name, helper in reversed(operations.HELPERS.items()):
        if re.search(rf"\b{name}\(", text):
            text = f"{helper}\n{text}"
    return text


def _kernel(gemm: Gemm) -> Iterator[str]:
    tiling, output = gemm.tiling, gemm.outputs[0]
    names = [f"in{i}" for i in range(len(gemm.inputs))]
    names += [f"out{i}" for i in range(len(gemm.outputs))]
    first = gemm.products[0].arguments[0]
    batch = sorted(set(output.axes) - set("mn"))
    lengths = {axis: f"out0.shape[{output.axes.index(axis)}]" for axis in output.axes}

    yield f"def gemm({', '.join(names)}):"
    yield f"    rows = ct.cdiv({lengths['m']}, {tiling.m})"
    yield f"    columns = ct.cdiv({lengths['n']}, {tiling.n})"
    yield f"    depth = ct.cdiv(in{first}.shape[{gemm.inputs[first].axes.index('k')}], {tiling.k})"
    if tiling.persistent:
        tiles = " * ".join(["rows", "columns", *map(lengths.__getitem__, batch)])
        yield f"    for tile in range(ct.bid(0), {tiles}, ct.num_blocks(0)):"
    else:
        yield "    tile = ct.bid(0)"
    body = [*_position(batch, lengths, tiling.swizzle), *_products(gemm), *_epilogue(gemm)]
    yield from (_INDENT * (1 + tiling.persistent) + line for line in body)


def _position(batch: list[str], lengths: dict[str, str], swizzle: int) -> Iterator[str]:
    """Sets a variable for each axis, named by its letter, to the tile's index along it."""
    yield "within = tile % (rows * columns)" if batch else "within = tile"
    for index, axis in enumerate(reversed(batch)):
        yield (
            f"rest = rest // {lengths[batch[-index]]}"
            if index
            else "rest = tile // (rows * columns)"
        )
        yield f"{axis} = rest % {lengths[axis]}"
    yield f"top = within // ({swizzle} * columns) * {swizzle}"
    yield f"height = ct.minimum(rows - top, {swizzle})"
    yield f"m = top + within % ({swizzle} * columns) % height"
    yield f"n = within % ({swizzle} * columns) // height"


def _products(gemm: Gemm) -> Iterator[str]:
    """Tiles that overhang an edge load zeros, which add nothing. A store drops the overhang."""
    products = {i: step.arguments for i, step in enumerate(gemm.steps) if step.op == PRODUCT}
    for index in products:
        yield f"sum{index} = ct.zeros(({gemm.tiling.m}, {gemm.tiling.n}), ct.{_summed(gemm)})"
    yield "for k in range(depth):"
    for operand in dict.fromkeys(i for pair in products.values() for i in pair):
        array = gemm.inputs[operand]
        tile = _load(gemm, operand, "mk" if "m" in array.axes else "kn")
        is_ready = gemm.multiplied in (array.dtype, "bytes")
        yield f"    x{operand} = {tile if is_ready else _cast(tile, gemm.multiplied)}"
    for index, (left, right) in products.items():
        yield f"    sum{index} = ct.mma(x{left}, x{right}, sum{index})"


def _summed(gemm: Gemm) -> str:
    return "int32" if gemm.multiplied == "bytes" else "float32"


def _epilogue(gemm: Gemm) -> Iterator[str]:
    """Each output is stored as soon as it is there, which frees its registers."""
    rounded = _rounded(gemm)
    for index, step in enumerate(gemm.steps):
        value, dtype = _value(gemm, index)
        if index in rounded and step.op not in (INPUT, CONSTANT):
            value, dtype = _converted(value, dtype, step.dtype), step.dtype
        yield f"v{index} = {_converted(value, dtype, _held(step.dtype))}"
        for slot in (slot for slot, stored in enumerate(gemm.stored) if stored == index):
            yield _store(gemm, slot, _converted(f"v{index}", _held(step.dtype), step.dtype))


def _held(dtype: str) -> str:
    return "float32" if dtype in FLOATS else dtype


def _rounded(gemm: Gemm) -> set[int]:
    """The steps that are rounded to their own dtype. Other 16-bit floats keep float32's digits.

    That must not show. So what is stored or converted is rounded, for all its readers alike, and so
    is all that leads up to a comparison or another jump.
    """
    exposed: set[int] = set()
    rounded = set(gemm.stored)
    for index, step in reversed(list(enumerate(gemm.steps))):
        if step.op == "convert":
            rounded |= {index, *step.reads}
        is_float_to_other = step.op == "convert" and step.dtype not in FLOATS
        if step.reads and (
            index in exposed or is_float_to_other or operations.TABLE[step.op].jumps
        ):
            exposed |= set(step.reads)
    return rounded | exposed


def _value(gemm: Gemm, index: int) -> tuple[str, str]:
    """The source of a step, and the dtype that this gives."""
    step = gemm.steps[index]
    if step.op == PRODUCT:
        return f"sum{index}", _summed(gemm)
    if step.op == INPUT:
        return _load(gemm, step.arguments[0], "mn"), step.dtype
    if step.op == CONSTANT:
        return f"ct.full((1, 1), {_literal(step)}, {_dtype(_held(step.dtype))})", _held(step.dtype)
    read = gemm.steps[step.reads[-1]].dtype
    template = operations.TABLE[step.op].source(read)
    if template is None:
        raise ValueError(f"there is no {step.op} of {read}")
    text = template.format(*(f"v{i}" for i in step.reads))
    return text, _held(read if step.op == "convert" else step.dtype)


def _literal(step: Step) -> str:
    (number,) = step.arguments
    if step.dtype not in FLOATS:
        return repr(bool(number) if step.dtype == "bool" else int(number))
    return repr(float(number)) if math.isfinite(number) else f'float("{float(number)}")'


def _converted(value: str, old: str, new: str) -> str:
    """As StableHLO's `convert`. cuTile leaves it open what a float out of range becomes."""
    if old == new:
        return value
    if new == "bool":
        return f"~({value} == 0)"
    if old in FLOATS and new in INTEGERS:
        limits = np.iinfo(new)
        number = f"ct.where(ct.isnan({value}), 0.0, {value})"
        value = f"ct.minimum(ct.maximum({number}, {limits.min}.0), {limits.max}.0)"
    return _cast(value, new)


def _cast(value: str, dtype: str) -> str:
    return f"ct.astype({value}, {_dtype(dtype)})"


def _dtype(name: str) -> str:
    return "ct.bool_" if name == "bool" else f"ct.{name}"


def _load(gemm: Gemm, index: int, wanted: str) -> str:
    """A tile with the two wanted axes, of length 1 where the array lacks one."""
    array = gemm.inputs[index]
    shape, present = _shape(gemm, array.axes), [axis for axis in array.axes if axis in wanted]
    tile = f"ct.load(in{index}, {_index(array)}, {shape}, padding_mode=ct.PaddingMode.ZERO)"
    is_transposed = present == [*reversed(wanted)]
    axes = present if is_transposed else [axis if axis in present else "" for axis in wanted]
    if list(array.axes) != axes:
        tile = f"ct.reshape({tile}, {_shape(gemm, axes)})"
    return f"ct.transpose({tile})" if is_transposed else tile


def _store(gemm: Gemm, index: int, tile: str) -> str:
    array = gemm.outputs[index]
    if array.axes.index("n") < array.axes.index("m"):
        tile = f"ct.transpose({tile})"
    if len(array.axes) > 2:
        tile = f"ct.reshape({tile}, {_shape(gemm, array.axes)})"
    return f"ct.store(out{index}, {_index(array)}, {tile})"


def _index(array: Array) -> str:
    return f"({', '.join(array.axes or '0')}{',' * (len(array.axes) < 2)})"


def _shape(gemm: Gemm, axes: str | list[str]) -> tuple[int, ...]:
    sides = {"m": gemm.tiling.m, "n": gemm.tiling.n, "k": gemm.tiling.k}
    return tuple(sides.get(axis, 1) for axis in axes) or (1,)
