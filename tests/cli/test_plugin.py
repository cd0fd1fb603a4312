"""The pytest plugin, as a stranger's package uses it."""

import os
import shutil
import subprocess
import sys

import jax.numpy as jnp
import pytest

import hlopass
from hlopass.cli import golden
from support import ROOT, lowered, python, spec


def test_a_separate_package_registers_its_pass_and_tests_it(tmp_path):
    package = shutil.copytree(ROOT / "docs/examples/hlopass-stable", tmp_path / "package")
    site = tmp_path / "site"
    python(
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "-t",
        site,
        package,
    )
    settings = {"cwd": package, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert "keep-digits " in python("-m", "hlopass.cli", "--list-passes", **settings)
    assert "4 passed" in python("-m", "pytest", **settings)

    expected = package / "golden" / "small_arguments.out"
    right = expected.read_text()
    expected.write_text(right.replace("log_plus_one", "log"))
    command = [sys.executable, "-m", "pytest", "-k", "small and output"]
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 1 and "+    %0 = stablehlo.log_plus_one" in done.stdout
    python(*command[1:], "--hlopass-update", **settings)
    assert expected.read_text() == right


def test_a_golden_file_does_not_depend_on_the_script_it_came_from(tmp_path):
    script, path = tmp_path / "train.py", tmp_path / "case.mlir"
    script.write_text("words of the script\n")
    path.write_text(f"""// RUN: hlopass-opt %s -p restructure-reductions
        func.func @main(%x: tensor<4xf32>, %zero: tensor<f32>) -> tensor<f32> {{
          %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
            : (tensor<4xf32>, tensor<f32>) -> tensor<f32> loc("{script}":1:1)
          return %0 : tensor<f32>
        }}""")
    golden.check_output(path, True, "")
    assert f"// {script}:1:\n" in path.with_suffix(".out").read_text()


def test_loading_the_plugin_does_not_import_jax():
    assert python("-c", "import pytest_hlopass, sys; print('jax' in sys.modules)") == "False\n"


def written(folder, line):
    (folder / "wrong.py").write_text(
        "import hlopass, jax.numpy as jnp\nwrong = hlopass.replace(jnp.sin, jnp.cos)"
    )
    path = folder / "case.mlir"
    path.write_text(f"// {line}\n// CHECK: stablehlo.sine\n{lowered(jnp.sin, spec(4))}")
    return path


def test_a_wrong_pass_fails_though_its_output_is_up_to_date(tmp_path):
    path = written(tmp_path, "RUN: hlopass-opt %s --load wrong.py -p wrong")
    golden.check_output(path, True, "")
    golden.check_output(path, False, "")
    with pytest.raises(hlopass.Error, match="at fault: rule 'wrong'"):
        golden.check_results(path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("RUN: hlopass-opt %s", "there is no case.out yet"),
        ("RUN: hlopass-opt %s --load wrong.py -p wrong | FileCheck %s", "stablehlo.sine"),
        ("RUN: hlopass-opt %s -p nothing", "unknown pass"),
        ("RUN: hlopass-opt %s --nothing", "unrecognized arguments"),
        ("RUN: hlopass-opt -p cse", "must name the input"),
        ("RUN: hlopass-opt %s; rm case.mlir", "alone or piped into FileCheck"),
        ("RUN: hlopass-opt %s | sh", "alone or piped into FileCheck"),
        ("RUN: hlopass-opt %s -p 'cse", "cannot read its RUN line"),
        ("nothing", "has no line such as"),
    ],
)
def test_mistakes(tmp_path, line, message):
    with pytest.raises(hlopass.Error, match=message):
        golden.check_output(written(tmp_path, line), False, "")
