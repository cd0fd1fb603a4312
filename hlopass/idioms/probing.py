"""What some ops compute, found by running them in float64 on three elements of each axis.

The ops that are admitted treat all elements of an axis alike. So this is the real program, on
inputs whose elements repeat: a sum counts each as often as it stands for. Two smooth functions that
agree at random points are the same. Conversions between floats count as rounding, and are left out.
"""

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..analysis import constants
from ..analysis.connected import components
from ..analysis.equivalence import CONSTRAINT
from ..errors import Declined
from ..ir.handles import Op, Value
from ..ops import (
    Broadcast,
    Compare,
    Dot,
    Reduce,
    Reshape,
    Structured,
    Transpose,
    before_loops,
    long_axes,
)

Arrays = Mapping[Value, np.ndarray]

_POINTS = 3
_SMOOTH: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "power")},
    **{name: getattr(np, name) for name in ("log", "sqrt", "square", "tanh")},
    "negate": np.negative,
    "fma": lambda a, b, c: a * b + c,
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "log_plus_one": np.log1p,
    "sine": np.sin,
    "cosine": np.cos,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
}
_PIECEWISE: dict[str, Any] = {
    "abs": np.abs,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "select": np.where,
}
_COMPARISONS: dict[str, Any] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_LEAST_MANTISSA = 7  # bfloat16's


def short_name(op: Op) -> str:
    return op.name.partition(".")[2]


def number(value: Value) -> float | None:
    """What fills it, if that follows from constants, as the divisor of a variance does."""
    while value.constant is None and (op := (value := before_loops(value)).owner):
        if not (isinstance(op, Broadcast) or op.name == CONSTRAINT):
            break
        value = op.operands[0]
    if (
        value.constant is None
        and value.owner
        and short_name(value.owner) == "convert"
        and is_float(value)
    ):
        wide = number(value.owner.operands[0])
        return None if wide is None else float(np.asarray(wide).astype(value.dtype))
    if value.constant is not None or not (value.is_static and value.has_dtype) or value.ndim:
        return value.constant
    found = constants.approximated(value)
    return None if found is None else found.item()


def is_rounding(op: Op) -> bool:
    """Whether it passes on its operand, but for rounding it to no less than 16 bits."""
    if short_name(op) == "reduce_precision":
        return op.attr("mantissa_bits") >= _LEAST_MANTISSA and op.attr("exponent_bits") >= 5
    is_convert = short_name(op) == "convert" and all(map(is_float, (*op.operands, op.result)))
    return is_convert or op.name == CONSTRAINT


def is_float(value: Value) -> bool:
    return value.is_inexact and value.dtype.kind != "c" and value.dtype.itemsize > 1


def is_glue(op: Op) -> bool:
    return isinstance(op, Broadcast | Transpose | Reshape) or is_rounding(op)


def is_smooth(op: Op) -> bool:
    """Of a maximum, the kinds that guard a softmax or a variance count too."""
    if not can_run(op):
        return False
    if short_name(op) == "select":
        return number(op.operands[0]) is not None
    if short_name(op) == "maximum":
        return any(number(value) in (0, -math.inf) for value in op.operands)
    return is_glue(op) or isinstance(op, Dot | Reduce) or short_name(op) in _SMOOTH


def can_run(op: Op) -> bool:
    arrays = *op.operands, *op.results
    if len(op.results) != 1 or not all(x.is_static and x.has_dtype and x.size for x in arrays):
        return False
    if not all(is_float(x) or x.dtype == bool for x in arrays):
        return False
    if isinstance(op, Reduce):
        start = op.operands[1].constant
        return (op.combiner, start) in (("add", 0), ("maximum", -math.inf))
    is_known = short_name(op) in (*_SMOOTH, *_PIECEWISE) and is_float(op.result)
    is_mask = short_name(op) == "convert" and op.operands[0].dtype == bool
    return is_known or is_mask or is_glue(op) or isinstance(op, Compare | Dot)


def in_order(ops: Iterable[Op]) -> list[Op]:
    """Of one block."""
    return sorted(ops, key=functools.cmp_to_key(_order))


def _order(a: Op, b: Op) -> int:
    return -1 if a.precedes(b) else 1


def between(inputs: Iterable[Value], results: Sequence[Value]) -> list[Op]:
    """The ops that compute the results from the inputs and from constants, in order."""
    seen, pending, found = {*inputs}, [*results], list[Op]()
    while pending:
        if (value := pending.pop()) not in seen and number(value) is None:
            seen.add(value)
            if (op := value.owner) is None or (found and not op.is_beside(found[0])):
                raise Declined("it reads a value from outside its block")
            found.append(op)
            pending += op.operands
    return in_order({*found})


