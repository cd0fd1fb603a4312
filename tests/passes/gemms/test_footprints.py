"""What a training step with launches holds, copies and sends, beside `jax.jit`'s."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from workloads import training

import hlopass
from hlopass.check.programs import Program
from hlopass.ir import kinds, raw
from hlopass.passes.gemms import lifetimes
from support import assert_close, normal

pytestmark = pytest.mark.usefixtures("no_cubins")
X, W = normal(32, 16), normal(16, 64, seed=1)
LABELS = np.arange(32, dtype=np.int32)


def mesh():
    return jax.make_mesh((2, 2), ("data", "model"), axis_types=(AxisType.Auto,) * 2)


def for_h100(function, *args, **options):
    jitted = hlopass.jit(function, pipeline="outline-gemms{force=true}", target="sm_90", **options)
    return jitted.trace(*args).lower(lowering_platforms=("cuda",)).compiler_ir()


def ties(module):
    return sum(len(op.results) > 1 for op in raw.walk(module.operation, {kinds.BARRIER}))


def loss(w, x, labels):
    logits = jnp.dot(x, w, precision="highest")
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@pytest.mark.parametrize(("scanned", "is_sharded"), [(True, False), (False, True)])
def test_a_step_is_no_worse_off(scanned, is_sharded):
    step, args = training.train_step(scanned=scanned, layers=2)
    options = training.shardings(args, mesh(), is_fully=False) if is_sharded else {}
    options |= {"pipeline": "outline-gemms", "target": "sm_90", "donate_argnums": (0, 1)}
    report = hlopass.audit(hlopass.jit(step, **options), *args)
    before, after = report.before, report.after
    assert after.temporary_bytes <= 1.05 * before.temporary_bytes
    if not scanned:  # JAX 0.10.2 copies each weight's gradient that a scan stacks
        assert after.copies <= before.copies
    assert sum(after.collectives.values()) <= sum(before.collectives.values())


@pytest.mark.parametrize("cut", [None, ("data", None), ("data", "model")])
def test_the_loss_is_ready_before_the_gradient_of_large_logits(monkeypatch, cut):
    function, args, options = jax.value_and_grad(loss), (W, X, LABELS), {}
    if cut:
        specs = PartitionSpec(None, cut[1]), PartitionSpec(cut[0]), PartitionSpec(cut[0])
        options = {"in_shardings": [NamedSharding(mesh(), spec) for spec in specs]}
    assert not ties(for_h100(function, *args, **options))
    monkeypatch.setattr(lifetimes, "_MIN_BYTES", 0)
    module = for_h100(jax.value_and_grad(loss), *args, **options)
    assert ties(module) == 1
    assert_close(tuple(Program(module).run(list(args))), function(*args))


def test_nothing_is_tied_where_no_large_array_waits_for_a_small_one(monkeypatch):
    monkeypatch.setattr(lifetimes, "_MIN_BYTES", 0)
    assert not ties(for_h100(lambda x, w: ((x @ w).max(1), (x @ w).sum(1)), X, W))
