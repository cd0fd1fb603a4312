"""Every host of a job must compile the same program."""

import os

import jax.numpy as jnp
import pytest

import hlopass
from hlopass import Target, compat
from hlopass.check import records
from support import python, spec


@pytest.fixture
def join_a_job(monkeypatch):
    return lambda: monkeypatch.setattr(compat, "process_count", lambda: 2)


@pytest.mark.parametrize(
    ("settings", "cores"),
    [
        ({"PJRT_NPROC": "5", "NPROC": "7"}, 5),
        ({"NPROC": "7"}, 7),
        ({"PJRT_NPROC": "x", "NPROC": "7"}, 7),
    ],
)
def test_the_cores_are_those_of_xlas_pool(monkeypatch, settings, cores):
    monkeypatch.setenv("PJRT_NPROC", "1")
    before = records.key()
    monkeypatch.delenv("PJRT_NPROC")
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    assert Target().cores == cores and records.key() != before


@pytest.mark.parametrize("target", [None, "cpu", "cpu{jax=0.12.1}"])
def test_the_hosts_of_a_job_lower_alike(monkeypatch, join_a_job, target):
    def made_with(cores):
        monkeypatch.setenv("PJRT_NPROC", cores)
        return hlopass.jit(lambda x: x.cumsum(0), target=target)

    def differ(functions):
        texts = set()
        for cores, function in zip(["2", "64"], functions, strict=True):
            monkeypatch.setenv("PJRT_NPROC", cores)
            texts.add(function.lower(spec(4_000_000)).as_text())
        return len(texts) > 1

    assert differ([made_with("2"), made_with("64")])
    made_before_joining = [made_with("2"), made_with("64")]
    join_a_job()
    assert not differ(made_before_joining)
    assert Target.parse("cpu{cores=3}").cores == 3


def test_a_job_is_seen_before_any_backend_starts():
    script = """
import hlopass
from jax._src import distributed, xla_bridge
distributed.global_state.num_processes = 2
print(hlopass.Target().cores, xla_bridge.backends_are_initialized())
"""
    assert python("-c", script, env=os.environ | {"PJRT_NPROC": "3"}) == "32 False\n"


def test_a_job_is_not_tuned(join_a_job):
    join_a_job()
    with pytest.warns(hlopass.PassWarning, match="not tuned: the processes of this job"):
        tuned = hlopass.jit(jnp.argmax, tune=True).lower(spec(100_000))
    assert tuned.as_text() == hlopass.jit(jnp.argmax).lower(spec(100_000)).as_text()


def test_a_gpus_target_does_not_depend_on_the_cores():
    assert Target.parse("sm_90{cores=2}").pinned == Target.parse("sm_90{cores=64}").pinned
