import tomllib

from support import ROOT, python

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_every_package_is_listed():
    found = {
        ".".join(path.parent.relative_to(ROOT).parts)
        for top in ("hlopass", "passes")
        for path in (ROOT / top).rglob("__init__.py")
    }
    listed = PROJECT["tool"]["setuptools"]["packages"]
    assert found == {name.replace("hlopass.passes", "passes") for name in listed}


def test_default_runs_from_the_checkout_with_nothing_from_nvidia():
    script = """
import sys; sys.modules["cuda"] = None
import hlopass, jax.numpy as jnp
print(len(hlopass.explain(lambda x: jnp.cos(x).sum(), jnp.ones(99)).fired))
"""
    assert python("-c", script, cwd=ROOT) == "1\n"
