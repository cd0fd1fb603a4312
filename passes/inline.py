"""`inline`, which takes the name of MLIR's pass: that one does nothing to `func.call`."""

import dataclasses

from hlopass import Declined, Op, Pass, Rewriter


@dataclasses.dataclass(frozen=True)
class Inline(Pass):
    """Replace calls with their callees' ops

    Calls that carry annotations, are marked `no_inline` or are recursive stay calls.
    """

    def run(self, rw: Rewriter) -> None:
        pending: list[tuple[Op, tuple[Op, ...]]] = [(call, ()) for call in rw.ops("func.call")]
        if not pending:
            rw.decline("the module has no calls")
        while pending:
            call, through = pending.pop()
            callee, source = rw.callee(call), call.source
            try:
                if call.frontend_attributes:
                    rw.decline("it carries frontend attributes")
                if callee in through:
                    rw.decline("it is recursive")
                ops = rw.inline(call)
            except Declined as reason:
                rw.remark("declined", f"the call of @{callee.symbol}: {reason}", source)
                continue
            rw.remark("fired", f"inlined @{callee.symbol}", source)
            inner = [op for outer in ops for op in outer.walk() if op.name == "func.call"]
            pending += [(op, (*through, callee)) for op in inner]
