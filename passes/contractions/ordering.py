"""The cheapest order for a group of products."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import opt_einsum

from hlopass import Op, Rewriter, Value, rule
from hlopass.cpu.thresholds import Ordering
from hlopass.ops import Dot, Reduce, is_move
from hlopass.transform import hints
from hlopass.transform.arrays import Labelled

from . import einsums, groups
from .einsums import Labels
from .groups import MULTIPLY, Group

Path = tuple[tuple[int, ...], ...]


@dataclasses.dataclass(frozen=True)
class _Plan:
    group: Group
    path: Path
    cost: float

    @property
    def gain(self) -> float:
        return self.group.cost / self.cost


def _has_a_group(op: Op) -> bool:
    """Quickly, for the many that have not."""
    if isinstance(op, Reduce) and len(op.results) > 1:
        return False
    return any(map(_has_parts, op.operands[: 2 if isinstance(op, Dot) else 1]))


def _has_parts(operand: Value) -> bool:
    """Whether a sum or a diagonal is among its factors, or it is an outer product of them.

    Otherwise it is one array that is scaled on its way, and any order has to read all of that."""
    pending, products, leaves = [operand], set[Op](), []
    while pending:
        op = (value := pending.pop()).owner
        if op is None or not value.ndim:  # a scalar is a plain factor, whatever computed it
            leaves.append(value)
        elif isinstance(op, Dot | Reduce) or groups.mask_of(op):
            return True
        elif op.name == MULTIPLY and len(products) < groups.MAX_FACTORS:
            pending += op.operands if op not in products else ()
            products.add(op)
        elif is_move(op):
            pending.append(op.operands[0])
        else:
            leaves.append(value)
    return bool(products) and all(leaf.shape != operand.shape for leaf in leaves)


@rule(Dot, Reduce, numerics="exact", for_floats="fast", only=_has_a_group, once=True)
def reorder_products(op: Op, rw: Rewriter) -> Value:
    """(a @ b) @ v -> a @ (b @ v), and diag(d) @ a -> d[:, None] * a"""
    dtype = op.result.dtype
    with rw.screening():
        operands = op.operands if isinstance(op, Dot) else op.operands[:1]
        if (
            not groups.joins(op)
            or dtype.kind == "b"
            or not all(x.size and x.dtype == dtype for x in operands)
        ):
            rw.decline("it is not a sum of products in one dtype")
        if _is_inside_a_group(op):
            rw.decline("it is part of a larger group of products")
        found = [Group(op, looks_into_shared=False)]
        found += [Group(op, looks_into_shared=True)] if found[0].has_shared else []
        plan = max(filter(None, map(_planned, found)), key=_saving, default=None)
        if plan is None or plan.gain <= 1:
            rw.decline("its products are in the cheapest order already")
    rw.weigh(_objection, plan)
    rw.require_unsharded(op)
    saving = f"another order of its factors takes an estimated 1/{plan.gain:.0f} of the time"
    if dtype.kind not in "iu":  # integers that wrap around still form a ring
        rw.require_numerics("fast", saving)
    rw.note(saving)
    group = plan.group
    return rw.emit(
        _contracted,
        *(value for value, _ in group.factors),
        labels=tuple(labels for _, labels in group.factors),
        result=group.result,
        shape=op.result.shape,
        path=plan.path,
        multiplicity=group.multiplicity,
        precision=group.precision,
        dtype=dtype,
    )


def _is_inside_a_group(op: Op) -> bool:
    """Then the sum that ends that group decides for all of it."""
    for _ in range(groups.MAX_FACTORS // 2):
        users = op.result.users
        if len(users) != 1 or not op.result.ndim:
            return False
        if not op.is_beside(user := users[0]) or not groups.joins(user):
            return False
        if len({*user.operands}) < len(user.operands) or user.result.dtype != op.result.dtype:
            return False
        if isinstance(user, Dot | Reduce):
            return not groups.has_algorithm(user) and _depth(op) < groups.MAX_FACTORS // 2
        op = user
    return False


def _depth(op: Op) -> int:
    """How many dots lead up to an op in a chain, so that a long one is taken a part at a time."""
    depth = 0
    while depth < groups.MAX_FACTORS and (
        earlier := [x.owner for x in op.operands if isinstance(x.owner, Dot)]
    ):
        op, depth = earlier[0], depth + 1
    return depth


def _saving(plan: _Plan) -> float:
    return plan.group.cost - plan.cost


def _objection(plan: _Plan) -> str | None:
    if plan.gain < Ordering.min_gain or _saving(plan) < Ordering.min_saving:
        return "the cheapest order of its products would save too little"
    return None


def _planned(group: Group) -> _Plan | None:
    """None if no order could beat the present one."""
    terms = [frozenset(labels) - {None} for _, labels in group.factors]
    result = frozenset(group.result) - {None}
    least = (
        sum(math.prod(map(group.lengths.__getitem__, term)) for term in terms) * Ordering.in_loop
    )
    if not terms or group.cost <= least:
        return None
    return _Plan(group, *_cheapest(tuple(terms), result, tuple(group.lengths.items())))


@functools.lru_cache(maxsize=1024)
def _cheapest(
    terms: tuple[frozenset[int], ...], result: frozenset[int], sizes: tuple[tuple[int, int], ...]
) -> tuple[Path, float]:
    """opt_einsum counts operations, or memory too. Each of its orders is priced as ours was."""
    lengths = dict(sizes)
    kept = result & frozenset().union(*terms)
    searches = [
        opt_einsum.DynamicProgramming(goal, search_outer=True) for goal in ("flops", "combo")
    ]
    paths = (
        [search(list(terms), kept, lengths) for search in searches]
        if len(terms) > 2
        else [[tuple(range(len(terms)))]]
    )
    priced = (
        (tuple(map(tuple, path)), _price(path, list(terms), result, lengths)) for path in paths
    )
    return min(priced, key=lambda pair: pair[1])


def _price(
    path: Sequence[Sequence[int]],
    terms: list[frozenset[int]],
    result: frozenset[int],
    lengths: dict[int, int],
) -> float:
    def size(labels: frozenset[int]) -> int:
        return math.prod(lengths[label] for label in labels)

    total = 0.0
    for step in path:
        taken = [terms.pop(index) for index in sorted(step, reverse=True)]
        kept = result.union(*terms)
        while len(taken) > 1:
            a, b = taken.pop(), taken.pop()
            needed = kept.union(*taken)
            total += sum(size(x) * Ordering.in_loop for x, y in ((a, b), (b, a)) if x - needed - y)
            a, b = a & (needed | b), b & (needed | a)
            taken.append(out := (a | b) & needed)
            if (a & b) - needed and a ^ b:
                total += size(a | b) * Ordering.in_library + size(a) + size(b) + size(out)
            else:
                total += size(a | b) * Ordering.in_loop * (1 + (out != a | b))
        total += size(taken[0]) * Ordering.in_loop * bool(taken[0] - kept)
        terms.append(taken[0] & kept)
    return max(total, size(result) * Ordering.in_loop)


def _contracted(
    *factors: jax.Array,
    labels: tuple[Labels, ...],
    result: Labels,
    shape: tuple[int, ...],
    path: Path,
    multiplicity: int,
    precision: str,
    dtype: Any,
) -> jax.Array:
    """float16 is widened, since the new intermediates may be larger than any that there were."""
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    terms = [_plain(x.astype(working), own) for x, own in zip(factors, labels, strict=True)]
    for step in path:
        taken = [terms.pop(index) for index in sorted(step, reverse=True)]
        kept = {*result, *(label for term in terms for label in term.labels)}
        while len(taken) > 1:
            a, b = taken.pop(), taken.pop()
            needed = kept.union(*(term.labels for term in taken))
            taken.append(einsums.product(a, b, needed, precision, working))
        terms.append(taken[0].summed(kept))
    (total,) = terms
    scaled = (
        total.array * np.array(multiplicity).astype(working) if multiplicity > 1 else total.array
    )
    names = tuple(("unit", axis) if label is None else label for axis, label in enumerate(result))
    y = Labelled(scaled.astype(dtype), total.labels).to(names, shape)
    # A dot's result is stored, so all its readers see the same bits. A product that fuses is not.
    is_fused = all(label in result for own in labels for label in own)
    return hints.stored(y) if is_fused and dtype.kind not in "iu" else y


def _plain(x: jax.Array, labels: Labels) -> Labelled:
    """With no axes of length 1, and the diagonal of any two that have one label."""
    own = [label for label in labels if label is not None]
    x = x.squeeze([axis for axis, label in enumerate(labels) if label is None])
    for label in {label for label in own if own.count(label) > 1}:
        while own.count(label) > 1:
            first = own.index(label)
            second = own.index(label, first + 1)
            x = jnp.diagonal(x, 0, first, second)
            own = [y for axis, y in enumerate(own) if axis not in (first, second)] + [label]
    return Labelled(x, tuple(own))
