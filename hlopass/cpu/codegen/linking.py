"""The step before XLA: each kernel's composite becomes a custom call of code compiled here.

A kernel is `stablehlo.composite "hlopass.kernel"`, of version 1. Its decomposition is its group,
which XLA runs wherever this step is not taken. Its attribute `schedule` is only a hint.
"""

import ctypes
import hashlib
import threading
from collections.abc import Iterator

import jax
import numpy as np
from jax.extend.mlir import ir

from ...errors import Declined
from ...ir import locations, raw, values
from ...ir.handles import Handles
from ...ops import Composite, Function
from ...ops.calls import KERNEL
from ...pipeline.remarks import Remark
from . import cache, costs, frames, machines, nesting, routines, schedules, support
from .groups import BY_CONSTANT, UNROUNDED, Group
from .nests import Kernel
from .routines import Routine
from .schedules import Schedule

NAME, VERSION = KERNEL, 1
PASS, TARGET_PREFIX = "outline-kernels", "hlopass_kernel_"
PARTS = "group", "schedule", "llvm", "assembly"

_lock = threading.Lock()
_scratch: dict[str, list[tuple[list[int], str]]] = {}  # of each kernel that XLA has


def has_any() -> bool:
    """Whether this process has linked a kernel."""
    return bool(_scratch)


def kernels(module: ir.Module) -> list[ir.Operation]:
    found = raw.walk(module.operation, {"stablehlo.composite"})
    return [op for op in found if op.attributes["name"].value == NAME]


def linked(original: ir.Module) -> tuple[ir.Module, list[Remark]]:
    """A copy if it has kernels, and a warning for each that XLA has to run as plain ops."""
    if not kernels(original):
        return original, []
    with original.context, ir.Location.unknown():
        module, remarks, calls = raw.clone_module(original), [], []
        for op, function in definitions(module):
            try:
                calls.append((op._unwrap(), op.decomposition, _register(op, function)))
            except (Declined, RuntimeError) as reason:  # the second is LLVM's
                message = f"a kernel runs as plain ops: {reason}"
                remarks.append(Remark("warning", PASS, message, source=op.source))
        for composite, _, name in calls:
            _call(composite, name)
        raw.erase_unreferenced(module, (decomposition for _, decomposition, _ in calls))
    return module, remarks


def definitions(module: ir.Module) -> Iterator[tuple[Composite, Function]]:
    handles, functions = Handles(module), raw.symbols(module)
    try:
        for op in map(handles.op, kernels(module)):
            assert isinstance(op, Composite)
            yield op, handles.op(functions[op.decomposition])  # type: ignore[misc]
    finally:
        handles.close()


def _source(function: Function) -> str:
    """Without its name, so that equal groups are one kernel."""
    return function._unwrap().get_asm(use_local_scope=True).partition("(")[2]


def scheduled(op: Composite, function: Function) -> tuple[Group, Schedule | str, Kernel | Routine]:
    if (version := op.attr("version", 0)) != VERSION:
        raise Declined(f"it has version {version}, and this hlopass knows {VERSION}")
    group, hint = _group(function), op.settings.get("schedule")
    if hint in (routines.SCHEDULE, routines.NESTED):
        with frames.using(frames.Setting(is_in_loop=True)):
            for inner in routines.inside(group.ops):
                support.require_support_in_loop(inner)
        return group, hint, routines.of(function, hint == routines.NESTED)
    for inner in group.ops:
        support.require_support(inner)
    for schedule in schedules.candidates(group):
        if str(schedule) == hint:
            return group, schedule, nesting.kernel(group, schedule)
    return group, *costs.best(group)[:2]


def _group(function: Function) -> Group:
    if len(function.blocks) != 1:
        raise Declined("its decomposition is not one block of ops")
    *ops, end = function.blocks[0]
    if not end.operands or not all(value.owner for value in end.operands):
        raise Declined("its decomposition returns an argument, or nothing")
    own, by = ({op for op in ops if op.attr(mark)} for mark in (UNROUNDED, BY_CONSTANT))
    return Group(dict.fromkeys(ops), end.operands, own, by, function.arguments)


def _register(op: Composite, function: Function) -> str:
    content = f"{op.attr('version')} {op.settings.get('schedule')} {_source(function)}"
    name = TARGET_PREFIX + hashlib.sha256(content.encode()).hexdigest()[:32]
    with _lock:
        if name not in _scratch:
            machine = machines.host()
            if (compiled := cache.read(name)) is None:
                group, _, kernel = scheduled(op, function)
                scratch = [(list(buffer.shape), buffer.dtype.name) for buffer in kernel.scratch]
                compiled = cache.Compiled(machine.object_code(machine.text(group, kernel)), scratch)
                cache.write(name, compiled)
            handler = jax.ffi.pycapsule(ctypes.c_void_p(machine.load(compiled.code)))
            jax.ffi.register_ffi_target(name, handler, platform="cpu")
            _scratch[name] = compiled.scratch
    return name


def _call(composite: ir.Operation, name: str) -> None:
    types = [result.type for result in composite.results]
    types += (values.tensor_type(shape, dtype) for shape, dtype in _scratch[name])
    attributes = {
        "call_target_name": ir.StringAttr.get(name),
        "api_version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4),
        "backend_config": ir.DictAttr.get({}),
        "operand_layouts": _row_major([operand.type for operand in composite.operands]),
        "result_layouts": _row_major(types),
    }
    call = ir.Operation.create(
        "stablehlo.custom_call", types, list(composite.operands), attributes,
        loc=composite.location, ip=ir.InsertionPoint(composite),
    )  # fmt: skip
    for old, new in zip(composite.results, call.results, strict=False):
        old.replace_all_uses_with(new)
    composite.erase()


def _row_major(types: list[ir.Type]) -> ir.Attribute:
    orders = (np.arange(type.rank, dtype=np.int64)[::-1].copy() for type in types)
    return ir.ArrayAttr.get([ir.DenseElementsAttr.get(o, type=ir.IndexType.get()) for o in orders])


def listing(module: ir.Module, part: str) -> Iterator[str]:
    """One of `PARTS`, for each kernel."""
    for op, function in definitions(module):
        yield f"// @{op.decomposition}" + f", from {locations.source_line(op._unwrap())}" * bool(
            op.source
        )
        try:
            group, schedule, kernel = scheduled(op, function)
            machine = machines.host() if part in ("llvm", "assembly") else None
        except Declined as reason:
            yield f"// it runs as plain ops: {reason}"
            continue
        if part == "group":
            yield function._unwrap().get_asm(use_local_scope=True)
        elif machine is None:
            yield f"{schedule}\n{kernel}"
        else:
            text = machine.text(group, kernel)
            yield text if part == "llvm" else machine.assembly(text)
