"""The arrays of a launch: which axes the kernel sees, and what XLA must rearrange first."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from jax import lax

from hlopass import Declined, Op, Rewriter, Value
from hlopass.gpu import cutile
from hlopass.ops import Broadcast, Concatenate, Gather, Pad, Reduce, Slice, before_loops

from . import elementwise, operations, shards
from .description import BATCH_AXES, CONSTANT, INPUT, PRODUCT, Array, Gemm, Step, Tiling
from .epilogue import Group
from .products import Labels, Product, View

# Several free axes are tiled as one. If an input varies along only some, as a gate for each sample
# does, the outer ones become batch axes, provided that the rest still fill whole tiles.
_WHOLE_TILES = 128
_MAX_TMA_AXES = 5


@dataclasses.dataclass(frozen=True)
class _Input:
    """The kernel reads `view` as an array over `labels`: transposed, or less repeated axes."""

    view: View
    labels: Labels


def can_store(product: Product, labels: Labels) -> bool:
    """Whether tiles can be written in this order of axes."""
    is_tiled = _is_run(product.rows, labels) and _is_run(product.columns, labels)
    return is_tiled and labels[-1] not in product.batch


def _is_run(run: Labels, labels: Labels) -> bool:
    return not run or labels[labels.index(run[0]) :][: len(run)] == run


def _is_stored(op: Op, group: Group) -> bool:
    """Whether something that XLA fuses nothing into reads it."""
    return any(
        _is_stored(user, group) if elementwise.rearranges(user) else not _takes_producers(user)
        for user in shards.readers(op.result)
        if user not in group.members
    )


def _takes_producers(op: Op) -> bool:
    return elementwise.is_elementwise(op) or isinstance(
        op, Reduce | Gather | Slice | Pad | Concatenate
    )


class Layout:
    def __init__(self, group: Group, is_recycled: Callable[[Value], bool]) -> None:
        self._is_recycled = is_recycled
        self.group, self.first = group, group.products[0]
        self.outputs = group.outputs or [self.first.op]
        self._inputs: list[_Input] = []
        self._steps: list[Step] = []
        self._step_of: dict[Any, int] = {}

        # Tiles are stored fastest along `n`, so a transposed result is computed as B' @ A'.
        first = self.first
        self._is_swapped = group.members[self.outputs[0]][-1] in first.rows
        self._summed = self._order_of_sum()
        for product in group.products:
            self._add_product(product)
        operands = len(self._inputs)
        for op, labels in itertools.islice(group.members.items(), len(group.products), None):
            self._add_member(op, labels)

        free = (first.columns, first.rows) if self._is_swapped else (first.rows, first.columns)
        m, n = (self._tiled_part(run, self._inputs[operands:]) for run in free)
        for index, found in enumerate(self._inputs[operands:], operands):
            whole = {x for run in (m, n) if set(run) & set(found.labels) for x in run}
            labels = tuple(x for x in found.view.labels if x in whole or x in found.labels)
            self._inputs[index] = _Input(found.view, labels)
        batch = self._merged([x for x in first.labels if x not in (*m, *n)])
        if len(batch) > len(BATCH_AXES):
            raise Declined(f"it has more than {len(BATCH_AXES)} batch axes")
        self._runs = {
            "m": m,
            "n": n,
            "k": self._summed,
            **dict(zip(BATCH_AXES, batch, strict=False)),
        }
        self.lengths = {axis: first.size(run) for axis, run in self._runs.items()}

        sides = {i: "mn"[s] for p in self._products() for s, i in enumerate(p.arguments)}
        self.input_arrays = tuple(
            self._array(found.view.value.dtype.name, found.labels, sides.get(index, ""))
            for index, found in enumerate(self._inputs)
        )
        self._stored = tuple(self._step_of[op] for op in self.outputs)
        self.output_arrays = tuple(
            self._array(self._steps[step].dtype, group.members[op], "mn")
            for op, step in zip(self.outputs, self._stored, strict=True)
        )

    def describe(self, tiling: Tiling) -> Gemm:
        arrays = self.input_arrays, self.output_arrays
        return Gemm(*arrays, self.first.multiplied, tuple(self._steps), self._stored, tiling)

    def shape(self, array: Array) -> tuple[int, ...]:
        return tuple(self.lengths[axis] for axis in array.axes) or (1,)

    @property
    def batch(self) -> int:
        return math.prod(n for axis, n in self.lengths.items() if axis in BATCH_AXES)

    @property
    def full_arrays(self) -> int:
        """How many the epilogue loads and stores a whole tile of."""
        arrays = (*self.input_arrays, *self.output_arrays)
        return sum({"m", "n"} <= set(array.axes) for array in arrays)

    @functools.cached_property
    def overwritten(self) -> dict[int, int]:
        """For each output that can take an input's buffer, that input. It is an intermediate or is
        donated, and only the epilogue reads it, tile for tile and before the output is stored."""
        found: dict[int, int] = {}
        for place, step in enumerate(self._steps):
            if step.op == INPUT and self._ends_here(index := step.arguments[0]):
                pairs = enumerate(zip(self.output_arrays, self._stored, strict=True))
                fitting = (
                    i
                    for i, (array, at) in pairs
                    if array == self.input_arrays[index] and at > place
                )
                if (output := next((i for i in fitting if i not in found), None)) is not None:
                    found[output] = index
        return found

    def _ends_here(self, index: int) -> bool:
        found = self._inputs[index]
        value = found.view.value
        if value.owner is None and value.shape != self.shape(self.input_arrays[index]):
            return False  # XLA copies a donated array that is reshaped on its way
        is_once = sum(other.view.value is value for other in self._inputs) == 1
        is_ours = value.owner.is_beside(self.first.op) if value.owner else self._is_recycled(value)
        is_whole = found.labels == found.view.labels and elementwise.unbroadcast(value)[0] is value
        return is_once and is_ours and is_whole and value.is_read_only_by(self.group.members)

    def costs_memory(self) -> bool:
        """Whether it stores more than XLA would: the products, and what XLA cannot fuse into its
        readers. An update of a recycled buffer that is not made in place would need a copy too."""
        taken = self.overwritten
        free = {array for index, array in enumerate(self.output_arrays) if index not in taken}
        for index, (found, array) in enumerate(zip(self._inputs, self.input_arrays, strict=True)):
            if (
                array in free
                and index not in taken.values()
                and self._is_recycled(found.view.value)
            ):
                return True
        extra = [
            x.result
            for i, x in enumerate(self.outputs)
            if i not in taken and not _is_stored(x, self.group)
        ]
        for found, array in zip(self._inputs, self.input_arrays, strict=True):
            source = shards.origin(elementwise.unbroadcast(found.view.value)[0])
            is_fused = (
                source.owner
                and elementwise.is_elementwise(source.owner)
                and not _is_stored(source.owner, self.group)
            )
            is_repeated = isinstance(before_loops(source).owner, Broadcast)  # XLA sinks it again
            extra += [source] * bool({"m", "n"} <= {*array.axes} and (is_fused or is_repeated))
        products = (product.op.result for product in self.group.products)
        return sum(x.dtype.itemsize for x in extra) > sum(x.dtype.itemsize for x in products)

    def obstacle(self) -> str | None:
        """What TMA cannot move. With such an operand, the kernel spills registers and takes over a
        minute to compile. A narrower array of the epilogue, such as a mask, does no such harm."""
        operands = [array for array in self.input_arrays if "k" in array.axes]
        result = Array(self._steps[0].dtype, self.output_arrays[0].axes)
        for array in (*operands, result):
            shape, size = self.shape(array), operations.itemsize(array.dtype)
            what = f"a {'x'.join(map(str, shape))} {array.dtype} array"
            if shape[-1] * size % cutile.VECTOR_BYTES:
                return f"the rows of {what} are no multiple of {cutile.VECTOR_BYTES} bytes"
            if len(shape) > _MAX_TMA_AXES:
                return f"{what} has more than {_MAX_TMA_AXES} axes that cannot be merged"
        return None

    def build_inputs(self, rw: Rewriter) -> list[Value]:
        pairs = zip(self._inputs, self.input_arrays, strict=True)
        return [self._build(rw, found, self.shape(array)) for found, array in pairs]

    def _build(self, rw: Rewriter, found: _Input, shape: tuple[int, ...]) -> Value:
        value, labels = found.view.value, found.view.labels
        kept = [label for label in labels if label in found.labels]
        source, axes = elementwise.unbroadcast(value)
        if source.size == self.first.size(kept) and axes == sorted(axes):
            value, labels = source, tuple(kept)
        lengths = tuple(self.first.lengths[label] for label in labels)
        order = tuple(map(labels.index, found.labels))
        return rw.emit(_rearranged, value, lengths=lengths, order=order, shape=shape)

    # The products

    def _order_of_sum(self) -> Labels:
        """As the larger operand has it, so that if one is copied, it is the smaller."""
        larger = max(self.first.left[0], self.first.right[0], key=lambda view: view.value.size)
        return tuple(label for label in larger.labels if label in self.first.summed)

    def _add_product(self, product: Product) -> None:
        sides = [(product.left, product.rows), (product.right, product.columns)]
        pair = [self._operand(*side) for side in (sides[::-1] if self._is_swapped else sides)]
        dtype = product.op.result.dtype.name
        step = Step(PRODUCT, dtype if dtype in operations.DTYPES else "float32", tuple(pair))
        self._step_of[product.op] = self._add(step)

    def _operand(self, views: Sequence[View], free: Labels) -> int:
        """The first layout with aligned rows: one that it has, or else one to copy it into."""
        batch, summed = self.first.batch, self._summed
        options = [
            _Input(view, view.labels)
            for view in views
            if _is_run(free, view.labels) and _is_run(summed, view.labels)
            if view.labels[-1] not in batch
        ] or [_Input(views[-1], batch + order) for order in (free + summed, summed + free)]

        def is_aligned(option: _Input) -> bool:
            row = self.first.size(summed if option.labels[-1] in summed else free)
            return row * option.view.value.dtype.itemsize % cutile.VECTOR_BYTES == 0

        return self._index(next(filter(is_aligned, options), options[0]))

    def _products(self) -> list[Step]:
        return self._steps[: len(self.group.products)]

    # The epilogue

    def _add_member(self, op: Op, labels: Labels) -> None:
        reads = tuple(self._read(value, labels) for value in op.operands)
        name = elementwise.operation(op)
        self._step_of[op] = self._add(Step(name, op.result.dtype.name, reads)) if name else reads[0]

    def _read(self, value: Value, labels: Labels) -> int:
        if value.owner in self.group.members:
            return self._step_of[value.owner]
        if (number := elementwise.constant(value)) is not None:
            step = Step(CONSTANT, value.dtype.name, (number,))
        else:
            varies = elementwise.varies_along(value, [self.first.lengths[x] for x in labels])
            found = _Input(View(value, labels), tuple(itertools.compress(labels, varies)))
            step = Step(INPUT, value.dtype.name, (self._index(found),))
        key = repr(step)  # which tells 0.0 from -0.0
        if key not in self._step_of:
            self._step_of[key] = self._add(step)
        return self._step_of[key]

    def _add(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def _index(self, found: _Input) -> int:
        if found not in self._inputs:
            self._inputs.append(found)
        return self._inputs.index(found)

    # The kernel's axes

    def _tiled_part(self, run: Labels, inputs: Sequence[_Input]) -> Labels:
        """The longest end of the run along which each input varies wholly or not at all."""
        for start in range(len(run)):
            part = run[start:]
            if all(len({x in found.labels for x in part}) == 1 for found in inputs):
                return part if self.first.size(part) % _WHOLE_TILES == 0 else run
        return run

    def _merged(self, batch: Sequence[int]) -> list[Labels]:
        """Joins the neighbours that no array tells apart."""
        arrays = [found.labels for found in self._inputs]
        arrays += [self.group.members[op] for op in self.outputs]
        runs: list[Labels] = []
        for label in batch:
            pair = (runs[-1][-1] if runs else label, label)
            if runs and all(pair in itertools.pairwise(x) or not {*pair} & {*x} for x in arrays):
                runs[-1] += (label,)
            else:
                runs.append((label,))
        return runs

    def _array(self, dtype: str, labels: Labels, needs: str) -> Array:
        """A product with a vector has an axis of length 1, which no label stands for."""
        starts = {run[0]: axis for axis, run in self._runs.items() if run}
        axes = "".join(starts[label] for label in labels if label in starts)
        return Array(dtype, "".join(axis for axis in needs if axis not in axes) + axes)


def _rearranged(x: Any, lengths: Labels, order: Labels, shape: tuple[int, ...]) -> Any:
    """Views `x` with these lengths, and keeps these axes. It is constant along the others."""
    if order != tuple(range(len(lengths))):
        limits = [n if axis in order else 1 for axis, n in enumerate(lengths)]
        x = x.reshape(lengths)
        x = x if limits == list(lengths) else lax.slice(x, [0] * len(lengths), limits)
        x = x.transpose(*order, *(axis for axis in range(len(lengths)) if axis not in order))
    return x.reshape(shape)
