"""`hlopass.rewrite`: a program in any form, back in the same form."""

import functools
from typing import Any, TypeVar

from jax.export import Exported
from jax.extend.mlir import ir
from jax.interpreters import mlir

from ..check import tuning
from ..errors import Error
from ..formats import artifacts, decoding, exports, reading, text
from ..formats.decoding import Format
from ..ir import raw
from ..pipeline import target as targets
from ..pipeline.building import PipelineSpec
from ..pipeline.runner import Pipeline
from ..pipeline.target import Target
from . import exporting, reporting

Program = TypeVar("Program")

_NAME = "<input>"


def rewrite(
    program: Program,
    /,
    pipeline: PipelineSpec | None = None,
    *,
    numerics: str | None = None,
    target: str | Target | None = None,
    tune: bool = False,
) -> Program:
    """Runs a pipeline on text, bytes, an `ir.Module` or an `Exported`, and returns a new one.

    Bytes may hold text, MLIR bytecode, a portable artifact or a serialized `Exported`. An
    `Exported` knows its platform, and its VJPs are rewritten too. Otherwise `target` defaults to
    `cpu`.
    """
    asked = None if target is None else Target.parse(target)
    return _Job(tuning.pipeline(pipeline, numerics, tune), asked).any(program)


class _Job:
    def __init__(self, pipeline: Pipeline, target: Target | None) -> None:
        self.pipeline = pipeline
        self.target = target

    def any(self, program: Any) -> Any:
        match program:
            case Exported():
                return self.exported(program)
            case ir.Module():
                with program.context, ir.Location.unknown():
                    try:
                        program.operation.verify()
                    except ir.MLIRError as error:
                        raise Error(text.explain_failure(error, _NAME)) from None
                    return self.module(raw.clone_module(program))
            case str():
                return self.text(decoding.tidy(program, _NAME))
            case bytes() | bytearray():
                return type(program)(self.stored(bytes(program)))
        raise Error(
            f"rewrite takes str, bytes, an ir.Module or an Exported, not {type(program).__name__}"
        )

    def module(self, module: ir.Module) -> ir.Module:
        reporting.report(self.pipeline.run(module, self.target or Target(), keep_signature=False))
        return module

    def text(self, source: str) -> str:
        with mlir.make_ir_context(), ir.Location.unknown():
            module = self.module(reading.read_text(source, _NAME))
            return text.to_text(module, locations=" loc(" in source)

    def exported(self, exported: Exported) -> Exported:
        target = targets.for_platforms(exported.platforms, self.target)
        run = functools.partial(self.pipeline.run, target=target)
        rewritten, remarks = exporting.rewrite_exported(exported, run)
        reporting.report(remarks, exported.fun_name)
        return rewritten

    def stored(self, data: bytes) -> bytes:
        format = decoding.recognise(data, _NAME)
        if format is Format.TEXT:
            return self.text(decoding.decode(data, _NAME)).encode()
        if format is Format.EXPORTED:
            original = exports.read(data, _NAME)
            return exports.write(self.exported(original), original)
        with mlir.make_ir_context(), ir.Location.unknown():
            module = self.module(reading.read_bytecode(data, _NAME))
            if format is Format.PORTABLE:
                return artifacts.serialize(module, artifacts.version_of(data))
            return raw.to_bytecode(module)
