"""What shows, with no GPU, that the kernels are right: emulating them, and reading their code."""

import json
import pathlib
import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax, nn

import hlopass
from hlopass.check import devices, sites
from hlopass.gpu import elf
from hlopass.passes.gemms import source, tilings
from hlopass.pipeline.target import ARCHITECTURES
from support import spec
from support.cutile import disassembly, launches, outlined

SAVED = pathlib.Path(__file__).with_name("launch_v1.mlir")


def layers(x, w, v, b):
    """Each has its own kernel."""
    return (
        x @ w,
        nn.gelu(x @ w.T + b),
        nn.silu(x.T @ v) + x,
        nn.silu(v @ x) * (v @ w),
        nn.relu(x[:, :128] @ w[:128] + b),
        nn.gelu(x[:8] @ v, approximate=False),
    )


def other_types(x, w, v, b):
    def as_type(dtype, result, **options):
        return lax.dot(x.astype(dtype), w.astype(dtype), preferred_element_type=result, **options)

    return (
        as_type("float32", None) + b,
        as_type("int8", "int32") * 0.5,
        as_type("float8_e4m3fn", "bfloat16") * b,
        as_type("float32", None, precision="highest"),
    )


BIG = [spec(*shape, dtype="bfloat16") for shape in (*[(4096, 4096)] * 3, (4096,))]


def test_on_sm_90_the_usual_tiles_use_tensor_cores_and_tma_and_do_not_spill():
    found = launches(outlined(lambda *args: (layers(*args), other_types(*args)), *BIG))
    instructions = [*["HGMMA"] * 7, "IGMMA", "QGMMA", "FFMA"]
    for launch, instruction in zip(found, instructions, strict=True):
        assert elf.stack_bytes(launch.cubin) == 0
        used = set(re.findall(r"\b[A-Z]+\b", disassembly(launch.cubin)))
        assert {instruction, "UTMALDG", "UTMASTG"} <= used and not {"STL", "LDL"} & used
    assert not re.search("[HIQ]GMMA", disassembly(found[-1].cubin))


@pytest.mark.parametrize("target", sorted(set(ARCHITECTURES) - {"sm_90"}))
def test_other_architectures_compile(target):
    exported = outlined(lambda *args: layers(*args)[::3], *BIG, target=target)
    for launch in launches(jax.export.deserialize(exported.serialize())):
        code = disassembly(launch.cubin)
        assert target in code and "HMMA" in code and "STL" not in code


def test_spills_are_read_from_the_cubin():
    exported = outlined(lambda *args: layers(*args)[3], *BIG, options="tile=128x128x64 occupancy=2")
    (launch,) = launches(exported)
    assert elf.stack_bytes(launch.cubin) > 0 and "STL" in disassembly(launch.cubin)


def ragged(x, w, b):
    return nn.relu(x @ w + b)


def verified(options="tile=16x16x16 swizzle=4"):
    arguments = spec(100, 40), spec(40, 40), spec(40)
    return hlopass.verify(
        ragged, *arguments, pipeline=f"outline-gemms{{{options}}}", target="sm_90"
    )


@pytest.mark.usefixtures("no_cubins")
@pytest.mark.parametrize(
    ("right", "wrong", "symptom"),
    [
        (", padding_mode=ct.PaddingMode.ZERO", "", "is nan"),
        ("range(depth)", "range(depth - 1)", "elements are wrong"),
        ("range(depth)", "range(depth + 1)", "outside an array"),
        ("ct.minimum(rows - top, 4)", "4", "outside an array"),
        ("% height", "% height // 2", "twice"),
        (", propagate_nan=True", "", "and was nan"),
    ],
)
def test_a_bug_in_the_source_is_caught(monkeypatch, right, wrong, symptom):
    sound = source.source
    monkeypatch.setattr(source, "source", lambda gemm: sound(gemm).replace(right, wrong))
    report = verified()
    assert report.status == "failed" and symptom in str(report), report
    assert report.culprit.rule == "gemm-to-cutile"


@pytest.mark.usefixtures("no_cubins")
def test_a_bug_in_the_grid_is_caught(monkeypatch):
    assert verified().ok and "emulated" in str(verified())
    sound = tilings.blocks
    monkeypatch.setattr(tilings, "blocks", lambda *args: sound(*args) - 1)
    assert "unwritten at [96, 32]" in str(verified())


@pytest.mark.usefixtures("no_cubins")
def test_the_sign_of_a_nan_and_a_print_raise_no_alarm():
    def router(x, w):
        jax.debug.print("{}", x[0, 0])
        return lax.top_k(nn.sigmoid(x @ w), 2)

    report = hlopass.verify(router, *[spec(32, 32)] * 2, pipeline="outline-gemms", target="sm_90")
    assert report.ok, report


def test_a_saved_launch_of_version_1_is_checked(opt):
    result = opt(SAVED, "-p", "", "--verify")
    assert result.status == 0 and "emulated" in result.err, result.err


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ("grid_x = 4", "grid_x = 3", "failed .* unwritten"),
        ('"version":1', '"version":2', "not checked .* of version 2"),
        ("outline-gemms", "os", "not checked .* 'os' is not installed"),
        ("outline-gemms", "inline", "not checked .* generates no kernels"),
        ('"tanh"', '"sine"', "not checked .* not give the source that was compiled"),
        ('"tanh"', "\"__import__('os').abort()\"", "not checked .* cannot have the op"),
        ('"mk"', '"exit()"', "not checked .* cannot have the axes"),
        ("[0.5]", '["exit()"]', "not checked .* cannot have the arguments"),
        ('"description"', '"other"', "not checked .* damaged"),
        ("hlopass.kernel", "other.kernel", "not checked .* no description"),
    ],
)
def test_a_saved_launch_is_data_and_is_not_trusted(opt, old, new, outcome):
    old, new = (json.dumps(text)[1:-1].replace('\\"', "\\22") for text in (old, new))
    assert old in SAVED.read_text()
    result = opt("-p", "", "--verify", stdin=SAVED.read_text().replace(old, new))
    assert result.status == 1 and re.search(outcome, result.err), result.err


@pytest.mark.usefixtures("no_cubins")
@pytest.mark.parametrize("winner", [None, 2])
def test_tuning_times_each_tiling_against_xla_and_keeps_the_fastest(monkeypatch, winner):
    seen = []

    def measure(modules, device):
        if len(modules) == 2:  # the whole program
            return [(1.5, 1.4) if winner else (0.8, 0.7)]
        seen.extend(map(str, modules))
        return [(1.5, 1.4) if i == winner else (0.8, 0.7) for i in range(1, len(modules))]

    monkeypatch.setattr(devices, "gpu_for", lambda target: jax.devices()[0])
    monkeypatch.setattr(sites, "measure", measure)
    function = hlopass.jit(lambda *a: layers(*a)[3], pipeline="outline-gemms", tune=True)
    report = hlopass.explain(function, *BIG, target="sm_90")
    assert [text.count("dot_general %") for text in seen[:3]] == [2, 0, 0]
    if winner is None:
        assert not report.fired and "measured at 0.80x" in str(report)
    else:
        assert "two 4096" in str(report) and "128x128x64; measured at 1.50x" in str(report)


def test_modules_race_on_a_device_of_this_process():
    def module(count):
        function = jax.jit(lambda x: jnp.linalg.matrix_power(x, count))
        return function.lower(spec(8, 8)).compiler_ir()

    rows = devices.Race([module(2), module(9)], jax.devices()[0])(seconds=0, rounds=3)
    assert rows.shape == (3, 2) and (rows > 0).all()
