"""The grammar of pipeline strings, which is MLIR's: `a,b{key=value other="text"}`."""

import dataclasses
import functools
import re
from typing import Any

import lark

from ..errors import UsageError, suggestion
from ..formats import text

NAME = r"[A-Za-z_][\w.-]*"
_GRAMMAR = (
    r"""
    items: (item ("," item)*)?
    item: NAME options? | NAME "(" items ")"
    options: "{" (option ","?)* "}"
    option: NAME ("=" (QUOTED | WORD))?

    QUOTED: /"(\\.|[^"\\])*"/ | /'(\\.|[^'\\])*'/
    WORD: /[^\s,{}()"'=]+/
    %ignore /\s+/
"""
    + f"NAME: /{NAME}/"
)
_TERMINALS = {
    "NAME": "a name", "QUOTED": "a value", "WORD": "a value", "COMMA": "','", "EQUAL": "'='",
    "LBRACE": "'{'", "RBRACE": "'}'", "LPAR": "'('", "RPAR": "')'", "$END": "the end",
    "RELATION": "a comparison", "IN": "'in'", "AND": "'and'", "OR": "'or'", "NOT": "'not'",
    "LSQB": "'['", "RSQB": "']'",
}  # fmt: skip
_ANCHORS = ("builtin.module", "func.func", "any")
_MAX_ANCHORS = 8


@dataclasses.dataclass(frozen=True)
class Word:
    """A token that can point at itself in an error."""

    value: str
    source: str
    start: int
    end: int

    def error(self, message: str) -> UsageError:
        line_start = self.source.rfind("\n", 0, self.start) + 1
        line = self.source[line_start:].partition("\n")[0]
        pointer = text.point_at(line, self.start - line_start, self.end - self.start)
        return UsageError(f"{message}\n{pointer}")


@dataclasses.dataclass(frozen=True)
class Option:
    key: Word
    value: Word | None


@dataclasses.dataclass(frozen=True)
class Item:
    name: Word
    options: tuple[Option, ...] = ()


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, start="items", parser="lalr")


def parse(source: str) -> list[Item]:
    """The items in order. Anchors such as `builtin.module(...)` are accepted and flattened."""
    try:
        tree = _parser().parse(source)
    except lark.UnexpectedInput as error:
        raise syntax_error(source, error) from None
    return _items(tree, source, depth=0)


def _items(tree: lark.Tree, source: str, depth: int) -> list[Item]:
    found: list[Item] = []
    for item in tree.children:
        token, *rest = item.children
        name = word(token, source)
        if not rest or rest[0].data == "options":
            found.append(Item(name, _options(rest[0], source) if rest else ()))
        elif name.value not in _ANCHORS:
            hint = suggestion(name.value, _ANCHORS)
            raise name.error(f"'{name.value}' cannot hold passes (options go in braces){hint}")
        elif depth >= _MAX_ANCHORS:
            raise name.error(f"the pipeline nests deeper than the limit of {_MAX_ANCHORS}")
        else:
            found += _items(rest[0], source, depth + 1)
    return found


def _options(tree: lark.Tree, source: str) -> tuple[Option, ...]:
    options: dict[str, Option] = {}
    for option in tree.children:
        key, *value = (word(token, source) for token in option.children)
        if key.value in options:
            raise key.error(f"option '{key.value}' is given twice")
        options[key.value] = Option(key, value[0] if value else None)
    return tuple(options.values())


def word(token: Any, source: str) -> Word:
    value = str(token)
    if token.type == "QUOTED":
        value = re.sub(r"""\\([\\"'])""", r"\1", value[1:-1])
    return Word(value, source, token.start_pos or 0, token.end_pos or 0)


def syntax_error(source: str, error: lark.UnexpectedInput) -> UsageError:
    token = getattr(error, "token", None)
    at_end = token is not None and token.type == "$END"
    start = len(source) if at_end else error.pos_in_stream or 0
    names = getattr(error, "accepts", None) or getattr(error, "allowed", None) or ()
    expected = " or ".join(sorted({_TERMINALS[name] for name in names if name in _TERMINALS}))
    found = "end" if at_end else repr(str(token or source[start]))
    message = f"unexpected {found}" + (f"; expected {expected}" if expected else "")
    return Word("", source, start, start + 1).error(message)
