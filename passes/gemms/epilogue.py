"""Which ops join a product in its launch."""

import dataclasses
import functools
import heapq
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

from hlopass import Declined, Op, Rewriter, Value
from hlopass.ops import Dot, Transpose

from . import elementwise, operations, products
from .elementwise import TRANSPOSE
from .products import Labels, Product

# Beyond these the kernel is slow to compile, and XLA's own fusion takes the rest.
MAX_OPS = 128
MAX_FULL_INPUTS = 6


@functools.cmp_to_key
def in_order(a: Op, b: Op) -> int:
    return 0 if a is b else -1 if a.precedes(b) else 1


@dataclasses.dataclass(frozen=True)
class Group:
    """`members` gives each op, products first, with the labels that its result runs over."""

    products: tuple[Product, ...]
    members: dict[Op, Labels]

    @property
    def outputs(self) -> list[Op]:
        """The members whose results are read from outside."""
        return [op for op in self.members if not op.result.is_read_only_by(self.members)]

    def keeping(self, is_kept: Callable[[Op], bool]) -> "Group":
        kept = {op: x for op, x in self.members.items() if isinstance(op, Dot) or is_kept(op)}
        return Group(self.products, kept)


def groups(
    first: Product, rw: Rewriter, can_store: Callable[[Product, Labels], bool]
) -> Iterator[Group]:
    """The ways to fuse, the most first: with a twin product, with ever less of an epilogue, and
    alone."""
    for twin in _twins(first, rw):
        group = _Grower((first, twin), rw, can_store).grow()
        if _meet(group):
            yield group
    grower = _Grower((first,), rw, can_store)
    yield grower.grow()
    members, seen = [*grower.members.items()], set()
    for count in range(len(members) - 1, 1, -1):
        group = grower.with_producers(_trimmed(Group((first,), dict(members[:count]))))
        if (key := tuple(group.members)) not in seen:
            seen.add(key)
            yield group
    yield Group((first,), {first.op: first.labels})


def _twins(first: Product, rw: Rewriter) -> Iterator[Product]:
    pending = [first.left[0].value, first.right[0].value]
    readers: dict[Dot, None] = {}
    while pending:
        for user in pending.pop().users:
            pending += user.results * (user.name == TRANSPOSE)
            if isinstance(user, Dot) and first.op.precedes(user):
                readers[user] = None
    for op in sorted(readers, key=in_order):
        try:
            twin = products.read(op, rw.target.architecture)
        except Declined:
            continue
        if (
            first.shares_an_operand(twin)
            and _is_plain(first) and _is_plain(twin)
            and op.frontend_attributes == first.op.frontend_attributes
            and rw.options.selector(op)
            and all(rw.can_hoist(value, first.op, {}) for value in op.operands)
        ):  # fmt: skip
            yield twin


def _is_plain(product: Product) -> bool:
    return product.op.result.dtype.name in operations.DTYPES


def _meet(group: Group) -> bool:
    sources = {product.op: {product.op} for product in group.products}
    for op in group.members:
        if op not in sources:
            sources[op] = {dot for value in op.operands for dot in sources.get(value.owner, ())}  # type: ignore[arg-type]
    return any(len(found) > 1 for found in sources.values())


