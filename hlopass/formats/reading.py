"""A module from MLIR text, HLO text or bytecode, which may be damaged."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import AnyStr

import jax
import jax.extend.mlir
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .. import compat, helper
from ..errors import Error
from . import artifacts, check_dialect, text

_HLO_TEXT = re.compile(r"(?:\s|//[^\n]*+)*+(?:HloModule|ENTRY)\s")
_ENCODING = re.compile(
    r"#\w++(?:(<)\s*+|\.)(?:bounds|type_extensions|encoding)\w*+\s*+<(?:->|[^<>])*+>(?(1)\s*+>)"
)
_VET_SECONDS, _VET_SECONDS_PER_BYTE = 20, 1e-6


@contextlib.contextmanager
def context(allows_unregistered: bool = False) -> Iterator[None]:
    with mlir.make_ir_context() as made, ir.Location.unknown():
        made.allow_unregistered_dialects = allows_unregistered
        yield


def read_text(source: str, name: str) -> ir.Module:
    """MLIR text, or HLO text, which is converted."""
    if not _HLO_TEXT.match(source):
        source = check_dialect.as_custom_calls(source)
        if _ENCODING.search(source):
            _vet_encodings(source, name)
        return text.parse(source, name)
    text.check_limits(source, name)
    vet(convert_hlo, source, name)
    return convert_hlo(source, name)


def _vet_encodings(source: str, name: str) -> None:
    """MLIR's parser crashes if a tensor with bounds has an element type that it cannot read. With
    the bounds blanked out, it says what is wrong."""
    text.check_limits(source, name)
    try:
        vet(text.parse, source, name)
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
    vet(parse_bytecode, data, name)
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


def vet(read: Callable[[AnyStr, str], ir.Module], data: AnyStr, name: str) -> None:
    """MLIR's bytecode reader and XLA's HLO parser trust their input: a damaged file can crash or
    hang them, and cannot be checked beforehand. So another process reads it first."""
    seconds = _VET_SECONDS + len(data) * _VET_SECONDS_PER_BYTE
    try:
        is_open = bool(ir.Context.current and ir.Context.current.allow_unregistered_dialects)
        helper.helper().call(_try_reading, read, data, name, is_open, seconds=seconds)
    except (helper.Crashed, helper.TimedOut):
        raise Error(
            f"{name}: the input is damaged or too deeply nested: it crashes the reader"
        ) from None


def _try_reading(
    read: Callable[[AnyStr, str], ir.Module], data: AnyStr, name: str, is_open: bool
) -> None:
    with context(is_open):
        try:
            module = read(data, name)
            printed = module.operation.get_asm(enable_debug_info=True, large_elements_limit=16)
        except UnicodeError:
            raise Error(f"{name}: the input is damaged: a name in it is not valid text") from None
        text.check_limits(printed, f"{name}, when printed")
