"""A masked update of a loop's carry, which would otherwise be copied at each step."""

from typing import Any

import jax
import numpy as np
from jax import lax

from hlopass import Op, Rewriter, Value, rule
from hlopass.analysis.batching import without_idle_selects
from hlopass.cpu.thresholds import Updates
from hlopass.ops import DynamicUpdateSlice, Scatter


def _updated_side(op: Op) -> int | None:
    """The operand of a select that is the other one after some updates."""
    for side in (1, 2):
        value, other = op.operands[side], without_idle_selects(op.operands[3 - side])
        while isinstance(update := value.owner, DynamicUpdateSlice | Scatter):
            if (value := without_idle_selects(update.operands[0])) is other:
                return side
    return None


@rule("stablehlo.select", numerics="exact", only=_updated_side)
def select_before_update(op: Op, rw: Rewriter) -> Value:
    """where(p, x.at[i].set(u), x) -> x.at[i].set(where(p[i], u, x[i]))"""
    side = _updated_side(op) or 0
    update = rw.expect(op.operands[side], DynamicUpdateSlice, Scatter)
    if len(update.results) != 1 or update.result.only_user is not op:
        rw.decline("something else reads the updated array")
    part = update.updates if isinstance(update, Scatter) else update.operands[1]
    rw.weigh(_objection, op.result, part, rw.is_nested(op))
    rw.require_unsharded(op)
    mask = op.operands[0]
    table, old = map(without_idle_selects, (update.operands[0], op.operands[3 - side]))
    if table is not old:  # this rule then takes the earlier updates in turn
        table = rw.emit(lax.select, mask, *(table, old)[:: 1 if side == 1 else -1])
    if isinstance(update, DynamicUpdateSlice):
        return rw.emit(_updated, mask, table, part, *update.starts, is_kept=side == 1)
    assert isinstance(update, Scatter)
    is_set = update.blocks[0][-1].operands == update.arguments[1:]
    if not (is_set or update.combiner == "add") or part.dtype != table.dtype:
        rw.decline("its scatter neither sets nor adds")
    if not is_set and part.is_inexact:
        rw.require_numerics("rounding", "adding a zero flushes a subnormal number")
    if update.vector_axis != update.indices.ndim - 1:
        rw.decline("its indices are not along the last axis")
    batch = update.batch_axes
    numbers = lax.GatherDimensionNumbers(
        update.window_axes,
        update.collapsed_axes,
        update.indexed_axes,
        (*batch.values(),),
        (*batch,),
    )
    lengths = (part.shape[axis] for axis in update.window_axes)
    dropped = (*update.collapsed_axes, *batch.values())
    sizes = tuple(1 if axis in dropped else next(lengths) for axis in range(table.ndim))
    settings = {"numbers": numbers, "sizes": sizes, "is_kept": side == 1, "is_set": is_set}
    masked = rw.emit(_masked, mask, table, update.indices, part, **settings)
    return rw.copy(update, [table, update.indices, masked], [table]).result


def _objection(whole: Value, part: Value, is_nested: bool) -> str | None:
    if not is_nested:
        return "outside a loop, the array is copied anyway"
    if whole.size < max(Updates.min_size, Updates.min_ratio * part.size):
        return "the array is not much larger than the update"
    return None


def _choose(mask: jax.Array, new: jax.Array, old: jax.Array, is_kept: bool) -> jax.Array:
    return lax.select(mask, new, old) if is_kept else lax.select(mask, old, new)


def _updated(
    mask: jax.Array, table: jax.Array, part: jax.Array, *starts: jax.Array, is_kept: bool
) -> jax.Array:
    def there(x: jax.Array) -> jax.Array:
        return (
            lax.dynamic_slice(x, starts, part.shape, allow_negative_indices=False) if x.ndim else x
        )

    part = _choose(there(mask), part, there(table), is_kept)
    return lax.dynamic_update_slice(table, part, starts, allow_negative_indices=False)


def _masked(
    mask: jax.Array,
    table: jax.Array,
    indices: jax.Array,
    updates: jax.Array,
    numbers: Any,
    sizes: tuple[int, ...],
    is_kept: bool,
    is_set: bool,
) -> jax.Array:
    """What is read for an update that falls outside does not matter, as that is dropped."""

    def there(x: jax.Array) -> jax.Array:
        return lax.gather(x, indices, numbers, sizes, mode="promise_in_bounds") if x.ndim else x

    zero = np.array(complex(-0.0, -0.0) if table.dtype.kind == "c" else -0.0).astype(table.dtype)
    idle = there(table) if is_set else lax.broadcast(zero, updates.shape)
    return _choose(there(mask), updates, idle, is_kept)
