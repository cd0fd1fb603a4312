"""Puts runs of a sharded program's ops into manual computations, on one shard's shapes.

A region holds no collective of its own. It ends where an array must be sharded anew, and the
partitioner does that between regions. A sum that is cut leaves it with one more axis, along which
the devices' terms lie, and is finished outside.
"""

import collections
from collections.abc import Container, Iterator, Sequence

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from ..analysis import locality, partitioning
from ..analysis.effects import Effects
from ..analysis.equivalence import CONSTRAINT
from ..analysis.locality import Local
from ..analysis.propagation import MANUAL, Axes, Mesh
from ..ir import kinds, raw, values
from ..ir.handles import Handles, Op, Value
from ..ops import Broadcast, Constant, Dot, Iota, Reduce, Structured, Transpose
from . import inlining

REGION = "hlopass.region"

Shard = tuple[Value, Axes]
Shardings = tuple[Mesh, list[tuple[Axes, ...] | None]]


def manual(
    module: ir.Module,
    mesh: Mesh,
    operands: Sequence[tuple[ir.Value, Axes]],
    results: Sequence[tuple[ir.Type, Axes]],
    before: ir.Operation,
) -> ir.Operation:
    """A manual computation over the whole mesh, whose block has its arguments and no ops."""
    meshes = raw.walk(module.operation, {"sdy.mesh"})
    names = (
        op.attributes["sym_name"] for op in meshes if mesh.spelling in str(op.attributes["mesh"])
    )
    name = next((f"@{name}" for name in names), mesh.spelling)

    def spelt(arrays: Sequence[tuple[object, Axes]]) -> ir.Attribute:
        each = (", ".join(f"{{{', '.join(axes)}}}" for axes in own) for _, own in arrays)
        listed = ", ".join(f"<{name}, [{dimensions}]>" for dimensions in each)
        return ir.Attribute.parse(f"#sdy.sharding_per_value<[{listed}]>")

    attributes = {"in_shardings": spelt(operands), "out_shardings": spelt(results)}
    attributes["manual_axes"] = ir.Attribute.parse(f"#sdy<manual_axes{{{', '.join(mesh.sizes)}}}>")
    op = ir.Operation.create(
        MANUAL, [type for type, _ in results], [value for value, _ in operands], attributes,
        regions=1, loc=before.location, ip=ir.InsertionPoint(before),
    ).operation  # fmt: skip
    op.regions[0].blocks.append(*(shard_type(value.type, axes, mesh) for value, axes in operands))
    return op


