"""Passes by name. Built-in and outside ones alike come from an entry point."""

import functools
import importlib.metadata
import warnings
from collections.abc import Mapping
from typing import Any

from ..errors import Error, PassWarning, describe

ENTRY_POINT_GROUP = "hlopass.passes"


@functools.cache
def _entry_points() -> dict[str, list[importlib.metadata.EntryPoint]]:
    found: dict[str, dict[str, importlib.metadata.EntryPoint]] = {}
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        found.setdefault(entry.name, {})[entry.value] = entry
    if not found:
        raise Error("no passes are registered: hlopass must be installed, as by `pip install .`")
    return {name: list(entries.values()) for name, entries in sorted(found.items())}


class Registry:
    """Each name gives a Pass subclass, a rule, or a callable that takes a module."""

    def __init__(self, extra: Mapping[str, Any] | None = None) -> None:
        self._extra = dict(extra or {})
        for name in self._extra.keys() & {"default", *_entry_points()}:
            raise Error(f"there is a pass called '{name}' already")

    def names(self) -> list[str]:
        return [*_entry_points(), *self._extra]

    def load(self, name: str) -> Any:
        if name in self._extra:
            return self._extra[name]
        entry, *others = _entry_points()[name]
        if others:
            raise Error(f"pass '{name}' is registered as {entry.value} and as {others[0].value}")
        try:
            return entry.load()
        except Exception as error:
            raise Error(f"cannot load pass '{name}' ({entry.value}): {describe(error)}") from error

    def load_all(self) -> dict[str, Any]:
        """One broken package does not take the others down, but it is not passed over quietly."""
        loaded = {}
        for name in self.names():
            try:
                loaded[name] = self.load(name)
            except Error as error:
                warnings.warn(str(error), PassWarning, stacklevel=2)
        return loaded
