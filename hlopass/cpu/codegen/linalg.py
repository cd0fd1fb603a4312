"""LAPACK's routines on one tiny matrix of nodes.

LU and Cholesky take their steps in the order of OpenBLAS's unblocked code, with reciprocals and no
fused multiply-add, so that a pivot which is exactly zero there is here too. LU was the same to the
last bit up to 4 x 4. Beyond, OpenBLAS takes the terms in vectors.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from ...errors import Declined
from ...ops import CustomCall
from .scalars import Node

MAX_SIDE = 8
Matrix = list[list[Node]]

# Whether this process's own Cholesky takes a NaN for a failure.
_NAN_FAILS = jax.__version_info__ >= (0, 12, 2)


def require_support(op: CustomCall) -> None:
    name, matrix = op.lapack_routine, op.operands[0]
    if name not in _ROUTINES or matrix.dtype.kind != "f" or not _has_usual_arrays(op):
        raise Declined(f"a kernel cannot hold a {op.target}")
    if max(matrix.shape[-2:]) > MAX_SIDE:
        raise Declined(f"its matrices are larger than {MAX_SIDE} x {MAX_SIDE}")


def _has_usual_arrays(op: CustomCall) -> bool:
    _, operands, results, settings = _ROUTINES[op.lapack_routine or ""]
    is_counted = (len(op.operands), len(op.results)) == (operands, results)
    return is_counted and op.operands[0].ndim >= 2 and {*op.settings} == {*settings}


def routine(op: CustomCall) -> Callable[..., Sequence[Any]]:
    """From nested lists of nodes to the same, for one instance."""
    letters = {name: chr(code) for name, code in op.settings.items()}
    return functools.partial(_ROUTINES[op.lapack_routine or ""][0], **letters)


def _transposed(a: Iterable[Iterable[Node]]) -> Matrix:
    return [list(column) for column in zip(*a, strict=True)]


def _less(x: Node, a: Iterable[Node], b: Iterable[Node]) -> Node:
    """`x - a @ b`, over the shorter of the two. The sum starts from +0."""
    terms = list(map(operator.mul, a, b))
    return x - (functools.reduce(operator.add, terms) + 0) if terms else x


def _scaled(x: Node, by: Node) -> Node:
    """As OpenBLAS has it, where a pivot is infinite: 0 times anything is 0."""
    return by.eq(0).where(0, x * by)


def _first_failure(failures: Sequence[Node]) -> Node:
    """LAPACK's `info`."""
    info = failures[0].graph.constant(0, "i32")
    for place, has_failed in reversed(list(enumerate(failures, 1))):
        info = has_failed.where(place, info)
    return info


def _getrf(a: Matrix) -> tuple[Matrix, list[Node], Node]:
    """The pivot is the first of the greatest. A column whose pivot is 0 or NaN is not scaled."""
    count, pivots, failures = len(a), [], []
    tiny = float(np.finfo(f"float{a[0][0].dtype[1:]}").tiny)
    for j in range(len(a[0])):
        for i in range(1, count):
            a[i][j] = _less(a[i][j], a[i][: min(i, j)], (row[j] for row in a))
        if j >= count:
            continue
        top, greatest, pivot = a[j], abs(a[j][j]), a[j][j].graph.constant(j + 1, "i32")
        for i in range(j + 1, count):
            is_greater = abs(a[i][j]) > greatest
            greatest, pivot = (
                is_greater.where(abs(a[i][j]), greatest),
                is_greater.where(i + 1, pivot),
            )
        for i in range(j + 1, count):
            swap = pivot.eq(i + 1).where
            a[j], a[i] = list(map(swap, a[i], a[j])), list(map(swap, top, a[i]))
        scale = (greatest >= tiny).where(1 / a[j][j], 1)
        for row in a[j + 1 :]:
            row[j] = _scaled(row[j], scale)
        pivots.append(pivot)
        failures.append(greatest.eq(0))
    return a, pivots, _first_failure(failures)


