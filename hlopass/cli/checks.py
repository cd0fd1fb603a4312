"""`--verify`, `--replay` and `--audit`."""

import sys
from collections.abc import Callable

from jax.extend.mlir import ir

from ..auditing import verdicts
from ..auditing.report import Audit
from ..check import reproducers, verifying
from ..check.checking import Check, Subject
from ..check.report import Verification
from ..errors import Error, UsageError
from ..formats import reading
from ..ir import compiler_options, raw
from ..ir.locations import SourceLine
from ..pipeline.registry import Registry
from ..pipeline.runner import Pipeline
from ..pipeline.target import Target


def verify(
    module: ir.Module,
    pipeline: Pipeline,
    target: Target,
    run: Callable[[], None],
    reproducer: str | None,
) -> None:
    """Calls `run`, which rewrites `module` in place, and checks the very module that it leaves."""
    check = Check.of_module(raw.clone_module(module), pipeline, target)
    again = check.rewrite

    def first() -> Subject:
        check.rewrite = again  # for bisecting
        run()
        return Subject(module)

    check.rewrite = first
    _conclude(verifying.verify(check, reproducer=reproducer))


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


def before_audit(module: ir.Module, target: Target) -> dict[int, SourceLine | None]:
    if target.architecture is None:
        raise UsageError(f"--audit needs a --target such as sm_90, and the target is {target}")
    return verdicts.streams_in(module)


def audit(
    module: ir.Module, target: Target, asked: dict[int, SourceLine | None], picture: str | None
) -> None:
    options = compiler_options.unset(compiler_options.needed(module))
    report = verdicts.audit(module, target, options, asked)
    if picture is not None:
        report.draw(picture)
    _conclude(report)


def _conclude(report: Verification | Audit) -> None:
    if not report.ok:
        raise Error(str(report))
    print(report, file=sys.stderr)
