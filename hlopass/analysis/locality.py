"""How an op runs on one shard, if it can with no collective but those that the partitioner would
use too. Shardy's shardings are only a wish: what is legal is read from the op's indexing map.
"""

import dataclasses
from collections.abc import Sequence

from ..errors import Declined
from ..ir.handles import Op
from ..ops import Composite, Convolution, CustomCall, Dot, Index, Iota, Reduce, Role, Structured
from .equivalence import CONSTRAINT
from .propagation import MANUAL, Axes, Mesh

_IDENTITIES = {"add": 0, "multiply": 1, "or": False, "and": True}


@dataclasses.dataclass(frozen=True)
class Local:
    """With `partial` axes, each device along them has one term of the result."""

    operands: tuple[Axes, ...]
    results: tuple[Axes, ...]
    partial: tuple[str, ...] = ()


def local(op: Op, given: Sequence[Axes] | None, mesh: Mesh) -> Local | None:
    """`given` has the sharding of each operand and result."""
    if given is None or not all(value.is_static for value in (*op.operands, *op.results)):
        return None
    own = Local(tuple(given[: len(op.operands)]), tuple(given[len(op.operands) :]))
    if op.name == MANUAL:
        named = str(op._unwrap().attributes["manual_axes"])
        return own if all(axis in named for axis in mesh.sizes) else None
    if op.name == CONSTRAINT:
        return own if own.operands == own.results and _divides(op, own, mesh) else None
    if len({*own.results}) != 1:
        return None
    found = giving(op, own.results[0], mesh, own.operands)
    if found is None:
        return None
    used = {axis for array in (*found.operands, *found.results) for axes in array for axis in axes}
    for has, needs in zip(own.operands, found.operands, strict=True):
        # A product must gather a weight along a mesh axis that is taken, as the partitioner does.
        gathered = used - _flat(needs) if isinstance(op, Dot | Convolution) else set()
        for ours, wanted in zip(has, needs, strict=True):
            kept = tuple(axis for axis in ours if axis not in gathered)
            if kept != wanted[: len(kept)] or kept != ours[: len(kept)]:
                return None
    return found


def giving(op: Op, result: Axes, mesh: Mesh, operands: Sequence[Axes] = ()) -> Local | None:
    """For a result that is sharded so. A sum is cut where all of `operands` agree."""
    if not isinstance(op, Structured) or isinstance(op, Composite | CustomCall) or op.captures:
        return None
    try:
        indexing = op.indexing
    except Declined:
        return None
    arrays = [*indexing.operands, indexing.result]
    majors = [
        [_major(index, length, indexing.dims) for index, length in zip(own, shape, strict=True)]
        for own, shape in zip(arrays, indexing.shapes, strict=True)
    ]
    cuts = {dim: axes for dim, axes in zip(majors[-1], result, strict=True) if axes}
    if None in cuts or (isinstance(op, Iota) and result[op.axis]):
        return None
    if any(indexing.dims[dim].role is not Role.PARALLEL for dim in cuts if dim is not None):
        return None

    partial: tuple[str, ...] = ()
    for dim in (dim for dim, (_, role) in enumerate(indexing.dims) if role is Role.REDUCED):
        seen = {
            own[ours.index(dim)] for own, ours in zip(operands, majors, strict=False) if dim in ours
        }
        if len(seen) == 1 and (axes := seen.pop()) and _has_terms(op):
            cuts = {d: tuple(a for a in old if a not in axes) for d, old in cuts.items()}
            cuts[dim], partial = axes, partial + axes

    for own, ours in zip(arrays, majors, strict=True):
        for index, major in zip(own, ours, strict=True):
            is_cut = any(cuts.get(dim) for dim, _ in index.terms)
            if is_cut and major is None and index.wrap is None:  # or else a reshape's minor axis
                return None
    *inputs, output = (tuple(cuts.get(dim, ()) for dim in ours) for ours in majors)
    found = Local(tuple(inputs), (output,) * len(op.results), partial)
    is_once = all(sum(map(len, x)) == len(_flat(x)) for x in (*inputs, (*output, partial)))
    return found if is_once and _divides(op, found, mesh) else None


def _major(index: Index, length: int, dims: Sequence[tuple[int, Role]]) -> int | None:
    """The dimension of which a block is a block of this axis."""
    terms = [term for term in index.terms if dims[term[0]][0] != 1]
    if len(terms) != 1 or index != Index(index.terms, inner=index.inner):
        return None
    ((dim, stride),) = terms
    return dim if stride == 1 and length * index.inner == dims[dim][0] else None


def _has_terms(op: Op) -> bool:
    if isinstance(op, Reduce) and len(op.results) == 1 and op.operands[1].constant is not None:
        is_idempotent = op.combiner in ("maximum", "minimum")
        return is_idempotent or _IDENTITIES.get(op.combiner or "", "") == op.operands[1].constant
    return isinstance(op, Dot | Convolution) and op.result.dtype != bool


def _divides(op: Op, found: Local, mesh: Mesh) -> bool:
    pairs = zip((*op.operands, *op.results), (*found.operands, *found.results), strict=True)
    lengths = (pair for value, axes in pairs for pair in zip(value.shape, axes, strict=True))
    return all(length % mesh.parts(axes) == 0 for length, axes in lengths)


def _flat(sharding: Axes) -> set[str]:
    return {axis for axes in sharding for axis in axes}
