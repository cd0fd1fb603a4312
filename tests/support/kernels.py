"""Running a function with every op that can be in a kernel in one."""

import re

import jax
import numpy as np

import hlopass
from hlopass.cpu.codegen import linking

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


def listing(function, *args, pipeline=FORCED):
    """The schedules of its kernels."""
    module = hlopass.jit(function, pipeline=pipeline).lower(*args).compiler_ir()
    with module.context:
        return "\n".join(linking.listing(module, "schedule"))


def taken(op, function, *args, pipeline=FORCED, **options):
    """Its results and XLA's, where kernels have left XLA no such op."""
    compiled = hlopass.jit(function, pipeline=pipeline, **options).lower(*args).compile()
    assert op in jax.jit(function).lower(*args).as_text()
    assert not re.search(rf" {op}\(|{op}.*_ffi", compiled.as_text())
    return compiled(*args), jax.jit(function)(*args)
