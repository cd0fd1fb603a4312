import ctypes
import io
import os
import platform
import sys
import tempfile
import types

import jax
import pytest

os.environ["JAX_PLATFORMS"] = "cpu"  # for the processes that tests start
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

# MLIR's bindings do not notice a use after free. With freed memory overwritten, it crashes. This
# skips glibc's small per-thread caches; .ci/run turns those off, which must be done at start-up.
os.environ["MALLOC_PERTURB_"] = "165"
if platform.libc_ver()[0] == "glibc":
    M_PERTURB = -6
    ctypes.CDLL(None).mallopt(M_PERTURB, 165)


@pytest.fixture(autouse=True)
def own_folders(monkeypatch, tmp_path_factory):
    """For tuning records and reproducers."""
    folder = str(tmp_path_factory.mktemp("scratch"))
    monkeypatch.setenv("HLOPASS_CACHE_DIR", folder)
    monkeypatch.setattr(tempfile, "tempdir", folder)


@pytest.fixture
def no_cubins(monkeypatch):
    """Kernels still go through cuTile's front end, which checks their types, but no further."""
    from hlopass.gpu import cubins

    monkeypatch.setattr(cubins, "_jobs", {})
    monkeypatch.setattr(cubins, "_compile", lambda *_: b"not compiled")


@pytest.fixture
def opt(capfdbinary, monkeypatch):
    """Runs `hlopass-opt` in this process."""
    from hlopass.cli.main import main

    def run(*argv, stdin=b""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        capfdbinary.readouterr()
        try:
            status = main([str(argument) for argument in argv])
        except SystemExit as stop:
            status = stop.code
        out, err = capfdbinary.readouterr()
        return types.SimpleNamespace(
            status=status, data=out, out=out.decode(errors="replace"), err=err.decode()
        )

    return run


def pytest_addoption(parser):
    about = "skip the tests that need XLA's GPU compiler, which not every JAX has a plugin for"
    parser.addoption("--without-gpu-compiler", action="store_true", help=about)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A test is known to need the compiler by failing for want of it, also in another process."""
    report = yield
    signs = "topology not implemented for cuda", "CUDA plugin, though no GPU"
    is_missing = report.failed and any(sign in report.longreprtext for sign in signs)
    if is_missing and item.config.getoption("--without-gpu-compiler"):
        report.outcome = "skipped"
        report.longrepr = str(item.path), item.location[1], "it needs XLA's GPU compiler"
    return report
