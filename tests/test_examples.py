import jax.numpy as jnp
import pytest

from support import ROOT, lowered, python, spec

EXAMPLES = ROOT / "docs" / "examples"
EXPECTED = {
    "chamfer.py": "fired    restructure-reductions/unroll-short-axis",
    "my_kernel.py": "fired    rows-to-kernel: x * rsqrt(mean(x * x) + eps) -> cutile_launch",
    "plain_script.py": "9929",
    "speed_up_a_simulation.py": 'verification at numerics="rounding": passed',
    "mixed_precision.py": "passed       your inputs: result ",
    "kernel_in_a_step.py": "my-norm: rms_norm(...) -> a function, with its own gradient",
    "gpu.py": "compiled and not run: passed",
    "my_passes.py": "fired    use-rsqrt/divide-by-sqrt: a / sqrt(b) -> a * rsqrt(b)",
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example(path):
    assert EXPECTED[path.name] in python(path)


def test_the_example_pass_loads(opt):
    source = lowered(lambda x: x / jnp.sqrt(x), spec(3))
    assert "rsqrt" in opt("--load", EXAMPLES / "my_passes.py", "-p", "use-rsqrt", stdin=source).out
