"""Running a function with every op that can be in a kernel in one."""

import jax
import numpy as np

import hlopass

FORCED = "outline-kernels{force=true}"


def count(jitted, *args):
    return jitted.lower(*args).as_text().count('composite "hlopass.kernel"')


def forced(function, *args, left=(), **options):
    """Its results. XLA is left no arithmetic but the ops named in `left`."""
    lowered = hlopass.jit(function, pipeline=FORCED, **options).lower(*args)
    compiled = lowered.compile()
    assert "hlopass_kernel_" in compiled.as_text()
    for kind in {"reduce", "dot", "add", "multiply", "gather", "scatter", "select"} - {*left}:
        assert f" {kind}(" not in compiled.as_text(), kind
    return jax.tree.map(np.asarray, compiled(*args))
