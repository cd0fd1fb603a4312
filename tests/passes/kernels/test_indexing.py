"""Kernels find the same elements as XLA, under every schedule, and touch nothing else."""

import jax
import numpy as np
import pytest

from hlopass.cpu.codegen import costs, nesting, schedules
from support import ROOT, assert_close, python, whole
from support.kernels import forced
from support.shapes import PROGRAMS

SIZES = [(1, 1), (7, 5), (4099, 2), (41, 67)]


def check(name, n, m, dtype="float32"):
    """Small whole numbers, so that nothing rounds."""
    x = whole(n, 3, m, dtype=dtype)
    assert_close(forced(PROGRAMS[name], x), jax.jit(PROGRAMS[name])(x), 0)


@pytest.mark.parametrize(("n", "m"), SIZES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_way_of_indexing(name, n, m):
    check(name, n, m)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float64", "complex64", "float16"])
@pytest.mark.parametrize("name", ["moves", "joins", "products"])
def test_each_width(name, dtype):
    with jax.enable_x64():
        check(name, 19, 6, dtype)


@pytest.mark.parametrize("rank", range(1, 6))
@pytest.mark.parametrize("name", ["rolls", "sums", "centred", "all pairs", "gathers"])
def test_the_schedules_that_are_seldom_best(monkeypatch, name, rank):
    def ranked(group):
        found = list(schedules.candidates(group))
        kernel = nesting.kernel(group, schedule := found[-rank % len(found)])
        return costs.Choice(schedule, kernel, costs.estimate(kernel.nests[0]))

    monkeypatch.setattr("hlopass.cpu.kernels.best", ranked)
    check(name, 1031, 13)


def test_a_long_sum_keeps_its_accuracy():
    x = np.full((3_000_001, 2), 0.1, "float32")
    for total in forced(lambda x: (x.sum(0), x[:, 0].sum()), x):
        np.testing.assert_allclose(total, len(x) * float(x[0, 0]), 1e-6)


def test_no_kernel_leaves_its_buffers():
    """Each buffer ends, and then starts, at a page that cannot be touched."""
    assert int(python("-m", "support.guard_pages", cwd=ROOT / "tests")) > 80
