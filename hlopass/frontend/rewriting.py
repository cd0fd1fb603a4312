"""`hlopass.rewrite`: a program in any form, back in the same form."""

import dataclasses
import functools
from typing import Any

from jax.export import Exported
from jax.extend.mlir import ir
from jax.stages import Lowered

from .. import compat
from ..check import tuning
from ..errors import Error
from ..formats import artifacts, decoding, exports, files, reading, text
from ..formats.decoding import Format
from ..ir import compiler_options, raw
from ..pipeline import target as targets
from ..pipeline.building import PipelineSpec
from ..pipeline.runner import Pipeline
from ..pipeline.target import Target
from . import exporting, reporting

INPUT = "<input>"


def rewrite(
    program: Any,
    /,
    pipeline: PipelineSpec | None = None,
    *,
    numerics: str | None = None,
    target: str | Target | None = None,
    tune: bool | float = False,
    allow_unregistered_dialect: bool = False,
) -> Any:
    """Runs a pipeline on text, bytes, an `ir.Module`, an `Exported` or a `Lowered`, and returns a
    new one. Given a path, it returns the file's contents rewritten, and leaves the file alone.

    Bytes may hold text, MLIR bytecode, a portable artifact or a serialized `Exported`. An
    `Exported` or a `Lowered` knows its platform, and an `Exported`'s VJPs are rewritten too.
    Otherwise `target` defaults to `cpu`.
    """
    asked = None if target is None else Target.parse(target)
    built, path = tuning.pipeline(pipeline, numerics, tune), files.path_in(program)
    job = _Job(built, asked, path or INPUT, allow_unregistered_dialect)
    if path is None:
        return job.any(program)
    data = files.read(path)
    return job.any(
        decoding.decode(data, path) if decoding.recognise(data, path) is Format.TEXT else data
    )


def verified_copy(module: ir.Module) -> ir.Module:
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise Error(text.explain_failure(error, INPUT)) from None
    return raw.clone_module(module)


def unreadable(program: object, function: str) -> Error:
    kinds = "a path, str, bytes, an ir.Module, or JAX's own Lowered or Exported"
    kind = type(program)
    name = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
    return Error(f"{function} takes {kinds}, not {name}")


@dataclasses.dataclass(frozen=True)
class _Job:
    pipeline: Pipeline
    target: Target | None
    name: str
    allows_unregistered: bool

    def any(self, program: Any) -> Any:
        match program:
            case Exported():
                return self.exported(program)
            case Lowered():
                return self.lowered(program)
            case ir.Module():
                with program.context, ir.Location.unknown():
                    return self.module(verified_copy(program))
            case str():
                return self.text(decoding.tidy(program, self.name))
            case bytes() | bytearray():
                return type(program)(self.stored(bytes(program)))
        raise unreadable(program, "rewrite")

    def module(self, module: ir.Module) -> ir.Module:
        reporting.report(self.pipeline.run(module, self.target or Target(), keep_signature=False))
        return module

    def text(self, source: str) -> str:
        with reading.context(self.allows_unregistered):
            module = self.module(reading.read_text(source, self.name))
            return text.to_text(module, locations=" loc(" in source)

    def exported(self, exported: Exported) -> Exported:
        target = targets.for_platforms(exported.platforms, self.target)
        run = functools.partial(self.pipeline.run, target=target)
        rewritten, remarks = exporting.rewrite_exported(exported, run)
        reporting.report(remarks, exported.fun_name)
        return rewritten

    def lowered(self, lowered: Lowered) -> Lowered:
        target = targets.for_platforms(compat.platforms(lowered), self.target)
        original: Any = lowered.compiler_ir()
        with original.context, ir.Location.unknown():
            reporting.report(self.pipeline.run(module := raw.clone_module(original), target))
            twin = compat.with_module(lowered, module)
            compat.add_compiler_options(
                twin, compiler_options.unset(compiler_options.needed(module))
            )
        return twin

    def stored(self, data: bytes) -> bytes:
        format = decoding.recognise(data, self.name)
        if format is Format.TEXT:
            return self.text(decoding.decode(data, self.name)).encode()
        if format is Format.EXPORTED:
            original = exports.read(data, self.name)
            return exports.write(self.exported(original), original)
        with reading.context(self.allows_unregistered):
            module = self.module(reading.read_bytecode(data, self.name))
            if format is Format.PORTABLE:
                return artifacts.serialize(module, artifacts.version_of(data))
            return raw.to_bytecode(module)
