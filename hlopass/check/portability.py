"""Spells out what JAX lowers to for a GPU, and XLA:CPU cannot compile."""

import re

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo

from ..ir import raw
from ..pipeline import native

_PRECISION_TYPES = re.compile(r"[lr]hs_precision_type = (\w+)")
_SCAN = "chlo.scan"


def for_cpu(module: ir.Module) -> None:
    _expand_algorithms(module)
    _expand_scans(module)
    for op in raw.walk(module.operation, {"stablehlo.custom_call"}):
        if "_python_gpu_" in (name := op.attributes["call_target_name"].value):
            op.attributes["call_target_name"] = ir.StringAttr.get(name.replace("_gpu_", "_cpu_"))


def orders_nans(module: ir.Module) -> bool:
    """Whether a result can depend on the sign of a NaN."""
    ops = raw.walk(module.operation, {"chlo.top_k", "stablehlo.compare", "stablehlo.composite"})
    kinds = (
        f"{op.name} {op.attributes.get('name')} {op.attributes.get('compare_type')}" for op in ops
    )
    return any("top_k" in kind or "TOTALORDER" in kind for kind in kinds)


def _expand_algorithms(module: ir.Module) -> None:
    """What matters of a dot algorithm is that it may round the operands to 16 bits or fewer."""
    for op in raw.walk(module.operation, {"stablehlo.dot_general"}):
        if "algorithm" not in op.attributes:
            continue
        algorithm = str(op.attributes["algorithm"])
        del op.attributes["algorithm"]
        if "num_primitive_operations = 1," not in algorithm:
            continue
        for index, name in enumerate(_PRECISION_TYPES.findall(algorithm)):
            operand, narrow = op.operands[index], ir.Type.parse(name)
            if name not in ("tf32", "f32", "f64") and narrow != operand.type.element_type:
                with ir.InsertionPoint(op):
                    type = ir.RankedTensorType.get(operand.type.shape, narrow)
                    rounded = stablehlo.optimization_barrier([stablehlo.convert(type, operand)])
                    op.operands[index] = stablehlo.convert(operand.type, rounded)


def _expand_scans(module: ir.Module) -> None:
    for op in raw.walk(module.operation, {"stablehlo.composite"}):
        if op.attributes["name"].value == _SCAN:
            callee, types = op.attributes["decomposition"].value, [r.type for r in op.results]
            call = func.CallOp(types, callee, list(op.operands), ip=ir.InsertionPoint(op))
            for old, new in zip(op.results, call.results, strict=True):
                old.replace_all_uses_with(new)
            op.erase()
    if raw.walk(module.operation, {_SCAN}):
        native.register()
        raw.run_native(module, "func.func(chlo-legalize-to-stablehlo)")
