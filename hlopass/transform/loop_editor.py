"""The changes that wrap parts of a block in a loop."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import ir

from ..analysis import partitioning
from ..errors import Error
from ..ir import raw, values
from ..ir.handles import Op, Value
from ..ops import Loop
from . import outlining
from .editor import Editor


class LoopEditor(Editor):
    def copy(
        self, op: Op, operands: Sequence[Value], results: Sequence[Any], **attributes: Any
    ) -> Op:
        """A copy of any op, with its regions. Each of `results` has a `shape` and a `dtype`."""
        anchor = self._anchor()
        if (len(operands), len(results)) != (len(op.operands), len(op.results)):
            raise Error(f"a copy of a {op.name} needs as many operands and results as it has")
        given = [self._visible(operand, anchor) for operand in operands]
        types = [values.tensor_type(result.shape, result.dtype) for result in results]
        changed = {name: values.to_attribute(value) for name, value in attributes.items()}
        for value in op.captures:
            self._visible(value, anchor)
        twin = self._raw(op).clone(ir.InsertionPoint(self._raw(anchor))).operation
        for index, operand in enumerate(given):
            twin.operands[index] = operand
        for result, type in zip(twin.results, types, strict=True):
            result.set_type(type)
        for name in set(partitioning.ATTRIBUTES).intersection(twin.attributes):
            del twin.attributes[name]
        for name, attribute in changed.items():
            twin.attributes[name] = attribute
        return self._adopt([twin], inherit={})[0]

    def loop(
        self,
        count: int,
        state: Sequence[Value],
        body: Callable[[Value, Sequence[Value]], Sequence[Value]],
    ) -> Sequence[Value]:
        """The state after `state = body(index, state)` for each int32 index below `count`.

        `body` is called once. What it builds goes inside the loop, and may read values outside.
        """
        anchor = self._anchor()
        start = [self.emit(jnp.zeros, shape=(), dtype=np.int32), *state]
        loop = _while([self._visible(value, anchor) for value in start], self._raw(anchor))
        blocks, location = [region.blocks[0] for region in loop.regions], loop.location
        ends = [_end(block, [], location) for block in blocks]
        (handle,) = self._adopt([loop], inherit={})

        def fill(side: int, build: Callable[..., Sequence[Value]]) -> None:
            end = self._handles.op(ends[side])
            with self.at(end):
                built = build(*map(self._handles.value, blocks[side].arguments))
                _end(blocks[side], [self._visible(value, end) for value in built], location)
            self._erase(end)

        fill(0, lambda index, *_: [self.emit(_is_below, index, count=count)])
        fill(1, lambda index, *state: [self.emit(_next, index), *body(index, state)])
        return handle.results[1:]

    def capture_invariants(self, loop: Op) -> Op:
        """Replaces a `stablehlo.while` with one that reads from outside what this one carries
        unchanged."""
        self._check_may_change()
        if not isinstance(loop, Loop):
            raise Error(f"expected a stablehlo.while, got a {loop.name}")
        old, inside, starts = self._raw(loop), loop.walk(), list(self._raw(loop).operands)
        kept = [index for index, carry in enumerate(loop.carries) if not carry.is_invariant]
        if len(kept) == len(starts) or set(partitioning.ATTRIBUTES).intersection(old.attributes):
            return loop
        new = _while([starts[index] for index in kept], old)
        for name, attribute in old.attributes.items():
            new.attributes[name] = attribute

        def repoint(olds: Sequence[ir.Value], news: Sequence[ir.Value]) -> None:
            changing = dict(zip(kept, news, strict=True))
            for index, value in enumerate(olds):
                value.replace_all_uses_with(changing.get(index, starts[index]))

        self._handles.touch([*inside, *self._surroundings(loop)])
        for side, (source, target) in enumerate(zip(old.regions, new.regions, strict=True)):
            repoint(list(source.blocks[0].arguments), list(target.blocks[0].arguments))
            *ops, end = raw.children(source.blocks[0])
            results = [end.operands[index] for index in (kept if side else [0])]
            new_end = _end(target.blocks[0], results, end.location)
            for op in ops:
                op.move_before(new_end)
        repoint(list(old.results), list(new.results))
        self._erase(loop)
        self._changed = True
        return self._handles.op(new)

    def stop_carrying(self, loop: Loop, numbers: Sequence[int]) -> None:
        """Has the carries at these places stay as they start, and erases what only they needed."""
        self._check_may_change()
        end, carries = loop.body[-1], [loop.carries[number] for number in numbers]
        self._handles.touch([loop, end, *(x for c in carries for x in (c.before, c.after))])
        for number, carry in zip(numbers, carries, strict=True):
            self._raw(end).operands[number] = carry.before._unwrap()
        self._erase_dead([carry.after.owner for carry in carries if carry.after.owner])
        self._changed |= bool(numbers)

    def substitute(self, ops: Sequence[Op], changes: Mapping[Value, Value]) -> None:
        """Has these ops, and those inside them, read other values of the same types."""
        self._check_may_change()
        if any(old.type != new.type for old, new in changes.items()):
            raise Error("a value can be substituted only by one of its type")
        for op in ops if changes else ():
            inside = op.walk()
            read = {value for inner in inside for value in inner.operands} & changes.keys()
            pairs = {self._visible(old, op): self._visible(changes[old], op) for old in read}
            outlining.redirect(self._raw(op), pairs)
            self._handles.touch([*inside, *read, *(changes[old] for old in read)])
            self._changed |= bool(read)
        self._erase_dead([old.owner for old in changes if old.owner])

    def move(self, ops: Sequence[Op], before: Op) -> None:
        """Puts ops, in this order, in front of another of their block."""
        self._check_may_change()
        if not all(op.is_beside(before) and op is not before for op in ops):
            raise Error("ops can be moved only within their block")
        for op in ops:
            self._raw(op).move_before(self._raw(before))
        self._changed |= bool(ops)


def _while(operands: Sequence[ir.Value], before: ir.Operation) -> ir.Operation:
    """With empty blocks."""
    types = [value.type for value in operands]
    loop = ir.Operation.create(
        "stablehlo.while", types, list(operands), regions=2, loc=before.location,
        ip=ir.InsertionPoint(before),
    ).operation  # fmt: skip
    for region in loop.regions:
        region.blocks.append(*types)
    return loop


def _end(block: ir.Block, results: Sequence[ir.Value], location: ir.Location) -> ir.Operation:
    """Appended even after a terminator, which the bindings' own insertion point refuses."""
    end = ir.Operation.create("stablehlo.return", [], list(results), loc=location, ip=False)
    block.append(end)
    return raw.children(block)[-1]


def _is_below(index: Any, count: int) -> Any:
    return lax.lt(index, np.int32(count))


def _next(index: Any) -> Any:
    return lax.add(index, np.int32(1))
