"""What `profile` found, for a terminal, a notebook, a browser or a program."""

import dataclasses
import html
import json
import os
from collections.abc import Iterator, Sequence

from ..errors import Error, printable
from ..ir import locations
from ..storage import write_atomically

JSON_VERSION = 1
NOWHERE = "", 0  # the place of what has no source line

_LINES, _SLOW = 10, 0.05  # how many are shown, and the share of a call from which a reason is
_COLOURS = "#9aa0a6", "#1a73e8"
_LEFT = 'style="text-align:left;vertical-align:top;padding:4px 8px"'


@dataclasses.dataclass(frozen=True)
class Line:
    """`before` and `after` are seconds per call, under `jax.jit` and under hlopass.

    `reason` is what fired, or why nothing did. `inside` is its costliest line in a library.
    """

    file: str
    line: int
    before: float
    after: float
    reason: str
    inside: str | None = None

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.file else "no source line"

    @property
    def code(self) -> str:
        return locations.code_at(self.file, self.line)


@dataclasses.dataclass(frozen=True)
class Profile:
    """Measured time by source line, the slowest under `jax.jit` first. Print it for a table.

    `before` and `after` are seconds per call. `compile_seconds` and `temporary_bytes` are pairs in
    the same order.
    """

    lines: tuple[Line, ...]
    before: float
    after: float
    compile_seconds: tuple[float, float]
    temporary_bytes: tuple[int, int]
    notes: tuple[str, ...] = ()

    @property
    def ratio(self) -> float:
        """How many times as fast hlopass is."""
        return self.before / self.after

    def _summary(self) -> list[str]:
        compiling = " and ".join(map(_duration, self.compile_seconds))
        memory = " and ".join(map(_size, self.temporary_bytes))
        return [
            f"jax.jit takes {_duration(self.before)} and hlopass {_duration(self.after)}: "
            f"{self.ratio:.2f}x.",
            f"Compiling takes {compiling}, and temporaries take {memory}.",
        ]

    def _shown(self) -> list[Line]:
        """The slowest on either side."""
        ranked = sorted(self.lines, key=self._share, reverse=True)[:_LINES]
        return [line for line in self.lines if line in ranked and self._share(line) > 0.002]

    def _share(self, line: Line) -> float:
        return max(line.before / self.before, line.after / self.after)

    def _details(self, line: Line) -> list[str]:
        inside = [f"mostly in {line.inside}"] * bool(line.inside)
        return [*inside, line.reason] if self._share(line) >= _SLOW else []

    def __str__(self) -> str:
        rows, shown = [*self._summary(), f"{'jax.jit':>10}{'hlopass':>10}"], self._shown()
        for line in shown:
            times = f"{_duration(line.before):>10}{_duration(line.after):>10}"
            rows.append(f"{times}  {_short(line)}  {line.code}".rstrip())
            rows += (f"{'':24}{detail}" for detail in self._details(line))
        if rest := len(self.lines) - len(shown):
            rows.append(f"{'':22}and {rest} quicker line{'s' * (rest > 1)}")
        return "\n".join(map(printable, [*rows, *(f"note: {note}" for note in self.notes)]))

    __repr__ = __str__

    def to_json(self) -> str:
        """Every field, with `ratio` and `version`."""
        fields = {"version": JSON_VERSION, "ratio": self.ratio, **dataclasses.asdict(self)}
        return json.dumps(fields, indent=1)

    def to_html(self) -> str:
        """A page with every line, which needs no other file."""
        head = '<meta charset="utf-8"><title>hlopass profile</title>'
        body = f'<body style="font-family:sans-serif">{self._html(self.lines)}</body>'
        return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head>{body}</html>\n'

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON or as a page, by the name's ending."""
        written = self.to_json() if is_json(path) else self.to_html()
        try:
            write_atomically(path, written.encode())
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}") from None

    def _repr_html_(self) -> str:
        return self._html(self._shown())

    def _html(self, lines: Sequence[Line]) -> str:
        head = f"<tr><th {_LEFT}>Line</th><th {_LEFT}>jax.jit, and below it hlopass</th></tr>"
        notes = "".join(f"<p>Note: {_text(note)}</p>" for note in self.notes)
        rows = "".join(self._rows(lines))
        return f"<p>{' '.join(self._summary())}</p><table>{head}{rows}</table>{notes}"

    def _rows(self, lines: Sequence[Line]) -> Iterator[str]:
        longest = max((max(line.before, line.after) for line in lines), default=0) or 1
        for line in lines:
            label = f'<b title="{_text(line.place)}">{_text(_short(line))}</b> '
            label += f"<code>{_text(line.code)}</code>"
            details = "".join(f"<br><small>{_text(x)}</small>" for x in self._details(line))
            bars = "<br>".join(
                f'<span style="display:inline-block;height:0.8em;background:{colour};'
                f'width:{240 * seconds / longest:.1f}px"></span>&nbsp;{_duration(seconds)}'
                for seconds, colour in zip((line.before, line.after), _COLOURS, strict=True)
            )
            yield f"<tr><td {_LEFT}>{label}{details}</td><td nowrap {_LEFT}>{bars}</td></tr>"


def is_json(path: str | os.PathLike[str]) -> bool:
    ending = os.path.splitext(path)[1].lower()
    if ending not in (".json", ".html", ".htm"):
        raise Error(f"a profile is saved as .json or .html, and {path} is neither")
    return ending == ".json"


def merged(parts: Sequence[tuple[Profile, int]], notes: Sequence[str]) -> Profile:
    """Of programs that are each called so many times."""
    lines: dict[tuple[str, int], list[Line]] = {}
    for profile, calls in parts:
        for x in profile.lines:
            scaled = dataclasses.replace(x, before=x.before * calls, after=x.after * calls)
            lines.setdefault((x.file, x.line), []).append(scaled)
    summed = (
        dataclasses.replace(
            max(same, key=lambda x: x.before),
            before=sum(x.before for x in same),
            after=sum(x.after for x in same),
        )
        for same in lines.values()
    )
    total = sum(profile.before * calls for profile, calls in parts)
    major = [profile for profile, calls in parts if profile.before * calls >= 5 * _SLOW * total]
    compiling = [sum(profile.compile_seconds[i] for profile, _ in parts) for i in (0, 1)]
    memory = [max(profile.temporary_bytes[i] for profile, _ in parts) for i in (0, 1)]
    return Profile(
        tuple(sorted(summed, key=lambda x: -x.before)),
        total,
        sum(profile.after * calls for profile, calls in parts),
        (compiling[0], compiling[1]),
        (memory[0], memory[1]),
        tuple(dict.fromkeys([*notes, *(note for profile in major for note in profile.notes)])),
    )


def _short(line: Line) -> str:
    is_library = locations.is_library(line.file)
    return locations.in_package(line.place) if is_library else os.path.basename(line.place)


def _text(words: str) -> str:
    return html.escape(printable(words))


def _duration(seconds: float) -> str:
    scale, unit = (
        (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    )
    return f"{seconds * scale:.{3 if seconds < 999 else 9}g} {unit}" if seconds > 1e-9 else "0"


def _size(count: int) -> str:
    scale, unit = next(
        x for x in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (0, "B")) if count >= x[0]
    )
    return f"{count / (scale or 1):.3g} {unit}"
