"""Checks the GPU passes on real hardware, on a machine with JAX but no network and no compiler."""

import argparse
import os
import pathlib
import subprocess
import sys
import time

from . import bundle

# Each runs in a process of its own, so that a crash costs no other's results. With its seconds.
SECTIONS = {
    "smoke": 40,
    "hazards": 110,
    "numerics": 90,
    "gemms": 170,
    "attention": 120,
    "step": 120,
    "streams": 130,
    "tuning": 40,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    prepare = commands.add_parser("prepare", help="build the bundle; needs a network, and no GPU")
    prepare.add_argument("--jax", default="0.11.2", help="the GPU machine's (%(default)s)")
    prepare.add_argument("--python", default="3.12", help="the GPU machine's (%(default)s)")
    prepare.add_argument("--target", default="sm_90", help="its architecture (%(default)s)")
    run = commands.add_parser("run", help="run the bundle with this Python's JAX")
    run.add_argument("--rehearse", action="store_true", help="with no GPU, by emulation")
    run.add_argument("--only", action="append", choices=SECTIONS, help="after the smoke test")
    for command in (prepare, run):
        command.add_argument("--bundle", type=pathlib.Path, default=bundle.usual_folder())
    flags = parser.parse_args()
    try:
        if flags.command == "prepare":
            bundle.prepare(flags.bundle.resolve(), flags.jax, flags.python, flags.target)
            return 0
        return _run(flags.bundle.resolve(), flags.only or list(SECTIONS), flags.rehearse)
    except bundle.Failure as failure:
        print(f"gpu-check: {failure}", file=sys.stderr)
        return 1


def _run(folder: pathlib.Path, sections: list[str], is_rehearsal: bool) -> int:
    manifest, start = bundle.manifest(folder), time.monotonic()

    def passes(section: str, compiler: str) -> bool:
        print(f"\n== {section}, with cubins from tileiras {compiler}", flush=True)
        settings = {
            "PYTHONPATH": os.pathsep.join([str(folder / "site"), str(bundle.TOOLS)]),
            "HLOPASS_CACHE_DIR": str(folder / compiler),
        } | ({"JAX_PLATFORMS": "cpu"} if is_rehearsal else {})
        mode = "rehearse" if is_rehearsal else "run"
        command = [sys.executable, "-uPm", "gpu_check.sections", mode, manifest["target"], section]
        # A driver that refuses the first cubins leaves time to try the others.
        seconds = min(SECTIONS[section], start + bundle.MAX_SECONDS - time.monotonic())
        if seconds <= 0:
            print(f"FAILED: no time was left; run it with --only {section}")
            return False
        try:
            status = subprocess.run(command, env=os.environ | settings, timeout=seconds).returncode
        except subprocess.TimeoutExpired:
            print(f"FAILED: stopped after {seconds:.0f} s")
            return False
        if status < 0:
            print(f"FAILED: killed by signal {-status}")
        return status == 0

    print(f"The bundle is for {manifest['target']} and JAX {manifest['jax']}.")
    compiler = next((name for name in manifest["compilers"] if passes("smoke", name)), None)
    if compiler is None:
        raise bundle.Failure("the smoke test failed with every set of cubins")
    failed = [name for name in sections if name != "smoke" and not passes(name, compiler)]
    verdict = f"FAILED: {', '.join(failed)}" if failed else "All checks passed"
    caveat = " This was a rehearsal: nothing ran on a GPU." * is_rehearsal
    print(f"\n{verdict}, in {time.monotonic() - start:.0f} s.{caveat}")
    return int(bool(failed))
