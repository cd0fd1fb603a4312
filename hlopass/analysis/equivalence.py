"""Whether two values are computed in the same way, and if not, where they first differ.

Broadcasts, transposes and axes of length 1 count only by their joint effect, wherever they stand
among elementwise ops, and the operands of a commutative op may come in either order. All else must
agree: ops, types, attributes, constants, and the bodies of the functions that they name.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..errors import Miss
from ..ir import kinds, raw
from ..ir.handles import Op, Value
from ..ops import is_move, long_axes
from . import partitioning

T = TypeVar("T")

CONSTRAINT = "sdy.sharding_constraint"

_MIRRORED = {"EQ": "EQ", "NE": "NE", "LT": "GT", "GT": "LT", "LE": "GE", "GE": "LE"}
_DIRECTION = "comparison_direction"
# These say where or under what name an op runs, and not what it computes.
INCIDENTAL = {*partitioning.ATTRIBUTES, raw.FRONTEND_ATTRIBUTES}
# These name functions, whose bodies are compared instead.
_REFERENCES = "callee", "decomposition", "called_computations"
# JAX writes these out, and MLIR's text leaves them out.
_DEFAULTS = {
    **dict.fromkeys(("has_side_effect", "indices_are_sorted", "is_stable", "lower"), "false"),
    "api_version": "1 : i32",
    "backend_config": '""',
    "composite_attributes": "{}",
    "output_operand_aliases": "[]",
    "unique_indices": "false",
    "version": "0 : i32",
}
_MAX_DEPTH = 200
_MAX_SHOWN = 60


class Spread(NamedTuple):
    """A value laid out over some frame: pairs of an axis of the frame and the value's own."""

    value: Value
    axes: tuple[tuple[int, int], ...]

    @staticmethod
    def whole(value: Value) -> "Spread":
        return Spread(value, tuple((axis, axis) for axis in long_axes(value.shape)))

    def operand(self, value: Value) -> "Spread":
        """An operand of its op, in the same frame if that op is elementwise or a move."""
        op = self.value.owner
        assert op is not None
        if is_move(op):
            moved = op.indexing.source_axes
            return Spread(value, tuple((at, moved[own]) for at, own in self.axes if own in moved))
        if keeps_frame(op):
            return Spread(value, self.axes if value.ndim else ())
        return Spread.whole(value)


def keeps_frame(op: Op) -> bool:
    return op.name in kinds.ELEMENTWISE or op.name == CONSTRAINT


def name_of(op: Op) -> str:
    """`square(x)` is `x * x`."""
    return "stablehlo.multiply" if op.name == "chlo.square" else op.name


def operands_of(op: Op) -> tuple[Value, ...]:
    return op.operands * 2 if op.name == "chlo.square" else op.operands


def orders(op: Op) -> list[tuple[Value, ...]]:
    """Its operands, and for a comparison or a commutative op, the two swapped."""
    operands = operands_of(op)
    may_swap = op.name in kinds.COMMUTATIVE or op.name == "stablehlo.compare"
    return [operands, operands[::-1]] if may_swap and operands[0] != operands[1] else [operands]


def described(value: Value) -> str:
    if value.constant is not None:
        is_short = isinstance(value.constant, float) and value.dtype.itemsize <= 4
        return f"the constant {value.constant:{'.9g' * is_short}}"
    return "an argument" if value.owner is None else value.owner.name


def difference(wanted: str, found: str, under: Op) -> str:
    place = f" at {under.source}" if under.source else ""
    return f"the pattern has {wanted} where the {under.name}{place} has {found}"


