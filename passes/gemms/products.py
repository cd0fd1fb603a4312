"""A `dot_general` as a product of labelled arrays, and the type to multiply it in."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from hlopass import Declined, Op, Value
from hlopass.gpu import hardware
from hlopass.ops import Dot, Transpose

from . import operations
from .description import BYTES, FP8

# An axis of the result is labelled with its position, and the summed axes come after those.
# Axes of length 1 have no label.
Labels = tuple[int, ...]

_ALGORITHM_TYPES = {"bf16": "bfloat16", "f16": "float16", "tf32": "tfloat32", "f32": "float32"}
_FIRST_WITH_FP8 = 90  # sm_89 has them, but not with every tileiras that we admit


@dataclasses.dataclass(frozen=True)
class View:
    """A value whose elements, in row-major order, run over these labels."""

    value: Value
    labels: Labels


@dataclasses.dataclass(frozen=True)
class Product:
    """`left` and `right` hold each operand and what it is a transpose of, the furthest first."""

    op: Op
    left: tuple[View, ...]
    right: tuple[View, ...]
    lengths: dict[int, int]
    batch: Labels
    rows: Labels
    columns: Labels
    summed: Labels
    multiplied: str

    @property
    def labels(self) -> Labels:
        return (*self.batch, *self.rows, *self.columns)

    def size(self, labels: Iterable[int]) -> int:
        return math.prod(self.lengths[label] for label in labels)

    def shares_an_operand(self, other: "Product") -> bool:
        """And has the same shape in every respect, so that one loop can compute both."""
        forms = [(p.lengths, p.batch, p.rows, p.columns, p.multiplied) for p in (self, other)]
        is_shared = self.left[0] == other.left[0] or self.right[0] == other.right[0]
        return is_shared and forms[0] == forms[1]


def read(op: Dot, architecture: str | None) -> Product:
    """Declines what no GEMM kernel computes."""
    if not (op.lhs.size and op.rhs.size):
        raise Declined("an operand is empty")
    indexing, (left, right) = op.indexing, op.axes
    lengths = {label: dim.size for label, dim in enumerate(indexing.dims) if dim.size > 1}
    letters: Any = indexing.letters
    views = list(map(_views, op.operands, letters))
    groups = (0, left.batch), (0, left.free), (1, right.free), (0, left.contracting)
    batch, rows, columns, depth = (
        tuple(x for axis in axes if (x := letters[side][axis]) in lengths) for side, axes in groups
    )
    if not depth:
        raise Declined("it sums over nothing, so it is an elementwise product")
    if not rows and not columns:
        raise Declined("it is an inner product of vectors, which is a reduction and no GEMM")
    multiplied = _multiplied(op, op.terms, architecture)
    return Product(op, views[0], views[1], lengths, batch, rows, columns, depth, multiplied)


def _views(value: Value, labels: Labels) -> tuple[View, ...]:
    own = View(value, tuple(x for x, n in zip(labels, value.shape, strict=True) if n > 1))
    if not isinstance(op := value.owner, Transpose):
        return (own,)
    return (*_views(op.operands[0], op.indexing.follow(labels)[0]), own)


def _multiplied(op: Dot, depth: int, architecture: str | None) -> str:
    """Products of this type are exact or as asked, and they are summed in 32 bits."""
    a, b, result = (value.dtype.name for value in (*op.operands, op.result))
    if a in BYTES and b in BYTES and result in operations.DTYPES[1:]:
        largest = math.prod(max(np.iinfo(x).max, -np.iinfo(x).min) for x in (a, b))
        if depth * largest >= 2**31:
            raise Declined("its sums could overflow 32 bits, where tensor cores saturate")
        return "bytes"
    if not all(dtype in (*FP8, *operations.FLOATS) for dtype in (a, b, result)):
        raise Declined(f"there is no kernel for {a} @ {b} -> {result}")
    if {a, b}.intersection(FP8) and hardware.capability(architecture or "sm_90") < _FIRST_WITH_FP8:
        raise Declined(f"{architecture} has no 8-bit floats that cuTile is sure to compile")

    # float16 holds both kinds of 8-bit float.
    exact = a if a == b else "float16" if {a, b} <= {*FP8, "float16"} else "float32"
    if op.algorithm is not None:
        return _as_asked(op.algorithm, exact, (a, b))
    # As in XLA on a GPU, only HIGHEST keeps all of a float32's digits.
    is_highest = "HIGHEST" in op.precision
    return "tfloat32" if exact == "float32" and not is_highest else exact


def _as_asked(algorithm: dict[str, str], exact: str, dtypes: tuple[str, str]) -> str:
    left, right = algorithm["lhs_precision_type"], algorithm["rhs_precision_type"]
    if (passes := algorithm["num_primitive_operations"]) != "1":
        raise Declined(f"its algorithm takes {passes} passes of {left}, and the kernel takes one")
    if left.startswith("f8") and all(dtype in FP8 for dtype in dtypes):
        return exact
    if left != right or left not in _ALGORITHM_TYPES or algorithm["accumulation_type"] == "f64":
        raise Declined(f"there is no kernel for its algorithm, which multiplies {left} by {right}")
    is_wider = left in ("tf32", "f32") and exact != "float32"
    return exact if is_wider else _ALGORITHM_TYPES[left]
