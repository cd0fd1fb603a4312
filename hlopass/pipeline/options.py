"""A pass's options are the fields of its dataclass. This reads them from text."""

import dataclasses
import inspect
import re
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from ..errors import Error, suggestion
from .syntax import Item, Option

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "text"}


@dataclasses.dataclass(frozen=True)
class Field:
    """One option. `attribute` is its name in Python."""

    attribute: str
    type: Any
    default: Any = dataclasses.MISSING

    @property
    def name(self) -> str:
        return self.attribute.replace("_", "-")


def fields(cls: type) -> list[Field]:
    try:
        hints = typing.get_type_hints(cls)
    except NameError as error:
        raise Error(f"the options of {cls.__name__} have an unknown type: {error}") from None
    declared = {field.name: field for field in dataclasses.fields(cls)}
    for name in inspect.get_annotations(cls):
        if name not in declared and ClassVar not in (hints[name], typing.get_origin(hints[name])):
            raise Error(f"{cls.__name__} has options, so it needs @dataclass(frozen=True)")
    return [
        Field(name, hints[name], _default(field)) for name, field in declared.items() if field.init
    ]


def _default(field: dataclasses.Field) -> Any:
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


def read(item: Item, known: Sequence[Field]) -> dict[str, Any]:
    """The item's options as keyword arguments."""
    by_name = {field.name: field for field in known}
    given = {}
    for option in item.options:
        field = by_name.get(option.key.value.replace("_", "-"))
        if field is None:
            raise unknown(item, option, list(by_name))
        given[field.attribute] = _convert(option, field.type)
    for field in known:
        if field.default is dataclasses.MISSING and field.attribute not in given:
            raise item.name.error(f"'{item.name.value}' needs the option '{field.name}'")
    return given


def spell(instance: Any, known: Sequence[Field]) -> str | None:
    """The options that are not at their defaults, as `read` takes them; None if one has no text."""
    given = {field.name: getattr(instance, field.attribute) for field in known}
    if not all(isinstance(value, bool | int | float | str | None) for value in given.values()):
        return None
    return braced({f.name: str(given[f.name]) for f in known if given[f.name] != f.default})


def braced(settings: Mapping[str, str | None]) -> str:
    words = (
        key if value is None else '{}="{}"'.format(key, re.sub(r'([\\"])', r"\\\1", value))
        for key, value in settings.items()
    )
    return f"{{{' '.join(words)}}}" if settings else ""


def unknown(item: Item, option: Option, known: Sequence[str]) -> Error:
    key = option.key.value
    hint = suggestion(key, known) or "; it takes none"
    return option.key.error(f"'{item.name.value}' has no option '{key}'{hint}")


def describe(type: Any) -> str:
    type = _without_none(type)
    if typing.get_origin(type) is Literal:
        return " or ".join(map(str, typing.get_args(type)))
    return _DESCRIPTIONS.get(type, "a value that can be given only from Python")


def _convert(option: Option, type: Any) -> Any:
    type, word = _without_none(type), option.value
    if word is None and type is bool:
        return True
    try:
        if word is None:
            raise ValueError
        if typing.get_origin(type) is Literal:
            return {str(choice): choice for choice in typing.get_args(type)}[word.value]
        if type is bool:
            return _BOOLEANS[word.value.lower()]
        if type in _DESCRIPTIONS:
            return type(word.value)
        raise ValueError
    except (KeyError, ValueError):
        message = f"option '{option.key.value}' takes {describe(type)}"
        raise (word or option.key).error(message) from None


def _without_none(type: Any) -> Any:
    if typing.get_origin(type) in (typing.Union, types.UnionType):
        first, *others = (arg for arg in typing.get_args(type) if arg is not types.NoneType)
        return type if others else first
    return type