class Comparison:
    """Of a pattern with a program. `bound` has the program's value for each of its arguments."""

    def __init__(self, bound: Mapping[Value, Value], is_pure: Callable[[Op], bool]) -> None:
        self.miss = Miss("it differs from the pattern")
        self._bound, self._is_pure = dict(bound), is_pure
        self._known: dict[tuple[Spread, Spread], bool] = {}

    def is_same(self, wanted: Value, found: Value, under: Op, depth: int = 0) -> bool:
        if wanted.type != found.type:
            return self._differ(f"a {wanted.type}", f"a {found.type}", under, depth)
        return self._agree(Spread.whole(wanted), Spread.whole(found), under, depth)

    def _agree(self, wanted: Spread, found: Spread, under: Op, depth: int) -> bool:
        pair = self._source(wanted), self._source(found)
        if pair not in self._known:
            self._known[pair] = self._compare(*pair, under, depth)
        return self._known[pair]

    def _differ(self, wanted: str, found: str, under: Op, depth: float) -> bool:
        nearness = sum(self._known.values()) + depth
        if nearness >= self.miss.nearness:
            self.miss = Miss(difference(wanted, found, under), nearness)
        return False

    def _source(self, spread: Spread) -> Spread:
        """What it is made from by moves alone."""
        while True:
            spread = spread._replace(value=self._bound.get(spread.value, spread.value))
            op = spread.value.owner
            if op is None or not (is_move(op) or _is_identity(op)):
                return spread
            spread = spread.operand(op.operands[0])

    def _compare(self, left: Spread, right: Spread, under: Op, depth: int) -> bool:
        wanted, found = left.value, right.value
        model, op = wanted.owner, found.owner
        if wanted.dtype != found.dtype:
            return self._differ(str(wanted.dtype), str(found.dtype), under, depth)
        if wanted.constant is not None and found.constant is not None:
            is_equal = repr(wanted.constant) == repr(found.constant)  # -0.0 is not 0.0
            return is_equal or self._differ(described(wanted), described(found), under, depth + 1)
        is_alike = model and op and name_of(model) == name_of(op) and depth < _MAX_DEPTH
        if wanted is not found and not is_alike:
            if described(wanted) == described(found):
                return self._differ("the same value again", "another", under, depth + 1)
            return self._differ(described(wanted), described(found), under, depth)
        if wanted is found or not (op and keeps_frame(op)):
            if wanted.type != found.type:
                return self._differ(f"a {wanted.type}", f"a {found.type}", under, depth + 1)
            if left.axes != right.axes:
                return self._differ("a value along some axes", "it along others", under, depth + 1)
        return wanted is found or self._is_same_op(left, right, under, depth + 1)

    def _is_same_op(self, left: Spread, right: Spread, under: Op, depth: int) -> bool:
        model, op = left.value.owner, right.value.owner
        assert model is not None and op is not None
        if model.results.index(left.value) != op.results.index(right.value):
            return self._differ(f"one result of {op.name}", "another", under, depth)
        if not self._is_pure(op):
            return self._differ("a plain value", "side effects", op, depth)
        wanted, found = _attributes(model), _attributes(op)
        for key in sorted(wanted.keys() | found.keys()):
            if wanted.get(key) != found.get(key):
                a, b = _excerpts(wanted.get(key, "none"), found.get(key, "none"))
                return self._differ(f"{key} = {a}", f"{key} = {b}", op, depth + 1)
        allowed = orders(op)
        if direction := op.attr(_DIRECTION):
            ways = (direction, op.operands), (_MIRRORED[direction], op.operands[::-1])
            allowed = [operands for way, operands in ways if way == model.attr(_DIRECTION)]
            if not allowed:
                return self._differ(model.attr(_DIRECTION), direction, op, depth + 1)

        def agree(a: Value, b: Value) -> bool:
            if keeps_frame(op):
                return self._agree(left.operand(a), right.operand(b), op, depth)
            return self.is_same(a, b, op, depth)

        if not any(_pairwise(agree, operands_of(model), order) for order in allowed):
            return False

        def has_same_body(a: Op, b: Op) -> bool:
            if [x.type for x in a.arguments] != [x.type for x in b.arguments]:
                return self._differ("one body", "another", op, depth)
            if a is not b:
                self._bound.update(zip(a.arguments, b.arguments, strict=True))
            return _pairwise(agree, _yielded(a), _yielded(b))

        return _pairwise(has_same_body, [model, *_functions(model)], [op, *_functions(op)])


def _pairwise(test: Callable[[T, T], bool], a: Sequence[T], b: Sequence[T]) -> bool:
    return len(a) == len(b) and all(map(test, a, b))


def _excerpts(a: str, b: str) -> list[str]:
    """From the item in which they first differ."""
    start = 0
    if max(len(a), len(b)) > _MAX_SHOWN:
        shared = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b))
        start = a.rfind(", ", 0, shared) + 1
    parts = ("..." * bool(start) + text[start:] for text in (a, b))
    return [part[:_MAX_SHOWN] + "..." * (len(part) > _MAX_SHOWN) for part in parts]


def _functions(op: Op) -> list[Op]:
    found = (op.attr(key, ()) for key in _REFERENCES)
    names = [name for some in found for name in ([some] if isinstance(some, str) else some)]
    return list(map(op._handles.function, names))


def _yielded(op: Op) -> list[Value]:
    return [value for block in op.blocks for value in block[-1].operands]


def _is_identity(op: Op) -> bool:
    """JAX writes a convert where a weak type becomes a strong one."""
    is_idle = op.name == "stablehlo.convert" and op.operands[0].type == op.result.type
    return is_idle or op.name == CONSTRAINT


def _attributes(op: Op) -> dict[str, str]:
    behind = op._unwrap()
    if op.name == "stablehlo.constant":  # the bindings cannot read a complex one
        return {"value": behind.get_asm(use_local_scope=True).partition("dense")[2]}
    keys = set(behind.attributes) - INCIDENTAL - {_DIRECTION, *_REFERENCES}
    if set(op.attr("precision_config", ())) == {"DEFAULT"}:
        keys.remove("precision_config")
    found = {key: str(behind.attributes[key]) for key in keys}
    return {key: text for key, text in found.items() if text != _DEFAULTS.get(key)}
