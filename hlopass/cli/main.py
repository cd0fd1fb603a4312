"""The command: read, run the pipeline, write."""

import argparse
import contextlib
import dataclasses
import functools
import re
import sys
import time
import warnings
from collections.abc import Sequence

import jax
from jax.extend.mlir import ir

from ..check import profiles, profiling, tuning
from ..check.checking import Check, Subject
from ..cpu.codegen import linking
from ..errors import Error, OptionsWarning, UsageError
from ..formats import arrays, artifacts, decoding, exports, files, reading, text
from ..formats.decoding import Format
from ..frontend import exporting
from ..ir import compiler_options, raw
from ..pipeline import target as targets
from ..pipeline.explanation import Explanation
from ..pipeline.registry import Registry
from ..pipeline.remarks import Remark
from ..pipeline.target import Target
from . import arguments, checks, instruments, messages, plugins

_PROGRAM = "hlopass-opt"
_SEPARATOR = "// -----\n"
_SEPARATOR_LINE = re.compile(r"^[ \t]*// -----[ \t]*$", re.MULTILINE)


def main(argv: Sequence[str] | None = None) -> int:
    if not jax.config.jax_platforms:
        # Nothing here runs on a device, so take no GPU's memory and need no driver.
        jax.config.update("jax_platforms", "cpu")
    return execute(argv)


def execute(argv: Sequence[str] | None) -> int:
    """For a process that has other work, and whose JAX settings are not ours to change."""
    flags = arguments.parser().parse_args(argv)
    return messages.status_of(functools.partial(_run, flags), _PROGRAM)


def _say(severity: str, message: object) -> None:
    messages.say(_PROGRAM, severity, message)


def _run(flags: argparse.Namespace) -> None:
    # What a user's pass prints must not end up in the IR.
    with contextlib.redirect_stdout(sys.stderr):
        registry = plugins.registry(flags.load)
    if flags.list_passes:
        files.write(files.STANDARD_STREAM, plugins.listing(registry).encode())
        return

    flags.verify |= flags.quick or flags.verify_seconds is not None
    flags.profile |= flags.save_profile is not None
    if flags.save_profile is not None:
        profiles.is_json(flags.save_profile)
    if flags.inputs and not (flags.run or flags.verify or flags.profile):
        raise UsageError("--inputs needs --run, --verify or --profile")
    is_saved = flags.save_profile or (flags.run and flags.output != files.STANDARD_STREAM)
    if is_saved and flags.split_input_file:
        raise UsageError("a profile or the results of a run are saved for one module only")
    if flags.run and flags.emit != Format.TEXT:
        raise UsageError("--run writes the results, and no module to --emit")
    if flags.reproducer and not flags.verify:
        raise UsageError("--reproducer needs --verify")
    if flags.draw_schedule and (not flags.audit or flags.split_input_file):
        raise UsageError("--draw-schedule needs --audit, and one module")
    if flags.replay:
        _replay(flags, registry)
        return

    job = _Job(flags, registry)
    data = files.read(flags.input)
    start = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        output = job.convert(data)
    seconds = time.perf_counter() - start

    if flags.explain:
        messages.explain(Explanation(tuple(job.remarks)), flags.explain)
    for remark in () if flags.explain else job.remarks:
        if remark.kind == "warning":
            _say("warning", remark)
    if flags.statistics:
        print(instruments.statistics(job.pipeline, job.remarks), file=sys.stderr)
    if flags.timing:
        print(job.instruments.timing(seconds), file=sys.stderr)
    files.write(flags.output, output)


def _replay(flags: argparse.Namespace, registry: Registry) -> None:
    has_output = flags.output != files.STANDARD_STREAM
    if flags.pipeline or flags.numerics or flags.target or flags.tune or has_output:
        raise UsageError("--replay takes its pipeline and settings from the file, and writes no IR")
    name = files.display_name(flags.input)
    source = decoding.decode(files.read(flags.input), name)
    with reading.context(), contextlib.redirect_stdout(sys.stderr):
        checks.replay(source, name, registry)


