"""`jax.export.Exported`: reading and writing one, and giving it another module."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.export import DisabledSafetyCheck, Exported
from jax.extend.mlir import ir
from jax.interpreters import mlir

from ..errors import Error, describe
from ..ir import raw, values
from . import artifacts, reading, text


def read(data: bytes, name: str) -> Exported:
    try:
        exported = jax.export.deserialize(bytearray(data))
    except Exception as error:
        raise Error(
            f"{name}: not MLIR text, bytecode or a portable artifact, and it cannot be read as a "
            f"serialized jax.export.Exported ({describe(error)})"
        ) from None
    for member in _with_vjps(exported):
        reading.vet(reading.parse_bytecode, bytes(member.mlir_module_serialized), name)
    return exported


def write(exported: Exported, original: Exported) -> bytes:
    """With as many VJPs as the deserialized `original` came with."""
    return bytes(exported.serialize(vjp_order=len(_with_vjps(original)) - 1))


def _with_vjps(stored: Exported) -> list[Exported]:
    chain = [stored]
    while chain[-1].has_vjp():
        chain.append(chain[-1].vjp())
    return chain


def wrap(module: ir.Module, platforms: tuple[str, ...]) -> Exported:
    """An Exported whose positional arguments and results are those of the module's `main`."""
    signature = text.signature(module)
    partitions = module.operation.attributes.get(raw.NUM_PARTITIONS)
    if signature is None or not raw.is_public(raw.symbols(module)["main"]):
        raise Error("an Exported needs a public function called @main")
    if len(platforms) != 1 or getattr(partitions, "value", 1) != 1:
        raise Error("only a module for one device can be made into an Exported; use jax.export")
    inputs, outputs = map(_specs, (signature.value.inputs, signature.value.results))

    def main(*_: jax.Array) -> jax.Array | tuple[jax.Array, ...]:
        zeros = tuple(jnp.zeros(output.shape, output.dtype) for output in outputs)
        return zeros[0] if len(zeros) == 1 else zeros

    with jax.enable_x64(True):
        shell = jax.export.export(jax.jit(main, keep_unused=True), platforms=platforms)(*inputs)
    return dataclasses.replace(
        shell, mlir_module_serialized=artifacts.serialize(module), _get_vjp=None
    )


def _specs(types: list[ir.Type]) -> list[jax.ShapeDtypeStruct]:
    specs = []
    for type in types:
        if (spec := values.spec_of(type)) is None:
            raise Error(f"@main has a {type}, which only jax.export can describe in an Exported")
        specs.append(spec)
    return specs


def edited(
    original: Exported, edit: Callable[[ir.Module], None], vjp: Callable[[], Exported], name: str
) -> Exported:
    """With its module changed in place by `edit`, and with `vjp` if it had one."""
    blob = original.mlir_module_serialized
    with mlir.make_ir_context(), ir.Location.unknown():
        module = artifacts.deserialize(blob, name)
        before = _custom_calls(module)
        edit(module)
        added = sorted(_custom_calls(module) - before)
        blob = artifacts.serialize(module, artifacts.version_of(blob))
    # JAX checks custom calls when it exports, which is before us. Record what it did not see.
    checks = (*original.disabled_safety_checks, *map(DisabledSafetyCheck.custom_call, added))
    return dataclasses.replace(
        original,
        mlir_module_serialized=blob,
        disabled_safety_checks=tuple(dict.fromkeys(checks)),
        _get_vjp=(lambda _: vjp()) if original.has_vjp() else None,
    )


def _custom_calls(module: ir.Module) -> set[str]:
    calls = raw.walk(module.operation, {"stablehlo.custom_call"})
    return {call.attributes["call_target_name"].value for call in calls}
