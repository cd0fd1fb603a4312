"""The remarks of a run, for a terminal, a notebook or a program."""

import collections
import dataclasses
import html
import json
import os
from collections.abc import Iterator, Sequence

from ..errors import printable
from ..ir.locations import code_at, is_library
from . import numerics
from .remarks import Remark

JSON_VERSION = 1
_JSON_KEYS = "kind", "pass_name", "message", "rule", "source", "work"

_LINES, _PER_LINE = 10, 4
_COLOURS = {"fired": "#1a7f37", "declined": "#777", "warning": "#b35900"}

Place = tuple[str, int] | None


@dataclasses.dataclass(frozen=True)
class _Row:
    """Remarks that read the same."""

    first: Remark
    count: int
    work: int

    @property
    def rank(self) -> tuple[int, int]:
        """What needs attention, what changed, what a level holds back, and then the rest."""
        is_held_back = self.first.message.startswith(numerics.HELD_BACK)
        return {"warning": 0, "fired": 1}.get(self.first.kind, 3 - is_held_back), -self.work

    @property
    def text(self) -> str:
        return f"{self.first.origin}: {self.first.message}" + f" ({self.count} times)" * (
            self.count > 1
        )


@dataclasses.dataclass(frozen=True)
class _Group:
    title: str  # empty for remarks with no place
    rows: Sequence[_Row]
    hidden: int


@dataclasses.dataclass(frozen=True)
class Explanation:
    """The remarks of one run. It prints by source line, with the biggest effects first."""

    remarks: tuple[Remark, ...]

    @property
    def fired(self) -> list[Remark]:
        return [remark for remark in self.remarks if remark.kind == "fired"]

    @property
    def declined(self) -> list[Remark]:
        return [remark for remark in self.remarks if remark.kind == "declined"]

    @property
    def headline(self) -> str:
        """One sentence on what changed."""
        if not self.fired:
            return "hlopass changed nothing: this program runs as it does under jax.jit."
        count = len({_key(remark)[0] for remark in self.fired if remark.source})
        where = f"{count} line{'s' * (count > 1)} of " * bool(count)
        most = max(self.fired, key=lambda remark: (remark.source is not None, remark.work))
        place = f"{os.path.basename(most.source.file)}:{most.source.line}" if most.source else ""
        lead = f", {'most of all ' * (count > 1)}{place}" if place else ""
        return f"hlopass changed {where}this program{lead} ({most.pass_name})."

    def to_text(self, full: bool = False, quote: bool = True) -> str:
        """Unless `full`, only what changed and what a user could act on, for the lines that matter
        most. Without `quote` it has no headline and no source, as suits a golden file."""
        groups, summary = self._arranged(full, quote)
        lines = [self.headline] * quote
        for group in groups:
            indent = "  " if group.title else ""
            lines += [group.title] if group.title else []
            lines += (f"{indent}{row.first.kind:9}{row.text}" for row in group.rows)
            lines += [f"{indent}and {group.hidden} more"] if group.hidden else []
        return "\n".join(map(printable, [*lines, summary]))

    __str__ = __repr__ = to_text

    def to_json(self) -> str:
        """All remarks, in the order of the text."""
        ordered = sorted(self.remarks, key=self._position().__getitem__)
        entries = [{key: dataclasses.asdict(r)[key] for key in _JSON_KEYS} for r in ordered]
        return json.dumps({"version": JSON_VERSION, "remarks": entries}, indent=1)

    def _position(self) -> dict[Remark, int]:
        rows = (row.first for rows in self._rows(full=True).values() for row in rows)
        order = {_key(remark): index for index, remark in enumerate(rows)}
        return {remark: order[_key(remark)] for remark in self.remarks}

    def _repr_html_(self) -> str:
        groups, summary = self._arranged(full=False)
        rows = "".join(row for group in groups for row in _html_rows(group))
        return (
            f"<p>{html.escape(self.headline)}</p><table>{rows}</table><p>{html.escape(summary)}</p>"
        )

    def _rows(self, full: bool) -> dict[Place, list[_Row]]:
        alike = collections.defaultdict(list)
        for remark in self.remarks:
            if full or not remark.is_minor:
                alike[_key(remark)].append(remark)
        places: dict[Place, list[_Row]] = collections.defaultdict(list)
        for (place, *_), same in alike.items():
            places[place].append(_Row(same[0], len(same), sum(remark.work for remark in same)))
        for rows in places.values():
            rows.sort(key=lambda row: row.rank)

        def rank(place: Place) -> tuple[object, ...]:
            top = places[place][0].rank[0]
            work = sum(row.work for row in places[place] if row.rank[0] == top)
            return top, place is None, bool(place and is_library(place[0])), -work, place or ()

        return {place: places[place] for place in sorted(places, key=rank)}

    def _arranged(self, full: bool, quote: bool = True) -> tuple[list[_Group], str]:
        """Remarks with no place are about whole passes, so they are shown beside the ten lines."""
        places = self._rows(full)
        lines = [place for place in places if place is not None]
        hidden = set() if full else set(lines[_LINES:])
        groups = []
        for place, rows in places.items():
            shown = rows if full else rows[: _PER_LINE if place else _LINES]
            if place not in hidden:
                groups.append(_Group(_title(place, quote), shown, len(rows) - len(shown)))
        summary = f"{len(self.fired)} fired, {len(self.declined)} declined"
        has_minor = not full and any(remark.is_minor for remark in self.remarks)
        if hidden or has_minor or any(group.hidden for group in groups):
            summary += f"; {len(hidden)} more source lines are not shown" * bool(hidden)
            summary += "; to_text(full=True) or --explain-format full has all"
        return groups, summary


def _key(remark: Remark) -> tuple[Place, str, str, str]:
    place = (remark.source.file, remark.source.line) if remark.source else None
    return place, remark.kind, remark.origin, remark.message


def _title(place: Place, quote: bool) -> str:
    if place is None:
        return ""
    return f"{place[0]}:{place[1]}: {code_at(*place) if quote else ''}".rstrip()


def _html_rows(group: _Group) -> Iterator[str]:
    left = 'style="text-align:left"'
    title = html.escape(group.title or "The whole program")
    yield f'<tr><th colspan="2" {left}><code>{title}</code></th></tr>'
    for row in group.rows:
        kind = f'<td style="color:{_COLOURS[row.first.kind]}">{row.first.kind}</td>'
        yield f"<tr>{kind}<td {left}>{html.escape(row.text)}</td></tr>"
    if group.hidden:
        yield f"<tr><td></td><td {left}>and {group.hidden} more</td></tr>"
