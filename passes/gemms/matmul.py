"""A `dot_general`, with its epilogue, as one `cutile_launch`."""

import itertools
from collections.abc import Iterator, Sequence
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
    plans = _layouts(product, rw)
    plan = next(plans)
    rw.weigh(tilings.objection, plan, rw.target)
    rw.require_numerics("rounding", "it reorders the terms of each sum")

    offered = tilings.candidates(plan, rw.target, rw.options)
    tiling = rw.choose(*offered[:_MOST_TUNED])
    results = _launch(plan, tiling, rw)
    # Only the compiler can tell whether an epilogue leaves room for a tile. If not, it is cut down.
    while _spills(plan, tiling, results) and len(plan.group.products) == 1 and not rw.options.force:
        if (
            lighter := next((x for x in plans if 2 * x.full_arrays <= plan.full_arrays), None)
        ) is None:
            break
        plan, offered = lighter, tilings.candidates(lighter, rw.target, rw.options)
        results = _launch(plan, tiling := offered[0], rw)
    tried = [(tiling, results)]
    for smaller in itertools.islice(tilings.shrinking(tiling, offered), 1, None):
        if _spills(plan, *tried[-1]):
            tried.append((smaller, _launch(plan, smaller, rw)))
    tiling, results = min(tried, key=lambda pair: cutile.stack_bytes(pair[1][0]))
    rw.note(f"{_summary(plan)} as a cuTile launch for {rw.target}, in tiles of {tiling}")
    return {
        old.result: rw.emit(_restored, new, shape=old.result.shape, dtype=old.result.dtype)
        for old, new in zip(plan.outputs, results, strict=True)
    }


def _layouts(product: products.Product, rw: Rewriter) -> Iterator[Layout]:
    """Those that cost no memory and whose arrays can all be moved by TMA, the most fusion first.

    Tuning does not try the others, whose kernels take minutes to compile. `force` does.
    """
    is_any, obstacle = False, None
    for group in epilogue.groups(product, rw, layout.can_store):
        plan = Layout(group, rw.is_recycled)
        if rw.options.force or not ((obstacle := plan.obstacle()) or plan.costs_memory()):
            is_any = True
            yield plan
    if not is_any:
        raise Declined(obstacle)


def _launch(plan: Layout, tiling: Tiling, rw: Rewriter) -> tuple[Value, ...]:
    inputs = plan.build_inputs(rw)
    taken = {output: inputs[index] for output, index in plan.overwritten.items()}
    outputs = [
        cutile.Output(plan.shape(array), array.dtype, taken.get(index))
        for index, array in enumerate(plan.output_arrays)
    ]
    grid, kernel = (
        (tilings.blocks(plan, tiling, rw.target),),
        kernels.generate(plan.describe(tiling)),
    )
    return cutile.launch(rw, grid, kernel, [*inputs, *outputs], seconds=rw.options.compile_seconds)


def _spills(plan: Layout, tiling: Tiling, results: Sequence[Value]) -> bool:
    has_table = any(step.op in ("sine", "cosine") for step in plan.describe(tiling).steps)
    return cutile.stack_bytes(results[0]) > _TRIGONOMETRY_BYTES * has_table


def _restored(x: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    return x.reshape(shape).astype(dtype)


def _summary(plan: Layout) -> str:
    sides = [plan.lengths[axis] for axis in "mnk"]
    batch, count, outputs = plan.batch, len(plan.group.products), len(plan.outputs)
    fused = len(plan.group.members) - count
    words = "two " * (count > 1) + "x".join(map(str, sides)) + f" {plan.first.op.operands[0].dtype}"
    words += " product" + "s" * (count > 1) + f" in a batch of {batch}" * (batch > 1)
    words += f" and {fused} more op{'s' * (fused > 1)}" * (fused > 0)
    words += " in place" * bool(plan.overwritten)
    return words + f", with {outputs} outputs," * (outputs > 1)
