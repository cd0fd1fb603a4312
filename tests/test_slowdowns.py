"""The programs that `tools/slowdowns.py` draws, and the cost models' answers. Nothing is timed."""

import re

import jax
import jax.numpy as jnp
import pytest
import slowdowns
from jax import lax
from samples import Sample

from hlopass.cpu import thresholds
from support import spec
from support.rules import fired

TWO_CORES = "cpu{cores=2 jax=0.12.1}"


def fired_on(sample, **options):
    with jax.enable_x64(sample.dtype == "float64"):
        return fired(sample.function, *sample.specs, numerics=sample.numerics, **options)


@pytest.mark.parametrize("rule", [r for r in slowdowns.rules() if r != slowdowns.KERNELS])
def test_the_samples_reach_each_rule(rule):
    samples = (slowdowns.drawn(rule, seed=1, index=index) for index in range(60))
    assert any(rule in fired_on(sample, target=TWO_CORES) for sample in samples)


def convolution(stride, groups=1, layout=("NHWC", "HWIO", "NHWC")):
    return f"lax.conv_general_dilated(x, y, {stride}, 'VALID', None, None, {layout}, {groups})"


@pytest.mark.parametrize(
    "sample",
    [
        Sample(convolution((160,), layout=("NWC", "WIO", "NWC")), [(16, 160_000, 1), (400, 1, 8)]),
        Sample(convolution((16, 16)), [(32, 224, 224, 1), (16, 16, 1, 1)]),
        Sample("lax.conv_general_dilated_patches(x, (2, 2), (2, 2), 'VALID')", [(16, 32, 64, 64)]),
        Sample(convolution((1, 1), groups=8), [(8, 28, 28, 240), (1, 1, 30, 240)]),
        Sample("jnp.sort(x)[:300]", [(100_000,)], "int32"),
        Sample("jnp.argsort(-x)[:20_000]", [(100_000,)]),
        Sample("jnp.einsum('ihwc,jhwc->ijhw', x, y)", [(32, 40, 40, 3)] * 2),
        Sample("x @ y", [(24, 2), (2, 1 << 20)], "int8"),
        Sample("(x @ y)[:, :1]", [(3842, 2216), (2216, 2)]),
    ],
    ids=lambda sample: sample.source,
)
def test_what_ran_slower_is_declined(sample):
    assert not fired_on(sample, target=TWO_CORES)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.sort(x)[:, :100],
        lambda x: jnp.argsort(jnp.argsort(x)),
        lambda x: x.cumsum(1),
        lambda x: lax.reduce_window(x, 0.0, lax.add, (3, 3), (1, 1), "SAME"),
    ],
)
def test_a_rewrite_does_not_give_up_a_large_machines_threads(function):
    assert fired(function, spec(512, 2048), target=TWO_CORES)
    assert not fired(function, spec(512, 2048), target="cpu{cores=64}")


def test_each_rule_has_thresholds_that_name_it():
    groups = [group for group in vars(thresholds).values() if isinstance(group, type)]
    named = {word for group in groups for word in re.findall("`(.*?)`", group.__doc__)}
    assert set(slowdowns.rules()) <= named


def test_a_threshold_can_be_moved_to_measure_it(monkeypatch):
    monkeypatch.setattr(thresholds.Scanning, "min_size", thresholds.Scanning.min_size)
    assert fired(jnp.cumsum, spec(2048), target=TWO_CORES)
    assert slowdowns.move_threshold("Scanning.min_size=4096")
    assert not fired(jnp.cumsum, spec(2048), target=TWO_CORES)
    assert not slowdowns.move_threshold("Scanning.nothing=1")
