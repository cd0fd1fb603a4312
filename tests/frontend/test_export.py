"""`hlopass.export`, and `hlopass.rewrite` on each form of a program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.mlir import ir
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import hlopass
from hlopass.ir import raw
from support import assert_close, lowered, mesh, normal, python, seven_to_nine, spec

X = np.linspace(0.1, 0.8, 8, dtype=np.float32)


def energy(k):
    return lambda x: jnp.sin(x * k).sum()


def by_export(function, *args, **options):
    return hlopass.export(function, pipeline=seven_to_nine, **options)(*args)


def by_rewrite(function, *args, **options):
    return hlopass.rewrite(jax.export.export(jax.jit(function), **options)(*args), seven_to_nine)


def by_own_pipeline(function, *args, **options):
    return hlopass.export(hlopass.jit(function, pipeline=seven_to_nine), **options)(*args)


either_way = pytest.mark.parametrize("export", [by_export, by_rewrite, by_own_pipeline])


@either_way
def test_vjps_are_rewritten_to_any_order(export):
    ours, theirs = export(energy(7), 0.3).call, energy(9)
    for _ in range(4):
        assert_close(ours(0.3), theirs(0.3), tolerance=1e-4)
        ours, theirs = jax.grad(ours), jax.grad(theirs)


@either_way
def test_pytrees_keywords_and_keys(export):
    def f(k):
        return lambda tree: {"y": tree["x"] * k + jax.random.uniform(tree["key"], 8)}

    tree = {"x": X, "key": jax.random.key(0), "unused": X}
    assert_close(export(f(7.0), tree).call(tree), f(9.0)(tree))


@either_way
def test_symbolic_shapes_on_several_platforms(export):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    exported = export(energy(7), rows, platforms=("cpu", "cuda", "tpu"))
    assert_close(exported.call(X[:5]), energy(9)(X[:5]))


@either_way
def test_shardings(export):
    x = jax.device_put(X, NamedSharding(mesh(), P("i")))
    f = jax.shard_map(lambda x: x * 7, mesh=mesh(), in_specs=P("i"), out_specs=P("i"))
    y = jax.export.deserialize(export(f, x).serialize()).call(x)
    assert_close(y, X * 9)
    assert y.sharding.shard_shape(y.shape) == (2,)


def test_static_arguments_come_from_the_jit():
    f = hlopass.jit(lambda n, x: x[:n] * 7, pipeline=seven_to_nine, static_argnums=0)
    assert_close(hlopass.export(f)(3, X).call(X), X[:3] * 9)


def test_asking_for_stricter_numerics_than_the_jits_own_warns():
    with pytest.warns(hlopass.PassWarning, match="the innermost choice wins"):
        hlopass.export(hlopass.jit(jnp.sin), numerics="exact")


def test_the_result_runs_without_hlopass(tmp_path):
    def chamfer(p):
        return ((p[:, None] - p[None] + 1) ** 2).sum(-1).min(1).mean()

    p = normal(80, 3)
    exported = hlopass.export(chamfer, pipeline="restructure-reductions")(p)
    (tmp_path / "program").write_bytes(exported.serialize(vjp_order=1))
    np.save(tmp_path / "p", p)
    script = """
import sys; sys.modules["hlopass"] = None
import jax, numpy as np
loaded = jax.export.deserialize(bytearray(open("program", "rb").read()))
np.savez("out", *jax.value_and_grad(loaded.call)(np.load("p.npy")))
"""
    python("-c", script, cwd=tmp_path)
    assert_close(tuple(np.load(tmp_path / "out.npz").values()), jax.value_and_grad(chamfer)(p))


def test_the_original_is_left_alone():
    original = jax.export.export(jax.jit(energy(7)))(X)
    hlopass.rewrite(original, seven_to_nine)
    assert_close(jax.value_and_grad(original.call)(X), jax.value_and_grad(energy(7))(X))


def test_serialized_exported_keeps_its_vjps():
    stored = jax.export.export(jax.jit(energy(7)))(X).serialize(vjp_order=1)
    loaded = jax.export.deserialize(hlopass.rewrite(stored, seven_to_nine))
    assert_close(jax.value_and_grad(loaded.call)(X), jax.value_and_grad(energy(9))(X))


def test_text_module_and_bytes_come_back_as_they_went():
    source, nine = lowered(energy(7), X), "dense<9.0"
    assert nine in hlopass.rewrite(source, seven_to_nine)
    assert nine.encode() in hlopass.rewrite(source.encode("utf-16"), seven_to_nine)

    module = jax.jit(energy(7)).lower(X).compiler_ir()
    rewritten = hlopass.rewrite(module, seven_to_nine)
    assert isinstance(rewritten, ir.Module) and nine in str(rewritten) and nine not in str(module)
    bytecode = hlopass.rewrite(raw.to_bytecode(module), seven_to_nine)
    assert nine in str(ir.Module.parse(bytecode, module.context))

    artifact = jax.export.export(jax.jit(energy(7)))(X).mlir_module_serialized
    assert (
        nine
        in jax.extend.mlir.deserialize_portable_artifact(
            hlopass.rewrite(artifact, seven_to_nine), module.context
        ).operation.get_asm()
    )


def test_raw_vhlo_is_named():
    artifact = jax.export.export(jax.jit(energy(7)))(X).mlir_module_serialized
    with pytest.raises(hlopass.Error, match="raw VHLO"):
        hlopass.rewrite(ir.Module.parse(artifact, jax.interpreters.mlir.make_ir_context()))


def test_a_target_must_match_the_exported():
    exported = jax.export.export(jax.jit(energy(7)))(X)
    with pytest.raises(hlopass.Error, match=r"the target is sm_90, but .* for cpu"):
        hlopass.rewrite(exported, target="sm_90")


def test_cpu_rules_stay_out_of_a_module_for_several_platforms():
    export = hlopass.export(
        lambda x: jnp.cos(x).sum(), pipeline="restructure-reductions", platforms=("cpu", "tpu")
    )
    with pytest.warns(hlopass.PassWarning, match=r"tuned for CPU, and the target is cpu\+tpu"):
        export(spec(100))


@pytest.mark.parametrize("program", [None, 3, energy, "", "hello", b"\0\0\0\0\1\2\3\4"])
def test_what_is_no_program_is_an_error(program):
    with pytest.raises(hlopass.Error):
        hlopass.rewrite(program)
