"""`assign-streams` on hardware: are the results the same, and do the branches overlap?"""

import jax
import numpy as np
from workloads import branches

import hlopass
from hlopass.check import timing
from hlopass.gpu.streams import GRAPH_MODE, compiler_options

from .machines import Gpu

STREAMS = 4
PIPELINE = f"assign-streams{{streams={STREAMS}}}"
# On an H100, against plain `jax.jit` and against XLA's own concurrent graphs. The second is "no
# loss", less the noise.
GOALS = 1.5, 0.98
# XLA may pick other kernels inside a region, and they multiply in tfloat32.
_TOLERANCE = 5e-3


def speed(machine: Gpu) -> bool:
    """A missed target is reported, and is no failure. A wrong result or a failed audit is."""
    if not machine.runs:
        return True
    print(f"{'':24}{'µs':>8}{'ours is':>9}  graph width, compiled with no device")
    # The second has our options for graphs too, so that what differs is the streams alone.
    own = compiler_options(hlopass.Target.parse(machine.target), STREAMS)
    rivals = {"jax.jit": {}, "CONCURRENT": own | {GRAPH_MODE: "CONCURRENT"}}
    verdicts = []
    for name, make in branches.MODELS.items():
        model, specs = make()
        programs = [machine.load(model, "", specs, compiler_options=o) for o in rivals.values()]
        programs.append(machine.load(model, PIPELINE, specs))
        arrays = machine.arrays(specs)
        theirs, ours = (np.asarray(program(*arrays)) for program in (programs[0], programs[-1]))
        error = np.abs(ours - theirs).max() / np.abs(theirs).max()

        jits = [jax.jit(model, compiler_options=options) for options in rivals.values()]
        jits.append(hlopass.jit(model, pipeline=PIPELINE))
        audits = [hlopass.audit(jitted, *specs, target=machine.target) for jitted in jits]
        rows = machine.race(programs, specs)
        for column, (label, audit) in enumerate(zip([*rivals, "ours"], audits, strict=True)):
            ratio, verdict = timing.speedup(rows[:, [column, -1]]), ""
            figures = f"{np.median(rows[:, column]) * 1e6:8.1f}{ratio:8.2f}x"
            if label in rivals and machine.is_timed:
                verdict = f"  {'meets' if ratio >= GOALS[column] else 'MISSES'} {GOALS[column]}x"
            figures = figures if machine.is_timed else f"{'not timed':>17}"
            width = audit.graph_width or "no graph"
            print(f"{name * (column == 0):12}{label:12}{figures}  {width}{verdict}")

        verdicts.append(error <= _TOLERANCE and audits[-1].ok)
        outcome = "ok" if verdicts[-1] else f"FAILED\n{audits[-1]}"
        print(f"{'':12}on streams {audits[-1].streams}; results differ by {error:.1e}: {outcome}")
    return all(verdicts)
