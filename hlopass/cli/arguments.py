"""The flags of `hlopass-opt` and `hlopass-run`. Those that `mlir-opt` has are spelt the same."""

import argparse
import contextlib

import jax
import jaxlib

from .. import version
from ..cpu.codegen import linking
from ..formats.decoding import Format
from ..pipeline import numerics, target


def _seconds(spelt: str) -> float:
    with contextlib.suppress(ValueError):
        if float(spelt) > 0:
            return float(spelt)
    raise argparse.ArgumentTypeError(f"{spelt!r} is no number of seconds above 0")


def _add_pipeline(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-p", "--pass-pipeline", "--pipeline", dest="pipeline", action="append", metavar="PASSES",
        help="as in 'a,b{key=value}' (default: 'default'; '' runs none)",
    )  # fmt: skip
    add("--numerics", choices=numerics.LEVELS, help=f"(default: {numerics.DEFAULT})")
    add(
        "--load", action="append", default=[], metavar="FILE",
        help="a Python file whose passes and rules the pipeline may name",
    )  # fmt: skip
    add("--tune", action="store_true", help="time the legal rewrites, and keep those that win")
    add("--tune-seconds", dest="tune", type=_seconds, metavar="N", help="--tune, for so long")
    add("--profile", action="store_true", help="time each source line, before and after")
    add("--save-profile", metavar="FILE", help="--profile, saved as .json or .html too")
    add(
        "--explain", action="store_const", const="short",
        help="say what fired, what declined and why",
    )  # fmt: skip
    add(
        "--explain-format", dest="explain", choices=("short", "full", "bare", "json"),
        help="--explain, with every line, the same without quoting source, or as JSON",
    )  # fmt: skip


def script_parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="hlopass-run",
        description="Run a Python script with a pipeline on all that JAX compiles in it.",
        epilog="Flags after the script are the script's own, and so is the exit status.",
        allow_abbrev=False,
    )
    _add_pipeline(top)
    add = top.add_argument
    add("--dump", metavar="FOLDER", help="save each module there, and its rewritten form")
    add("-m", dest="is_module", action="store_true", help="the script is a module's name")
    add("script")
    add("arguments", nargs=argparse.REMAINDER, help="for the script")
    return top


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="hlopass-opt",
        description="Run a pipeline of passes on a StableHLO module.",
        epilog="IR goes to standard output and all else to standard error. "
        "Exit status: 0 success, 1 bad input or a failed pass or check, 2 bad usage.",
        allow_abbrev=False,
    )
    add = top.add_argument
    add(
        "input", nargs="?", default="-",
        help="MLIR or HLO text, MLIR bytecode, a portable artifact or a serialized Exported "
        "(default: standard input)",
    )  # fmt: skip
    add("-o", "--output", default="-", metavar="FILE", help="written only if the run succeeds")
    _add_pipeline(top)
    add(
        "--target",
        help=f"cpu (the default, except for an Exported), {', '.join(target.ARCHITECTURES)}; "
        "pin the rest as in 'cpu{cores=2 jax=0.12.1}'",
    )
    add(
        "--allow-unregistered-dialect", action="store_true",
        help="pass through ops of unknown dialects, in the generic form",
    )  # fmt: skip
    add("--list-passes", action="store_true", help="list the passes and their options, and exit")
    versions = f"{version.__version__} (jax {jax.__version__}, jaxlib {jaxlib.__version__})"
    add("--version", action="version", version=f"hlopass-opt {versions}")

    add = top.add_argument_group("running the module").add_argument
    add("--verify", action="store_true", help="run it before and after, and blame any fault")
    add("--quick", action="store_true", help="--verify, on one set of inputs")
    add("--verify-seconds", type=_seconds, metavar="N", help="--verify, for at most so long")
    add("--run", action="store_true", help="run the result and its check ops; -o gets an .npz file")
    add("--inputs", metavar="FILE", help="an .npz file of the arguments, by name or in order")
    add("--reproducer", metavar="FILE", help="where --verify writes one (default: a new folder)")
    add(
        "--replay", action="store_true", help="the input is a reproducer; exits 1 if it still fails"
    )

    add = top.add_argument_group(
        "compiling the result for a GPU, which need not be here"
    ).add_argument
    add(
        "--audit", action="store_true", help="report XLA's streams; exits 1 if a mark has no effect"
    )
    add("--draw-schedule", metavar="FILE", help="where --audit draws them, as SVG")

    add = top.add_argument_group("output").add_argument
    add("--emit", choices=list(map(str, Format)), default=Format.TEXT, help="(default: text)")
    add("--emit-bytecode", dest="emit", action="store_const", const=Format.BYTECODE)
    add("--split-input-file", action="store_true", help="treat '// -----' as between modules")
    add("--mlir-print-debuginfo", action="store_true", help="print locations")
    add("--mlir-print-op-generic", action="store_true", help="print ops in the generic form")
    add("--elide-cubins", action="store_true", help="for reading; the text will not parse")

    add = top.add_argument_group("instrumentation").add_argument
    add(
        "--print-kernels", action="append", default=[], choices=linking.PARTS,
        help="print that of each CPU kernel in the result",
    )  # fmt: skip
    for when in ("before", "after"):
        add(
            f"--mlir-print-ir-{when}", f"--print-ir-{when}", dest=when, action="append",
            default=[], metavar="PASSES", help=f"print the IR {when} these passes",
        )  # fmt: skip
        add(
            f"--mlir-print-ir-{when}-all", f"--print-ir-{when}-all", dest=f"{when}_all",
            action="store_true", help=f"print the IR {when} each pass",
        )  # fmt: skip
    add(
        "--mlir-print-ir-after-change", "--print-ir-after-change", dest="after_change",
        action="store_true", help="print the IR after a pass only if the pass changed it",
    )  # fmt: skip
    add("--diff", action="store_true", help="print what each pass changed")
    add("--mlir-timing", "--timing", dest="timing", action="store_true", help="time each pass")
    add(
        "--mlir-pass-statistics", "--statistics", dest="statistics", action="store_true",
        help="count each rule's firings and refusals",
    )  # fmt: skip
    return top
