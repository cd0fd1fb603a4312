"""`load`, and `rewrite` on paths and on a `Lowered`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlopass
from support import assert_close, lowered, normal, seven_to_nine, spec

X = normal(3, 3)


def function(x, n):
    return jnp.linalg.solve(x * 7, x[0]) + n, jnp.argmax(x)


@pytest.mark.parametrize("emit", ["text", "bytecode", "portable", "exported"])
def test_each_format_by_path_and_by_content(opt, tmp_path, emit):
    path = tmp_path / "módule.bin"
    assert opt("-p", "", "--emit", emit, "-o", path, stdin=lowered(function, X, 2)).status == 0
    for program in path, str(path), path.read_bytes():
        loaded = hlopass.load(program)
        for call in loaded, jax.jit(loaded), hlopass.jit(loaded):
            assert_close(call(X, 2), function(X, 2))


def test_an_edited_file_as_an_editor_saved_it(tmp_path):
    source = lowered(lambda x: x * 7, X).replace("multiply", "add").replace("@main", "@mine")
    (path := tmp_path / "f.mlir").write_bytes(source.replace("\n", "\r\n").encode("utf-16"))
    assert_close(hlopass.load(path)(X.astype(float).tolist()), X + 7)
    assert_close(hlopass.load(source)(X), X + 7)


def test_a_pipeline_sees_into_a_loaded_function():
    loaded = hlopass.load(jax.jit(lambda x: x * 7).lower(X).compiler_ir())
    assert_close(hlopass.jit(loaded, pipeline=seven_to_nine)(X), X * 9)


def test_a_lowered_and_an_exported_keep_their_pytrees():
    f = jax.jit(lambda unused, *, p: {"y": p["x"] * 7})
    for program in f.lower(X[0], p={"x": X}), jax.export.export(f)(X[0], p={"x": X}):
        assert_close(hlopass.load(program)(X[0], p={"x": X}), {"y": X * 7})


def test_64_bits_stay_so_without_x64():
    with jax.enable_x64():
        loaded = hlopass.load(lowered(lambda x: x + 1e-12, spec(dtype="float64")))
    assert float(loaded(1.0)) == 1 + 1e-12
    with pytest.raises(hlopass.Error, match="jax_enable_x64"):
        jax.jit(loaded)(1.0)


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ((X,), r"takes float32\[3, 3\], int32\[\], and got 1"),
        ((X[0], 2), r"argument 0 is float32\[3\], and the module takes float32\[3, 3\]"),
        ((X, 2.5), "argument 1 has values that a int32 cannot hold"),
        ((X, jnp.float32(2.5)), r"argument 1 is float32\[\]"),
        ((X, "two"), "argument 1 is"),
    ],
)
def test_wrong_arguments(args, problem):
    with pytest.raises(hlopass.Error, match=problem):
        hlopass.load(lowered(function, X, 2))(*args)


def test_what_cannot_be_loaded():
    calls_back = lowered(lambda x: jax.pure_callback(np.sin, x, x), X)
    for program, problem in {
        "missing.mlir": "cannot read missing.mlir",
        calls_back: "calls back",
        "module {}": "no public function",
        3: "load takes a path",
    }.items():
        with pytest.raises(hlopass.Error, match=problem):
            hlopass.load(program)


def test_rewrite_takes_a_path_and_leaves_the_file(tmp_path):
    (path := tmp_path / "f.mlir").write_text(source := lowered(lambda x: x * 7, X))
    assert hlopass.rewrite(path, seven_to_nine) == hlopass.rewrite(source, seven_to_nine) != source
    assert path.read_text() == source
    path.write_text("module { oops }")
    with pytest.raises(hlopass.Error, match=r"f\.mlir:1:10"):
        hlopass.rewrite(str(path))


def test_rewrite_takes_a_lowered():
    original = jax.jit(lambda p: p["x"] * 7).lower({"x": X})
    original.compile()
    assert_close(hlopass.rewrite(original, seven_to_nine).compile()({"x": X}), X * 9)
    assert_close(original.compile()({"x": X}), X * 7)


def test_a_lowered_that_closes_over_a_large_array_and_returns_a_key():
    big, x = jnp.arange(10_000.0), jnp.ones(10_000)
    f = jax.jit(lambda a, unused: (a - big, jax.random.key(3)))
    y, key = hlopass.load(f.lower(x, x))(x, 7 * x)
    assert_close(y, x - big)
    assert key == jax.random.key(3)


def test_a_weak_array_must_fit_too():
    with pytest.raises(hlopass.Error, match="cannot hold"):
        hlopass.load(lowered(jnp.negative, spec(dtype="int8")))(jnp.asarray(300))


def test_a_lowered_that_takes_a_key_and_has_the_newest_ops():
    """JAX 0.12 draws normals with `stablehlo.fma`, which `jax.export`'s StableHLO lacks."""
    f, key = jax.jit(lambda key: jax.random.normal(key, (9,))), jax.random.key(1)
    loaded = hlopass.load(f.lower(key))
    for call in loaded, jax.jit(loaded):
        assert_close(call(key), f(key))


@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn"])
def test_a_float_must_stay_finite(dtype):
    loaded = hlopass.load(lowered(jnp.negative, spec(2, dtype=dtype)))
    assert np.isnan(loaded(np.array([np.nan, 0.1]))).tolist() == [True, False]
    with pytest.raises(hlopass.Error, match="cannot hold"):
        loaded(np.array([70_000, 1]))
