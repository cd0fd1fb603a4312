import json
import os
import subprocess
import sysconfig

from hlopass.cli import script

SCRIPT = """
import os, sys
os.environ["JAX_ENABLE_X64"] = "1"
{imports}
import neighbour

@jax.jit
def total(x):
    return jax.numpy.log(1 + x)

y = total(1e-20)
print(y.dtype, y, sys.argv, __name__)
{end}
"""
RULES = """
import hlopass, jax.numpy as jnp
use_log1p = hlopass.replace(lambda x: jnp.log(1 + x), jnp.log1p)
"""


def run(folder, *words, imports="import jax", end=""):
    (folder / "train.py").write_text(SCRIPT.format(imports=imports, end=end))
    (folder / "neighbour.py").write_text("")
    (folder / "rules.py").write_text(RULES)
    command = os.path.join(sysconfig.get_path("scripts"), "hlopass-run")
    return subprocess.run([command, *words], cwd=folder, capture_output=True, text=True)


def test_a_script_keeps_its_settings_arguments_and_status(tmp_path, opt):
    flags = "--load rules.py -p use-log1p --dump out --explain train.py -p 3".split()  # noqa: SIM905
    end = "os.chdir('/'); assert os.path.exists(__file__); sys.exit(5)"
    done = run(tmp_path, *flags, end=end)
    assert (done.returncode, done.stdout) == (5, "float64 1e-20 ['train.py', '-p', '3'] __main__\n")
    assert "fired    use-log1p" in done.stderr and "changed 1 of 1 modules" in done.stderr
    before, after = sorted((tmp_path / "out").iterdir())
    assert (before.name, after.name) == ("0000-jit_total.mlir", "0000-jit_total.rewritten.mlir")
    assert "log_plus_one" in after.read_text()
    assert (
        "train.py:9"
        in opt(before, "--load", tmp_path / "rules.py", "-p", "use-log1p", "--explain").err
    )


def test_a_module_that_imports_hlopass_itself(tmp_path):
    done = run(tmp_path, "--explain-format", "json", "-m", "train", imports="import hlopass, jax")
    assert done.returncode == 0 and json.loads(done.stderr)["remarks"]


def test_a_failing_script_shows_its_own_traceback_and_an_idle_pass_warns(tmp_path):
    done = run(tmp_path, "-p", "select-top-k", "train.py", end="1 / 0")
    assert done.returncode == 1 and done.stderr.count("  File ") == 1
    assert "ZeroDivisionError" in done.stderr and "select-top-k: changed nothing" in done.stderr


def test_a_failing_pass_is_an_error_with_no_traceback(tmp_path):
    (tmp_path / "bad.py").write_text(RULES.replace("jnp.log1p", "lambda x: x.nothing"))
    done = run(tmp_path, "--load", "bad.py", "-p", "use-log1p", "train.py")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "hlopass-run: error: pass 'use-log1p'" in done.stderr and "train.py:9" in done.stderr


def test_mistakes_are_found_before_the_script_runs(tmp_path, capsys):
    assert script.main([str(tmp_path / "missing.py")]) == 1
    assert script.main(["-p", "inlin", __file__]) == 2
    assert script.main(["--dump", __file__, __file__]) == 1
    assert script.main([str(tmp_path)]) == 1
    err = capsys.readouterr().err
    assert "is a folder" in err
    assert "no such file" in err and "did you mean 'inline'" in err and "cannot make" in err
