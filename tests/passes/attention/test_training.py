"""Attention's kernels as compiled, and a whole training step as compiled and emulated."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from workloads import training

import hlopass
from hlopass.check.programs import Program
from hlopass.gpu import elf, handler
from support import spec
from support.attention import ATTENTIONS, with_gradient
from support.cutile import disassembly

BOTH = "outline-attention,outline-gemms"
SMALL = {"width": 128, "heads": 4, "layers": 2, "words": 256}


def for_h100(function, pipeline, *args, **options):
    jitted = hlopass.jit(function, pipeline=pipeline, target="sm_90", **options)
    return jitted.trace(*args).lower(lowering_platforms=("cuda",)).compiler_ir()


def mesh():
    return jax.make_mesh((2, 2), ("data", "model"), axis_types=(AxisType.Auto,) * 2)


def test_the_kernels_use_tensor_cores_and_do_not_spill():
    args = [spec(4, 3000, 16, 128, dtype="bfloat16")] * 3
    module = for_h100(with_gradient(ATTENTIONS["causal"]), "outline-attention", *args)
    cubins = [
        op.attributes["mhlo.backend_config"]["cubin_code"].value_bytes
        for op in handler.launches(module)
    ]
    assert [("HGMMA" in disassembly(x), elf.stack_bytes(x)) for x in cubins] == [(True, 0)] * 3


@pytest.mark.usefixtures("no_cubins")
def test_temporaries_are_a_small_part_of_xlas_and_grow_with_the_length():
    def audit(length):
        args = [spec(4, length, 16, 64, dtype="bfloat16")] * 3
        function = with_gradient(ATTENTIONS["causal"])
        return hlopass.audit(function, *args, pipeline="outline-attention", target="sm_90")

    short, long = audit(3000), audit(12_000)
    assert 5 * short.after.temporary_bytes <= short.before.temporary_bytes
    assert long.after.temporary_bytes <= 4.2 * short.after.temporary_bytes
    assert f"{short.before.temporary_bytes:,}" in str(short)


@pytest.mark.usefixtures("no_cubins")
@pytest.mark.parametrize(("scanned", "is_sharded"), [(False, True), (True, False), (True, True)])
def test_a_steps_loss_and_gradients_are_as_accurate_as_they_were(scanned, is_sharded):
    model = training.LanguageModel(scanned, **SMALL)
    tokens = np.random.default_rng(0).integers(0, 256, (4, 48), np.int32)
    params = model.init(jax.random.key(0), tokens)
    function, options = jax.value_and_grad(model.loss), {}
    if is_sharded:
        weights, _, batch = training.shardings((params, ()), mesh(), is_fully=True)["in_shardings"]
        options = {"in_shardings": (weights, batch)}
    module = for_h100(function, BOTH, params, tokens, **options)
    assert "dot_general" not in str(module)
    with jax.enable_x64():
        wide = jax.tree.map(lambda x: np.asarray(x, float), params)
        exact = jax.jit(jax.value_and_grad(model.clone(dtype=float).loss))(wide, tokens)

    def errors(results):
        gaps = [
            np.linalg.norm(np.asarray(a, float) - np.asarray(b))
            for a, b in zip(results, jax.tree.leaves(exact), strict=True)
        ]
        return np.array([gaps[0], np.linalg.norm(gaps[1:])])

    ours = errors(Program(module).run([*map(np.asarray, jax.tree.leaves(params)), tokens]))
    theirs = errors(jax.tree.leaves(jax.jit(function)(params, tokens)))
    assert ours[1] <= 2 * theirs[1] and ours[0] <= max(2 * theirs[0], 2**-10 * float(exact[0]))


@pytest.mark.usefixtures("no_cubins")
def test_a_donated_weight_is_updated_in_place():
    def update(w, x, g):
        return w - 0.5 * (x.T @ g)

    args = [np.ones((256, 256), "bfloat16") * n for n in (3, 0.5, 0.25)]
    module = for_h100(update, "outline-gemms", *args, donate_argnums=0)
    assert "output_operand_alias" in str(module) and (Program(module).run(args)[0] == -13).all()
    assert "output_operand_alias" not in str(for_h100(update, "outline-gemms", *args))
    ours = hlopass.jit(update, pipeline="outline-gemms", target="sm_90", donate_argnums=0)
    after = hlopass.audit(ours, *args).after
    assert (after.kernels, after.copies) == (1, 0) and after.temporary_bytes < 256 * 256


@pytest.mark.usefixtures("no_cubins")
def test_an_epilogue_that_would_store_more_is_left_to_xla():
    def function(x, w):
        return (x @ w).astype("float32").var(1)

    args = [spec(256, 256, dtype="bfloat16")] * 2
    (launch,) = handler.launches(module := for_h100(function, "outline-gemms", *args))
    assert module and str(launch.result.type) == "tensor<256x256xbf16>"


def test_the_audit_warns_where_ours_is_worse():
    apart = hlopass.replace(jax.numpy.exp, lambda x: jax.lax.optimization_barrier(jax.numpy.exp(x)))
    report = hlopass.audit(
        lambda x: jax.numpy.exp(x).sum(), spec(999, 999), pipeline=apart, target="sm_90"
    )
    assert report.ok and "more temporary bytes than jax.jit" in report.warnings[0]
