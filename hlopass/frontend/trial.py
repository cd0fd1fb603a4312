"""The helper process of `quarantine.py`: it reads each input, and says what is wrong with it."""

import pickle
import sys

from jax.extend.mlir import ir
from jax.interpreters import mlir

from ..errors import Error
from ..ir import text
from . import formats, quarantine


def serve() -> None:
    reply: str | None = quarantine.READY
    while True:
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        reply = _problem(*pickle.load(sys.stdin.buffer))


def _problem(kind: str, data: bytes, name: str) -> str | None:
    try:
        with mlir.make_ir_context(), ir.Location.unknown():
            if kind == "hlo":
                module = formats.convert_hlo(data.decode(), name)
            else:
                module = formats.parse_bytecode(data, name)
            printed = module.operation.get_asm(enable_debug_info=True, large_elements_limit=16)
            text.check_limits(printed, f"{name}, when printed")
    except Error as error:
        return str(error)
    return None
