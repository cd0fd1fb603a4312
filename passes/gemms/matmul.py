"""A `dot_general`, with its epilogue, as one `cutile_launch`."""

from typing import Any

from hlopass import Declined, Rewriter, Value, rule
from hlopass.gpu import cutile
from hlopass.ops import Dot

from . import epilogue, kernels, layout, products, tilings
from .description import Tiling
from .layout import Layout

_MOST_TUNED = 6
_TRIGONOMETRY_BYTES = 32  # of stack, which only huge arguments touch


@rule(Dot, numerics="rounding")
def gemm_to_cutile(op: Dot, rw: Rewriter) -> dict[Value, Value]:
    """f(a @ b, ...) -> cutile_launch(a, b, ...)"""
    product = products.read(op, rw.target.architecture)
    if max(value.size for value in (*op.operands, op.result)) > cutile.MAX_INDEX:
        rw.decline("an array is too large for the kernel's 32-bit indices and for one grid")
    rw.require_unsharded(op)
    plan = _best_layout(product, rw)
    rw.weigh(tilings.objection, plan, rw.target)
    rw.require_numerics("rounding", "it reorders the terms of each sum")

    tiling, results = _launch(plan, rw)
    rw.note(f"{_summary(plan)} as a cuTile launch for {rw.target}, in tiles of {tiling}")
    return {
        old.result: rw.emit(_restored, new, shape=old.result.shape, dtype=old.result.dtype)
        for old, new in zip(plan.outputs, results, strict=True)
    }


def _best_layout(product: products.Product, rw: Rewriter) -> Layout:
    """The most fusion whose arrays can all be moved by TMA.

    Tuning does not try the others, whose kernels take minutes to compile. `force` does.
    """
    for group in epilogue.groups(product, rw, layout.can_store):
        plan = Layout(group)
        if (obstacle := plan.obstacle()) is None or rw.options.force:
            return plan
    raise Declined(obstacle)


def _launch(plan: Layout, rw: Rewriter) -> tuple[Tiling, tuple[Value, ...]]:
    """Only the compiler can tell whether an epilogue leaves room for a tile. If the kernel spills,
    smaller tiles are tried."""
    offered = tilings.candidates(plan, rw.target, rw.options)
    outputs = [cutile.Output(plan.shape(array), array.dtype) for array in plan.output_arrays]
    arguments, tried = [*plan.build_inputs(rw), *outputs], []
    for tiling in tilings.shrinking(rw.choose(*offered[:_MOST_TUNED]), offered):
        grid, gemm = (tilings.blocks(plan, tiling, rw.target),), plan.describe(tiling)
        kernel, seconds = kernels.generate(gemm), rw.options.compile_seconds
        results = cutile.launch(rw, grid, kernel, arguments, seconds=seconds)
        tried.append((tiling, results))
        has_table = any(step.op in ("sine", "cosine") for step in gemm.steps)
        if cutile.stack_bytes(results[0]) <= _TRIGONOMETRY_BYTES * has_table:
            break
    return min(tried, key=lambda pair: cutile.stack_bytes(pair[1][0]))


def _restored(x: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    return x.reshape(shape).astype(dtype)


def _summary(plan: Layout) -> str:
    sides = [plan.lengths[axis] for axis in "mnk"]
    batch, count, outputs = plan.batch, len(plan.group.products), len(plan.outputs)
    fused = len(plan.group.members) - count
    words = "two " * (count > 1) + "x".join(map(str, sides)) + f" {plan.first.op.operands[0].dtype}"
    words += " product" + "s" * (count > 1) + f" in a batch of {batch}" * (batch > 1)
    words += f" and {fused} more op{'s' * (fused > 1)}" * (fused > 0)
    return words + f", with {outputs} outputs," * (outputs > 1)
