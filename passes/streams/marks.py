"""Reading and moving the marks that ask for a stream."""

from typing import Any

from hlopass import Op, Rewriter
from hlopass.gpu import streams
from hlopass.gpu.streams import ANNOTATION
from hlopass.ir import kinds
from hlopass.transform import sealing

from .costs import CONSTANTS

# Other ops' regions, such as a reduction's, are scalar code inside one kernel.
CONTROL_FLOW = (*kinds.CONTROL_FLOW, "sdy.manual_computation")
_PLAIN = {"inlineable": None}


def stream_of(op: Op) -> int | None:
    mark = op.frontend_attributes.get(ANNOTATION)
    return None if mark is None else streams.parse(mark, op.source)


def mark_selected(rw: Rewriter, stream: int | None) -> None:
    """Marks what `where` selects. A mark of the user's own wins, and so does an earlier run."""
    selector, ops = rw.options.selector, rw.ops()
    taken = set(map(stream_of, ops))
    free = (number for number in range(1, streams.MAX_STREAM + 1) if number not in taken)
    finished, pending = set(), [rw.callee(op) for op in ops if is_region(op)]
    while pending:
        inside = [op for op in pending.pop().walk() if op not in finished]
        finished.update(inside)
        pending += (rw.callee(op) for op in inside if op.name == "func.call")

    numbers: dict[tuple[str, ...], int] = {}
    for op in ops:
        is_launched = op.parent is not None and op.parent.name in ("func.func", *CONTROL_FLOW)
        is_open = op.results and op not in finished and stream_of(op) is None
        if is_launched and is_open and op.name not in CONSTANTS and selector(op):
            if (scope := selector.scope_of(op)) not in numbers:
                numbers[scope] = next(free, streams.MAX_STREAM) if stream is None else stream
            set_stream(rw, op, numbers[scope])
    if not numbers and taken == {None}:
        rw.decline(f'where="{selector.source}" selects no op')


def set_stream(rw: Rewriter, op: Op, stream: int | None) -> None:
    """`with compute_on(...)` also says of single ops that they are not to be inlined."""
    entries = {ANNOTATION: None if stream is None else str(stream)}
    rw.set_frontend_attributes(op, **entries, **({} if op.name == "func.call" else _PLAIN))


def is_region(op: Op) -> bool:
    """Whether the op is a call that is marked, and that XLA is told not to inline."""
    return op.name == "func.call" and _is_guarded_mark(op.frontend_attributes)


def _is_guarded_mark(attributes: dict[str, Any]) -> bool:
    is_marked = streams.parse(attributes.get(ANNOTATION)) is not None
    return is_marked and attributes.get("inlineable") == "false"


# Among the streams inside an op: it holds a finished region. XLA cannot compile one in another.
REGION = -1


class Inside:
    """The streams that are asked for within an op, through calls too."""

    def __init__(self, rw: Rewriter) -> None:
        self._rw = rw
        self._functions: dict[Op, set[int]] = {}

    def streams(self, root: Op) -> set[int]:
        found = {REGION} if any(map(_is_guarded_mark, sealing.inner_calls(root))) else set()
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
