"""Connected components. SciPy has them too, but takes half a second to import."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def components(items: Iterable[T], links: Iterable[tuple[Hashable, Hashable]]) -> list[list[T]]:
    """The items, in order, in lists of those that are linked, perhaps by way of other things."""
    leaders: dict[Hashable, Hashable] = {}

    def leader(thing: Hashable) -> Hashable:
        while (above := leaders.get(thing, thing)) != thing:
            leaders[thing] = leaders.get(above, above)
            thing = leaders[thing]
        return thing

    for a, b in links:
        leaders[leader(a)] = leader(b)
    found: dict[Hashable, list[T]] = {}
    for item in items:
        found.setdefault(leader(item), []).append(item)
    return list(found.values())
