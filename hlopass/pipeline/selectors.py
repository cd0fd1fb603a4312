"""`where=`: a small language that picks ops, as in `scope == mlp and flops > 1e9`."""

import dataclasses
import fnmatch
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import lark

from ..analysis import costs
from ..errors import Declined, UsageError, suggestion
from ..ir import values
from ..ir.handles import Op
from . import syntax
from .syntax import Word

_GRAMMAR = r"""
    ?either: both (("or" | "||") both)*
    ?both: term (("and" | "&&") term)*
    ?term: ("not" | "!") term -> negation
         | "(" either ")"
         | key RELATION value -> relation
         | key "in" list -> membership
    key: WORD ("[" WORD "]")?
    ?value: WORD | QUOTED | list
    list: "(" _items? ")" | "[" _items? "]"
    _items: value ("," value)* ","?

    RELATION: "==" | "!=" | "<=" | ">=" | "<" | ">" | "="
    QUOTED: /"(\\.|[^"\\])*"/ | /'(\\.|[^'\\])*'/
    WORD: /[^\s,()\[\]"'=!<>&|~]+/
    %ignore /\s+/
"""
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMBERS: dict[str, Callable[[Op], float]] = {
    "flops": costs.flops,
    "size": lambda op: op.results[0].size,
    "ndim": lambda op: op.results[0].ndim,
}
_KEYS = ("scope", "dtype", "shape", "op", *_NUMBERS)
_MAX_DEPTH = 32

Test = Callable[[Op], bool]


@dataclasses.dataclass(frozen=True)
class Selector:
    """Call it on an op. One whose shape or dtype is asked about and not known is not selected."""

    source: str
    scopes: tuple[tuple[str, ...], ...]  # the patterns that it holds, name by name
    _test: Test

    def scope_of(self, op: Op) -> tuple[str, ...]:
        """The op's scope, as far as the first of those patterns that it matches."""
        ends = (_end_of_run(op.scope, patterns) for patterns in self.scopes)
        return op.scope[: next(filter(None, ends), 0)]

    def __call__(self, op: Op) -> bool:
        try:
            return self._test(op)
        except (Declined, IndexError):
            return False


def parse(source: str) -> Selector:
    if not isinstance(source, str):
        raise UsageError(f"`where` is text, not a {type(source).__name__}")
    return _parse(source)


@functools.lru_cache(maxsize=256)
def _parse(source: str) -> Selector:
    if not source.strip():
        return Selector(source, (), lambda op: True)
    try:
        tree = _parser().parse(source)
    except lark.UnexpectedInput as error:
        raise syntax.syntax_error(source, error) from None
    builder = _Builder(source, scopes=[])
    test = builder.test(tree, depth=0)
    return Selector(source, tuple(builder.scopes), test)


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, start="either", parser="lalr")


@dataclasses.dataclass(frozen=True)
class _Builder:
    source: str
    scopes: list[tuple[str, ...]]

    def test(self, tree: lark.Tree, depth: int) -> Test:
        if depth > _MAX_DEPTH:
            raise UsageError(f"`where` nests deeper than the limit of {_MAX_DEPTH}")
        if tree.data == "relation":
            return self.relation(*tree.children)
        if tree.data == "membership":
            key, choices = tree.children
            tests = [self.equality(key, choice) for choice in choices.children]
        else:
            tests = [self.test(child, depth + 1) for child in tree.children]
        if tree.data == "negation":
            return lambda op: not tests[0](op)
        combine = all if tree.data == "both" else any
        return lambda op: combine(test(op) for test in tests)

    def relation(self, key: lark.Tree, sign: Any, value: Any) -> Test:
        if sign not in _ORDERINGS:
            is_equal = self.equality(key, value)
            return (lambda op: not is_equal(op)) if sign == "!=" else is_equal
        measure = self.measure(key)
        if measure is None:
            raise syntax.word(sign, self.source).error(f"'{key.children[0]}' takes ==, != or in")
        bound = _number(self.word(value, key))
        return lambda op: _ORDERINGS[sign](measure(op), bound)

    def measure(self, key: lark.Tree) -> Callable[[Op], float] | None:
        name, *index = (syntax.word(token, self.source) for token in key.children)
        if name.value not in _KEYS:
            raise name.error(f"an op has no '{name.value}'{suggestion(name.value, _KEYS)}")
        if not index:
            return _NUMBERS.get(name.value)
        if name.value != "shape":
            raise index[0].error("only 'shape' takes an index")
        axis = _number(index[0], int)
        return lambda op: op.results[0].shape[axis]

    def equality(self, key: lark.Tree, value: Any) -> Test:
        if measure := self.measure(key):
            number = _number(self.word(value, key))
            return lambda op: measure(op) == number
        if key.children[0] == "shape":
            return self.shape(key, value)
        word = self.word(value, key)
        if key.children[0] == "scope":
            self.scopes.append(patterns := tuple(word.value.strip("/").split("/")))
            return lambda op: _end_of_run(op.scope, patterns) > 0
        if key.children[0] == "op":
            return lambda op: word.value in (op.name, op.name.partition(".")[2])
        known = values.dtypes_by_name()
        if word.value not in known:
            raise word.error(f"unknown dtype '{word.value}'{suggestion(word.value, known)}")
        return lambda op: any(v.dtype == known[word.value] for v in (*op.operands, *op.results))

    def shape(self, key: lark.Tree, value: Any) -> Test:
        if isinstance(value, lark.Tree):
            words = [self.word(item, key) for item in value.children]
        else:  # as MLIR spells it: 128x*
            whole = self.word(value, key)
            words = [dataclasses.replace(whole, value=part) for part in whole.value.split("x")]
        lengths = [None if word.value in "*?_" else _number(word, int) for word in words]
        return lambda op: (
            op.results[0].ndim == len(lengths)
            and all(
                wanted in (None, n) for wanted, n in zip(lengths, op.results[0].shape, strict=True)
            )
        )

    def word(self, value: Any, key: lark.Tree) -> Word:
        if isinstance(value, lark.Tree):
            name = syntax.word(key.children[0], self.source)
            raise name.error(f"'{name.value}' takes one value here; for several, write `in (...)`")
        return syntax.word(value, self.source)


def _number(word: Word, kind: Any = float) -> Any:
    try:
        return kind(word.value)
    except ValueError:
        expected = "an integer" if kind is int else "a number"
        raise word.error(f"expected {expected}, not '{word.value}'") from None


def _end_of_run(names: Sequence[str], patterns: Sequence[str]) -> int:
    """Of the first consecutive names that match the patterns, which may hold `*` and `?`; or 0."""
    starts = range(len(names) - len(patterns) + 1)
    literal = [pattern.replace("[", "[[]") for pattern in patterns]
    matches = (i for i in starts if all(map(fnmatch.fnmatchcase, names[i:], literal)))
    return next((start + len(patterns) for start in matches), 0)
