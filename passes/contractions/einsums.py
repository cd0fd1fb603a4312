"""The product of two arrays with labelled axes."""

import functools
import itertools
from collections.abc import Collection, Hashable
from typing import Any

import jax.numpy as jnp
from jax import lax

from hlopass import Declined
from hlopass.ops import Dot
from hlopass.transform.arrays import Labelled, wide

PRECISIONS = ("DEFAULT", "HIGH", "HIGHEST")

Labels = tuple[Any, ...]

# Sums of 131,072 terms in blocks of this many were within 1 ulp, and XLA's own within 1 to 8.
_BLOCK, _BLOCKS = 256, "blocks"


def precision_of(dot: Dot) -> str:
    """The higher of its operands'. Declines for a product that is more than a sum of products."""
    if dot.algorithm is not None:
        raise Declined("it asks for a particular algorithm")
    dtypes = [value.dtype for value in (*dot.operands, dot.result)]
    kinds = {"f" if jnp.issubdtype(dtype, jnp.floating) else dtype.kind for dtype in dtypes}
    is_narrowing = max(dtype.itemsize for dtype in dtypes) > dtypes[-1].itemsize
    if kinds not in ({"f"}, {"i"}, {"u"}, {"c"}) or is_narrowing or dtypes[0] != dtypes[1]:
        raise Declined("a product of {} and {} into {} is not supported".format(*dtypes))
    return max(dot.precision or PRECISIONS[:1], key=PRECISIONS.index)


def product(
    a: Labelled, b: Labelled, kept: Collection[Hashable], precision: str, dtype: Any
) -> Labelled:
    """Sums over the labels that are not kept. XLA's dots are slow with no axis for a matrix."""
    a, b = a.summed({*kept, *b.labels}), b.summed({*kept, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, summed = ([x for x in shared if (x in kept) == is_kept] for is_kept in (True, False))
    free = [label for label in (*a.labels, *b.labels) if label not in shared]
    if summed and free:
        numbers = [[[x.labels.index(y) for y in axes] for x in (a, b)] for axes in (summed, batch)]
        array = lax.dot_general(
            a.array,
            b.array,
            numbers,
            lax.Precision[precision],
            preferred_element_type=dtype,  # type: ignore[arg-type]
        )
        return Labelled(array, (*batch, *free))
    return summed_product(a, b, kept, dtype)


def summed_product(a: Labelled, b: Labelled, kept: Collection[Hashable], dtype: Any) -> Labelled:
    """The same with no dot."""
    large, small = sorted((a, b), key=lambda x: -x.array.size)
    lengths = {x: n for y in (small, large) for x, n in zip(y.labels, y.array.shape, strict=True)}
    labels = (*(label for label in small.labels if label not in large.labels), *large.labels)
    shape = [lengths[label] for label in labels]
    first, second = (x.to(labels, shape).astype(wide(dtype)) for x in (a, b))
    total = Labelled(first * second, labels).summed(kept)
    return Labelled(total.array.astype(dtype), total.labels)


def blocked_product(
    a: Labelled, b: Labelled, kept: Collection[Hashable], precision: str, dtype: Any, total: Any
) -> Labelled:
    """`product`, as a batch of short sums that are then added up in the dtype `total`."""
    lengths = dict(zip(a.labels, a.array.shape, strict=True))
    summed = [label for label in a.labels if label in b.labels and label not in kept]
    longest = max(summed, key=lengths.__getitem__)
    length, apart = lengths[longest], {*kept, *summed, _BLOCKS} - {longest}

    def cut(x: Labelled, start: int, stop: int) -> Labelled:
        axis = x.labels.index(longest)
        part = lax.slice_in_dim(x.array, start, stop, axis=axis)
        shape = (*part.shape[:axis], -1, min(_BLOCK, stop - start), *part.shape[axis + 1 :])
        return Labelled(part.reshape(shape), (*x.labels[:axis], _BLOCKS, *x.labels[axis:]))

    # A batch of dots would copy an array whose terms do not run down its columns.
    has_columns = max(a, b, key=lambda x: x.array.size).labels[0] == longest
    parts = []
    for start, stop in itertools.pairwise(sorted({0, length - length % _BLOCK, length})):
        pair = cut(a, start, stop), cut(b, start, stop)
        if has_columns:
            sums = product(*pair, apart, precision, wide(dtype))
        else:
            sums = summed_product(*pair, apart, wide(dtype))
        parts.append(Labelled(sums.array.astype(total), sums.labels).summed(kept))
    labels, shape = parts[0].labels, parts[0].array.shape
    whole = functools.reduce(lax.add, (part.to(labels, shape) for part in parts))
    return Labelled(whole.astype(dtype), labels)
