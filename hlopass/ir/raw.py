"""Small helpers on the bindings' own objects, which are not memory-safe.

Only the handle that was erased is invalidated, so code at this level must not keep a second one.
Passes see the checked handles of `handles.py` instead.
"""

import ctypes
import hashlib
import io
from collections.abc import Collection, Iterable, Iterator

from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import chlo, func, stablehlo

FRONTEND_ATTRIBUTES = "mhlo.frontend_attributes"
NUM_PARTITIONS = "mhlo.num_partitions"
STREAM_ANNOTATION = "_xla_stream_annotation"
OP_CLASSES = {
    vars(cls)["OPERATION_NAME"]: cls
    for dialect in (chlo, func, stablehlo)
    for cls in vars(dialect).values()
    if isinstance(cls, type) and issubclass(cls, ir.OpView) and "OPERATION_NAME" in vars(cls)
}

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_OPERATION_CAPSULE = b"jaxlib.mlir.ir.Operation._CAPIPtr"


def address(op: ir.Operation) -> int:
    """The key for an op in a set or dictionary. Its own hash will not do: that is of its contents,
    and changes with any operand, attribute or location."""
    return capsule_pointer(op._CAPIPtr, _OPERATION_CAPSULE)


def walk(root: ir.Operation, names: Collection[str] | None = None) -> list[ir.Operation]:
    """`root` and the ops inside it, in program order; only those in `names`, if given."""
    if not len(root.regions):
        return [root] if names is None or root.name in names else []
    found = []
    advance = ir.WalkResult.ADVANCE

    def visit(op: ir.Operation) -> ir.WalkResult:
        if names is None or op.name in names:
            found.append(op)
        return advance

    root.walk(visit, ir.WalkOrder.PRE_ORDER, _filter(names))
    return found


def _filter(names: Collection[str] | None) -> type | None:
    """For one kind of op, the bindings can do the filtering, which is faster."""
    return OP_CLASSES.get(next(iter(names))) if names is not None and len(names) == 1 else None


def children(block: ir.Block) -> list[ir.Operation]:
    return [op.operation for op in block]


def ancestors(op: ir.Operation) -> Iterator[ir.Operation]:
    """`op`, then each op around it."""
    current: ir.Operation | None = op
    while current is not None:
        yield current
        current = current.parent


def defining_op(value: ir.Value) -> ir.Operation | None:
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def is_unused(op: ir.Operation) -> bool:
    return all(next(iter(result.uses), None) is None for result in op.results)


def symbols(module: ir.Module) -> dict[str, ir.Operation]:
    names = ((attribute(op, "sym_name"), op) for op in children(module.body))
    return {name.value: op for name, op in names if isinstance(name, ir.StringAttr)}


def symbol_name(op: ir.Operation) -> str:
    return op.attributes["sym_name"].value


def callee_name(call: ir.Operation) -> str:
    return call.attributes["callee"].value


def is_public(function: ir.Operation) -> bool:
    visibility = function.attributes.get("sym_visibility")
    return visibility is None or visibility.value == "public"


def body(function: ir.Operation) -> ir.Block | None:
    """The function's block; None for a declaration or a function with several blocks."""
    blocks = function.regions[0].blocks
    return blocks[0] if len(blocks) == 1 else None


def update_signature(function: ir.Operation) -> ir.Type:
    """Sets a function's type from its block, and drops the attributes of arguments and results."""
    block = function.regions[0].blocks[0]
    sides = block.arguments, children(block)[-1].operands
    signature = ir.FunctionType.get(*([value.type for value in side] for side in sides))
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    for name in {"arg_attrs", "res_attrs"}.intersection(function.attributes):
        del function.attributes[name]
    return signature


def attribute(op: ir.Operation, name: str) -> ir.Attribute | None:
    """None also for an array of complex numbers, which the bindings cannot represent."""
    try:
        return op.attributes.get(name)
    except TypeError:
        return None


def frontend_attributes(op: ir.Operation) -> dict[str, ir.Attribute]:
    found = op.attributes.get(FRONTEND_ATTRIBUTES)
    return {entry.name: entry.attr for entry in found} if isinstance(found, ir.DictAttr) else {}


def set_frontend_attributes(op: ir.Operation, entries: dict[str, ir.Attribute]) -> None:
    if entries:
        op.attributes[FRONTEND_ATTRIBUTES] = ir.DictAttr.get(entries)
    elif FRONTEND_ATTRIBUTES in op.attributes:
        del op.attributes[FRONTEND_ATTRIBUTES]


def clone_module(module: ir.Module) -> ir.Module:
    copy = ir.Module.create(module.operation.location)
    for name, value in module.operation.attributes.items():
        copy.operation.attributes[name] = value
    for op in children(module.body):
        op.clone(ir.InsertionPoint(copy.body))
    return copy


def swap_contents(module: ir.Module, other: ir.Module) -> None:
    own, others = children(module.body), children(other.body)
    for op in own:
        other.body.append(op)
    for op in others:
        module.body.append(op)


def run_native(module: ir.Module, pipeline: str) -> None:
    """Does not verify: the runner does, after every kind of step."""
    manager = passmanager.PassManager.parse(f"builtin.module({pipeline})")
    manager.enable_verifier(False)
    manager.run(module.operation)


def erase_unreferenced(module: ir.Module, candidates: Iterable[str]) -> None:
    """Erases those of the named private functions that nothing refers to, and nothing else."""
    doomed = set(candidates)
    if not doomed:
        return
    # symbol-dce knows every kind of reference, but would also take the user's own unused
    # functions. It spares public ones.
    spared = {}
    for name, op in symbols(module).items():
        if name not in doomed and not is_public(op):
            spared[name] = op.attributes["sym_visibility"]
            del op.attributes["sym_visibility"]
    run_native(module, "symbol-dce")
    for name, op in symbols(module).items():
        if name in spared:
            op.attributes["sym_visibility"] = spared[name]


def to_bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def fingerprint(module: ir.Module, with_locations: bool = True) -> bytes:
    if not with_locations:
        run_native(module := clone_module(module), "strip-debuginfo")
    return hashlib.sha256(to_bytecode(module)).digest()
