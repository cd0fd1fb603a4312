"""Runs StableHLO's own test programs through `default{force=true}`, and verifies what changes.

    python tools/corpus.py FOLDER

FOLDER holds files from `stablehlo/testdata` in the openxla/stablehlo repository.
"""

import argparse
import collections
import pathlib
import sys

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

import hlopass
from hlopass.check import verifying
from hlopass.check.checking import Check
from hlopass.check.programs import Program
from hlopass.formats import text
from hlopass.ir import raw
from hlopass.pipeline.runner import Pipeline

RULES, KERNELS = "default{force=true}", "outline-kernels{force=true}"


def load(path: pathlib.Path) -> tuple[ir.Module, ir.Module]:
    """The program, and one that gives its inputs.

    A file's `main` calls `@inputs` and ends in `check.` calls. Here it takes those inputs as
    arguments, so that nothing folds away, and returns what it would have checked.
    """
    module = text.parse(path.read_text(), path.name)
    source = raw.clone_module(module)
    main = raw.symbols(module)["main"]
    _return(main, [op.operands[0] for op in _checks(main)])
    for op in _checks(main):
        op.erase()
    for call in _input_calls(main):
        for result in call.results:
            result.replace_all_uses_with(call.block.add_argument(result.type, call.location))
        call.erase()
    raw.update_signature(main)

    main = raw.symbols(source)["main"]
    _return(main, [result for call in _input_calls(main) for result in call.results])
    for op in _checks(main):
        op.erase()
    return module, source


def _checks(main: ir.Operation) -> list[ir.Operation]:
    calls = raw.walk(main, {"stablehlo.custom_call"})
    return [op for op in calls if op.attributes["call_target_name"].value.startswith("check.")]


def _input_calls(main: ir.Operation) -> list[ir.Operation]:
    return [op for op in raw.walk(main, {"func.call"}) if raw.callee_name(op) == "inputs"]


def _return(main: ir.Operation, values: list[ir.Value]) -> None:
    (old,) = raw.walk(main, {"func.return"})
    func.ReturnOp(values, ip=ir.InsertionPoint(old))
    old.erase()
    raw.update_signature(main)


def judge(path: pathlib.Path, pipeline: str) -> tuple[str, str]:
    """`unchanged`, `passed`, `failed`, `not checked` or `unreadable`, and the details."""
    with mlir.make_ir_context(), ir.Location.unknown():
        try:
            module, source = load(path)
        except hlopass.Error as error:
            return "unreadable", str(error)
        check = Check.of_module(module, Pipeline.build(pipeline, None), hlopass.Target())
        if str(getattr(check.try_rewrite(), "module", "")) == str(module):
            return "unchanged", ""
        given: list[np.ndarray] = Program(source).run([])
        report = verifying.verify(check, given)
        return report.status, str(report)


def survey(folder: pathlib.Path, pipeline: str = RULES) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for path in sorted(folder.rglob("*.mlir")):
        outcome, details = judge(path, pipeline)
        counts[outcome] += 1
        if outcome not in ("unchanged", "passed"):
            print(f"{path.name}: {details}", flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--kernels", action="store_true", help="force those, and not the rules")
    flags = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    counts = survey(folder := flags.folder, KERNELS if flags.kernels else RULES)
    if not counts:
        parser.error(f"there is no .mlir file in {folder}")
    changed = counts.total() - counts["unchanged"] - counts["unreadable"]
    print(
        f"{counts.total()} programs, {counts['unreadable']} unreadable, {changed} changed: "
        + ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "not checked"))
    )
    return int(counts["passed"] < changed or counts["unreadable"] > 0)


if __name__ == "__main__":
    sys.exit(main())
