"""Which ops may go in a kernel."""

from collections.abc import Container, Sequence

from hlopass import Declined, Op, Rewriter
from hlopass.analysis import constants
from hlopass.cpu import fusion, kernels
from hlopass.ir.kinds import CONTROL_FLOW, named
from hlopass.ops import CustomCall, Dot, Elementwise, Loop, Reducing, Sort, find

from . import profit

# Before JAX 0.12, as `log(exp(x))` is to `x`.
_SIMPLIFIED = (
    *("exponential(_) * exponential(_)", "exponential(_) / exponential(_)"),
    *("log(exponential(_))", "power(exponential(_), _)", "log(power(_, _))"),
    *("sqrt(x * x)", "sqrt(chlo.square(_))"),
)
_OUTER = named("stablehlo", "divide log multiply power sqrt")


def is_dissolved(holder: Op) -> bool:
    """Whether XLA puts its ops in its place, and then simplifies them with masks from outside."""
    if isinstance(holder, Loop):
        return holder.trip_count == 1
    return holder.name in CONTROL_FLOW and constants.known(holder.operands[0]) is not None


def held(blocks: Sequence[Sequence[Op]], rw: Rewriter) -> set[Op]:
    """`blocks` has each after the one that holds it. A loop is held with all that is in it."""
    found = set[Op]()
    for op in (op for block in blocks if not is_inside(block[0], found) for op in block[:-1]):
        try:
            kernels.require_support(op)
            require_selected(op, rw)
            for inner in op.walk() if isinstance(op, Loop) else (op,):
                require_legal(inner, rw)
            rw.weigh(profit.is_for_xla, op)
            rw.weigh(profit.gives_up_threads, op, rw.target)
            found.add(op)
        except Declined as reason:
            is_lapack = isinstance(op, CustomCall) and op.lapack_routine
            is_of_note = is_lapack or isinstance(op, Elementwise | Reducing | Dot | Sort)
            if is_of_note and profit.is_large(op):
                rw.remark("declined", str(reason), op.source)
    return found


def is_inside(op: Op, holders: Container[Op]) -> bool:
    return op.parent is not None and (op.parent in holders or is_inside(op.parent, holders))


def require_selected(op: Op, rw: Rewriter) -> None:
    rw.require_unsharded(op)
    if not (kernels.is_trivial(op) or rw.options.selector(op)):
        rw.decline(f'where="{rw.options.where}" does not select it')


def require_legal(op: Op, rw: Rewriter) -> None:
    if op.frontend_attributes.keys() - {"num_batch_dims"}:  # which JAX puts on LAPACK's calls
        rw.decline("it carries frontend attributes")
    if fusion.may_round(op):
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
