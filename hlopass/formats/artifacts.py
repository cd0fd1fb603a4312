"""StableHLO portable artifacts: the versioned form in which an `Exported` holds its module."""

import re

import jax.extend.mlir
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from ..errors import Error
from ..ir import raw

BYTECODE_MAGIC = b"ML\xefR"
_PRODUCER = re.compile(re.escape(BYTECODE_MAGIC) + rb".StableHLO_v(\d+\.\d+\.\d+)\0", re.DOTALL)


def version_of(data: bytes) -> str | None:
    """None unless the data is a portable artifact."""
    found = _PRODUCER.match(data)
    return found[1].decode() if found else None


def deserialize(data: bytes, name: str) -> ir.Module:
    try:
        return stablehlo.deserialize_portable_artifact(ir.Context.current, bytes(data))
    except (ValueError, RuntimeError, ir.MLIRError):
        raise Error(
            f"{name}: cannot read this portable artifact: it is damaged, or its StableHLO "
            f"({version_of(data)}) is newer than this jaxlib's ({stablehlo.get_current_version()})"
        ) from None


def serialize(module: ir.Module, version: str | None = None) -> bytes:
    """At `version` if the module's ops allow, so that whatever read the original reads this too.
    Otherwise at the version that `jax.export` writes, or for newer ops still, at this jaxlib's."""
    usual = stablehlo.get_version_from_compatibility_requirement(
        stablehlo.StablehloCompatibilityRequirement.WEEK_4
    )
    bytecode = raw.to_bytecode(module)
    for candidate in dict.fromkeys((version or usual, usual, stablehlo.get_current_version())):
        try:
            return jax.extend.mlir.serialize_portable_artifact(bytecode, candidate, True)
        except RuntimeError as error:
            failure = str(error).partition("\n")[0]  # the rest is the whole module
    raise Error(f"cannot write the module as a portable artifact: {failure}")
