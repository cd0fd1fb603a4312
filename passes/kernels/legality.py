"""Which ops may go in a kernel."""

from collections.abc import Sequence

from hlopass import Declined, Op, Rewriter
from hlopass.analysis import constants
from hlopass.cpu import fusion, kernels
from hlopass.ir.kinds import CONTROL_FLOW, named
from hlopass.ops import Dot, Elementwise, Loop, Reducing, find

from . import profit

# Before JAX 0.12, as `log(exp(x))` is to `x`.
_SIMPLIFIED = (
    *("exponential(_) * exponential(_)", "exponential(_) / exponential(_)"),
    *("log(exponential(_))", "power(exponential(_), _)", "log(power(_, _))"),
    *("sqrt(x * x)", "sqrt(chlo.square(_))"),
)
_OUTER = named("stablehlo", "divide log multiply power sqrt")


def may_round(op: Op) -> bool:
    """Whether a kernel's result could differ from XLA's."""
    if isinstance(op, Reducing):
        return op.rounds and any(value.is_inexact for value in op.results)
    if op.name == "stablehlo.abs":
        return op.operands[0].dtype.kind == "c"
    if op.name == "stablehlo.convert":
        return fusion.rounds_loosely(op.result) and op.result.dtype.kind != "c"
    is_arithmetic = isinstance(op, Elementwise | Dot) and op.name not in fusion.EXACT
    return is_arithmetic and op.results[0].is_inexact


def is_dissolved(holder: Op) -> bool:
    """Whether XLA puts its ops in its place, and then simplifies them with masks from outside."""
    if isinstance(holder, Loop):
        return holder.trip_count == 1
    return holder.name in CONTROL_FLOW and constants.known(holder.operands[0]) is not None


def held(blocks: Sequence[Sequence[Op]], rw: Rewriter) -> set[Op]:
    found = set()
    for op in (op for block in blocks for op in block[:-1]):
        try:
            kernels.require_support(op)
            _require_legal(op, rw)
            rw.weigh(profit.is_for_xla, op)
            found.add(op)
        except Declined as reason:
            if isinstance(op, Elementwise | Reducing | Dot) and profit.is_large(op):
                rw.remark("declined", str(reason), op.source)
    return found


def _require_legal(op: Op, rw: Rewriter) -> None:
    rw.require_unsharded(op)
    if op.frontend_attributes:
        rw.decline("it carries frontend attributes")
    if not (kernels.is_trivial(op) or rw.options.selector(op)):
        rw.decline(f'where="{rw.options.where}" does not select it')
    if may_round(op):
        rw.require_numerics("rounding", "a kernel rounds floats in its own way")
    if rw.target.jax_version < (0, 12) and any(map(_is_simplified, _with_readers(op))):
        rw.decline("XLA simplifies it with its neighbour, which can keep it from overflowing")


def _with_readers(op: Op) -> Sequence[Op]:
    is_inner = op.name.removeprefix("stablehlo.") in (
        "exponential",
        "power",
        "multiply",
        "chlo.square",
    )
    return (op, *op.result.users) if is_inner else (op,)


def _is_simplified(op: Op) -> bool:
    return op.name in _OUTER and any(find(op.result, pattern) for pattern in _SIMPLIFIED)
