"""The flags that run or compile a module: `--verify`, `--replay`, `--run` and `--audit`."""

import argparse
import sys
from collections.abc import Callable

import numpy as np
from jax.extend.mlir import ir

from ..auditing import verdicts
from ..auditing.report import Audit
from ..check import harness, reproducers, verifying
from ..check.checking import Check, Subject
from ..check.effort import Effort
from ..check.expectations import Expectation
from ..check.programs import Program
from ..check.report import Verification
from ..errors import Error, UsageError
from ..formats import arrays, reading
from ..ir import compiler_options, locations, raw
from ..pipeline.registry import Registry
from ..pipeline.runner import Pipeline
from ..pipeline.target import Target


def given_inputs(module: ir.Module, path: str | None) -> list[np.ndarray] | None:
    return None if path is None else arrays.read(path, Program(module).inputs, _names(module))


def _names(module: ir.Module) -> list[str]:
    """JAX names each argument in its location."""
    blocks = filter(None, map(raw.body, harness.entries(module)))
    return [locations.split_name(x.location)[0] for block in blocks for x in block.arguments]


def verify(
    module: ir.Module,
    pipeline: Pipeline,
    target: Target,
    run: Callable[[], Subject],
    flags: argparse.Namespace,
) -> None:
    """Calls `run`, which rewrites `module` in place, and checks the very module that it leaves."""
    check = Check.of_module(raw.clone_module(module), pipeline, target)
    again, check.effort = check.rewrite, Effort(flags.quick, flags.verify_seconds)

    def first() -> Subject:
        check.rewrite = again  # for bisecting
        return run()

    check.rewrite = first
    _conclude(verifying.verify(check, given_inputs(module, flags.inputs), flags.reproducer))


def run(module: ir.Module, name: str, inputs: str | None) -> list[np.ndarray]:
    """Its results. Raises if a check op fails."""
    try:
        program = Program(module)
        if inputs is None and program.inputs:
            raise Error(f"it takes {arrays.spelt(program.inputs)}; give them with --inputs")
        outputs = program.run(
            [] if inputs is None else arrays.read(inputs, program.inputs, _names(module))
        )
    except Error as error:
        raise Error(f"cannot run {name}: {error}") from None
    checks = program.expectations
    own = len(outputs) - 2 * len(checks)
    judged = map(Expectation.complaint, checks, outputs[own::2], outputs[own + 1 :: 2])
    if complaints := list(filter(None, judged)):
        raise Error("\n  ".join([f"{len(complaints)} of {len(checks)} checks failed", *complaints]))
    if checks:
        print(f"{name}: {len(checks)} check{'s' * (len(checks) > 1)} passed", file=sys.stderr)
    return outputs[:own]


def replay(source: str, name: str, registry: Registry) -> None:
    stored = reproducers.read(source, name)
    module = reading.read_text(source, name)
    if stored.pipeline is not None:
        try:
            pipeline = Pipeline.build(stored.pipeline, stored.numerics, registry=registry)
            check = Check.of_module(module, pipeline, Target.parse(stored.target))
        except UsageError as error:
            raise Error(f"{name}: its pass may need --load: {error}") from None
    elif stored.rewritten is not None:
        print("the reproducer names no pipeline, so its stored output is used", file=sys.stderr)
        rewritten = Subject(reading.read_text(stored.rewritten, name))
        check = Check(Subject(module), lambda: rewritten, stored.numerics)
    else:
        raise Error(f"{name}: its pass has no name to load it by; run the pass on this module")
    _conclude(verifying.replay(check, stored.case))


def before_audit(module: ir.Module, target: Target) -> ir.Module:
    if target.architecture is None:
        raise UsageError(f"--audit needs a --target such as sm_90, and the target is {target}")
    return raw.clone_module(module)


def audit(module: ir.Module, target: Target, original: ir.Module, picture: str | None) -> None:
    options = compiler_options.unset(compiler_options.needed(module))
    report = verdicts.audit(module, target, options, original, {})
    if picture is not None:
        report.draw(picture)
    _conclude(report)


def _conclude(report: Verification | Audit) -> None:
    if not report.ok:
        raise Error(str(report))
    print(report, file=sys.stderr)
