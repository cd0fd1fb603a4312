import importlib.metadata
import os
import re
import shutil
import tomllib

import jax

import hlopass
from hlopass.pipeline import target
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


def test_a_wheel_built_from_the_sdist_is_whole_and_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "*venv*")
    )
    python("-c", "import setuptools.build_meta as b; b.build_sdist('..')", cwd=source)
    (sdist,) = tmp_path.glob("*.tar.gz")
    python(
        "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "-t", site, sdist
    )

    (found,) = importlib.metadata.distributions(path=[str(site)])
    assert found.read_text("licenses/LICENSE") and found.metadata["License-Expression"]
    assert not [r for r in found.requires if "extra ==" not in r and re.search("cuda|nvidia", r)]
    assert (site / "hlopass/py.typed").exists() and (site / "pytest_hlopass.py").exists()
    script = """
import hlopass, jax.numpy as jnp, sys
assert hlopass.explain(lambda x: jnp.cos(x).sum(), jnp.ones(99)).fired
print(sys.modules["hlopass.passes.reductions.fold"].__file__)
"""
    place = python("-c", script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert place.startswith(str(site))


def test_a_newer_jax_gets_one_warning(monkeypatch, recwarn):
    monkeypatch.setattr(jax, "__version__", "0.99.0")
    target.warn_of_untested_jax.cache_clear()
    assert [hlopass.jit(lambda x, n=n: x + n)(1) for n in range(2)] == [1, 2]
    assert ["this is 0.99.0" in str(warning.message) for warning in recwarn] == [True]


def test_ci_runs_the_newest_jax_that_is_called_tested():
    assert f'{target.NEWEST_TESTED_JAX}"' in (ROOT / ".ci" / "run").read_text()