def shard_type(type: ir.Type, sharding: Axes, mesh: Mesh) -> ir.Type:
    shape = [n // mesh.parts(axes) for n, axes in zip(type.shape, sharding, strict=True)]
    return ir.RankedTensorType.get(shape, type.element_type)


def localize(module: ir.Module, known: Shardings, only: Container[int] | None = None) -> None:
    """`known` is what `propagation.shardings` says of the module. Each region gets its number as an
    attribute, and with `only`, the others are not made."""
    mesh, handles, effects = known[0], Handles(module), Effects(raw.symbols(module))
    ops = list(map(handles.op, raw.walk(module.operation)[1:]))
    given, number = dict(zip(ops, known[1], strict=True)), 0
    blocks = [block for op in ops if _is_global(op) for block in op.blocks]
    plans = [_Plan(block, given, mesh, effects) for block in blocks]
    finished: dict[Value, ir.Value] = {}
    doomed, dangling = list[ir.Operation](), _unread_constraints(module)
    for plan in plans:
        end = plan.end._unwrap()
        for level in sorted({*plan.levels.values()}):
            members, others = plan.at(level)
            number += 1
            is_new = len(members) > 1 or any(op.name != MANUAL for op in members)
            is_made = is_new and (only is None or number in only)
            for op in members if is_made else plan.by_level[level]:
                op._unwrap().move_before(end)
            if is_made:
                _Region(module, plan, members, finished).build(number)
                doomed += (op._unwrap() for op in members)
                for op in others:
                    op._unwrap().move_before(end)
    changes = [(old._unwrap(), new) for old, new in finished.items()]
    handles.close()
    for old, new in changes:
        old.replace_all_uses_with(new)
    for op in reversed(doomed):
        for result in op.results:  # what is left of these is read by cheap ops that nothing reads
            _erase_readers(result)
        op.erase()
    while True:  # MLIR keeps a constraint that nothing reads, and with it what it constrains
        raw.run_native(module, "trivial-dce")
        if not (unread := _unread_constraints(module) - dangling):
            break
        for op in unread:
            op.erase()


def _unread_constraints(module: ir.Module) -> set[ir.Operation]:
    return {op for op in raw.walk(module.operation, {CONSTRAINT}) if not any(op.result.uses)}


def _erase_readers(value: ir.Value) -> None:
    while (use := next(iter(value.uses), None)) is not None:
        for result in (reader := use.owner.operation).results:
            _erase_readers(result)
        reader.erase()


def fingerprints(module: ir.Module) -> dict[int, str]:
    regions = (op for op in raw.walk(module.operation, {MANUAL}) if REGION in op.attributes)
    return {op.attributes[REGION].value: op.get_asm(use_local_scope=True) for op in regions}


def forget_numbers(module: ir.Module) -> None:
    for op in raw.walk(module.operation, {MANUAL}):
        if REGION in op.attributes:
            del op.attributes[REGION]


def _is_global(holder: Op | None) -> bool:
    """Whether its blocks work on whole arrays. A private function may be called from anywhere."""
    while holder is not None and holder.name in kinds.CONTROL_FLOW:
        holder = holder.parent
    return holder is not None and holder.name == "func.func" and raw.is_public(holder._unwrap())


class _Plan:
    """The members of one level make a region, and its other ops come after that.

    Cheap ops are no members. Each region that reads one gets a copy, so that its rules can see it.
    """

    def __init__(
        self,
        block: Sequence[Op],
        given: dict[Op, tuple[Axes, ...] | None],
        mesh: Mesh,
        effects: Effects,
    ) -> None:
        *self.ops, self.end = block
        self.mesh, self.members, self.levels = mesh, dict[Op, Local](), dict[Op, int]()
        self._cheap: set[Op] = set()
        self._fixed: set[Op | None] = set()  # computed from no array
        self._summed_later: set[Op] = set()  # products whose terms are transposed first
        last_effect = None
        for op in self.ops:
            is_plain = isinstance(op, Iota) or (isinstance(op, Constant) and op.is_splat)
            is_passed_on = op.name == CONSTRAINT and op.operands[0].owner in self._cheap
            is_derived = is_passed_on or (
                isinstance(op, Structured) and op.operands and not op.blocks
            )
            if is_plain or (is_derived and self._fixed.issuperset(x.owner for x in op.operands)):
                self._fixed.add(op)
            if op in self._fixed or isinstance(op, Broadcast) or is_passed_on:
                self._cheap.add(op)
            elif op.results and (found := locality.local(op, given[op], mesh)):
                self.members[op] = self._with_terms(op, found)
            earlier = [value.owner for value in (*op.operands, *op.captures)]
            steps = [
                self.levels.get(owner, -1) for owner in earlier if owner and op not in self.members
            ]
            if op in self.members:
                steps += map(self._first_level, self.sources(op))
            if not effects.is_pure(op._unwrap()):
                if last_effect is not None:
                    is_after = op in self.members and last_effect not in self.members
                    steps.append(self.levels[last_effect] + is_after)
                last_effect = op
            self.levels[op] = max(steps, default=-1) if op not in self.members else max([0, *steps])
        for op in reversed(self.ops):
            self._sink(op)
        self.by_level = collections.defaultdict[int, list[Op]](list)
        for op in self.ops:
            self.by_level[self.levels[op]].append(op)

    def _with_terms(self, op: Op, found: Local) -> Local:
        """A product's terms are transposed before they are summed, as in a weight's gradient. XLA
        would fold that into the product, and after the sum it costs copies."""
        product = op.operands[0].owner if isinstance(op, Transpose) else None
        if not isinstance(product, Dot) or product.result.only_user is not op:
            return found
        made = self.members.get(product)
        if not (made and made.partial):
            return found
        assert isinstance(op, Transpose)
        self._summed_later.add(product)
        return Local(
            made.results, (tuple(made.results[0][a] for a in op.permutation),), made.partial
        )

    def copy_of(self, shard: Shard) -> Local | None:
        op = shard[0].owner
        if op is None or op not in self._cheap:
            return None
        if op.name == CONSTRAINT:
            return Local((shard[1],), (shard[1],))
        return locality.giving(op, shard[1], self.mesh)

    def sources(self, op: Op) -> Iterator[Shard]:
        """What a member reads, through the cheap ops that are copied."""
        pending, seen = [*zip(op.operands, self.members[op].operands, strict=True)], set()
        while pending:
            if (shard := pending.pop()) not in seen:
                seen.add(shard)
                if (copy := self.copy_of(shard)) and shard[0].owner:
                    pending += zip(shard[0].owner.operands, copy.operands, strict=True)
                else:
                    yield shard

    def _first_level(self, shard: Shard) -> int:
        value, sharding = shard
        if (op := value.owner) is None or op not in self.levels:
            return 0
        made = self.members.get(op)
        is_whole = made and (not made.partial or op in self._summed_later)
        is_ready = made and is_whole and made.results[op.results.index(value)] == sharding
        return self.levels[op] + (not is_ready)

    def _sink(self, op: Op) -> None:
        """A transpose goes with its readers, which may take it in for free."""
        if (
            isinstance(op, Transpose)
            and op in self.members
            and not isinstance(op.operands[0].owner, Dot)
        ):
            users, own = op.result.users, (op.result, self.members[op].results[0])
            reads = (
                x for u in users if u in self.members for x in self.sources(u) if x[0] is op.result
            )
            if users and all(user in self.members for user in users) and {*reads} == {own}:
                self.levels[op] = min(self.levels[user] for user in users)

    def at(self, level: int) -> tuple[list[Op], list[Op]]:
        ops = self.by_level[level]
        return [op for op in ops if op in self.members], [
            op for op in ops if op not in self.members
        ]

    def is_read_outside(self, value: Value, members: Container[Op]) -> bool:
        """A cheap reader's copy may be inside, and the reader itself be needed outside too."""
        return any(
            user not in members
            and (
                user not in self._cheap
                or any(self.is_read_outside(x, members) for x in user.results)
            )
            for user in value.users
        )


class _Region:
    def __init__(
        self, module: ir.Module, plan: _Plan, members: Sequence[Op], finished: dict[Value, ir.Value]
    ) -> None:
        self.module, self.plan, self.members, self.finished = module, plan, members, finished
        self.known: dict[Shard, ir.Value] = {}

    def build(self, number: int) -> None:
        plan, inside = self.plan, {*self.members}
        read = (shard for op in self.members for shard in plan.sources(op))
        operands = [shard for shard in dict.fromkeys(read) if shard[0].owner not in inside]
        results = [
            (op, index)
            for op in self.members
            for index, value in enumerate(op.results)
            if plan.is_read_outside(value, inside)
        ]
        end = plan.end._unwrap()
        whole = [(value._unwrap(), sharding) for value, sharding in operands]
        region = manual(self.module, plan.mesh, whole, [self._leaving(*x) for x in results], end)
        region.location = self.members[0]._unwrap().location
        region.attributes[REGION] = values.to_attribute(number)
        block = region.regions[0].blocks[0]
        self.known |= zip(operands, block.arguments, strict=True)
        self.end = ir.Operation.create("sdy.return", ip=ir.InsertionPoint(block)).operation
        for op in self.members:
            self._add(op, plan.members[op])
        returned = [self._returned(*result) for result in results]
        ir.Operation.create("sdy.return", [], returned, ip=ir.InsertionPoint(self.end))
        self.end.erase()
        for (op, index), value in zip(results, region.results, strict=True):
            is_partial = plan.members[op].partial
            self.finished[op.results[index]] = _combined(op, value, end) if is_partial else value

    def _leaving(self, op: Op, index: int) -> tuple[ir.Type, Axes]:
        type, made = op.results[index]._unwrap().type, self.plan.members[op]
        if not made.partial:
            return type, made.results[index]
        shape = [self.plan.mesh.parts(made.partial), *type.shape]
        return ir.RankedTensorType.get(shape, type.element_type), (
            made.partial,
            *made.results[index],
        )

    def _returned(self, op: Op, index: int) -> ir.Value:
        made = self.plan.members[op]
        value = self.known[op.results[index], made.results[index]]
        if not made.partial:
            return value
        type = ir.RankedTensorType.get([1, *value.type.shape], value.type.element_type)
        return stablehlo.reshape(type, value, loc=value.location, ip=ir.InsertionPoint(self.end))

    def _get(self, shard: Shard) -> ir.Value:
        if shard not in self.known:
            op, copy = shard[0].owner, self.plan.copy_of(shard)
            assert op is not None and copy is not None
            self._add(op, copy)
        return self.known[shard]

    def _add(self, op: Op, made: Local) -> None:
        operands = list(map(self._get, zip(op.operands, made.operands, strict=True)))
        original, mesh = op._unwrap(), self.plan.mesh
        if op.name == MANUAL:
            results = inlining.paste(original, operands, self.end, relocate=None)[1]
        elif op.name == CONSTRAINT:
            results = operands
        else:
            copy = original.clone(ir.InsertionPoint(self.end)).operation
            for name in {*partitioning.ATTRIBUTES}.intersection(copy.attributes):
                del copy.attributes[name]
            for index, operand in enumerate(operands):
                copy.operands[index] = operand
            for result, sharding in zip(results := list(copy.results), made.results, strict=True):
                result.set_type(shard_type(result.type, sharding, mesh))
            _resize(op, copy)
        self.known |= zip(zip(op.results, made.results, strict=True), results, strict=True)


def _resize(op: Op, copy: ir.Operation) -> None:
    if isinstance(op, Constant) and copy.result.type != op._unwrap().result.type:
        element = copy.attributes["value"].get_splat_value()
        copy.attributes["value"] = ir.DenseElementsAttr.get_splat(copy.result.type, element)
    elif isinstance(op, Structured) and op.operands:
        lengths = zip(op.operands[0].shape, copy.operands[0].type.shape, strict=True)
        for axis, (old, new) in enumerate(lengths):
            for name, entries in op.resized(axis, new).items() if old != new else ():
                now = [*copy.attributes[name]]
                now[axis] = entries[axis]
                copy.attributes[name] = ir.DenseI64ArrayAttr.get(now)


def _combined(op: Op, terms: ir.Value, before: ir.Operation) -> ir.Value:
    original = op._unwrap()
    with ir.InsertionPoint(before), original.location:
        if isinstance(op, Reduce):
            total = original.clone(ir.InsertionPoint(before)).operation
            total.operands[0] = terms
            total.attributes["dimensions"] = ir.DenseI64ArrayAttr.get([0])
            return total.result
        zero = stablehlo.constant(values.to_attribute(np.zeros((), op.result.dtype)))
        total = stablehlo.ReduceOp([original.result.type], [terms], [zero], [0]).operation
        block = total.regions[0].blocks.append(zero.type, zero.type)
        with ir.InsertionPoint(block):
            stablehlo.return_([stablehlo.add(*block.arguments)])
        return total.result
