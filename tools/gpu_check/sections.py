"""Runs sections in this process: `python -m gpu_check.sections MODE TARGET [SECTION...]`."""

import contextlib
import io
import sys

import hlopass

from . import attention, gemms, hazards, machines, streams

SECTIONS = {
    "smoke": gemms.smoke,
    "hazards": hazards.check,
    "numerics": gemms.numerics,
    "gemms": gemms.speed,
    "attention": attention.alone,
    "step": attention.step,
    "streams": streams.speed,
    "tuning": gemms.tuning,
}
_MACHINES = {"run": machines.Gpu, "rehearse": machines.Rehearsal, "prepare": machines.Preparation}


def main(mode: str, target: str, *names: str) -> int:
    machine = _MACHINES[mode](target)
    try:
        with contextlib.redirect_stdout(sys.stdout if machine.runs else io.StringIO()):
            verdicts = [SECTIONS[name](machine) for name in names or SECTIONS]
    except (hlopass.Error, hlopass.PassWarning) as error:
        print(f"FAILED: {error}")
        return 1
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
