"""Gathers and scatters, which mirror one another."""

import functools
from typing import Any, ClassVar

from ..errors import Declined
from ..ir.handles import Value
from .indexing import Index, Lookup, Nest, Role
from .moves import with_length
from .reductions import Reducing
from .structured import Indices, Structured


class Indexed(Structured):
    """A gather or a scatter: a list of windows on `table`, which start where `indices` say.

    The windows are in one array, which is a gather's result and a scatter's updates.
    """

    _FIELDS: ClassVar[tuple[str, ...]]

    @functools.cached_property
    def _numbers(self) -> tuple[Any, ...]:
        numbers = self.attr(self._FIELDS[0])
        return *(tuple(getattr(numbers, n)) for n in self._FIELDS[1:]), numbers.index_vector_dim

    @property
    def table(self) -> Value:
        return self.operands[0]

    @property
    def indices(self) -> Value:
        return self.operands[len(self.results)]

    @property
    def window_axes(self) -> tuple[int, ...]:
        """Those of the windows' array that run along a window. Its others list the windows."""
        return self._numbers[0]

    @property
    def collapsed_axes(self) -> tuple[int, ...]:
        """Those of the table along which a window has one element, and no axis."""
        return self._numbers[1]

    @property
    def indexed_axes(self) -> tuple[int, ...]:
        """The table's axis for each component of an index."""
        return self._numbers[2]

    @property
    def batch_axes(self) -> dict[int, int]:
        """Each axis of the indices that runs along one of the table, with that."""
        return dict(zip(*self._numbers[3:5], strict=True))

    @property
    def vector_axis(self) -> int:
        """That of the indices which has their components. It may be one past the last."""
        return self._numbers[5]

    @property
    def listing_axes(self) -> list[int]:
        """The other axes of the indices."""
        return [axis for axis in range(self.indices.ndim) if axis != self.vector_axis]

    def _windows(self, nest: Nest, array: Value, lasts: dict[int, int] | None) -> Indices:
        """The index of the table, of the indices and of the windows. With `lasts`, starts clamp."""
        listing, batch = iter(self.listing_axes), self.batch_axes
        dropped = (*self.collapsed_axes, *batch.values())
        spanned = (axis for axis in range(self.table.ndim) if axis not in dropped)
        table, at, windows = [Index()] * self.table.ndim, {}, []
        for axis, n in enumerate(array.shape):
            own = None if axis in self.window_axes else next(listing)
            is_term = lasts is None and own is not None and own not in batch
            windows.append(index := nest.over(n, Role.REDUCED if is_term else Role.PARALLEL))
            if own is not None:
                at[own] = index
            if own is None or own in batch:
                table[next(spanned) if own is None else batch[own]] = index

        def component(index: Index) -> tuple[Index, ...]:
            return tuple(at.get(axis, index) for axis in range(self.indices.ndim))

        for place, axis in enumerate(self.indexed_axes):
            if lasts is None or lasts[axis]:
                last = None if lasts is None else lasts[axis]
                lookup = Lookup(len(self.results), component(Index(offset=place)), last)
                table[axis] = table[axis]._replace(lookup=lookup)
        return table, component(nest.over(max(1, len(self.indexed_axes)), Role.WHOLE)), windows


class Gather(Indexed, names=["stablehlo.gather"]):
    """A window that would leave the table is moved back into it."""

    _FIELDS = (
        "dimension_numbers", "offset_dims", "collapsed_slice_dims", "start_index_map",
        "start_indices_batching_dims", "operand_batching_dims",
    )  # fmt: skip

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of a window, along each axis of the table."""
        return self.attr("slice_sizes")

    def _index(self, nest: Nest) -> Indices:
        slack = (n - size for n, size in zip(self.table.shape, self.sizes, strict=True))
        return self._windows(nest, self.result, dict(enumerate(slack)))

    def resized(self, axis: int, length: int) -> dict[str, Any]:
        is_spanned = self.sizes[axis] == self.table.shape[axis]
        return {"slice_sizes": with_length(self.sizes, axis, length)} if is_spanned else {}


class Scatter(Indexed, Reducing, names=["stablehlo.scatter"]):
    """Its result starts as the table. Updates that fall outside are dropped."""

    _FIELDS = (
        "scatter_dimension_numbers", "update_window_dims", "inserted_window_dims",
        "scattered_dims_to_operand_dims", "scatter_indices_batching_dims", "input_batching_dims",
    )  # fmt: skip

    @property
    def updates(self) -> Value:
        return self.operands[len(self.results) + 1]

    def _index(self, nest: Nest) -> Indices:
        if len(self.results) != 1:
            raise Declined("it scatters into several arrays together")
        table, indices, windows = self._windows(nest, self.updates, lasts=None)
        return table, indices, windows, table
