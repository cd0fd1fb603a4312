"""Stating the shape of what a rule matches, as a Python expression over ops."""

import ast
import functools
import math
from collections.abc import Callable, Iterator, Sequence

from ..errors import Error, Miss, suggestion
from ..ir import kinds, raw
from ..ir.handles import Op, Value
from .structured import Compare

_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.Mod: "remainder", ast.Pow: "power", ast.MatMult: "dot_general", ast.BitAnd: "and",
    ast.BitOr: "or", ast.BitXor: "xor", ast.Invert: "not", ast.USub: "negate",
}  # fmt: skip
_DIRECTIONS: dict[type, str] = {
    ast.Eq: "EQ", ast.NotEq: "NE", ast.Lt: "LT", ast.LtE: "LE", ast.Gt: "GT", ast.GtE: "GE",
}  # fmt: skip
_NUMBERS = {"nan": math.nan, "inf": math.inf}

Bound = dict[str, Value]
_Misses = list[tuple[int, str, Value]]  # how deep, what was wanted, and what was there
# Yields each way in which a value matches, and adds to the list why others do not.
_Node = Callable[[Value, Bound, _Misses], Iterator[Bound]]


class Match:
    """The value for each name in a pattern, as an attribute."""

    def __init__(self, bound: Bound) -> None:
        self._bound = bound

    def __getattr__(self, name: str) -> Value:
        if name not in self._bound:
            raise AttributeError(f"the pattern binds no '{name}'{suggestion(name, self._bound)}")
        return self._bound[name]


def match(root: Op | Value, pattern: str, /, **given: Value) -> Match:
    """Matches a value, or an op's result. Otherwise it declines, and says what it found instead.

    A pattern is a Python expression, such as `a / sqrt(b)` or `select(x != x, nan, _)`:

    - An operator or a call is an op: `tanh(x)`, `chlo.square(x)`. `...` is any further operands.
      Commutative ops match either way round, and no comparison matches one in the total order.
    - A name is any value, the same each time, and `given` may fix it. `_` is any value.
    - A number, `nan` or `inf` is a constant that is filled with it, through broadcasts.
    - `p or q` is either, and `(name := p)` names what `p` matches.
    """
    misses: _Misses = []
    for bound in _parsed(pattern)(root.result if isinstance(root, Op) else root, given, misses):
        return Match(bound)
    raise _missed(*max(misses, key=lambda miss: miss[0]))


def find(root: Op | Value, pattern: str, /, **given: Value) -> Match | None:
    """As `match`, but gives None where that declines."""
    values = root.results if isinstance(root, Op) else (root,)
    bound = next(_parsed(pattern)(values[0], given, []), None) if len(values) == 1 else None
    return None if bound is None else Match(bound)


@functools.cache
def _parsed(pattern: str) -> _Node:
    try:
        return _node(ast.parse(pattern.strip(), mode="eval").body, 1)
    except SyntaxError as error:
        raise Error(f"cannot read the pattern {pattern!r}: {error.msg}") from None


def _node(tree: ast.expr, depth: int) -> _Node:
    match tree:
        case ast.Name(name) if name not in _NUMBERS:
            return _named(name, None, depth)
        case ast.NamedExpr(ast.Name(name), inner):
            return _named(name, _node(inner, depth), depth)
        case ast.BoolOp(ast.Or(), choices):
            nodes = [_node(choice, depth) for choice in choices]
            return lambda *state: (bound for node in nodes for bound in node(*state))
        case _ if (number := _number(tree)) is not None:
            return _constant(number, depth)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _op(_OPERATORS[type(operator)], [left, right], depth)
        case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
            return _op(_OPERATORS[type(operator)], [operand], depth)
        case ast.Compare(left, [operator], [right]) if type(operator) in _DIRECTIONS:
            return _op("compare", [left, right], depth, _DIRECTIONS[type(operator)])
        case ast.Call(function, operands, []):
            return _op(ast.unparse(function), operands, depth)
    raise SyntaxError(f"'{ast.unparse(tree)}' is no op, name or number")


def _number(tree: ast.expr) -> float | None:
    match tree:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(ast.USub(), operand) if (positive := _number(operand)) is not None:
            return -positive
    return _NUMBERS.get(tree.id) if isinstance(tree, ast.Name) else None


def _missed(depth: int, wanted: str, value: Value) -> Miss:
    op, number = value.owner, value.constant
    found = "an argument" if op is None else op.name
    if isinstance(op, Compare):
        found += f" {op.direction}" + " in the total order" * op.is_total
    found = found if number is None else f"the constant {number:g}"
    return Miss(f"expected {wanted}, found {found}", depth)


def _named(name: str, inner: _Node | None, depth: int) -> _Node:
    def node(value: Value, bound: Bound, misses: _Misses) -> Iterator[Bound]:
        for found in inner(value, bound, misses) if inner else [bound]:
            if name == "_" or found.get(name, value) is value:
                yield found if name == "_" else found | {name: value}
            else:
                misses.append((depth, f"'{name}' again", value))

    return node


def _constant(number: float, depth: int) -> _Node:
    def node(value: Value, bound: Bound, misses: _Misses) -> Iterator[Bound]:
        found = value.constant
        if found == number or (found is not None and math.isnan(found) and math.isnan(number)):
            yield bound
        else:
            misses.append((depth, f"the constant {number:g}", value))

    return node


def _op(name: str, operands: Sequence[ast.expr], depth: int, direction: str = "") -> _Node:
    name = name if "." in name else f"stablehlo.{name}"
    if name not in raw.OP_CLASSES and name not in kinds.ELEMENTWISE:
        raise SyntaxError(f"'{name}' is no op{suggestion(name, raw.OP_CLASSES)}")
    is_open = bool(operands) and getattr(operands[-1], "value", None) is ...
    nodes = [_node(operand, depth + 1) for operand in operands[: len(operands) - is_open]]
    swaps = name in kinds.COMMUTATIVE or direction in ("EQ", "NE")
    wanted = f"{name} {direction}".strip()

    def node(value: Value, bound: Bound, misses: _Misses) -> Iterator[Bound]:
        op = value.owner
        if op is None or op.name != name or (direction and not _compares(op, direction)):
            misses.append((depth, wanted, value))
        elif len(op.operands) < len(nodes) or (len(op.operands) > len(nodes) and not is_open):
            misses.append((depth, f"a {name} of {len(nodes)} operands", value))
        else:
            for order in (op.operands, op.operands[::-1])[: 1 + swaps]:
                yield from _all(nodes, order, bound, misses)

    return node


def _compares(op: Op, direction: str) -> bool:
    return isinstance(op, Compare) and op.direction == direction and not op.is_total


def _all(
    nodes: Sequence[_Node], values: Sequence[Value], bound: Bound, misses: _Misses
) -> Iterator[Bound]:
    if not nodes:
        yield bound
    for found in nodes[0](values[0], bound, misses) if nodes else ():
        yield from _all(nodes[1:], values[1:], found, misses)
