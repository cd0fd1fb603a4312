"""Masks that are known in advance and let few entries through, such as a diagonal."""

import dataclasses

import numpy as np

from hlopass import Value
from hlopass.analysis import constants
from hlopass.ops import Compare, Constant, is_move, long_axes


@dataclasses.dataclass(frozen=True)
class Mask:
    """It varies along two axes, and is true at these pairs of indices along them."""

    axes: tuple[int, int]
    indices: tuple[np.ndarray, np.ndarray]

    def is_diagonal(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(self.axes, self.indices, strict=True)
        return all(np.array_equal(index, np.arange(shape[axis])) for axis, index in pairs)


def read(value: Value) -> Mask | None:
    """An equality is worked out from its two sides, which are far smaller than it."""
    op = value.owner
    if op is None or not value.is_static or not value.size:
        return None
    if is_move(op):
        inner = read(op.operands[0])
        moved = {old: new for new, old in op.indexing.source_axes.items()}
        return inner and Mask((moved[inner.axes[0]], moved[inner.axes[1]]), inner.indices)
    if isinstance(op, Constant) and value.dtype == bool:
        whole = constants.known(value)
        axes = [] if whole is None else long_axes(whole.shape)
        if whole is None or len(axes) != 2:
            return None
        rows, columns = np.nonzero(whole.squeeze())
        return Mask((axes[0], axes[1]), (rows, columns))
    if not isinstance(op, Compare) or op.direction != "EQ":
        return None
    sides = [side for side in map(constants.known, op.operands) if side is not None]
    axes = [axis for side in sides for axis in long_axes(side.shape)]
    if len(sides) != 2 or len({*axes}) != 2 or any(side.size != max(side.shape) for side in sides):
        return None
    left, right = (side.ravel() for side in sides)
    if any(len(np.unique(side)) < len(side) for side in (left, right)):
        return None
    _, rows, columns = np.intersect1d(left, right, assume_unique=True, return_indices=True)
    order = np.argsort(rows)
    return Mask((axes[0], axes[1]), (rows[order], columns[order]))
