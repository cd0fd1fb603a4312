"""The remarks of a run, for a terminal, a notebook or a program."""

import collections
import dataclasses
import html
import json
import linecache
from collections.abc import Iterator, Sequence

from . import numerics
from .remarks import Remark

JSON_VERSION = 1

_LINES, _PER_LINE = 10, 4
_MAX_CODE = 100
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

    def to_text(self, full: bool = False, quote: bool = True) -> str:
        """Unless `full`, only the lines that matter most. With `quote`, each shows its source."""
        groups, summary = self._arranged(full, quote)
        lines = []
        for group in groups:
            indent = "  " if group.title else ""
            lines += [group.title] if group.title else []
            lines += (f"{indent}{row.first.kind:9}{row.text}" for row in group.rows)
            lines += [f"{indent}and {group.hidden} more"] if group.hidden else []
        return "\n".join(map(_printable, [*lines, summary]))

    __str__ = __repr__ = to_text

    def to_json(self) -> str:
        """All remarks, in the order of the text."""
        ordered = sorted(self.remarks, key=self._position().__getitem__)
        entries = [dataclasses.asdict(remark) for remark in ordered]
        return json.dumps({"version": JSON_VERSION, "remarks": entries}, indent=1)

    def _position(self) -> dict[Remark, int]:
        rows = (row.first for rows in self._rows().values() for row in rows)
        order = {_key(remark): index for index, remark in enumerate(rows)}
        return {remark: order[_key(remark)] for remark in self.remarks}

    def _repr_html_(self) -> str:
        groups, summary = self._arranged(full=False)
        rows = "".join(row for group in groups for row in _html_rows(group))
        return f"<table>{rows}</table><p>{html.escape(summary)}</p>"

    def _rows(self) -> dict[Place, list[_Row]]:
        alike = collections.defaultdict(list)
        for remark in self.remarks:
            alike[_key(remark)].append(remark)
        places: dict[Place, list[_Row]] = collections.defaultdict(list)
        for (place, *_), same in alike.items():
            places[place].append(_Row(same[0], len(same), sum(remark.work for remark in same)))
        for rows in places.values():
            rows.sort(key=lambda row: row.rank)

        def rank(place: Place) -> tuple[object, ...]:
            top = places[place][0].rank[0]
            work = sum(row.work for row in places[place] if row.rank[0] == top)
            return top, place is None, -work, place or ()

        return {place: places[place] for place in sorted(places, key=rank)}

    def _arranged(self, full: bool, quote: bool = True) -> tuple[list[_Group], str]:
        """Remarks with no place are about whole passes, so they are shown beside the ten lines."""
        places = self._rows()
        lines = [place for place in places if place is not None]
        hidden = set() if full else set(lines[_LINES:])
        groups = []
        for place, rows in places.items():
            shown = rows if full else rows[: _PER_LINE if place else _LINES]
            if place not in hidden:
                groups.append(_Group(_title(place, quote), shown, len(rows) - len(shown)))
        summary = f"{len(self.fired)} fired, {len(self.declined)} declined"
        if hidden or any(group.hidden for group in groups):
            summary += f"; {len(hidden)} more source lines are not shown" * bool(hidden)
            summary += "; to_text(full=True) or --explain-format full has all"
        return groups, summary


def _printable(line: str) -> str:
    """A file's name or a message may hold a line break, or a code that a terminal would obey."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in line)


def _key(remark: Remark) -> tuple[Place, str, str, str]:
    place = (remark.source.file, remark.source.line) if remark.source else None
    return place, remark.kind, remark.origin, remark.message


def _title(place: Place, quote: bool) -> str:
    """The file is named by the module, so only Python source is quoted, or a notebook's cell."""
    if place is None:
        return ""
    file, number = place
    is_python = file.endswith(".py") or file.startswith("<ipython-input")
    code = linecache.getline(file, number).strip() if is_python and quote else ""
    return f"{file}:{number}: {code[:_MAX_CODE]}{'...' * (len(code) > _MAX_CODE)}".rstrip()


def _html_rows(group: _Group) -> Iterator[str]:
    left = 'style="text-align:left"'
    title = html.escape(group.title or "The whole program")
    yield f'<tr><th colspan="2" {left}><code>{title}</code></th></tr>'
    for row in group.rows:
        kind = f'<td style="color:{_COLOURS[row.first.kind]}">{row.first.kind}</td>'
        yield f"<tr>{kind}<td {left}>{html.escape(row.text)}</td></tr>"
    if group.hidden:
        yield f"<tr><td></td><td {left}>and {group.hidden} more</td></tr>"
