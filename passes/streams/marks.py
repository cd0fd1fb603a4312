"""Reading and moving the marks that ask for a stream."""

import re
from typing import Any

from hlopass import Error, Op, Rewriter
from hlopass.gpu.streams import ANNOTATION, MAX_STREAM
from hlopass.ir.sealing import INNER_CALLS

# XLA's own use of the annotation, on collectives. It is not ours to move.
_COLLECTIVE = "collective"


def stream_of(op: Op) -> int | None:
    mark = op.frontend_attributes.get(ANNOTATION)
    if mark is None or str(mark).lower() == _COLLECTIVE:
        return None
    if not re.fullmatch(r"[0-9]{1,9}", str(mark)) or int(mark) > MAX_STREAM:
        place = f" at {op.source}" if op.source else ""
        raise Error(f"a stream is an integer from 0 to {MAX_STREAM}, not {mark!r}{place}")
    return int(mark)


def set_stream(rw: Rewriter, op: Op, stream: int | None) -> None:
    rw.set_frontend_attributes(op, **{ANNOTATION: None if stream is None else str(stream)})


def is_region(op: Op) -> bool:
    """Whether the op is a call that is marked, and that XLA is told not to inline."""
    return op.name == "func.call" and _is_guarded_mark(op.frontend_attributes)


def _is_guarded_mark(attributes: dict[str, Any]) -> bool:
    is_marked = str(attributes.get(ANNOTATION, _COLLECTIVE)).lower() != _COLLECTIVE
    return is_marked and attributes.get("inlineable") == "false"


# Among the streams inside an op: it holds a finished region. XLA cannot compile one in another.
REGION = -1


class Inside:
    """The streams that are asked for within an op, through calls too."""

    def __init__(self, rw: Rewriter) -> None:
        self._rw = rw
        self._functions: dict[Op, set[int]] = {}

    def streams(self, root: Op) -> set[int]:
        found = {REGION} if any(map(_is_guarded_mark, root.attr(INNER_CALLS, ()))) else set()
        for op in root.walk():
            if (stream := stream_of(op)) is not None:
                found |= {stream, REGION} if op is not root and is_region(op) else {stream}
            if op.name == "func.call":
                callee = self._rw.callee(op)
                if callee not in self._functions:
                    self._functions[callee] = set()  # ends a recursion
                    self._functions[callee] = self.streams(callee)
                found |= self._functions[callee]
        return found
