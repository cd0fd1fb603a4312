"""The folder that is carried to the GPU machine: hlopass, what it needs, this tool, and cubins."""

import json
import os
import pathlib
import shutil
import subprocess
import tempfile
from typing import Any

TOOLS = pathlib.Path(__file__).resolve().parents[1]
MAX_SECONDS = 570

_MAX_BYTES = 64 * 2**20
_MANIFEST = "manifest.json"
# The second is in case a driver cannot load what the first makes.
_COMPILERS = ("13.5", "13.3")
_CARRIED = ("cuda-tile==1.9.*", "typing-extensions", "lark", "flatbuffers")


class Failure(Exception):
    pass


def usual_folder() -> pathlib.Path:
    return TOOLS if (TOOLS / _MANIFEST).exists() else TOOLS.parent / ".gpu-check"


def manifest(folder: pathlib.Path) -> dict[str, Any]:
    try:
        return json.loads((folder / _MANIFEST).read_text())
    except (OSError, ValueError):
        raise Failure(f"{folder} holds no bundle; make one with `gpu-check prepare`") from None


def prepare(folder: pathlib.Path, jax: str, python: str, target: str) -> None:
    """With the GPU machine's JAX, because a kernel follows what JAX lowers an activation to."""
    if folder.exists() and any(folder.iterdir()) and not (folder / _MANIFEST).exists():
        raise Failure(f"{folder} holds other files than a bundle")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        new, venv = pathlib.Path(scratch, "bundle"), pathlib.Path(scratch, "venv")
        _call(_interpreter(python), "-m", "venv", venv)
        install = venv / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"
        _call(*install, f"jax=={jax}")
        _call(*install, "--no-deps", "--target", new / "site", _copy_project(scratch), *_CARRIED)
        for compiler in _COMPILERS:
            print(f"compiling with tileiras {compiler}", flush=True)
            _call(*install, f"cuda-toolkit[tileiras,nvcc,nvvm]=={compiler}.*")
            _call(
                venv / "bin" / "python", "-BPm", "gpu_check.sections", "prepare", target,
                PYTHONPATH=os.pathsep.join([str(new / "site"), str(TOOLS)]),
                HLOPASS_CACHE_DIR=str(new / compiler), JAX_PLATFORMS="cpu",
            )  # fmt: skip
        shutil.copy(TOOLS / "gpu-check", new)
        for name in ("gpu_check", "workloads"):
            shutil.copytree(TOOLS / name, new / name, ignore=_generated)
        entries = {"jax": jax, "target": target, "compilers": _COMPILERS}
        (new / _MANIFEST).write_text(json.dumps(entries))

        size = sum(path.stat().st_size for path in new.rglob("*") if path.is_file())
        if size > _MAX_BYTES:
            raise Failure(f"the bundle would take {size / 2**20:.0f} MiB")
        shutil.rmtree(folder, ignore_errors=True)
        shutil.move(new, folder)
    print(f"{folder} takes {size / 2**20:.1f} MiB. On the GPU machine, run:")
    print(f"  python3 {folder.name}/gpu-check run")


_generated = shutil.ignore_patterns("__pycache__")


def _copy_project(scratch: str) -> pathlib.Path:
    """Building in the checkout would leave files there, and pick up those of an earlier build."""
    root, copy = TOOLS.parent, pathlib.Path(scratch, "project")
    if not (root / "pyproject.toml").exists():
        raise Failure("a bundle is prepared from hlopass's checkout")
    for name in ("hlopass", "passes"):
        shutil.copytree(root / name, copy / name, ignore=_generated)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(root / name, copy)
    return copy


def _interpreter(version: str) -> str:
    """It may be installed by pyenv but not selected."""
    command = [f"python{version}", "-c", "import sys; print(sys.executable)"]
    for settings in ({}, {"PYENV_VERSION": version}):
        if shutil.which(command[0]):
            done = subprocess.run(
                command, env=os.environ | settings, capture_output=True, text=True
            )
            if done.returncode == 0:
                return done.stdout.strip()
    raise Failure(f"{command[0]} is not installed")


def _call(*command: str | pathlib.Path, **settings: str) -> None:
    if subprocess.run(command, env=os.environ | settings).returncode:
        raise Failure(f"this failed: {' '.join(map(str, command))}")
