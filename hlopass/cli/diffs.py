"""A unified diff of two modules. One new op renumbers all later values, which is no change."""

import difflib
import itertools
import re
from collections.abc import Iterator

_NAME = re.compile(r"%[\w$.-]+")
_CONTEXT = 2

# A mark, the numbers of the lines that come before it on each side, and the text.
Line = tuple[str, int, int, str]


def unified(before: str, after: str, step: str) -> Iterator[str]:
    """Context lines have their new names."""
    lines = list(_marked(before.splitlines(), after.splitlines()))
    changed = [index for index, line in enumerate(lines) if line[0] != " "]
    shown = {index + offset for index in changed for offset in range(-_CONTEXT, _CONTEXT + 1)}
    yield from (f"--- before {step}", f"+++ after {step}") if changed else ()
    for is_shown, run in itertools.groupby(enumerate(lines), lambda pair: pair[0] in shown):
        hunk = [line for _, line in run]
        if is_shown:
            old, new = (sum(line[0] != other for line in hunk) for other in "+-")
            yield f"@@ -{hunk[0][1] + 1},{old} +{hunk[0][2] + 1},{new} @@"
            yield from (mark + text for mark, _, _, text in hunk)


def _marked(old: list[str], new: list[str]) -> Iterator[Line]:
    left, right = ([_NAME.sub("%", line) for line in side] for side in (old, new))
    renamed: dict[str, str] = {}
    for tag, i, end, j, stop in difflib.SequenceMatcher(None, left, right).get_opcodes():
        if tag != "equal":
            # What read a removed op now reads its replacement, which is no change of its own.
            renamed |= {name: "" for line in old[i:end] for name in _names(line)[0]}
            yield from (("-", row, j, old[row]) for row in range(i, end))
            yield from (("+", end, row, new[row]) for row in range(j, stop))
            continue
        for a, b in zip(range(i, end), range(j, stop), strict=True):
            (defined, read), (now_defined, now_read) = _names(old[a]), _names(new[b])
            if all(renamed.get(x, x) in (y, "") for x, y in zip(read, now_read, strict=True)):
                yield " ", a, b, new[b]
            else:
                yield from [("-", a, b, old[a]), ("+", a + 1, b, new[b])]
            renamed |= zip(defined, now_defined, strict=True)


def _names(line: str) -> tuple[list[str], list[str]]:
    """Those that it defines, and those that it reads."""
    stripped = line.lstrip()
    if stripped.startswith("%"):
        head, _, rest = stripped.partition(" = ")
        carried = re.findall(r"(%[\w$.-]+) = ", rest)  # by a loop
        read = [name for name in _NAME.findall(rest) if name not in carried]
        return _NAME.findall(head) + carried, read
    is_header = stripped.startswith(("func.func", "^", "reducer"))
    return (_NAME.findall(line), []) if is_header else ([], _NAME.findall(line))
