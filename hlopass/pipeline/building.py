"""From what the user wrote as `pipeline=` to steps."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jax.extend.mlir import ir

from ..errors import UsageError, describe, suggestion
from . import native, options, passes, syntax
from .passes import Pass
from .registry import Registry
from .rules import Rule
from .steps import CallableStep, PassStep, Step

Element = str | Pass | type[Pass] | Rule | Callable[[ir.Module], None]
PipelineSpec = Element | Sequence[Element]

DEFAULT = "default"


def build(spec: PipelineSpec, registry: Registry | None = None) -> tuple[Step, ...]:
    registry = registry or Registry()
    steps: list[Step] = []
    for element in spec if isinstance(spec, list | tuple) else [spec]:
        if isinstance(element, str):
            for item in syntax.parse(element):
                steps += _named(item, registry)
        else:
            steps.append(_step(element))
    return tuple(steps)


def is_pass_class(thing: Any) -> bool:
    return isinstance(thing, type) and issubclass(thing, Pass)


def options_of(thing: Any) -> list[options.Field]:
    if is_pass_class(thing):
        return options.fields(thing)
    return options.fields(Pass) if isinstance(thing, Rule) else []


def _named(item: syntax.Item, registry: Registry) -> list[Step]:
    name = item.name.value
    if name == DEFAULT:
        return _default(registry, item)
    if name in registry.names():
        thing = registry.load(name)
        given = options.read(item, options_of(thing))
        try:
            return [_step(thing, **given)]
        except UsageError as error:
            is_placed = "\n" in str(error)  # it points into an option's own text
            raise error if is_placed else item.name.error(str(error)) from error
    if step := native.find(item):
        return [step]
    hint = suggestion(name, [DEFAULT, *registry.names(), *native.SUMMARIES])
    raise item.name.error(f"unknown pass '{name}'{hint}")


def default_members(registered: Iterable[Any]) -> list[type[Pass]]:
    members = [p for p in registered if is_pass_class(p) and p.default_position is not None]
    return sorted(members, key=lambda member: (member.default_position, member.name))


def _default(registry: Registry, item: syntax.Item) -> list[Step]:
    """Here `disable` may name a member, or a rule of any member."""
    given = options.read(item, options.fields(Pass))
    members = default_members(registry.load_all().values())
    known = [member.name for member in members] + [r.name for m in members for r in m.rules]
    try:
        disabled = _disabled(given.pop("disable", ""), known)
    except UsageError as error:
        raise item.name.error(str(error)) from error
    steps: list[Step] = []
    for member in members:
        own = ",".join(rule.name for rule in member.rules if rule.name in disabled)
        if member.name not in disabled:
            steps.append(PassStep(_instantiate(member, given | {"disable": own}), is_named=False))
    return steps


def _disabled(option: str, known: Sequence[str]) -> list[str]:
    if not isinstance(option, str):
        raise UsageError(f"`disable` is names with commas between, not a {type(option).__name__}")
    names = passes.names_in(option)
    for name in set(names).difference(known):
        raise UsageError(f"there is no rule '{name}' to disable{suggestion(name, known)}")
    return names


def _step(thing: Any, /, **given: Any) -> Step:
    if is_pass_class(thing):
        thing = _instantiate(thing, given)
    elif isinstance(thing, Rule):
        thing = passes.from_rule(thing, **given)
    if isinstance(thing, Pass):
        _disabled(thing.disable, [rule.name for rule in thing.rules])
        _ = thing.selector  # a misspelt one fails now
        return PassStep(thing)
    if callable(thing):
        return CallableStep(thing)
    raise UsageError(
        f"a pipeline holds strings, passes, rules and callables, not {type(thing).__name__}"
    )


def _instantiate(cls: type[Pass], given: dict[str, Any]) -> Pass:
    try:
        return cls(**given)
    except Exception as error:
        raise UsageError(f"cannot set up pass '{cls.name}': {describe(error)}") from error
