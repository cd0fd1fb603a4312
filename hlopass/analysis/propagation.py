"""Which ops the partitioner will leave on their devices, and which will need a collective.

Shardy propagates the shardings on a copy, as it will inside XLA. It runs in the helper process,
because it aborts on what it does not expect.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.mlir import ir
from jax.interpreters import mlir

from .. import helper
from ..errors import Declined, Error
from ..ir import raw

# On a module that was cut out of a larger one: the `arg_attrs` and `res_attrs` that `main` would
# have, or a unit if its shardings are not known.
BOUNDARY = "hlopass.boundary"
MANUAL = "sdy.manual_computation"

_PIPELINE = (
    "sdy-lift-inlined-meshes,sdy-propagation-pipeline,func.func(sdy-populate-op-sharding-rules)"
)
_SECONDS = 300
_AXIS = re.compile(r'("(?:\\.|[^"\\])*")(?::\(\d+\)(\d+))?')
_SIZE = re.compile(r'("(?:\\.|[^"\\])*")=(\d+)')
_CUT = re.compile(r'(?<=[\[ ])\{"[^{}=]*\}(?=[,\]])')  # a dimension that is sharded
_FACTOR = re.compile(r"z_\d+|[a-z]")
_CONSTRAINTS = ("sdy.reshard", "sdy.sharding_constraint")

Sharding = list[str]  # the mesh axes of each dimension; an empty list if none is sharded
Axes = tuple[tuple[str, ...], ...]  # the same, with an entry for each dimension


@dataclasses.dataclass(frozen=True)
class Mesh:
    spelling: str  # `mesh<["x"=2]>`
    sizes: dict[str, int]  # by each axis's name, in its quotes

    def parts(self, axes: Sequence[str]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)


def shards(module: ir.Module) -> list[int]:
    """For each op in program order, into how many parts its work is cut; 0 if it communicates."""
    return _ask(module, _shards)


def shardings(module: ir.Module) -> tuple[Mesh, list[tuple[Axes, ...] | None]]:
    """For each op in program order, the sharding of each operand and then of each result. It is
    None for an op that Shardy has copied or dropped, or whose shardings cut an axis of the mesh."""
    return _ask(module, _shardings)


def _ask(module: ir.Module, question: Callable[[bytes, int], Any]) -> Any:
    copy = raw.clone_module(module)
    functions = [op for op in raw.symbols(copy).values() if op.name == "func.func"]
    boundary = copy.operation.attributes.get(BOUNDARY)
    if isinstance(boundary, ir.UnitAttr):
        raise Declined("the shardings of a nested jit's arguments are not known yet")
    if not all(map(raw.body, functions)):
        raise Declined("shardings cannot be followed through what an inner hlopass.jit has sealed")
    for entry in boundary or ():
        raw.symbols(copy)["main"].attributes[entry.name] = entry.attr
    ops = raw.walk(copy.operation)[1:]
    if any("mhlo.sharding" in op.attributes for op in ops) or "mhlo.sharding" in "".join(
        str(op.attributes.get("arg_attrs")) for op in functions
    ):
        raise Declined("its shardings are GSPMD's, and only Shardy's can be followed")
    for index, op in enumerate(ops):
        op.location = ir.Location.name(str(index))
    try:
        return helper.helper().call(question, raw.to_bytecode(copy), len(ops), seconds=_SECONDS)
    except Error as error:
        raise Declined(f"its shardings cannot be propagated: {error}") from None


def _shards(code: bytes, count: int) -> list[int]:
    found: dict[int, int] = {}
    with mlir.make_ir_context():
        module = ir.Module.parse(code)
        raw.run_native(module, _PIPELINE)
        meshes = "".join(str(op) for op in raw.walk(module.operation, {"sdy.mesh"}))
        sizes = {axis: int(n) for axis, n in _SIZE.findall(meshes)}
        for op in raw.walk(module.operation):
            if isinstance(op.location, ir.NameLoc) and op.location.name_str.isdigit():
                index, parts = int(op.location.name_str), _parts(op, sizes)
                found[index] = min(parts, found.get(index, parts))  # a function may be copied
    return [found.get(index, 1) for index in range(count)]


def _shardings(code: bytes, count: int) -> tuple[Mesh, list[tuple[Axes, ...] | None]]:
    found: dict[int, tuple[Axes, ...] | None] = {}
    with mlir.make_ir_context():
        module = ir.Module.parse(code)
        _put_data_first(raw.symbols(module).get("main"))
        stated = _stated(module)
        raw.run_native(module, _PIPELINE)
        meshes = {str(op.attributes["mesh"]) for op in raw.walk(module.operation, {"sdy.mesh"})}
        if len(meshes := {mesh for mesh in meshes if '"' in mesh}) != 1:
            raise Error(f"it has {len(meshes)} meshes")
        if "unreduced" in module.operation.get_asm(large_elements_limit=1):
            raise Error("some of its arrays are unreduced")
        for op in raw.walk(module.operation):
            is_named = isinstance(op.location, ir.NameLoc) and op.location.name_str.isdigit()
            if is_named and op.name != "sdy.reshard":  # one that it adds has another op's name
                own, index = _all_axes(op), int(op.location.name_str)
                found[index] = own if found.get(index, own) == own else None
    spelling = meshes.pop().removeprefix("#sdy.")
    sizes = {axis: int(n) for axis, n in _SIZE.findall(spelling)}
    return Mesh(spelling, sizes), [found.get(i, stated.get(i)) for i in range(count)]


def _stated(module: ir.Module) -> dict[int, tuple[Axes, ...]]:
    """Of the constraints that leave nothing open, which Shardy drops. With explicit axes, JAX puts
    one after nearly every op."""
    return {
        int(op.location.name_str): (own[-1],) * 2
        for op in raw.walk(module.operation, {"sdy.sharding_constraint"})
        if "?" not in str(op.attributes["sharding"]) and (own := _all_axes(op))
    }


def _put_data_first(main: ir.Operation | None) -> None:
    """Where a batch and fully sharded weights want one mesh axis, the batch is to win, as it does
    in XLA, which simplifies the module first. Weights are known by their like among the results."""
    if main is None:
        return
    signature = main.attributes["function_type"].value
    for key, types in ("arg_attrs", signature.inputs), ("res_attrs", signature.results):
        entries = [str(own) for own in main.attributes.get(key) or ()]
        for index, spelt in enumerate(entries):
            if types[index] in signature.inputs and types[index] in signature.results:
                entries[index] = _CUT.sub(r"\g<0>p1", spelt)
        if entries:
            main.attributes[key] = ir.ArrayAttr.get(list(map(ir.Attribute.parse, entries)))


def _all_axes(op: ir.Operation) -> tuple[Axes, ...] | None:
    arrays = *op.operands, *op.results
    if not all(isinstance(value.type, ir.RankedTensorType) for value in arrays):
        return None
    spelt = list(map(_sharding, arrays))
    if op.name == MANUAL:
        spelt[: len(op.operands)] = (
            _parsed(op.attributes["in_shardings"], index) for index in range(len(op.operands))
        )
    if any(part for own in spelt for _, part in _AXIS.findall("".join(own))):
        return None
    return tuple(
        tuple(tuple(axis for axis, _ in _AXIS.findall(x)) for x in own or [""] * value.type.rank)
        for own, value in zip(spelt, arrays, strict=True)
    )


def _parts(op: ir.Operation, sizes: dict[str, int]) -> int:
    shardings = [_sharding(value) for value in (*op.operands, *op.results)]
    if not any(shardings) or op.name.startswith("func.") or op.has_trait(ir.IsTerminatorTrait):
        return 1
    if op.name in _CONSTRAINTS:
        return int(shardings[0] == shardings[1])
    if "sdy.sharding_rule" not in op.attributes:
        return int(not len(op.operands))
    axes = _axes_of_factors(str(op.attributes["sdy.sharding_rule"]), shardings)
    used = _AXIS.findall("".join(axes or ()))
    return 0 if axes is None else math.prod(int(part or sizes[axis]) for axis, part in used)


def _axes_of_factors(rule: str, shardings: Sequence[Sharding]) -> list[str] | None:
    """None unless all arrays agree on each factor, and none that mixes elements is sharded.

    A rule reads `([i, k], [k, j])->([i, j]) {i=8, j=8, k=8} reduction={k}`.
    """
    arrays = re.findall(r"\[(.*?)\]", rule)
    special = re.findall(r"(?:reduction|need_replication|permutation)=\{(.*?)\}", rule)
    axes = dict.fromkeys(_FACTOR.findall(" ".join(special)), "")
    for array, sharding in zip(arrays, shardings, strict=True):
        for index, dimension in enumerate(filter(None, array.split(", "))):
            major, *minor = _FACTOR.findall(dimension)
            own = {major: sharding[index] if sharding else "", **dict.fromkeys(minor, "")}
            if any(axes.setdefault(factor, name) != name for factor, name in own.items()):
                return None
    return list(axes.values())


def _sharding(value: ir.Value) -> Sharding:
    op = raw.defining_op(value)
    if op is None:
        holder, index = value.owner.owner.operation, ir.BlockArgument(value).arg_number
        if holder.name == "stablehlo.while":
            return _sharding(holder.results[index])
        if holder.name == MANUAL:
            return _parsed(holder.attributes["in_shardings"], index, less=holder)
        entries = holder.attributes.get("arg_attrs")
        is_given = entries is not None and "sdy.sharding" in entries[index]
        return _parsed(entries[index]["sdy.sharding"], 0) if is_given else []
    name = {MANUAL: "out_shardings"}.get(op.name, "sdy.sharding")
    attribute = op.attributes.get("sharding" if op.name in _CONSTRAINTS else name)
    return [] if attribute is None else _parsed(attribute, ir.OpResult(value).result_number)


def _parsed(attribute: ir.Attribute, index: int, less: ir.Operation | None = None) -> Sharding:
    """Less the axes that a `shard_map` has made manual."""
    dimensions = re.findall(r"<(?:@[^,]*|mesh<.*?>), \[(.*?)\]", str(attribute))[index]
    manual = "" if less is None else str(less.attributes["manual_axes"])
    found = [
        "".join(axis[0] for axis in _AXIS.finditer(dimension) if axis[1] not in manual)
        for dimension in re.findall(r"\{(.*?)\}", dimensions)
    ]
    return found if any(found) else []
