"""Which products `outline-gemms` takes. Kernels are emulated; none runs on a GPU."""

import functools

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import NamedSharding, PartitionSpec

import hlopass
from support import mesh, normal, spec
from support.cutile import assert_emulates, launches, ops_in, outlined

pytestmark = pytest.mark.usefixtures("no_cubins")

bf16 = functools.partial(spec, dtype="bfloat16")
LENGTHS = {"m": 72, "n": 136, "k": 200, "a": 2, "b": 3, "c": 2, "d": 2, "j": 8, "u": 1}
IN_PLACE = [
    "mk,kn->mn", "km,kn->mn", "mk,nk->mn", "km,nk->mn", "mk,kn->nm", "k,kn->n", "mk,k->m",
    "amk,akn->amn", "abmk,kn->abmn", "mkj,kjn->mn", "mk,kjn->mjn", "ambk,anbk->abmn",
    "abmk,akbn->ambn", "abcdmk,abcdkn->abcdmn", "uku,uukn->un", "amk,ak->am",
]  # fmt: skip
COPIED = ["mkj,jkn->mn", "mka,kna->amn", "mkj,kn->mjn", "kmj,njk->mn"]


@pytest.mark.parametrize("equation", IN_PLACE + COPIED)
def test_any_layout(equation):
    terms = equation.partition("->")[0].split(",")
    operands = [normal(*map(LENGTHS.get, term), seed=i) for i, term in enumerate(terms)]
    function = functools.partial(jnp.einsum, equation)
    assert_emulates(function, *operands)
    assert ("transpose" in ops_in(outlined(function, *operands))) == (equation in COPIED)


def test_a_transpose_of_an_operand_is_not_stored():
    def function(x, w):
        return x.T @ w.transpose(0, 2, 1)

    operands = normal(64, 40), normal(2, 24, 64)
    assert ops_in(outlined(lambda x, w: x.T @ w[0].T, *operands)) == ["slice", "custom_call"]
    assert_emulates(function, *operands)


@pytest.mark.parametrize(
    "options",
    ["tile=64x32x16 swizzle=4", "tile=16x16x64 swizzle=3 persistent=true", "tile=512x256x8"],
)
def test_any_tiling(options):
    assert_emulates(jnp.matmul, normal(2, 300, 72), normal(2, 72, 136), options=options)


@pytest.mark.parametrize(
    ("a", "b", "result", "precision", "multiplied"),
    [
        ("bfloat16", "bfloat16", None, None, "bfloat16"),
        ("float16", "float16", "float32", "highest", "float16"),
        ("float32", "float32", None, None, "tfloat32"),
        ("float32", "float32", None, "high", "tfloat32"),
        ("float32", "float32", None, ("default", "highest"), "float32"),
        ("float32", "float32", None, "F32_F32_F32", "float32"),
        ("float32", "float32", None, "TF32_TF32_F32", "tfloat32"),
        ("float32", "float32", None, "BF16_BF16_F32", "bfloat16"),
        ("int8", "int8", "int32", None, "bytes"),
        ("int8", "int8", None, None, "bytes"),
        ("uint8", "uint8", "int32", None, "bytes"),
        ("float8_e4m3fn", "float8_e4m3fn", "bfloat16", None, "float8_e4m3fn"),
        ("float8_e5m2", "float8_e5m2", None, None, "float8_e5m2"),
        ("float8_e4m3fn", "float8_e5m2", "float32", None, "float16"),
    ],
)
def test_dtypes_and_precisions(a, b, result, precision, multiplied):
    def product(x, y):
        return lax.dot(x, y, precision=precision, preferred_element_type=result)

    operands = spec(24, 144, dtype=a), spec(144, 32, dtype=b)
    (launch,) = launches(outlined(product, *operands))
    assert launch.gemm.multiplied == multiplied
    report = hlopass.verify(product, *operands, pipeline="outline-gemms", target="sm_90")
    assert report.ok, report


def test_tiles_depend_on_the_architecture_and_the_shape():
    def tiling(m, n, k, target="sm_90"):
        (launch,) = launches(outlined(jnp.matmul, bf16(m, k), bf16(k, n), target=target))
        return str(launch.gemm.tiling), launch.gemm.tiling.swizzle, launch.config["grid_x"]

    assert tiling(8192, 8192, 8192) == ("128x256x64 persistent", 16, 132)
    assert tiling(8192, 8192, 8192, "sm_80") == ("128x128x32", 8, 4096)
    assert tiling(8192, 8192, 128) == ("128x128x64 at occupancy 2", 8, 4096)
    assert tiling(512, 512, 512) == ("64x64x64", 1, 64)
    assert tiling(8, 8, 8) == ("64x16x16", 1, 1)