def _potrf(a: Matrix, uplo: str) -> tuple[Matrix, Node]:
    """The other triangle stays. After a failure, the factor means nothing."""
    a, failures = a if uplo == "L" else _transposed(a), []
    for j, own in enumerate(a):
        square = _less(own[j], own[:j], own)
        failures.append(~(square > 0) if _NAN_FAILS else square <= 0)
        own[j] = square.apply("sqrt")
        for row in a[j + 1 :]:
            row[j] = _scaled(_less(row[j], row[:j], own), 1 / own[j])
    return a if uplo == "L" else _transposed(a), _first_failure(failures)


def _trsm(
    a: Matrix, x: list[Node], side: str, uplo: str, trans_x: str, diag: str
) -> tuple[list[Node]]:
    is_transposed = (trans_x != "N") != (side == "R")
    a = _transposed(a) if is_transposed else a
    order = range(len(a))[:: 1 if (uplo == "L") != is_transposed else -1]
    for done, j in enumerate(order, 1):
        x[j] = x[j] if diag == "U" else x[j] * (1 / a[j][j])
        for i in order[done:]:
            x[i] = (-a[i][j]).fma(x[j], x[i])
    return (x,)


def _reflect(columns: Matrix, k: int, tau: Node) -> None:
    """Applies the reflector that column `k` holds below its diagonal to the later columns."""
    below = columns[k][k + 1 :]
    for column in columns[k + 1 :]:
        along = column[k]
        for v, x in zip(below, column[k + 1 :], strict=True):
            along = v.fma(x, along)
        step = tau.eq(0).where(0, -(tau * along))
        column[k:] = column[k] + step, *map(step.fma, below, column[k + 1 :])


def _geqrf(a: Matrix) -> tuple[Matrix, list[Node]]:
    columns, taus = _transposed(a), []
    for k, column in enumerate(columns[: len(a)]):
        if not column[k + 1 :]:
            taus.append(column[k].like(0))
            continue
        unit = _unit(column[k:])
        head, *below = (x * unit for x in column[k:])
        is_done = functools.reduce(operator.and_, (x.eq(0) for x in below))
        square = functools.reduce(lambda total, x: x.fma(x, total), below, head * head)
        beta = -square.apply("sqrt").apply("copysign", head)
        scale = is_done.where(1, 1 / (head - beta))
        column[k:] = is_done.where(column[k], beta / unit), *(x * scale for x in below)
        taus.append(is_done.where(0, (beta - head) / beta))
        _reflect(columns, k, taus[-1])
    return _transposed(columns), taus


def _unit(xs: Sequence[Node]) -> Node:
    """A power of two, times which their squares neither overflow nor vanish."""
    size = functools.reduce(operator.add, map(abs, xs))
    edge, far = (math.ldexp(1, n) for n in ((40, 80) if size.dtype == "f32" else (400, 600)))
    return (size > edge).where(size.like(1 / far), (size < 1 / edge).where(size.like(far), 1))


def _orgqr(a: Matrix, taus: list[Node]) -> tuple[Matrix]:
    columns, model = _transposed(a), a[0][0]
    for j in range(len(taus), len(columns)):
        columns[j] = [model.like(i == j) for i in range(len(a))]
    for k, tau in reversed(list(enumerate(taus))):
        _reflect(columns, k, tau)
        columns[k] = [*[model.like(0)] * k, 1 - tau, *(-tau * v for v in columns[k][k + 1 :])]
    return (_transposed(columns),)


# Each with its numbers of operands and results, and its settings.
_ROUTINES: dict[str, tuple[Callable[..., Sequence[Any]], int, int, Sequence[str]]] = {
    "getrf": (_getrf, 1, 3, ()),
    "potrf": (_potrf, 1, 2, ("uplo",)),
    "trsm": (_trsm, 2, 1, ("side", "uplo", "trans_x", "diag")),
    "geqrf": (_geqrf, 1, 2, ()),
    "orgqr": (_orgqr, 2, 1, ()),
}
