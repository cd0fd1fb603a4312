"""The passes that a Python file defines, as `hlopass-opt --load` finds them."""

import inspect
from collections.abc import Mapping
from typing import Any

from . import building, rules


def defined_in(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """A module's own passes, rules, and functions whose one argument is `module`, by name.

    A rule that a pass of the same name holds is left to that pass.
    """

    def own(thing: Any) -> bool:
        return getattr(thing, "__module__", None) == namespace["__name__"]

    found: dict[str, Any] = {}
    public = [thing for name, thing in namespace.items() if not name.startswith("_")]
    for thing in public:
        if isinstance(thing, rules.Rule) and own(thing.function):
            found[thing.name] = thing
        elif inspect.isfunction(thing) and own(thing) and _takes_a_module(thing):
            found[rules.name_of(thing)] = thing
    return found | {cls.name: cls for cls in public if building.is_pass_class(cls) and own(cls)}


def _takes_a_module(function: Any) -> bool:
    first, *others = [*inspect.signature(function).parameters.values(), None]
    if first is None or any(p is not None and p.default is p.empty for p in others):
        return False
    return first.name in ("module", "mod", "m") or "Module" in str(first.annotation)
