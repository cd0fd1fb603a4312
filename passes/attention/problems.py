"""From attention in a program to a kernel's problem, and the arrays that it reads."""

import functools
from collections.abc import Sequence

import jax

from hlopass import Declined, Op, Rewriter, Value
from hlopass.gpu import cutile
from hlopass.idioms.attention import DEPTH, WIDTH, Attention, View
from hlopass.ir.kinds import ELEMENTWISE
from hlopass.ops import Compare, Iota

from . import formulas
from .description import BATCH_AXES, HALVES, Node, Problem

_MAX_TMA_AXES, _MAX_FEATURES, _MAX_NODES, _DEEPEST = 5, 256, 48, 32


class Setup:
    """`arrays` has q, k, v and the leaves, each with the axes that the kernel wants of it."""

    def __init__(self, found: Attention) -> None:
        self.found, self.lengths = found, found.lengths
        dtypes = {view.value.dtype.name for view in (found.q, found.k, found.v)}
        if len(dtypes) != 1 or not dtypes.issubset(HALVES):
            raise Declined(
                f"it is in {' and '.join(sorted(dtypes))}, and the kernels take one 16-bit type"
            )
        if len(found.q.labels) > _MAX_TMA_AXES:
            raise Declined(f"its queries have more than {_MAX_TMA_AXES} axes")
        for width in found.lengths[DEPTH], found.lengths[WIDTH]:
            if width > _MAX_FEATURES or 2 * width % cutile.VECTOR_BYTES:
                raise Declined(
                    f"a head has {width} features, and not a multiple of 8 up to {_MAX_FEATURES}"
                )
        if (
            max(view.value.size for view in (found.q, found.k, found.v, found.result))
            > cutile.MAX_INDEX
        ):
            raise Declined("an array is too large for the kernel's 32-bit indices")
        others = (x for x in found.q.labels if x not in (found.query, DEPTH))
        self.letters = {found.query: "t", found.key: "s", DEPTH: "d", WIDTH: "e"}
        self.letters |= zip(others, BATCH_AXES, strict=False)

        self.arrays = [
            (view, self._axes(view.labels, "de")) for view in (found.q, found.k, found.v)
        ]
        self._nodes: dict[str, tuple[int, Node]] = {}
        self._varying = functools.cache(self._labels_that_matter)
        changes = tuple(
            (
                x.kind,
                float(x.number),
                self._node(x.array, is_exact=x.kind != "bias") if x.array else 0,
            )
            for x in found.changes
        )
        q, k, v = (axes for _, axes in self.arrays[:3])
        leaves = tuple((view.value.dtype.name, axes) for view, axes in self.arrays[3:])
        nodes = tuple(node for _, node in self._nodes.values())
        self.problem = Problem(dtypes.pop(), q, k, v, leaves, nodes, changes)

    def _axes(self, labels: Sequence[int], last: str) -> str:
        return "".join(sorted(map(self.letters.__getitem__, labels), key=last.find))

    def _node(self, view: View, is_exact: bool, depth: int = 0) -> int:
        """What is as large as the scores is taken apart. `is_exact` bars ops that round."""
        view = view.source(self.lengths)
        value, op, varying = view.value, view.value.owner, self._varying(view)
        if value.dtype.name not in formulas.DTYPES:
            raise Declined(f"its mask or bias is made from {value.dtype}")
        is_large = {self.found.query, self.found.key} <= varying
        is_open = is_large and len(self._nodes) < _MAX_NODES and depth < _DEEPEST
        if value.constant is not None:
            node = Node(formulas.NUMBER, value.dtype.name, (value.constant,))
        elif op and is_open and (name := _operation(op, is_exact)):
            is_exact |= isinstance(op, Compare)
            reads = (self._node(x, is_exact, depth + 1) for x in view.operands(self.lengths))
            node = Node(name, value.dtype.name, tuple(reads))
        else:
            leaf = view, self._axes([x for x in view.labels if x in varying], "ts")
            self.arrays += [leaf] * (leaf not in self.arrays[3:])
            node = Node(formulas.LEAF, value.dtype.name, (self.arrays[3:].index(leaf),))
        return self._nodes.setdefault(repr(node), (len(self._nodes), node))[0]

    def _labels_that_matter(self, view: View, depth: int = 0) -> set[int]:
        view = view.source(self.lengths)
        op = view.value.owner
        if view.value.constant is not None:
            return set()
        if isinstance(op, Iota):
            return {*view.by_axis(self.lengths)[op.axis]}
        if op and op.name in ELEMENTWISE and depth < _DEEPEST:
            return {x for own in view.operands(self.lengths) for x in self._varying(own, depth + 1)}
        return {*view.labels}

    def shape(self, axes: str) -> tuple[int, ...]:
        lengths = {letter: self.lengths[label] for label, letter in self.letters.items()}
        return tuple(map(lengths.__getitem__, axes))

    def spelt(self, view: View) -> str:
        return "".join(map(self.letters.__getitem__, view.labels))

    def arranged(self, view: View, axes: str, rw: Rewriter) -> Value:
        own = self.spelt(view)
        return rw.emit(_arranged, view.value, old=own, lengths=self.shape(own), new=axes)

    def restored(self, value: Value, axes: str, view: View, rw: Rewriter) -> Value:
        made = rw.emit(_arranged, value, old=axes, lengths=value.shape, new=self.spelt(view))
        return rw.emit(_like, made, shape=view.value.shape, dtype=view.value.dtype)


def _operation(op: Op, is_exact: bool) -> str | None:
    dtypes = [value.dtype.name for value in (*op.operands, *op.results) if value.has_dtype]
    if op.name not in ELEMENTWISE or not {*dtypes}.issubset(formulas.DTYPES):
        return None
    name, first, result = op.name.removeprefix("stablehlo."), dtypes[0], dtypes[-1]
    if isinstance(op, Compare):
        is_plain = not op.is_total and (first != "bool" or op.direction in ("EQ", "NE"))
        return op.direction if is_plain else None
    if name == "convert":
        return name if first == "bool" or result in formulas.FLOATS or result == first else None
    if name in formulas.ARITHMETIC:
        return name if result.startswith("int") or (result == "float32" and not is_exact) else None
    if name in ("and", "or", "not"):
        return name if result == "bool" else None
    return name if name in formulas.TABLE else None


def _arranged(x: jax.Array, old: str, lengths: tuple[int, ...], new: str) -> jax.Array:
    """It is the same all along the axes that are dropped."""
    x = x.reshape(lengths)[tuple(slice(None) if axis in new else 0 for axis in old)]
    kept = [axis for axis in old if axis in new]
    return x.transpose([*map(kept.index, new)]) if new else x[None]


def _like(x: jax.Array, shape: tuple[int, ...], dtype: str) -> jax.Array:
    return x.reshape(shape).astype(dtype)