class _Grower:
    def __init__(
        self, seeds: Sequence[Product], rw: Rewriter, can_store: Callable[[Product, Labels], bool]
    ) -> None:
        self.seeds, self.first, self.rw, self.can_store = tuple(seeds), seeds[0], rw, can_store
        self.members = {seed.op: seed.labels for seed in seeds}
        self.loaded: set[Value] = set()
        # A member cannot read what is computed from another outside the launch.
        self.is_hoistable = dict.fromkeys(self.members, False)

    def grow(self) -> Group:
        """Takes ops in the block's order, so an op's operands are decided before it."""
        pending: list[Any] = []
        seen = set(self.members)

        def offer(op: Op) -> None:
            for user in op.result.users:
                if user not in seen and user.is_beside(op):
                    seen.add(user)
                    heapq.heappush(pending, in_order(user))

        for seed in filter(_is_plain, self.seeds):
            offer(seed.op)
        while pending and len(self.members) < MAX_OPS:
            op = heapq.heappop(pending).obj
            if self.has_same_marks(op) and (labels := self.labels_of(op)) is not None:
                self.members[op] = labels
                offer(op)
        return self.with_producers(_trimmed(Group(self.seeds, self.members)))

    def has_same_marks(self, op: Op) -> bool:
        """Such as a stream. JAX marks only the last op of each of its operations."""
        marks, wanted = op.frontend_attributes, self.first.op.frontend_attributes
        if marks or not wanted:
            return marks == wanted
        later = (user for value in op.results for user in value.users)
        return any(op.has_same_origin(user) and self.has_same_marks(user) for user in later)

    def labels_of(self, op: Op) -> Labels | None:
        """None if the op cannot join."""
        orders = {self.members[v.owner] for v in op.operands if v.owner in self.members}  # type: ignore[index]
        if len(orders) != 1:
            return None
        (labels,) = orders
        if isinstance(op, Transpose):
            return self.transposed(op, labels)
        if elementwise.rearranges(op):
            return labels
        outside = [value for value in op.operands if value.owner not in self.members]
        if elementwise.operation(op) is None or not all(
            self.rw.can_hoist(value, self.first.op, self.is_hoistable) for value in outside
        ):
            return None
        loaded = self.loaded | self.loads(op, self.members)
        if len(loaded) > MAX_FULL_INPUTS:
            return None
        self.loaded = loaded
        return labels

    def transposed(self, op: Transpose, labels: Labels) -> Labels | None:
        shape = op.operands[0].shape
        long = [axis for axis, n in enumerate(shape) if n > 1]
        if [shape[axis] for axis in long] != [self.first.lengths[label] for label in labels]:
            return None
        moved = tuple(labels[long.index(axis)] for axis in op.permutation if axis in long)
        return moved if self.can_store(self.first, moved) else None

    def loads(self, op: Op, members: Container[Any]) -> set[Value]:
        """What the op reads from outside that is as large as the result."""
        outside = (value for value in op.operands if value.owner not in members)
        size = self.first.op.result.size
        full = (value for value in outside if elementwise.unbroadcast(value)[0].size == size)
        return {value for value in full if elementwise.constant(value) is None}

    def with_producers(self, group: Group) -> Group:
        """Adds what computes its inputs, as in `y * sigmoid(gate)`, so far as that loads no more
        arrays. XLA would need a launch of its own for those ops."""
        members = dict(group.members)
        readers = (op for op in members if not isinstance(op, Dot))
        loaded = {value for op in readers for value in self.loads(op, members)}
        best, fewest, passed = group.members, len(loaded), set()
        while len(members) < MAX_OPS and len(loaded) <= 2 * MAX_FULL_INPUTS:
            owners = [value.owner for value in loaded if value.owner and value.owner not in passed]
            op = max(filter(self.first.op.is_beside, owners), key=in_order, default=None)
            if op is None:
                break
            passed.add(op)
            orders = {members.get(user) for value in op.results for user in value.users}
            labels = orders.pop()
            if labels and not orders and elementwise.operation(op) and self.has_same_marks(op):
                members[op] = labels
                loaded = loaded - {op.result} | self.loads(op, members)
                if len(loaded) <= fewest:
                    best, fewest = dict(members), len(loaded)
        ordered = sorted(best, key=lambda op: (not isinstance(op, Dot), in_order(op)))
        return Group(group.products, {op: best[op] for op in ordered})


def _trimmed(group: Group) -> Group:
    """Leaves out what would only add to the outputs."""
    # XLA fuses an op into its elementwise readers at no cost, as it does a gradient's residuals.
    needed: set[Op] = set()
    for op in reversed(group.members):
        inside = group.members.__contains__
        users = op.result.users
        if any(u in needed if inside(u) else not _absorbs(u, op) for u in users):
            needed.add(op)
    lean = group.keeping(needed.__contains__)
    group = lean if len(lean.outputs) < len(group.outputs) else group

    members = dict(group.members)
    for op in reversed(group.members):
        users = op.result.users
        if isinstance(op, Dot) or any(user in members for user in users):
            continue
        is_stored_anyway = not op.operands[0].is_read_only_by(members)
        is_free = op.name != TRANSPOSE or is_stored_anyway
        if not users or (elementwise.rearranges(op) and is_free):
            del members[op]
    return group.keeping(members.__contains__)


def _absorbs(user: Op, op: Op) -> bool:
    return user.is_beside(op) and elementwise.is_elementwise(user)
