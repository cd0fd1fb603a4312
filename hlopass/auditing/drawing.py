"""A schedule as SVG: a lane for each stream, and each kernel at the earliest step it can run."""

import collections
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from .schedule import MAIN, Kernel, Schedule

_STEP, _ROW, _GAP, _LEFT = 124, 26, 8, 110  # pixels
_LETTERS = 17  # that fit a box
_COLOURS = ("#9ecae9", "#ffbf79", "#88d27a", "#f2cf5b", "#d6a5c9", "#83bcb6", "#ff9d98")
_CAPTION = "Kernels in one column can run at once. Widths are not times."


def svg(schedules: Sequence[Schedule], title: str) -> str:
    shapes, top = [_text(_GAP, 0, title, bold=True), _text(_GAP, _ROW, _CAPTION)], 2 * _ROW
    steps = max((kernel.step + 1 for each in schedules for kernel in each.kernels), default=0)
    width = _LEFT + max(steps, 4) * _STEP + _GAP
    for each in (each for each in schedules if each.kernels):
        shapes.append(_text(_GAP, top + _GAP, each.title, bold=True))
        top += _ROW + _GAP
        lanes = collections.defaultdict(list)
        for kernel in each.kernels:
            lanes[kernel.lane].append(kernel)
        for lane in sorted(lanes, key=lambda lane: (lane != MAIN, str(lane).zfill(4))):
            depth = max(collections.Counter(kernel.step for kernel in lanes[lane]).values())
            shapes.append(_box(0, top, width, depth * _ROW, "#f3f3f3"))
            shapes.append(_text(_GAP, top, lane if isinstance(lane, str) else f"stream {lane}"))
            shapes += _kernels(lanes[lane], top)
            top += depth * _ROW + _GAP // 2
    size = f'width="{width}" height="{top + _GAP}" font-family="monospace" font-size="11"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
        _box(0, 0, width, top + _GAP, "#fff"),
    ]
    return "\n".join([*lines, *shapes, "</svg>\n"])


def _kernels(kernels: Sequence[Kernel], top: int) -> Iterator[str]:
    """A CUDA graph may run several of one lane at once, and those are stacked."""
    stacked: collections.Counter[int] = collections.Counter()
    for kernel in kernels:
        x, y = _LEFT + kernel.step * _STEP, top + stacked[kernel.step] * _ROW
        stacked[kernel.step] += 1
        name, lane = kernel.thunk.name, kernel.lane
        colour = "#ccc" if isinstance(lane, str) else _COLOURS[lane % len(_COLOURS)]
        label = name if len(name) <= _LETTERS else name[: _LETTERS - 1] + "…"
        box = _box(x, y + 2, _STEP - 4, _ROW - 4, colour)
        yield f"<g><title>{escape(name)}</title>{box}{_text(x + 3, y, label)}</g>"


def _box(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="3" fill="{colour}"/>'


def _text(x: int, row_top: int, text: str, bold: bool = False) -> str:
    weight = ' font-weight="bold"' * bold
    return f'<text x="{x}" y="{row_top + 17}"{weight}>{escape(text)}</text>'
