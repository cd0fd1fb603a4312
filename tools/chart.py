"""The benchmark's ratios as an SVG bar chart, on a logarithmic scale."""

import math
import pathlib
import runpy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from xml.sax.saxutils import escape

_LEFT, _WIDTH, _TOP, _ROW, _BAR = 190, 720, 52, 25, 9  # pixels
_COLOURS = ("#0b69c7", "#e8a33d")


def svg(title: str, rows: Mapping[str, Mapping[str, float]]) -> str:
    """`rows` has each program's speed-up under each of up to two tools, ours first."""
    tools = list(dict.fromkeys(tool for ratios in rows.values() for tool in ratios))[:2]
    logs = [math.log(ratio) for ratios in rows.values() for ratio in ratios.values()]
    low, high = min(*logs, math.log(0.5)), max(*logs, math.log(10))
    height = _TOP + _ROW * len(rows) + 24

    def x(ratio: float) -> float:
        return _LEFT + (math.log(ratio) - low) / (high - low) * (_WIDTH - _LEFT - 50)

    def shapes() -> Iterator[str]:
        yield _box(0, 0, _WIDTH, height, "white")
        yield _text(10, 20, title, 'font-weight="bold"')
        for index, tool in enumerate(tools):
            yield _box(x(1) + 110 * index, 31, _BAR, _BAR, _COLOURS[index])
            yield _text(x(1) + 110 * index + 14, 40, tool)
        for tick in (tick for tick in (1, 3, 10, 30, 100, 300) if math.log(tick) <= high):
            yield _box(x(tick), _TOP - 4, 1, _ROW * len(rows) + 4, "#555" if tick == 1 else "#ddd")
            yield _text(x(tick), height - 8, f"{tick}x", 'text-anchor="middle"')
        for row, name in enumerate(sorted(rows, key=lambda name: -rows[name][tools[0]])):
            top = _TOP + _ROW * row
            yield _text(_LEFT - 8, top + 13, name, 'text-anchor="end"')
            for index, tool in enumerate(tool for tool in tools if tool in rows[name]):
                start, end = sorted((x(1), x(ratio := rows[name][tool])))
                y = top + index * (_BAR + 1)
                yield _box(start, y, max(end - start, 1), _BAR, _COLOURS[index])
                yield _text(end + 4, y + 8, f"{ratio:.1f}", 'font-size="10"')

    return _document(shapes(), height)


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(words)}</text>'


def profile(report: Any, lines: int = 4) -> str:
    """A `hlopass.Profile`'s slowest lines, with the bars that a notebook shows."""
    shown, row = report.lines[:lines], 52
    height, longest = 34 + row * len(shown), max(max(x.before, x.after) for x in shown)
    shapes = [
        _box(0, 0, _WIDTH, height, "white"),
        _text(10, 20, str(report).partition("\n")[0], 'font-weight="bold"'),
    ]
    for index, line in enumerate(shown):
        top = 42 + row * index
        shapes.append(_text(10, top, f"{line.line}: {line.code}", 'font-family="monospace"'))
        for side, (who, seconds) in enumerate(
            {"jax.jit": line.before, "hlopass": line.after}.items()
        ):
            y, width = top + 7 + 13 * side, (_WIDTH - 200) * seconds / longest
            shapes.append(_box(30, y, max(width, 1), _BAR, _COLOURS[1 - side]))
            shapes.append(
                _text(36 + width, y + 8, f"{who} {seconds * 1e3:.2g} ms", 'font-size="10"')
            )
    return _document(shapes, height)


def _document(shapes: Iterable[str], height: int) -> str:
    size = f'width="{_WIDTH}" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])


if __name__ == "__main__":  # draws the README's picture
    docs = pathlib.Path(__file__).parents[1] / "docs"
    example = runpy.run_path(str(docs / "examples" / "speed_up_a_simulation.py"))
    (docs / "profile.svg").write_text(profile(example["report"]))
