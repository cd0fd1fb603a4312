"""The cache of cubins, and compiling in parallel under a time limit."""

import hashlib
import json
import threading

import jax.numpy as jnp
import pytest

import hlopass
from hlopass.gpu import cubins
from support import spec
from support.cutile import launches, outlined

X = spec(64, 64, dtype="bfloat16")


def cubin(function=jnp.matmul, **settings):
    return launches(outlined(function, X, X, **settings))[0].cubin


@pytest.fixture
def compiler(monkeypatch):
    """A stand-in that counts its runs, in a process that has compiled nothing."""

    def compile(kernel, signature, architecture, seconds):
        compile.runs += 1
        return f"cubin {compile.runs}".encode()

    compile.runs, compile.forget = 0, lambda: monkeypatch.setattr(cubins, "_jobs", {})
    compile.forget()
    monkeypatch.setattr(cubins, "_compile", compile)
    return compile


def test_a_machine_without_the_compiler_uses_a_cache_made_elsewhere(monkeypatch, tmp_path):
    def missing():
        raise FileNotFoundError

    made = cubin()
    cubins.folder().rename(tmp_path / "cubins")
    cubins._key.cache_clear()
    monkeypatch.setenv("HLOPASS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cubins, "_jobs", {})
    monkeypatch.setattr(cubins, "_compiler", lambda: None)
    monkeypatch.setattr("cuda.tile._compile._find_compiler_bin", missing)
    assert made.startswith(b"\x7fELF") and cubin() == made
    with pytest.raises(hlopass.Error, match=r"is not in .* tileiras, is missing"):
        cubin(target="sm_80")


def test_the_key_tells_kernels_and_architectures_apart_but_not_sizes(compiler):
    different = [cubin(), cubin(target="sm_100"), cubin(options="occupancy=2")]
    different += [cubin(lambda a, b, c=c: a @ b * c) for c in (2, 3)]
    assert len(set(different)) == 5
    assert cubin(lambda a, b: jnp.tile(a, (2, 1)) @ b, options="tile=64x64x64") == different[0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1],
        lambda data: b"",
        lambda data: b"[]\n" + data,
        lambda data: data.replace(b'"version": 1', b'"version": 2'),
        lambda data: data.replace(b'"compiler": "', b'"compiler": "another '),
    ],
)
def test_a_file_that_is_not_sound_is_made_again(compiler, damage):
    cubin()
    (path,) = cubins.folder().iterdir()
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        compiler.forget()
        assert cubin() == b"cubin 2"


def test_a_file_of_version_1_is_read(compiler, monkeypatch):
    cubin()
    (path,) = cubins.folder().iterdir()
    header = {"version": 1, "compiler": "13.3.36", "sha256": hashlib.sha256(b"old").hexdigest()}
    path.write_bytes(json.dumps(header).encode() + b"\nold")
    monkeypatch.setattr(cubins, "_compiler", lambda: None)
    assert cubin() == b"old"


def test_a_cache_that_cannot_be_written_is_a_warning(compiler):
    cubins.folder().write_text("a file")
    with pytest.warns(hlopass.PassWarning, match="cannot keep cubins"):
        assert cubin() == b"cubin 1"


@pytest.mark.skipif(hlopass.Target().cores < 2, reason="there is one core")
def test_the_kernels_of_a_module_compile_side_by_side(compiler, monkeypatch):
    both = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(cubins, "_compile", lambda *_: bytes(both.wait() + 1))
    assert len(launches(outlined(lambda a, b: jnp.tanh(a @ b) @ b, X, X))) == 2


def test_the_compiler_is_stopped_and_xla_keeps_the_product():
    with pytest.warns(hlopass.PassWarning, match="took over the limit of 0.001 s"):
        assert not launches(outlined(jnp.matmul, X, X, options="compile-seconds=0.001"))
