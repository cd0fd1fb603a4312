"""The marks in a module, each given a name by which it can be found in XLA's output."""

import dataclasses
import re

from jax.extend.mlir import ir

from ..gpu import streams
from ..ir import locations, raw
from ..ir.locations import SourceLine
from ..transform import outlining

_TAG = "hlopass_mark_"
_NO_WORK = ("constant", "broadcast_in_dim", "iota", "reshape", "transpose", "sharding_constraint")


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    stream: int
    source: SourceLine | None
    op: ir.Operation

    def has_company(self) -> bool:
        """Whether its block has other work that neither needs it nor is needed by it."""
        ops = raw.children(self.op.block)[:-1]
        reads = {
            raw.address(op): {raw.address(outlining.holder(v)) for v in outlining.reads(op)}
            for op in ops
        }
        above, below = {raw.address(self.op)}, {raw.address(self.op)}
        for key in reads:
            below |= {key} if reads[key] & below else set()
        for key in reversed(reads):
            above |= reads[key] if key in above else set()
        related = above | below
        return any(raw.address(op) not in related and _is_work(op) for op in ops)


def _is_work(op: ir.Operation) -> bool:
    """More than a loop's counter."""
    has_array = any(getattr(value.type, "rank", 0) for value in (*op.operands, *op.results))
    return has_array and not op.name.endswith(_NO_WORK)


def tag(module: ir.Module) -> list[Request]:
    found: list[Request] = []
    for op, stream in streams.marked(module):
        found.append(Request(stream, locations.source_line(op), op))
        stack = locations.split_name(op.location)[1]
        op.location = locations.with_name(f"{_TAG}{len(found) - 1}", stack)
    return found


def named_in(op_name: str) -> int | None:
    """The innermost."""
    numbers = re.findall(rf"{_TAG}(\d+)", op_name)
    return int(numbers[-1]) if numbers else None
