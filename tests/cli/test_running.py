"""`hlopass-opt --run`, check ops, and ops of unknown dialects."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlopass
from support import assert_close, lowered, normal, spec

X = normal(4)
SOURCE = lowered(lambda x, n: (x * n, x.astype(jnp.bfloat16)), X, 2)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savez(path, X, 2),
        lambda path: np.savez(path, z=X.astype(float), a=2.0),
        lambda path: np.savez_compressed(path, arg1=np.int8(2), arg0=X),
    ],
)
def test_inputs_and_results_are_npz_files(opt, tmp_path, save):
    save(given := tmp_path / "in.npz")
    assert opt("--run", "--inputs", given, "-o", tmp_path / "out.npz", stdin=SOURCE).status == 0
    with np.load(tmp_path / "out.npz") as results:
        assert_close(results["arr_0"], X * 2)
        assert (results["arr_1"] == X.astype(jnp.bfloat16).astype(np.float32)).all()
    assert opt("--run", "--inputs", given, stdin=SOURCE).out.startswith("float32[4] [")
    assert "passed       your inputs" in opt("--quick", "--inputs", given, stdin=SOURCE).err


def test_results_keep_the_types_that_numpy_has(opt, tmp_path):
    kept = ["bool", "int16", "uint8", "int32", "uint32", "int64", "float16", "float64", "complex64"]
    names = [*kept, "int4", "float8_e5m2"]
    with jax.enable_x64():
        wanted = [jnp.array([0, 1201.3, 7]).astype(name) for name in names]
        source = lowered(lambda: [jnp.array([0, 1201.3, 7]).astype(name) for name in names])
    assert opt("--run", "-o", tmp_path / "out.npz", stdin=source).status == 0
    with np.load(tmp_path / "out.npz") as results:
        assert [x.dtype.name for x in results.values()] == [*kept, "int8", "float32"]
        assert [x.tolist() for x in results.values()] == [x.tolist() for x in wanted]


@pytest.mark.parametrize(
    ("save", "problem"),
    [
        (
            lambda path: np.savez(path, X),
            "has 1 array(s), and the module takes float32[4], int32[]",
        ),
        (lambda path: np.savez(path, x=X[:2], n=2), "in.npz: x is float32[2]"),
        (lambda path: np.savez(path, X, 2**40), "cannot hold"),
        (lambda path: np.savez(path, X, None), "no .npz or .npy file of numbers"),
        (lambda path: path.write_text("1, 2"), "no .npz or .npy file of numbers"),
        (lambda path: path.write_bytes(b"PK\3\4 cut"), "no .npz or .npy file of numbers"),
        (lambda path: None, "cannot read"),
    ],
)
def test_bad_inputs(opt, tmp_path, save, problem):
    save(given := tmp_path / "in.npz")
    result = opt("--run", "--inputs", given, "-o", tmp_path / "out.npz", stdin=SOURCE)
    assert result.status == 1 and problem in result.err and not (tmp_path / "out.npz").exists()


def test_a_module_with_arguments_needs_inputs(opt):
    assert "give them with --inputs" in opt("--run", stdin=SOURCE).err


def checked(check):
    return f"""func.func @test() {{
  %x = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>  // check.expect_eq %x, %y : tensor<f32>
  %y = stablehlo.constant dense<[1.0, 2.0000005]> : tensor<2xf32>
  {check}
  func.return
}}
"""


CALL = "{has_side_effect = true} : (tensor<2xf32>, tensor<2xf32>) -> ()"


@pytest.mark.parametrize(
    ("check", "holds"),
    [
        ("check.expect_eq %x, %x : tensor<2xf32>", True),
        ("check.expect_eq %x, %y : tensor<2xf32>", False),
        ("check.expect_eq_const %x, dense<[1.0,\n 2.0]> : tensor<2xf32>", True),
        ('check.expect_eq_const %x, dense<"0x0000803F00000040"> : tensor<2xf32>', True),
        ("check.expect_eq_const %x, [1.0, 3.0] : tensor<2xf32>", False),
        ("check.expect_almost_eq%x, %y : tensor<2xf32>", True),
        ("check.expect_almost_eq %x, %y, tolerance = 1.0e-9 : tensor<2xf32>", False),
        ("check.expect_almost_eq_const %x, dense<1.5> : tensor<2xf32>", False),
        (
            "check.expect_almost_eq_const %x, dense<1.5> : tensor<2xf32> {tolerance = 0.6 : f64}",
            True,
        ),
        ("check.expect_almost_eq_const %x, dense<0x7FC00000> : tensor<2xf32>", False),
        ("check.expect_close %x, %y : tensor<2xf32>, tensor<2xf32>", False),
        ("check.expect_close %x, %y, max_ulp_difference = 2 : tensor<2xf32>, tensor<2xf32>", True),
        (f"stablehlo.custom_call @check.expect_close(%x, %y) {CALL}", True),
        (f"stablehlo.custom_call @check.expect_eq(%x, %y) {CALL}", False),
    ],
)
def test_a_file_with_check_ops_runs_as_a_test(opt, check, holds):
    result = opt("--run", stdin=checked(check))
    assert result.status == (not holds)
    assert ("1 check passed" if holds else "1 of 1 checks failed\n  <stdin>:4:") in result.err


def test_check_ops_survive_a_pipeline_and_can_be_verified(opt):
    source = checked("check.expect_eq %x, %y : tensor<2xf32>")
    assert "got 2.0 at [1], expected 2.0000005" in opt("--run", stdin=opt(stdin=source).out).err
    assert opt("--verify", stdin=source).status == 0
    good = checked("check.expect_eq %x, %x : tensor<2xf32>")
    result = opt("--run", "--split-input-file", stdin=f"{good}// -----\n{source}")
    assert result.status == 1 and "1 check passed" in result.err and "<stdin>:11:" in result.err


FOREIGN = """func.func @main(%x: tensor<999xf32>) -> (tensor<f32>, tensor<f32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %t = "acme.start"(%x) {mode = #acme.fast} : (tensor<999xf32>) -> !acme.handle
  "acme.unused"(%t) : (!acme.handle) -> ()
  %a = call @sum_cos(%x) : (tensor<999xf32>) -> tensor<f32>
  %b = "acme.scope"(%t) ({
    %inner = "acme.call"(%x) {callee = @sum_cos} : (tensor<999xf32>) -> tensor<f32>
    %y = stablehlo.exponential %x : tensor<999xf32>
    %s = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<999xf32>, tensor<f32>) -> tensor<f32>
    "acme.yield"(%inner, %s) : (tensor<f32>, tensor<f32>) -> ()
  }) : (!acme.handle) -> tensor<f32>
  return %a, %b : tensor<f32>, tensor<f32>
}
""" + lowered(lambda x: jnp.exp(x).sum(), spec(999)).partition("{\n")[2].replace(
    "public @main", "private @sum_cos"
).rstrip().removesuffix("}")


def test_unknown_ops_are_refused_with_the_flag_to_use(opt):
    for source in FOREIGN, 'func.func @f() { "acme.op"() : () -> ()\n return }':
        result = opt(stdin=source)
        assert result.status == 1 and "--allow-unregistered-dialect" in result.err
    assert "generic form" in opt(stdin="func.func @f() { acme.op\n return }").err


@pytest.mark.parametrize("pipeline", ["default", "default{force=true},inline,cse,symbol-dce"])
def test_unknown_ops_pass_through_untouched(opt, pipeline):
    result = opt("--allow-unregistered-dialect", "-p", pipeline, "--explain", stdin=FOREIGN)
    assert result.status == 0 and "fired    restructure-reductions/fold" in result.err
    scope = result.out.partition('"acme.scope"')[2].partition("acme.yield")[0]
    assert "@sum_cos" in scope and "applies stablehlo.add" in scope and scope.count("\n") == 4
    assert (
        "private @sum_cos" in result.out
        and "acme.unused" in result.out
        and "#acme.fast" in result.out
    )
    assert "acme.scope" in hlopass.rewrite(result.out, "", allow_unregistered_dialect=True)


def test_unknown_ops_in_bytecode_and_in_a_run(opt):
    flag = "--allow-unregistered-dialect"
    data = opt(flag, "--emit-bytecode", stdin=FOREIGN).data
    assert "acme.yield" in opt(flag, stdin=data).out and flag in opt(stdin=data).err
    assert "nothing here can run acme.start" in opt(flag, "--run", stdin=FOREIGN).err


def test_inputs_go_by_the_arguments_names_and_are_never_half_named(opt, tmp_path):
    source = jax.jit(lambda x, y: x - y).lower(1.0, 1.0).as_text(debug_info=True)
    np.savez(given := tmp_path / "in.npz", y=1, x=5)
    assert opt("--run", "--inputs", given, stdin=source).out == "float32[] 4.0\n"
    np.savez(given, 5, y=1)
    assert "order is not known" in opt("--run", "--inputs", given, stdin=source).err
    np.savez(given, y=1, xx=5)
    assert (
        "has y, xx, and the module takes x, y" in opt("--run", "--inputs", given, stdin=source).err
    )
