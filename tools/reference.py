"""Writes docs/passes.md from the passes' own docstrings, options and rules, and docs/api.md.

python tools/reference.py
"""

import dataclasses
import inspect
import pathlib
from collections.abc import Iterator

import api

from hlopass import Pass, SelectivePass, Target
from hlopass.pipeline import building, native, options, target
from hlopass.pipeline.registry import Registry

_DOCS = pathlib.Path(__file__).parents[1] / "docs"

_INTRODUCTION = """\
# Passes and rules

<!-- Written by tools/reference.py. Edit the passes' docstrings, and run it. -->

Every pass takes `force` and `disable`, and most take `where`:
see [pipelines](python.md#pipelines). Of a pass's rules for one op, the first that applies is used.
A rule fires only if `numerics` allows its level, and otherwise `explain` says so. Regrouping a
product of float64 needs `fast` in any rule.
"""


def page() -> str:
    registered = Registry().load_all().values()
    own = [thing for thing in registered if getattr(thing, "__module__", "").startswith("hlopass.")]
    lines = [_INTRODUCTION, "| `default` runs, in this order | For |", "|---|---|"]
    for member in building.default_members(own):
        suited = (p for p in target.PLATFORMS if _suits(member(), Target((p,))))
        lines.append(f"| [`{member.name}`](#{member.name}) | {', '.join(suited)} |")
    for thing in own:
        lines += _section(thing)
    lines += ["", "## MLIR's own passes", "", "Any other that jaxlib registers works too."]
    rows = (f"| `{name}` | {summary} |" for name, summary in native.SUMMARIES.items())
    return "\n".join([*lines, "", "| Pass | Job |", "|---|---|", *rows, ""])


def _suits(member: Pass, chosen: Target) -> bool:
    return member.is_default(
        dataclasses.replace(chosen, stays_here=True)
    ) and not member.unsupported(chosen)


def _section(cls: type[Pass]) -> Iterator[str]:
    summary, _, rest = inspect.cleandoc(cls.__doc__ or "").partition("\n")
    yield from ("", f"## {cls.name}", "", f"{summary}.{rest and chr(10)}{rest}")
    common = {field.name for field in options.fields(SelectivePass)}
    if fields := [field for field in options.fields(cls) if field.name not in common]:
        yield from ("", "| Option | Takes | Default |", "|---|---|---|")
    for field in fields:
        default = "required" if field.default is dataclasses.MISSING else str(field.default).lower()
        yield f"| `{field.name}` | {options.describe(field.type)} | {default} |"
    if cls.rules:
        yield from ("", "| Rule | Level | For floats | Rewrite |", "|---|---|---|---|")
    for rule in cls.rules:
        remark = inspect.cleandoc(rule.function.__doc__ or "").partition("\n\n")[2]
        floats = remark or f"`{rule.for_floats or rule.numerics}`"
        yield f"| `{rule.name}` | `{rule.numerics}` | {floats} | `{rule.summary}` |"


PAGES = {_DOCS / "passes.md": page, _DOCS / "api.md": api.page}

if __name__ == "__main__":
    for path, written in PAGES.items():
        path.write_text(written())
