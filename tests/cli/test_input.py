"""What `hlopass-opt` reads and writes, and what it says of bad input."""

import codecs

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlopass.formats import text
from support import assert_close, lowered, normal

X = normal(100)


def sum_cos(x):
    return jnp.cos(x).sum()


SOURCE = lowered(sum_cos, X)
BROKEN = "func.func @main() {\n  %0 = stablehlo.add %a, %a : tensor<f32>\n  return\n}\n"


@pytest.mark.parametrize(
    "saved",
    [
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + SOURCE.encode(),
        SOURCE.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + SOURCE.encode("utf-16-be"),
        SOURCE.encode("utf-16-le"),
        f"// café\n{SOURCE}".encode("cp1252"),
    ],
    ids=["crlf", "cr", "bom", "utf-16", "utf-16-be", "no mark", "cp1252 comment"],
)
def test_text_as_editors_save_it(opt, saved):
    clean = opt(stdin=SOURCE)
    assert clean.status == 0 and "reduce_precision" in clean.out
    assert opt(stdin=saved) == clean


@pytest.mark.parametrize("format", ["bytecode", "portable", "exported"])
def test_each_format_is_written_and_read(opt, format):
    stored = opt("-p", "", "--emit", format, stdin=SOURCE).data
    assert opt(stdin=stored).out == opt(stdin=SOURCE).out


def test_text_becomes_an_exported_that_runs(opt):
    stored = opt("--emit", "exported", stdin=SOURCE).data
    assert_close(jax.export.deserialize(bytearray(stored)).call(X), sum_cos(X))


def test_an_exported_keeps_its_vjp_and_its_platform(opt):
    stored = bytes(jax.export.export(jax.jit(sum_cos))(X).serialize(vjp_order=1))
    loaded = jax.export.deserialize(bytearray(opt("--emit", "exported", stdin=stored).data))
    assert "reduce_precision" in loaded.mlir_module()
    assert_close(jax.grad(loaded.call)(X), -np.sin(X))
    assert "lowered for cpu" in opt("--target", "sm_90", stdin=stored).err


def test_hlo_text_is_converted(opt):
    result = opt(stdin=jax.jit(sum_cos).lower(X).as_text("hlo"))
    assert result.status == 0 and "reduce_precision" in result.out


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (BROKEN, "in.mlir:2:22: use of undeclared SSA value"),
        (SOURCE.replace("-> (tensor<f32>", "-> (tensor<i32>"), "in.mlir:6:5: type of return"),
        ('func.func @f() { return loc("\\FF") }', "in.mlir:1:29: this name is not valid UTF-8"),
        (" \n", "in.mlir: the input is empty"),
        ("HloModule m\nENTRY e { ROOT x = f32[] nonsense() }", "cannot convert this HLO text"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "neither UTF-8 text nor a known binary format"),
        (b"ML\xefR" + bytes(range(99)), "bytecode"),
        ('"a.b"() ({' * 20_000, "in.mlir:1:1006: brackets nest deeper than the limit of 200"),
        ("#a0 = []\n" + "".join(f"#a{i + 1} = [#a{i}]\n" for i in range(9999)), "aliases nest"),
    ],
    ids=["syntax", "types", "name", "empty", "hlo", "png", "bytecode", "brackets", "aliases"],
)
def test_bad_input_is_named_and_leaves_the_output_alone(opt, tmp_path, data, message):
    (tmp_path / "in.mlir").write_bytes(data.encode() if isinstance(data, str) else data)
    (tmp_path / "out.mlir").write_text("precious")
    result = opt(tmp_path / "in.mlir", "-o", tmp_path / "out.mlir")
    assert (result.status, result.out) == (1, "")
    assert message in result.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.mlir", "out.mlir"]
    assert (tmp_path / "out.mlir").read_text() == "precious"


@pytest.mark.parametrize("format", ["bytecode", "portable", "exported"])
def test_a_truncated_file_is_an_error(opt, format):
    stored = opt("--emit", format, stdin=SOURCE).data
    for length in range(5, len(stored) - 16, len(stored) // 7):
        result = opt(stdin=stored[:length])
        assert result.status == 1 and "hlopass-opt: error: <stdin>" in result.err


def test_input_over_the_size_limit_is_refused(opt, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 1 << 20)
    assert "over the limit of 1 MiB" in opt(stdin=SOURCE + " " * (1 << 20)).err


def test_paths_that_do_not_work(opt, tmp_path):
    assert "cannot read" in opt(tmp_path / "missing.mlir").err
    assert "cannot read" in opt(tmp_path).err
    assert "cannot write" in opt("-o", tmp_path / "missing" / "out.mlir", stdin=SOURCE).err


def test_the_output_may_be_the_input(opt, tmp_path):
    path = tmp_path / "module.mlir"
    path.write_text(SOURCE)
    assert opt(path, "-o", path).status == 0
    assert path.read_text() == opt(stdin=SOURCE).out


def test_split_input_file(opt):
    one = opt(stdin=SOURCE).out
    both = opt("--split-input-file", stdin=f"{SOURCE}// -----\n{SOURCE}")
    assert both.out == f"{one}// -----\n{one}"
    failed = opt("--split-input-file", stdin=f"{BROKEN}// -----\n{BROKEN}")
    assert "<stdin>:2:22" in failed.err and "<stdin>:7:22" in failed.err


@pytest.mark.parametrize("element", ["!quant.uniform<i8:f32, 1.0:3>", "f33", "!nowhere"])
@pytest.mark.parametrize(
    "bounds",
    [
        "#stablehlo.bounds<4>",
        "#stablehlo<bounds<4>>",
        "#stablehlo.type_extensions<bounds = [4]>",
        "#b",
    ],
)
def test_bounds_on_an_unknown_element_type_do_not_crash_the_parser(opt, element, bounds):
    source = "#b = #stablehlo.bounds<4>\n" * (bounds == "#b")
    source += f"func.func @main(%a: tensor<?x{element}, {bounds}>) {{ return }}"
    result = opt("-p", "", stdin=source)
    assert result.status == 1 and f"<stdin>:{1 + (bounds == '#b')}:" in result.err
    assert f"x{element}, {bounds}>" in result.err
    assert opt("-p", "", stdin=source.replace(element, "f32")).status == 0


def test_running_out_of_memory_is_one_line(opt, monkeypatch):
    monkeypatch.setattr(text, "check_limits", lambda *_: np.zeros(1 << 55))
    result = opt(stdin=lowered(sum_cos, X))
    assert (result.status, result.err) == (1, "hlopass-opt: error: out of memory\n")
