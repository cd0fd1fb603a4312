"""`select_and_scatter`, the gradient of max-pooling, which XLA runs as a scatter."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Rewriter, Value, rule
from hlopass.cpu.thresholds import Separating
from hlopass.ops import Compare, SelectAndScatter, Span
from hlopass.transform import hints

from . import combiners, legality
from .combiners import Combiner
from .separable import taps

# Each place in a window becomes a few ops, so beyond this not even `force` rewrites.
_MAX_TAPS = 64
_COMPARISONS = {"GE": lax.ge, "GT": lax.gt, "LE": lax.le, "LT": lax.lt}


@rule(SelectAndScatter, numerics="exact")
def select_by_place(op: SelectAndScatter, rw: Rewriter) -> Value:
    """select_and_scatter(x, g) -> where(place of each window's winner == own place, g, 0)

    `rounding` where windows overlap
    """
    operand, source, init = op.operands
    combiner, spans = combiners.of(op, source, init, rw), op.spans
    select = op.sole_op(region=0)
    is_plain = isinstance(select, Compare) and select.operands == op.arguments[:2]
    direction = select.direction if isinstance(select, Compare) and not select.is_total else ""
    if not is_plain or direction not in _COMPARISONS:
        rw.decline("it does not select by a plain comparison")
    if combiner.name != "add":
        rw.decline("it does not scatter by adding")
    if any(span.padding != (0, 0, 0) for span in spans):
        rw.decline("it pads its operand")
    if math.prod(span.size for span in spans) > _MAX_TAPS:
        rw.decline(f"its windows have more than {_MAX_TAPS} elements")
    rw.weigh(_objection, operand, spans)
    if combiner.rounds and any(span.size > span.stride for span in spans):
        rw.require_numerics("rounding", "it reorders the sum where windows overlap")
    rw.note("finds each window's winner by shifting the array, and hands out gradients by place")
    return rw.emit(
        _scattered,
        operand,
        source,
        combiner=combiner,
        spans=spans,
        direction=direction,
        is_open=legality.may_be_copied(operand),
    )


def _scattered(
    x: jax.Array,
    source: jax.Array,
    combiner: Combiner,
    spans: tuple[Span, ...],
    direction: str,
    is_open: bool,
) -> jax.Array:
    """Each axis of the result is split into (stride's worth of elements, place in that), so that a
    few shifts of the windows reach every element that they cover."""
    best, *others = taps(hints.stored(x) if is_open else x, spans)
    winners = jnp.zeros(source.shape, np.int8)
    for place, tap in enumerate(others, 1):
        stays = _COMPARISONS[direction](best, tap)
        best, winners = jnp.where(stays, best, tap), jnp.where(stays, winners, np.int8(place))

    overlaps = [(span.size - 1) // span.stride for span in spans]
    padding = [(n, n, 0) for n in overlaps]
    winners = hints.stored(lax.pad(winners, np.int8(-1), padding))
    source = hints.stored(lax.pad(source, combiner.start(source), padding))
    counts = [n - overlap for n, overlap in zip(winners.shape, overlaps, strict=True)]
    odd = tuple(range(1, 2 * x.ndim, 2))
    places = np.arange(len(others) + 1, dtype=np.int8).reshape([span.size for span in spans])
    gaps = [(0, -span.size % span.stride) for span in spans]
    places = np.pad(places, gaps, constant_values=-2)

    terms = []
    for shifts in itertools.product(*(range(overlap + 1) for overlap in overlaps)):
        starts = np.subtract(overlaps, shifts).tolist()
        winner, term = (
            jnp.expand_dims(lax.slice(y, starts, np.add(starts, counts).tolist()), odd)
            for y in (winners, source)
        )
        own = places[
            tuple(
                slice(j * s.stride, (j + 1) * s.stride) for j, s in zip(shifts, spans, strict=True)
            )
        ]
        is_ours = winner == np.expand_dims(own, tuple(axis - 1 for axis in odd))
        terms.append(jnp.where(is_ours, combiner.widen(term), 0))
    total = combiner.combine_pairwise(terms)
    total = hints.from_plus_zero(total) if combiner.is_sum else total
    covered = [count * span.stride for count, span in zip(counts, spans, strict=True)]
    result = hints.stored(total.astype(source.dtype)).reshape(covered)
    rest = [(0, n - m, 0) for n, m in zip(x.shape, covered, strict=True)]
    return lax.pad(result, combiner.start(result), rest)


def _objection(operand: Value, spans: tuple[Span, ...]) -> str | None:
    wide = [span for span in spans if span.size > 1]
    if len(wide) == 1 and wide[0].size > wide[0].stride:
        return "windows that overlap along a single axis ran at 0.5-0.7x"
    return (
        f"shifting pays only from {Separating.min_gradient_size} elements"
        if operand.size < Separating.min_gradient_size
        else None
    )
