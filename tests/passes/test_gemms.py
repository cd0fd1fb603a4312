"""`outline-gemms`. Kernels are compiled for real and emulated; none runs on a GPU."""

import dataclasses
import functools
import hashlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cuda.tile.compilation import export_kernel
from cuda.tile.jax import OutputPlaceholder, cutile_call
from jax import lax
from jax.extend.mlir import ir
from jax.interpreters import mlir

import hlopass
from hlopass.gpu import cutile
from hlopass.ir import raw
from hlopass.passes.gemms import matmul
from hlopass.passes.gemms.kernel import gemm
from hlopass.pipeline.target import ARCHITECTURES
from support import assert_close, emulation, lowered, normal, spec

A, B = spec(256, 512, dtype="bfloat16"), spec(512, 384, dtype="bfloat16")


def outlined(function, *args, target="sm_90"):
    return hlopass.export(function, pipeline="outline-gemms", target=target)(*args)


def launches(exported):
    module = ir.Module.parse(exported.mlir_module(), mlir.make_ir_context())
    calls = raw.walk(module.operation, {"stablehlo.custom_call"})
    return [dict(call.attributes.items()) for call in calls]


@pytest.mark.parametrize("target", ARCHITECTURES)
def test_the_launch_holds_a_cubin(target):
    exported = jax.export.deserialize(outlined(jnp.matmul, A, B, target=target).serialize())
    (launch,) = launches(exported)
    config = launch["mhlo.backend_config"]
    cubin = config["cubin_code"].value_bytes
    assert "dot_general %" not in exported.mlir_module()
    assert cubin.startswith(b"\x7fELF") and target.encode() in cubin
    assert config["function_name"].value_bytes in cubin
    assert np.array(config["cubin_id"]).tobytes() == hashlib.sha256(cubin).digest()


@pytest.mark.parametrize(("m", "blocks"), [(256, 6), (130, 6), (1, 3)])
def test_the_attributes_equal_those_of_nvidias_lowering(monkeypatch, m, blocks):
    a = spec(m, 512, dtype="bfloat16")
    ours = launches(outlined(jnp.matmul, a, B))

    def theirs(a, b):
        out = OutputPlaceholder((m, 384), a.dtype)
        constants = (*matmul.TILE, matmul.GROUP_ROWS, False, False)
        return cutile_call((blocks,), gemm, (a, b, out, *constants))

    # There is no GPU to ask, and we leave out line tables. The cubins are then equal too.
    without_lines = functools.partial(export_kernel, debug_info="none")
    monkeypatch.setattr("cuda.tile._compile.get_sm_arch", lambda *_: "sm_90")
    monkeypatch.setattr("cuda.tile.jax._jax.export_kernel", without_lines)
    allowed = [jax.export.DisabledSafetyCheck.custom_call(cutile.CUSTOM_CALL)]
    reference = jax.export.export(jax.jit(theirs), platforms=["cuda"], disabled_checks=allowed)
    as_text = [
        [{name: str(value) for name, value in launch.items()} for launch in side]
        for side in (ours, launches(reference(a, B)))
    ]
    assert as_text[0] == as_text[1]


@pytest.mark.parametrize("contracted", [(1, 0), (0, 0), (1, 1), (0, 1)])
@pytest.mark.parametrize(
    ("m", "n", "k", "dtype", "result"),
    [(8, 8, 8, "float16", None), (1160, 136, 72, "bfloat16", None), (136, 8, 200, "float16", "f")],
)
def test_the_emulated_kernel_computes_the_product(monkeypatch, contracted, m, n, k, dtype, result):
    def product(a, b):
        dimensions = (contracted[:1], contracted[1:]), ((), ())
        return lax.dot_general(a, b, dimensions, preferred_element_type=result)

    a, b = normal(m, k, dtype=dtype), normal(k, n, dtype=dtype, seed=1)
    a, b = a if contracted[0] == 1 else a.T, b if contracted[1] == 0 else b.T
    monkeypatch.setattr(cutile, "launch", emulation.launch)
    exported = outlined(product, a, b)
    on_cpu = dataclasses.replace(exported, platforms=("cpu",))
    assert_close(on_cpu.call(a, b), product(a, b), tolerance=1e-2)


def test_backward_products_are_outlined_too():
    exported = outlined(jnp.matmul, A, B)
    assert len(launches(exported.vjp())) >= 2
    assert "dot_general %" not in exported.vjp().mlir_module()


@pytest.mark.parametrize(
    ("a", "b", "target", "reason"),
    [
        (spec(64, 64), spec(64, 64), "sm_90", "not both bfloat16 or float16"),
        (spec(2, 8, 512, dtype="bfloat16"), B, "sm_90", "not a product of two matrices"),
        (A, spec(512, 1001, dtype="bfloat16"), "sm_90", "no multiple of 16 bytes"),
        (spec(0, 512, dtype="bfloat16"), B, "sm_90", "is empty"),
        (spec(*jax.export.symbolic_shape("n, 512"), dtype="bfloat16"), B, "sm_90", "dynamic"),
        (A, B, "cpu", "needs an NVIDIA target"),
    ],
)
def test_what_it_declines(a, b, target, reason):
    with pytest.warns(hlopass.PassWarning, match=reason):
        assert cutile.CUSTOM_CALL not in outlined(jnp.matmul, a, b, target=target).mlir_module()


def test_an_unknown_architecture_is_an_error():
    with pytest.raises(hlopass.Error, match="needs a GPU architecture"):
        outlined(jnp.matmul, A, B, target="cuda")


def test_without_the_compiler_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.tile.jax", None)
    with pytest.raises(hlopass.Error, match="install the `cutile` extra"):
        hlopass.rewrite(lowered(jnp.matmul, A, B), "outline-gemms", target="sm_90")
