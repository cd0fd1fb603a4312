"""Finding the values for which a pattern computes just what an op does."""

import collections
import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax import lax

from ..analysis import equivalence
from ..errors import Declined, Miss
from ..ir.handles import Handles, Op, Value
from ..ops import Broadcast
from . import skeletons
from .patterns import Pattern, kind_of
from .rewriter import Rewriter
from .skeletons import Place

_MAX_PLACINGS, _MAX_BINDINGS, _MAX_NEAR = 32, 48, 500
# A miss in an attribute or a constant is nearer than any in the ops themselves.
_ALL_OPS_AGREE = 1_000_000


def bindings(pattern: Pattern, result: Value, op: Op, rw: Rewriter) -> Iterator[tuple[Value, ...]]:
    """Each choice of arguments that matches. Raises the nearest miss if there is none."""
    misses, tried, has_matched = [Miss("it is another op", -1)], set(), False
    for skeleton in (skeleton for skeleton in pattern.skeletons if skeleton.may_end_at(op)):
        search = skeletons.Search(skeleton)
        for places in itertools.islice(search.arguments(result, op), _MAX_PLACINGS):
            choices = []
            for name, kind, seen in zip(pattern.names, skeleton.kinds, places, strict=False):
                choices.append(_candidates(seen, kind, rw))
                if kind_of((value := seen[0].spread.value).dtype) != kind and not choices[-1]:
                    reason = f"its '{name}' is a {value.type}, and the pattern is for {kind}"
                    misses.append(Miss(reason, 0.5))
            for arguments in _combinations(choices):
                if arguments not in tried:
                    tried.add(arguments)
                    if miss := _difference(pattern, arguments, result, op, rw):
                        misses.append(miss)
                    else:
                        has_matched = True
                        yield arguments
        misses.append(search.miss)
    if not has_matched:
        raise max(misses, key=lambda miss: miss.nearness)


def _candidates(places: Sequence[Place], kind: str, rw: Rewriter) -> list[Value]:
    """First what a user would have passed: the value before NumPy's own broadcasting."""
    values = [place.spread.value for place in places]
    chains = list(map(skeletons.chain, values))
    counts = collections.Counter(value for chain in chains for value in chain)
    plain = [next(itertools.dropwhile(_is_implicit, chain)) for chain in chains]
    ordered = dict.fromkeys([*plain, *values, *(x for chain in chains for x in reversed(chain))])
    ordered |= dict.fromkeys(x for place in dict.fromkeys(places) for x in _lifted(place, rw))
    fitting = (value for value in ordered if kind_of(value.dtype) == kind)
    return sorted(fitting, key=lambda value: -counts[value])


def _lifted(place: Place, rw: Rewriter) -> list[Value]:
    """`sqrt(b)[:, None]` is `sqrt(b[:, None])`, though the program has no `b[:, None]`."""
    (value, axes), frame = place
    if not value.ndim and frame:
        return [rw.emit(_laid_out, value, axes=(), shape=frame)]
    if value.shape == frame and all(at == own for at, own in axes):
        return []
    lengths = {at: frame[at] for at, _ in axes}
    thin = tuple(lengths.get(axis, 1) for axis in range(len(frame)))
    return [rw.emit(_laid_out, value, axes=axes, shape=x) for x in dict.fromkeys((thin, frame))]


def _laid_out(x: jax.Array, axes: tuple[tuple[int, int], ...], shape: tuple[int, ...]) -> jax.Array:
    ordered = x.squeeze().transpose(np.argsort(np.argsort([own for _, own in axes])))
    return lax.broadcast_in_dim(ordered, shape, [at for at, _ in axes])


def _is_implicit(value: Value) -> bool:
    """Whether it only adds leading axes to its operand, or repeats axes of length 1."""
    op = value.owner
    if not isinstance(op, Broadcast):
        return op is not None and op.name == equivalence.CONSTRAINT
    trailing = range(value.ndim - op.operands[0].ndim, value.ndim)
    return op.axes == tuple(trailing)


def _combinations(choices: Sequence[Sequence[Value]]) -> Iterator[tuple[Value, ...]]:
    """The likeliest first."""
    some = itertools.islice(itertools.product(*(range(len(c)) for c in choices)), 4096)
    for indices in sorted(some, key=sum)[:_MAX_BINDINGS]:
        yield tuple(values[index] for values, index in zip(choices, indices, strict=True))


def _difference(
    pattern: Pattern, arguments: Sequence[Value], result: Value, op: Op, rw: Rewriter
) -> Miss | None:
    """Traces the pattern at these very types, so that what JAX derives from them is checked."""
    try:
        template, _ = rw._templates.get(pattern.function, arguments, {}, [result])
    except Declined:
        raise
    except Exception as error:
        types = ", ".join(value.type for value in arguments)
        cause = str(error).partition("\n")[0]
        return Miss(f"the pattern cannot be applied to {types}: {cause}", _ALL_OPS_AGREE - 1)
    main = Handles(template).function("main")
    comparison = equivalence.Comparison(
        dict(zip(main.arguments, arguments, strict=True)), rw.is_pure
    )
    wanted = main.blocks[0][-1].operands[0]
    if wanted.owner is None:
        return Miss("at these types the pattern computes nothing")
    if comparison.is_same(wanted, result, op):
        return None
    return Miss(str(comparison.miss), _ALL_OPS_AGREE + comparison.miss.nearness)


def all_results(
    pattern: Pattern, arguments: Sequence[Value], chief: Value, op: Op, rw: Rewriter
) -> list[Value]:
    """The program's value for each result of a pattern, given the one that has matched."""
    template, _ = rw._templates.get(pattern.whole, arguments, {}, [chief])
    main = Handles(template).function("main")
    bound = dict(zip(main.arguments, arguments, strict=True))
    near, pending = dict[Value, None](), [skeletons.chain(value)[-1] for value in arguments]
    while pending and len(near) < _MAX_NEAR:
        made = (x for user in pending.pop(0).users if user.is_beside(op) for x in user.results)
        pending += (new := [value for value in made if value not in near])
        near |= dict.fromkeys(new)
    found = []
    for index, wanted in enumerate(main.blocks[0][-1].operands):
        fitting = [chief] if index == pattern.chief else [x for x in near if x.type == wanted.type]
        same = (
            x for x in fitting if equivalence.Comparison(bound, rw.is_pure).is_same(wanted, x, op)
        )
        if (value := next(same, None)) is None:
            raise Declined(f"the program does not compute the pattern's result {index}")
        found.append(value)
    return found