class _Job:
    def __init__(self, flags: argparse.Namespace, registry: Registry) -> None:
        self.flags = flags
        self.name = files.display_name(flags.input)
        self.emit = Format(flags.emit)
        self.pipeline = tuning.pipeline(flags.pipeline, flags.numerics, flags.tune, registry)
        self.target = None if flags.target is None else Target.parse(flags.target)
        self.instruments = instruments.Instruments(flags, self.pipeline, self.to_text)
        self.remarks: list[Remark] = []
        if self.emit is not Format.TEXT:
            for flag in ("split_input_file", "elide_cubins", "mlir_print_op_generic"):
                if getattr(flags, flag):
                    raise UsageError(f"--{flag.replace('_', '-')} needs text as the output")
            if flags.output == files.STANDARD_STREAM and sys.stdout.isatty():
                raise UsageError(f"--emit {self.emit} is binary: give -o, or redirect it")

    def convert(self, data: bytes) -> bytes:
        format = decoding.recognise(data, self.name)
        if self.flags.split_input_file and format is not Format.TEXT:
            raise UsageError(f"--split-input-file needs text, and {self.name} is {format}")
        with reading.context(self.flags.allow_unregistered_dialect):
            if format is Format.EXPORTED:
                return self.convert_exported(data)
            if format is not Format.TEXT:
                module = reading.read_bytecode(data, self.name)
                return self.convert_module(module, version=artifacts.version_of(data))
            source = decoding.decode(data, self.name)
            if self.flags.split_input_file:
                return self.convert_chunks(source)
            return self.convert_module(reading.read_text(source, self.name))

    def convert_chunks(self, source: str) -> bytes:
        """Goes on after a bad chunk, so that one run reports them all."""
        outputs, failures, line = [], [], 0
        for chunk in _SEPARATOR_LINE.split(source):
            try:  # the blank lines keep line numbers true
                outputs.append(
                    self.convert_module(reading.read_text("\n" * line + chunk, self.name))
                )
            except Error as error:
                failures.append(error)
            line += chunk.count("\n")
        for failure in failures[:-1]:
            _say("error", failure)
        if failures:
            raise failures[-1]
        return _SEPARATOR.encode().join(filter(None, outputs))

    def convert_exported(self, data: bytes) -> bytes:
        original = exports.read(data, self.name)
        target = targets.for_platforms(original.platforms, self.target)
        if self.emit is not Format.EXPORTED:
            blob = bytes(original.mlir_module_serialized)
            module = artifacts.deserialize(blob, self.name)
            return self.convert_module(module, target, artifacts.version_of(blob))
        run = functools.partial(self.run, target=target, keep_signature=True)
        with warnings.catch_warnings(action="ignore", category=OptionsWarning):  # `run` has said so
            rewritten, self.remarks = exporting.rewrite_exported(original, run, self.name)
            return exports.write(rewritten, original)

    def convert_module(
        self, module: ir.Module, target: Target | None = None, version: str | None = None
    ) -> bytes:
        target = target or self.target or Target()
        self.remarks += self.run(module, target, keep_signature=False)
        if self.flags.run:
            results = checks.run(module, self.name, self.flags.inputs)
            if self.flags.output != files.STANDARD_STREAM:
                return arrays.packed(results)
            return "".join(f"{arrays.spelt([x])} {x}\n" for x in results).encode()
        match self.emit:
            case Format.TEXT:
                return self.to_text(module).encode()
            case Format.BYTECODE:
                return raw.to_bytecode(module)
            case Format.PORTABLE:
                return artifacts.serialize(module, version)
        return bytes(exports.wrap(module, target.platforms).serialize())

    def run(self, module: ir.Module, target: Target, keep_signature: bool) -> list[Remark]:
        remarks: list[Remark] = []

        def run() -> Subject:
            remarks.extend(self.pipeline.run(module, target, self.instruments, keep_signature))
            return Subject(module, remarks=tuple(remarks))

        if self.flags.profile:
            self.profile(module, target)
        original = checks.before_audit(module, target) if self.flags.audit else module
        if self.flags.verify:
            checks.verify(module, self.pipeline, target, run, self.flags)
        else:
            run()
        for part in self.flags.print_kernels:
            none = "there is no kernel to print; name outline-kernels in the pipeline"
            print("\n".join(linking.listing(module, part)) or f"// {none}", file=sys.stderr)
        if self.flags.audit:
            checks.audit(module, target, original, self.flags.draw_schedule)
        if (needed := compiler_options.needed(module)) and self.flags.explain != "json":
            _say("note", compiler_options.advice(needed))
        return remarks

    def profile(self, module: ir.Module, target: Target) -> None:
        """Of the program as `hlopass.jit` would run it, with the kernels that a saved one lacks."""
        if target.platform != "cpu":
            raise UsageError(f"--profile times programs for the CPU, and the target is {target}")
        check = Check.of_module(module, self.pipeline, dataclasses.replace(target, stays_here=True))
        given = checks.given_inputs(module, self.flags.inputs)
        messages.profile(
            profiling.profile(check.original, check.rewrite, given), self.flags.save_profile
        )

    def to_text(self, module: ir.Module) -> str:
        flags = self.flags
        printed = text.to_text(
            module, locations=flags.mlir_print_debuginfo, generic=flags.mlir_print_op_generic
        )
        return text.elide_cubins(printed) if flags.elide_cubins else printed
