"""Which ops the partitioner will leave on their devices, and which will need a collective.

Shardy propagates the shardings on a copy, as it will inside XLA. It runs in the helper process,
because it aborts on what it does not expect.
"""

import math
import re
from collections.abc import Sequence

from jax.extend.mlir import ir
from jax.interpreters import mlir

from .. import helper
from ..errors import Declined, Error
from ..ir import raw

# On a module that was cut out of a larger one: the `arg_attrs` and `res_attrs` that `main` would
# have, or a unit if its shardings are not known.
BOUNDARY = "hlopass.boundary"

_PIPELINE = (
    "sdy-lift-inlined-meshes,sdy-propagation-pipeline,func.func(sdy-populate-op-sharding-rules)"
)
_SECONDS = 300
_AXIS = re.compile(r'("(?:\\.|[^"\\])*")(?::\(\d+\)(\d+))?')
_FACTOR = re.compile(r"z_\d+|[a-z]")
_CONSTRAINTS = ("sdy.reshard", "sdy.sharding_constraint")

Sharding = list[str]  # the mesh axes of each dimension; an empty list if none is sharded


def shards(module: ir.Module) -> list[int]:
    """For each op in program order, into how many parts its work is cut; 0 if it communicates."""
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
        return helper.helper().call(_shards, raw.to_bytecode(copy), len(ops), seconds=_SECONDS)
    except Error as error:
        raise Declined(f"its shardings cannot be propagated: {error}") from None


def _shards(code: bytes, count: int) -> list[int]:
    found: dict[int, int] = {}
    with mlir.make_ir_context():
        module = ir.Module.parse(code)
        raw.run_native(module, _PIPELINE)
        meshes = "".join(str(op) for op in raw.walk(module.operation, {"sdy.mesh"}))
        sizes = {axis: int(n) for axis, n in re.findall(r'("(?:\\.|[^"\\])*")=(\d+)', meshes)}
        for op in raw.walk(module.operation):
            if isinstance(op.location, ir.NameLoc) and op.location.name_str.isdigit():
                index, parts = int(op.location.name_str), _parts(op, sizes)
                found[index] = min(parts, found.get(index, parts))  # a function may be copied
    return [found.get(index, 1) for index in range(count)]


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
        if holder.name == "sdy.manual_computation":
            return _parsed(holder.attributes["in_shardings"], index, less=holder)
        entries = holder.attributes.get("arg_attrs")
        is_given = entries is not None and "sdy.sharding" in entries[index]
        return _parsed(entries[index]["sdy.sharding"], 0) if is_given else []
    name = {"sdy.manual_computation": "out_shardings"}.get(op.name, "sdy.sharding")
    attribute = op.attributes.get("sharding" if op.name in _CONSTRAINTS else name)
    return [] if attribute is None else _parsed(attribute, ir.OpResult(value).result_number)


def _parsed(attribute: ir.Attribute, index: int, less: ir.Operation | None = None) -> Sharding:
    """Less the axes that a `shard_map` has made manual."""
    dimensions = re.findall(r"<@[^,]*, \[(.*?)\]", str(attribute))[index]
    manual = "" if less is None else str(less.attributes["manual_axes"])
    found = [
        "".join(axis[0] for axis in _AXIS.finditer(dimension) if axis[1] not in manual)
        for dimension in re.findall(r"\{(.*?)\}", dimensions)
    ]
    return found if any(found) else []
