"""Every change that a pass can make to a module, each checked so that memory stays intact."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast, overload

from jax.extend.mlir import ir
from jax.interpreters import mlir

from ..analysis import costs, partitioning
from ..analysis.cache import Analyses
from ..errors import Declined, Error
from ..ir import kinds, raw, values
from ..ir.handles import Handles, Op, Value, names_of
from ..ops import Composite, Function, Marker
from . import inlining, outlining, tracing

ViewT = TypeVar("ViewT", bound=Op)


@dataclasses.dataclass
class _Site:
    """The op that new ops go in front of, and those made so far."""

    anchor: Op
    created: list[Op] = dataclasses.field(default_factory=list)
    functions: list[Op] = dataclasses.field(default_factory=list)  # that those ops refer to


class Editor:
    def __init__(
        self, module: ir.Module, templates: tracing.Templates, analyses: Analyses | None = None
    ) -> None:
        self._module = module
        self._handles = Handles(module)
        self._analyses = analyses or Analyses(module)
        self._symbols, self._effects = self._analyses.symbols, self._analyses.effects
        self._partitioning = self._analyses.partitioning
        self._templates = templates
        self._numbers: dict[str, Iterator[int]] = {}
        self._maybe_unreferenced: set[str] = set()
        self._site: _Site | None = None
        self._changed = False
        self._erased_work = 0
        self._closed = False

    # Looking

    @overload
    def ops(self) -> list[Op]: ...
    @overload
    def ops(self, *wanted: type[ViewT]) -> list[ViewT]: ...
    @overload
    def ops(self, *wanted: str | type[Op]) -> list[Op]: ...
    def ops(self, *wanted: Any) -> Any:
        """The module's ops with one of these names or views, or all of them, in program order."""
        self._check_open()
        names = {*names_of(*wanted)}
        spelt = {kinds.BARRIER if name in Marker.names else name for name in names}
        found = map(self._handles.op, self._analyses.ops(spelt))
        return [op for op in found if op.name in names or not wanted]

    def callee(self, call: Op) -> Function:
        """The function that a `func.call` calls, or that a composite decomposes into."""
        if isinstance(call, Composite):
            return cast(Function, self._handles.op(self._symbols[call.decomposition]))
        return cast(Function, self._handles.op(self._symbols[raw.callee_name(self._call(call))]))

    def is_pure(self, op: Op) -> bool:
        """Whether the op, and all that it holds or calls, has no effect but its results."""
        return self._effects.is_pure(self._raw(op))

    def devices(self, op: Op) -> int:
        """Over how many devices XLA may still shard the op: 1 inside a full `shard_map`."""
        return self._partitioning.devices(self._raw(op))

    @property
    def is_partitioned(self) -> bool:
        """Whether the module is for several devices."""
        return self._partitioning.total > 1

    # Building

    @contextlib.contextmanager
    def at(self, op: Op) -> Iterator[None]:
        """New ops go in front of `op`, with its location and frontend attributes.

        Those that are unused at the end are removed, so leaving early changes nothing.
        """
        if op.parent is None:
            raise Error("new ops go in front of an op in a function, not of a function")
        outer, site = self._site, _Site(op)
        self._site = site
        try:
            yield
        finally:
            self._site = outer
            if not op.is_alive:
                self._erase_dead(list(site.created))
            for created in reversed(site.created) if op.is_alive else ():
                if created.is_alive and raw.is_unused(self._raw(created)):
                    self._erase(created)

    def move_to(self, op: Op) -> None:
        """For the rest of this rule or `at`, new ops go in front of another op."""
        self._anchor()
        assert self._site is not None
        self._site.anchor = op

    def emit(self, function: Callable[..., Any], *operands: Value, **static: Any) -> Any:
        """The ops of `function(*operands, **static)`, an ordinary JAX function.

        Returns what the function does, with a Value for each array. A function that is defined
        once and given its settings in `static` is traced once per pass for each signature.
        """
        anchor = self._anchor()
        arguments = [self._visible(operand, anchor) for operand in operands]
        template, tree = self._templates.get(function, operands, static, anchor.results)
        is_alone = len(template.body.operations) == 1
        main = raw.children(template.body)[0] if is_alone else self._merge(template)
        before = self._raw(anchor)
        location = before.location
        ops, results = inlining.paste(main, arguments, before, lambda _: location)
        self._adopt(ops, inherit=raw.frontend_attributes(before))
        if not is_alone:
            main.erase()
        return tree.unflatten(map(self._handles.value, results))

    def _merge(self, template: ir.Module) -> ir.Operation:
        """Adds the functions that it needs, such as a composite's, and returns its `main`."""
        assert self._site is not None
        name = mlir.merge_mlir_modules(self._module, "emitted", raw.clone_module(template))
        added = {
            key: op for key, op in raw.symbols(self._module).items() if key not in self._symbols
        }
        main = added.pop(name)
        self._maybe_unreferenced |= added.keys()
        self._symbols.update(added)
        self._site.functions += map(self._handles.op, added.values())
        return main

    def create(
        self,
        name: str,
        operands: Sequence[Value],
        results: Sequence[Any],
        attributes: Mapping[str, Any] | None = None,
    ) -> Op:
        """One op without regions. Each of `results` has a `shape` and a `dtype`."""
        anchor = self._raw(self._anchor())
        types = [values.tensor_type(result.shape, result.dtype) for result in results]
        op = self._create(name, operands, types, attributes or {}, anchor.location)
        return self._adopt([op], inherit=raw.frontend_attributes(anchor))[0]

    def clone(
        self,
        op: Op,
        operands: Sequence[Value],
        shape: Sequence[int],
        dtype: Any = None,
        **attributes: Any,
    ) -> Value:
        """A copy of a one-result op without regions, on other operands and at another type."""
        original = self._raw(op)
        if len(original.regions) or len(original.results) != 1:
            raise Error(f"a {op.name} cannot be cloned: it has regions or several results")
        kept = {k: v for k, v in original.attributes.items() if k not in partitioning.ATTRIBUTES}
        type = ir.RankedTensorType.get(list(shape), original.result.type.element_type)
        type = type if dtype is None else values.tensor_type(shape, dtype)
        copy = self._create(original.name, operands, [type], kept | attributes, original.location)
        return self._adopt([copy], inherit={})[0].result

    # Changing

    def replace(self, op: Op, replacement: Value | Sequence[Value]) -> None:
        """Points the users of `op` at other values, and erases it and what only it needed."""
        self._check_may_change()
        self._replace(op, replacement)

    def inline(self, call: Op) -> list[Op]:
        """Replaces a call with its callee's ops, which inherit its frontend attributes.

        Declines if the call must stay a call.
        """
        self._check_may_change()
        original = self._call(call)
        name = raw.callee_name(original)
        callee = self._symbols[name]
        if reason := inlining.obstacle(original, callee):
            raise Declined(reason)
        if callee in raw.ancestors(original):
            raise Declined("it is recursive")
        self._handles.touch(self._surroundings(call))
        ops = inlining.inline(original, callee)
        inlining.inherit(ops, raw.frontend_attributes(original))
        self._erase(call)
        self._maybe_unreferenced.add(name)
        self._changed = True
        return [self._handles.op(op) for op in ops]

    def outline(
        self, groups: Sequence[Sequence[Op]], name: str = "outlined", as_tuple: bool = False
    ) -> list[Op]:
        """Moves each group of ops, all from one block, into a function. Returns their calls.

        The block is reordered as needed; ops with effects keep their order. With `as_tuple`, a
        call has one result however many values it gives.
        """
        self._check_may_change()
        members = [[self._raw(op) for op in group] for group in groups]
        if not members:
            return []
        if not all(members) or groups[0][0].parent is None:
            raise Error("only ops inside a function can be outlined, and at least one at a time")
        calls = []
        for group in outlining.gather(members, self._effects.is_pure):
            moved = [inner for member in group for inner in self._handles.op(member).walk()]
            feeders = [op for member in group for op in self._feeders(self._handles.op(member))]
            affected = [*moved, *(other for op in moved for other in self._surroundings(op))]
            function, call = outlining.extract(self._module, group, self._fresh_name(name))
            if as_tuple and len(call.results) > 1:
                call = outlining.bundle(function, call)
            self._handles.touch(affected)
            self._symbols[raw.symbol_name(function)] = function
            calls.append((self._handles.op(call), feeders))
        self._changed = True
        spared = {op for group in groups for op in group} | {call for call, _ in calls}
        self._erase_dead([op for _, feeders in calls for op in feeders], spared)
        return [call for call, _ in calls]

    def set_attribute(self, op: Op, name: str, value: Any) -> None:
        """Sets an attribute, or with None removes it."""
        self._check_may_change()
        attributes = self._raw(op).attributes
        if name == "sym_name":
            raise Error("a function cannot be renamed")
        op._forget_attributes()
        if value is None:
            if name in attributes:
                del attributes[name]
                self._changed = True
            return
        new = values.to_attribute(value)
        self._changed |= name not in attributes or attributes[name] != new
        attributes[name] = new

    def set_frontend_attributes(self, op: Op, **entries: str | None) -> None:
        """Sets some of the op's frontend attributes, and removes those given as None."""
        merged = raw.frontend_attributes(self._raw(op)) | entries
        kept = {key: value for key, value in merged.items() if value is not None}
        self.set_attribute(op, raw.FRONTEND_ATTRIBUTES, kept or None)

    # For the framework

    def _close(self) -> None:
        self._closed = True
        self._handles.close()
        if self._maybe_unreferenced:
            self._analyses.forget_ops()
            raw.erase_unreferenced(self._module, self._maybe_unreferenced)
            self._symbols.clear()
            self._symbols.update(raw.symbols(self._module))

    def _check_open(self) -> None:
        if self._closed:
            raise Error("a Rewriter was used after its pass had ended")

    def _check_may_change(self) -> None:
        self._check_open()
        self._analyses.forget_ops()

    def _replace(self, op: Op, replacement: Value | Sequence[Value]) -> None:
        old = self._raw(op)
        given: Sequence[Any] = (
            replacement if isinstance(replacement, tuple | list) else [replacement]
        )
        new = [self._visible(value, op) for value in given]
        if op.parent is None or old.has_trait(ir.IsTerminatorTrait):
            raise Error(f"a {op.name} cannot be replaced")
        if [value.type for value in new] != [result.type for result in old.results]:
            got, wanted = (", ".join(v.type for v in side) for side in (given, op.results))
            raise Error(f"the replacement is ({got}), but the {op.name} gives ({wanted})")
        created = self._site.created if self._site else []
        read = {*given, *(value for made in created if made.is_alive for value in made.operands)}
        if not read.isdisjoint(op.results):
            raise Error(f"the replacement is computed from the {op.name} that it replaces")

        self._handles.touch([*given, *self._surroundings(op)])
        for result, value in zip(old.results, self._keep_sharding(old, new), strict=True):
            result.replace_all_uses_with(value)
        feeders = self._feeders(op)
        self._erase(op)
        self._erase_dead(feeders)
        self._changed = True

    def _redirect(self, value: Value, build: Callable[[Value], Value]) -> tuple[list[Op], list[Op]]:
        """Points the users of `value` at `build(value)`. Returns the new ops and those users."""
        old, owner, users = self._handles.unwrap(value, Value), value.owner, value.users
        self._analyses.forget_ops()
        if owner is None:  # a loop must still see that it passes this on unchanged
            users = tuple(u for u in users if not self._raw(u).has_trait(ir.IsTerminatorTrait))
        anchor = owner or self._handles.op(old.owner.operations[0].operation)
        with self.at(anchor):
            built = build(value)
            if built.type != value.type:
                raise Error(f"a {value.type} cannot be redirected to a {built.type}")
            assert self._site is not None
            new, created = self._visible(built, anchor), self._site.created
            if owner is not None and created:
                self._raw(owner).move_before(self._raw(created[0]))
            for user in users:
                outlining.redirect(self._raw(user), {old: new})
            self._handles.touch([value, built, *(i for user in users for i in user.walk())])
        self._erase_dead([owner] if owner else [])
        return created, list(users)

    def _keep_sharding(self, old: ir.Operation, new: list[ir.Value]) -> list[ir.Value]:
        """Moves the old op's shardings to the replacement, or to an identity after it."""
        kept = {
            key: old.attributes[key] for key in partitioning.ATTRIBUTES if key in old.attributes
        }
        if not kept or not new:
            return new
        last = raw.defining_op(new[0])
        is_ours = last is not None and self._site and self._handles.op(last) in self._site.created
        if last is None or not is_ours or list(last.results) != new:
            is_single = len(new) == 1 and self._handles.value(new[0]).is_static
            last = ir.Operation.create(
                "stablehlo.reshape" if is_single else "stablehlo.optimization_barrier",
                [value.type for value in new], new, loc=old.location, ip=ir.InsertionPoint(old),
            ).operation  # fmt: skip
        for key, value in kept.items():
            last.attributes[key] = value
        return list(last.results)

    def _feeders(self, root: Op) -> list[Op]:
        """The ops whose results `root`, or an op inside it, reads."""
        owners = (value.owner for op in root.walk() for value in op.operands)
        return [owner for owner in owners if owner is not None]

    def _surroundings(self, op: Op) -> list[Op | Value]:
        """What changes when an op is taken from its place: its users, operands and holders."""
        found: list[Op | Value] = [*op.operands, *(u for value in op.results for u in value.users)]
        holder = op.parent
        while holder is not None:
            found.append(holder)
            holder = holder.parent
        return found

    def _erase_dead(self, pending: list[Op], spared: Container[Op] = ()) -> None:
        while pending:
            op = pending.pop()
            if op.is_alive and op not in spared:
                candidate = self._raw(op)
                if raw.is_unused(candidate) and self._effects.is_pure(candidate):
                    pending += self._feeders(op)
                    self._erase(op)

    def _erase(self, op: Op) -> None:
        doomed = self._raw(op)
        assert raw.is_unused(doomed), "erasing an op that has uses corrupts memory"
        if op.name == "func.call":
            self._maybe_unreferenced.add(raw.callee_name(doomed))
        elif isinstance(op, Composite):
            self._maybe_unreferenced.add(op.decomposition)
        if self._site is not None and op not in self._site.created:
            self._erased_work += costs.work(op)
        self._handles.touch(value for inner in op.walk() for value in inner.operands)
        self._handles.forget(doomed)
        self._analyses.forget_ops()
        doomed.erase()

    def _raw(self, op: Op) -> ir.Operation:
        return self._handles.unwrap(op, Op)

    def _call(self, op: Op) -> ir.Operation:
        call = self._raw(op)
        if op.name != "func.call":
            raise Error(f"expected a func.call, got a {op.name}")
        return call

    def _anchor(self) -> Op:
        if self._site is None:
            raise Error("ops can be built only in a rule, or inside `with rw.at(op):`")
        return self._site.anchor

    def _visible(self, value: Value, user: Op) -> ir.Value:
        """A value from another region would dangle once that region is erased."""
        found = self._handles.unwrap(value, Value)
        owner = value.owner
        block = found.owner if owner is None else owner._locate()[0]
        holder: Op | None = user
        while holder is not None and holder._locate()[0] != block:
            holder = holder.parent
        if holder is None:
            raise Error(f"{value!r} is defined in a region that the {user.name} cannot see")
        return found

    def _create(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[ir.Type],
        attributes: Mapping[str, Any],
        location: ir.Location,
    ) -> ir.Operation:
        anchor = self._anchor()
        if not self._module.context.is_registered_operation(name):
            raise Error(f"there is no op called '{name}'")
        return ir.Operation.create(
            name,
            results=list(types),
            operands=[self._visible(operand, anchor) for operand in operands],
            attributes={key: values.to_attribute(value) for key, value in attributes.items()},
            loc=location,
            ip=ir.InsertionPoint(self._raw(anchor)),
        ).operation

    def _adopt(self, ops: list[ir.Operation], inherit: dict[str, ir.Attribute]) -> list[Op]:
        assert self._site is not None
        inlining.inherit(ops, inherit)
        self._analyses.forget_ops()
        handles = [self._handles.op(op) for op in ops]
        self._site.created += handles
        return handles

    def _fresh_name(self, stem: str) -> str:
        numbers = self._numbers.setdefault(stem, itertools.count())
        return next(name for n in numbers if (name := f"{stem}_{n}") not in self._symbols)
