"""The forms that a program is stored in: recognising, reading and writing them."""

import codecs
import dataclasses
import enum
import re
from collections.abc import Callable
from typing import AnyStr

import jax
import jax.extend.mlir
import jax.numpy as jnp
from jax.export import Exported
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .. import compat, helper
from ..errors import Error, describe
from ..ir import raw, sharding, text, values
from . import artifacts


class Format(enum.StrEnum):
    TEXT = "text"
    BYTECODE = "bytecode"
    PORTABLE = "portable"
    EXPORTED = "exported"


# UTF-32's marks first: the little-endian one starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNMARKED_UTF16 = (
    (re.compile(rb"(?:[\t-~]\0){3}"), "utf-16-le"),
    (re.compile(rb"(?:\0[\t-~]){3}"), "utf-16-be"),
)
_UNDECODABLE = re.compile("[\ud800-\udfff]")
_HLO_TEXT = re.compile(r"(?:\s|//[^\n]*+)*+(?:HloModule|ENTRY)\s")
_ENCODING = re.compile(
    r"#\w++(?:(<)\s*+|\.)(?:bounds|type_extensions|encoding)\w*+\s*+<(?:->|[^<>])*+>(?(1)\s*+>)"
)
_VET_SECONDS, _VET_SECONDS_PER_BYTE = 20, 1e-6


def recognise(data: bytes, name: str) -> Format:
    text.check_size(len(data), name)
    if data.startswith(artifacts.BYTECODE_MAGIC):
        return Format.PORTABLE if artifacts.version_of(data) else Format.BYTECODE
    if _encoding(data) != "utf-8" or b"\0" not in data[:16]:
        return Format.TEXT
    return Format.EXPORTED  # a flatbuffer, which has no mark but starts with a small offset


def _encoding(data: bytes) -> str:
    marked = (encoding for mark, encoding in _BYTE_ORDER_MARKS if data.startswith(mark))
    unmarked = (encoding for pattern, encoding in _UNMARKED_UTF16 if pattern.match(data))
    return next(marked, None) or next(unmarked, "utf-8")


def decode(data: bytes, name: str) -> str:
    encoding = _encoding(data)
    try:
        return tidy(data.decode(encoding, "surrogateescape"), name)
    except UnicodeDecodeError as error:
        raise Error(f"{name}: not valid {encoding.upper()} at byte {error.start}") from None


def tidy(source: str, name: str) -> str:
    """Text as an editor may have saved it, made plain. Comments may be in any encoding."""
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not source.isascii() and _UNDECODABLE.search(source):
        source = text.STRING_OR_COMMENT.sub(
            lambda found: _UNDECODABLE.sub("?", found[0]) if found[0][0] == "/" else found[0],
            source,
        )
        if bad := _UNDECODABLE.search(source):
            where = text.position(source, bad.start())
            raise Error(f"{name}:{where}: this is neither UTF-8 text nor a known binary format")
    if not source.strip():
        raise Error(f"{name}: the input is empty")
    return source


def read_text(source: str, name: str) -> ir.Module:
    """MLIR text, or HLO text, which is converted."""
    if not _HLO_TEXT.match(source):
        if _ENCODING.search(source):
            _vet_encodings(source, name)
        return text.parse(source, name)
    text.check_limits(source, name)
    _vet(convert_hlo, source, name)
    return convert_hlo(source, name)


def _vet_encodings(source: str, name: str) -> None:
    """MLIR's parser crashes if a tensor with bounds has an element type that it cannot read. With
    the bounds blanked out, it says what is wrong."""
    text.check_limits(source, name)
    try:
        _vet(text.parse, source, name)
    except Error:
        text.parse(_ENCODING.sub(lambda found: "0".ljust(len(found[0])), source), name, source)
        raise


def convert_hlo(source: str, name: str) -> ir.Module:
    try:
        converted = jax.extend.mlir.hlo_to_stablehlo(compat.hlo_text_to_proto(source))
        return ir.Module.parse(converted)
    except (RuntimeError, ir.MLIRError) as error:
        place = re.search(r"(\d+:\d+): error: (.*)", str(error))
        where, cause = (f":{place[1]}", place[2]) if place else ("", str(error))
        raise Error(f"{name}{where}: cannot convert this HLO text to StableHLO: {cause}") from None


def read_bytecode(data: bytes, name: str) -> ir.Module:
    """Plain MLIR bytecode or a portable artifact."""
    _vet(parse_bytecode, data, name)
    return parse_bytecode(data, name)


def parse_bytecode(data: bytes, name: str) -> ir.Module:
    if artifacts.version_of(data):
        return artifacts.deserialize(data, name)
    try:
        return ir.Module.parse(data)
    except ir.MLIRError as error:
        raise Error(f"{name}: bad MLIR bytecode: {text.diagnosis(error)[0]}") from None
    except UnicodeError:
        raise Error(f"{name}: bad MLIR bytecode") from None


def _vet(read: Callable[[AnyStr, str], ir.Module], data: AnyStr, name: str) -> None:
    """MLIR's bytecode reader and XLA's HLO parser trust their input: a damaged file can crash or
    hang them, and cannot be checked beforehand. So another process reads it first."""
    seconds = _VET_SECONDS + len(data) * _VET_SECONDS_PER_BYTE
    try:
        helper.helper().call(_try_reading, read, data, name, seconds=seconds)
    except (helper.Crashed, helper.TimedOut):
        raise Error(
            f"{name}: the input is damaged or too deeply nested: it crashes the reader"
        ) from None


def _try_reading(read: Callable[[AnyStr, str], ir.Module], data: AnyStr, name: str) -> None:
    with mlir.make_ir_context(), ir.Location.unknown():
        try:
            module = read(data, name)
            printed = module.operation.get_asm(enable_debug_info=True, large_elements_limit=16)
        except UnicodeError:
            raise Error(f"{name}: the input is damaged: a name in it is not valid text") from None
        text.check_limits(printed, f"{name}, when printed")


def read_exported(data: bytes, name: str) -> Exported:
    try:
        exported = jax.export.deserialize(bytearray(data))
    except Exception as error:
        raise Error(
            f"{name}: not MLIR text, bytecode or a portable artifact, and it cannot be read as a "
            f"serialized jax.export.Exported ({describe(error)})"
        ) from None
    for member in _with_vjps(exported):
        _vet(parse_bytecode, bytes(member.mlir_module_serialized), name)
    return exported


def write_exported(exported: Exported, original: Exported) -> bytes:
    """With as many VJPs as the deserialized `original` came with."""
    return bytes(exported.serialize(vjp_order=len(_with_vjps(original)) - 1))


def _with_vjps(stored: Exported) -> list[Exported]:
    chain = [stored]
    while chain[-1].has_vjp():
        chain.append(chain[-1].vjp())
    return chain


def wrap_as_exported(module: ir.Module, platforms: tuple[str, ...]) -> Exported:
    """An Exported whose positional arguments and results are those of the module's `main`."""
    signature = text.signature(module)
    partitions = module.operation.attributes.get(sharding.NUM_PARTITIONS)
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
