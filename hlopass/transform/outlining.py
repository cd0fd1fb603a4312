"""The outliner: groups of ops in one block become calls to new functions."""

from collections.abc import Callable, Iterator, Sequence

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo

from ..errors import Error
from ..ir import locations, raw

Group = Sequence[ir.Operation]


def gather(groups: Sequence[Group], is_pure: Callable[[ir.Operation], bool]) -> list[Group]:
    """Reorders the block so that each group is contiguous, and returns the groups in order.

    Ops with effects keep their order. If no such order exists, raises and changes nothing.
    """
    block = groups[0][0].block
    *ops, terminator = raw.children(block)
    position = {raw.address(op): index for index, op in enumerate(ops)}

    # A unit is a group or a lone op, known by the position of one member.
    unit = list(range(len(ops)))
    claimed: set[int] = set()
    leaders = [raw.address(group[0]) for group in groups]
    for leader, group in zip(leaders, groups, strict=True):
        for key in map(raw.address, group):
            if key not in position or key in claimed:
                raise Error("ops to outline must be in one block and one group, and not return")
            claimed.add(key)
            unit[position[key]] = position[leader]

    members: dict[int, list[ir.Operation]] = {}
    needs: dict[int, dict[int, None]] = {}
    last_effect = None
    for index, op in enumerate(ops):
        earlier = [position.get(raw.address(holder(value))) for value in reads(op)]
        if not is_pure(op):
            earlier.append(last_effect)
            last_effect = index
        members.setdefault(unit[index], []).append(op)
        needs.setdefault(unit[index], {}).update(
            (unit[other], None) for other in earlier if other is not None
        )
        needs[unit[index]].pop(unit[index], None)

    for key in _depth_first(needs):
        for op in members[key]:
            op.move_before(terminator)
    return [members[position[leader]] for leader in leaders]


def reads(root: ir.Operation) -> Iterator[ir.Value]:
    """The operands of an op and of all ops inside it."""
    for op in raw.walk(root):
        yield from op.operands


def _depth_first(needs: dict[int, dict[int, None]]) -> list[int]:
    """A topological order that stays close to the dictionary's own."""
    done: dict[int, None] = {}
    for root in needs:
        path = {} if root in done else {root: iter(needs[root])}
        while path:
            current = next(reversed(path))
            following = next((key for key in path[current] if key not in done), None)
            if following is None:
                done[path.popitem()[0]] = None
            elif following in path:
                raise Error("the ops cannot be outlined: the call would depend on its own result")
            else:
                path[following] = iter(needs[following])
    return list(done)


def boundary(group: Group) -> tuple[list[ir.Value], list[ir.Value]]:
    """The values that the ops read from others, and those that others read from them."""
    is_outside = _outside(group)
    read = (value for op in group for value in reads(op) if is_outside(holder(value)))
    results = (result for op in group for result in op.results)
    used = [result for result in results if any(is_outside(use.owner) for use in result.uses)]
    return list(dict.fromkeys(read)), used


def _outside(group: Group) -> Callable[[ir.Operation], bool]:
    members = {raw.address(op) for root in group for op in raw.walk(root)}
    return lambda op: raw.address(op.operation) not in members


def redirect(root: ir.Operation, replacements: dict[ir.Value, ir.Value]) -> None:
    for op in raw.walk(root):
        for index, value in enumerate(op.operands):
            if value in replacements:
                op.operands[index] = replacements[value]


def extract(module: ir.Module, group: Group, name: str) -> tuple[ir.Operation, ir.Operation]:
    """Moves contiguous ops into a new private function. Returns the function and its call."""
    is_outside = _outside(group)
    read, outputs = boundary(group)
    inputs = [value for value in read if not is_splat_value(value)]

    # With no name on the call, the profiler shows the ops' own names unchanged.
    _, location = locations.split_name(group[-1].location)
    signature = [value.type for value in inputs], [value.type for value in outputs]
    with location:
        function = func.FuncOp(
            name, signature, visibility="private", ip=ir.InsertionPoint(module.body)
        )
        block = function.add_entry_block()
        call = func.CallOp(function, inputs, ip=ir.InsertionPoint(group[0])).operation
        for old, new in zip(outputs, call.results, strict=True):
            for use in list(old.uses):
                if is_outside(use.owner):
                    use.owner.operands[use.operand_number] = new
        terminator = func.ReturnOp(outputs, ip=ir.InsertionPoint(block)).operation

    local = dict(zip(inputs, block.arguments, strict=True))
    for value in read:
        if value not in local:
            local[value] = copy_splat(value, terminator)
    for op in group:
        op.move_before(terminator)
        redirect(op, local)
    return function.operation, call


def bundle(function: ir.Operation, call: ir.Operation) -> ir.Operation:
    """Has a function with one call return its results as one tuple. Returns the new call."""
    end = raw.children(function.regions[0].blocks[0])[-1]
    with call.location:
        whole = stablehlo.tuple(list(end.operands), ip=ir.InsertionPoint(end))
        func.ReturnOp([whole], ip=ir.InsertionPoint(end))
        end.erase()
        raw.update_signature(function)
        with ir.InsertionPoint(call):
            new = func.CallOp([whole.type], raw.symbol_name(function), list(call.operands))
            for index, old in enumerate(call.results):
                old.replace_all_uses_with(stablehlo.get_tuple_element(new.result, index))
    call.erase()
    return new.operation


def holder(value: ir.Value) -> ir.Operation:
    return raw.defining_op(value) or value.owner.owner.operation


def is_splat_value(value: ir.Value) -> bool:
    """Splats are copied into the function: as arguments, XLA would have to store them."""
    op = raw.defining_op(value)
    if op is not None and op.name == "stablehlo.broadcast_in_dim":
        op = raw.defining_op(op.operands[0])
    if op is None or op.name != "stablehlo.constant":
        return False
    return getattr(raw.attribute(op, "value"), "is_splat", False)


def copy_splat(value: ir.Value, before: ir.Operation) -> ir.Value:
    op = value.owner.operation
    operands = [copy_splat(operand, before) for operand in op.operands]
    copy = op.clone(ir.InsertionPoint(before))
    for index, operand in enumerate(operands):
        copy.operands[index] = operand
    return copy.result