def test_a_batch_may_exceed_the_limit_of_a_grids_second_axis():
    (launch,) = launches(outlined(jnp.matmul, bf16(70_000, 16, 16), bf16(70_000, 16, 16)))
    assert (launch.config["grid_y"], launch.config["grid_z"]) == (1, 1)


def test_backward_products_are_outlined_too():
    backward = outlined(jnp.matmul, bf16(256, 512), bf16(512, 384)).vjp()
    assert ops_in(backward) == ["custom_call"] * 2


def test_it_works_inside_shard_map_and_outside():
    rows, whole = PartitionSpec("i"), PartitionSpec()
    x = jax.device_put(normal(256, 64), NamedSharding(mesh(), rows))
    local = jax.shard_map(
        lambda x, w: jnp.tanh(x @ w), mesh=mesh(), in_specs=(rows, whole), out_specs=rows
    )
    (launch,) = launches(outlined(local, x, normal(64, 32)))
    assert launch.outputs[0].shape == (64, 32)
    assert_emulates(local, x, normal(64, 32))
    (launch,) = launches(outlined(jnp.matmul, x, normal(64, 32)))
    assert launch.outputs[0].shape == (64, 32)
    assert_emulates(jnp.matmul, x, normal(64, 32))


def on_host(a, b):
    with set_xla_metadata(_xla_compute_type="host"):
        return jax.jit(jnp.matmul)(a, b)


def in_three_passes(a, b):
    return jnp.matmul(a, b, precision="BF16_BF16_F32_X3")


@pytest.mark.parametrize(
    ("function", "a", "b", "target", "reason"),
    [
        (jnp.matmul, bf16(8, 512), bf16(512, 1001), "sm_90", "no multiple of 16 bytes"),
        (jnp.matmul, bf16(0, 8), bf16(8, 8), "sm_90", "is empty"),
        (jnp.matmul, bf16(2**16, 8), bf16(8, 2**16), "sm_90", "too large"),
        (jnp.matmul, bf16(9999, 2, 8), bf16(9999, 8, 8), "sm_90", "almost empty"),
        (jnp.matmul, bf16(8, 1), bf16(1, 8), "sm_90", "sums over nothing"),
        (jnp.matmul, bf16(64), bf16(64), "sm_90", "inner product"),
        (jnp.matmul, bf16(*jax.export.symbolic_shape("n, 8")), bf16(8, 8), "sm_90", "dynamic"),
        (jnp.matmul, *[spec(8, 8, dtype="int32")] * 2, "sm_90", "no kernel for int32"),
        (jnp.matmul, *[spec(8, 8, dtype="complex64")] * 2, "sm_90", "no kernel for complex64"),
        (jnp.inner, *[spec(16, 2**17, dtype="int8")] * 2, "sm_90", "tensor cores saturate"),
        (jnp.matmul, *[spec(16, 16, dtype="float8_e5m2")] * 2, "sm_80", "no 8-bit floats"),
        (on_host, spec(8, 8), spec(8, 8), "sm_90", "placed on the host"),
        (in_three_passes, spec(8, 8), spec(8, 8), "sm_90", "3 passes"),
        (jnp.matmul, bf16(8, 8), bf16(8, 8), "cpu", "needs an NVIDIA target"),
    ],
)
def test_what_it_declines(function, a, b, target, reason):
    with pytest.warns(hlopass.PassWarning, match=reason):
        assert not launches(outlined(function, a, b, target=target))


@pytest.mark.parametrize(
    ("target", "options", "problem"),
    [
        ("cuda", "", "needs a GPU architecture"),
        ("sm_90", "tile=128x128", "as in 128x256x64"),
        ("sm_90", "tile=128x96x64", "powers of two"),
        ("sm_90", "swizzle=0", "swizzle"),
        ("sm_90", "compile-seconds=0", "must be positive"),
    ],
)
def test_bad_settings(target, options, problem):
    with pytest.raises(hlopass.Error, match=problem):
        outlined(jnp.matmul, bf16(8, 8), bf16(8, 8), target=target, options=options)