class Probe:
    """An atom is an axis that no reshape cuts, and all the axes that run along with it."""

    def __init__(self, ops: Sequence[Op]) -> None:
        if unknown := next((op for op in ops if not can_run(op)), None):
            raise Declined(f"it has a {unknown.name}")
        self.ops, made = ops, {op.result for op in ops}
        read = dict.fromkeys(value for op in ops for value in op.operands)
        self.inputs = [value for value in read if value not in made and number(value) is None]
        self._lengths: dict[Hashable, int] = {}
        self._links: list[tuple[Hashable, Hashable]] = []
        self._cuts: list[tuple[Hashable, list[Hashable]]] = []
        for op in ops:
            self._link(op)
        self._parts: dict[Hashable, list[Hashable]] = {}
        while self._unify():
            pass

    def _link(self, op: Op) -> None:
        arrays = *op.operands, op.result
        self._lengths |= {(x, axis): x.shape[axis] for x in arrays for axis in long_axes(x.shape)}
        if not isinstance(op, Structured):  # a constraint
            self._links += (
                ((op.result, a), (op.operands[0], a)) for a in long_axes(op.result.shape)
            )
            return
        indexing = op.indexing
        self._lengths |= {
            (op, dim): size for dim, (size, _) in enumerate(indexing.dims) if size > 1
        }
        for value, indices in zip(arrays, (*indexing.operands, indexing.result), strict=True):
            runs: dict[int, list[Hashable]] = {}
            # One constant may serve many ops, whose axes have nothing to do with one another.
            for axis in (
                long_axes(value.shape) if value is op.result or number(value) is None else ()
            ):
                runs.setdefault(indices[axis].terms[0][0], []).append((value, axis))
            self._links += (((op, dim), run[0]) for dim, run in runs.items() if len(run) == 1)
            self._cuts += (((op, dim), run) for dim, run in runs.items() if len(run) > 1)

    def _unify(self) -> bool:
        self._class = {key: own[0] for own in components(self._lengths, self._links) for key in own}
        self._parts, count = {}, len(self._links)
        for whole, parts in self._cuts:
            first = self._parts.setdefault(self._class[whole], parts)
            if [*map(self._lengths.get, first)] != [*map(self._lengths.get, parts)]:
                raise Declined("it cuts one axis in two ways")
            both = zip(first, parts, strict=True)
            self._links += ((a, b) for a, b in both if self._class[a] != self._class[b])
        return len(self._links) > count

    def atoms_of(self, key: Hashable) -> tuple[Hashable, ...]:
        if key not in self._class:
            return ()
        parts = self._parts.get(own := self._class[key])
        return (own,) if parts is None else tuple(a for part in parts for a in self.atoms_of(part))

    def atoms(self, value: Value) -> tuple[Hashable, ...]:
        return tuple(atom for axis in range(value.ndim) for atom in self.atoms_of((value, axis)))

    def length(self, atom: Hashable) -> int:
        return self._lengths[atom]

    def _points(self, key: Hashable) -> int:
        return math.prod(min(_POINTS, self._lengths[atom]) for atom in self.atoms_of(key))

    def shape(self, value: Value) -> tuple[int, ...]:
        return tuple(self._points((value, axis)) for axis in range(value.ndim))

    def as_in(self, x: np.ndarray, value: Value, other: Value) -> np.ndarray:
        """The sample of one value, laid out as another's and of length 1 along what it lacks."""
        own, wanted = self.atoms(value), self.atoms(other)
        x = x.reshape([self._points(atom) for atom in own])
        x = x.transpose([own.index(atom) for atom in wanted if atom in own])
        x = x.reshape([self._points(atom) if atom in own else 1 for atom in wanted])
        return np.broadcast_to(x, [*map(self._points, wanted)]).reshape(self.shape(other))

    def draw(self, rng: np.random.Generator, scale: float = 1) -> dict[Value, np.ndarray]:
        shapes = {value: self.shape(value) for value in self.inputs}
        return {
            x: np.asarray(
                rng.random(shape) < 0.8 if x.dtype == bool else scale * rng.standard_normal(shape)
            )
            for x, shape in shapes.items()
        }

    def run(self, given: Arrays) -> dict[Value, np.ndarray]:
        known = dict(given)
        with np.errstate(all="ignore"):
            for op in self.ops:
                operands = (
                    known[x] if number(x) is None else np.array(number(x)) for x in op.operands
                )
                known[op.result] = np.broadcast_to(self._run(op, *operands), self.shape(op.result))
        return known

    def _run(self, op: Op, *operands: np.ndarray) -> np.ndarray:
        x = operands[0]
        if isinstance(op, Dot | Reduce):
            return self._combine(op, operands)
        if isinstance(op, Compare):
            return _COMPARISONS[op.direction](*operands)
        if not is_glue(op):
            name = short_name(op)
            return x * 1.0 if name == "convert" else (_SMOOTH | _PIECEWISE)[name](*operands)
        if not x.ndim or is_rounding(op):
            return x
        if isinstance(op, Broadcast):
            x = x.transpose(np.argsort(op.axes).tolist())
            return np.expand_dims(x, tuple(a for a in range(op.result.ndim) if a not in op.axes))
        return (
            x.transpose(op.permutation)
            if isinstance(op, Transpose)
            else x.reshape(self.shape(op.result))
        )

    def _combine(self, op: Dot | Reduce, operands: Sequence[np.ndarray]) -> np.ndarray:
        letters: Any = op.indexing.letters
        *inputs, output = letters
        shapes = [[self._points((op, dim)) for dim in own] for own in letters]
        first, second = map(np.broadcast_to, operands, shapes)
        summed = [dim for dim in inputs[0] if dim not in output]
        if isinstance(op, Reduce) and op.combiner == "maximum":
            return first.max(tuple(map(inputs[0].index, summed)))
        weight = math.prod(
            self._lengths.get((op, dim), 1) / self._points((op, dim)) for dim in summed
        )
        others = (second, inputs[1]) if isinstance(op, Dot) else ()
        return weight * np.einsum(first, inputs[0], *others, output)
