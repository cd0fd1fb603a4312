"""Where kernels go, and where they must not."""

import concurrent.futures
import os
import pickle
import re
import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import hlopass
from hlopass.cpu.codegen import cache, linking, machines, runtime
from support import assert_close, lowered, mesh, normal, python, spec
from support.kernels import FORCED, count

X = normal(20_000, 3)
KERNEL = "hlopass.kernel"


def turned(x):
    return jnp.cross(x, jnp.arctan2(x, x[:, ::-1])) / jnp.linalg.norm(x, axis=1, keepdims=True)


def is_linked(jitted, *args):
    return linking.TARGET_PREFIX in jitted.lower(*args).compile().as_text()


@pytest.fixture
def afresh(monkeypatch):
    """As in a new process. XLA takes each name once, so they get another prefix."""
    monkeypatch.setattr(linking, "TARGET_PREFIX", f"hlopass_kernel_{os.urandom(4).hex()}")


def test_default_has_them_under_jit_and_install():
    assert is_linked(hlopass.jit(turned), X)
    assert_close(hlopass.jit(turned)(X), turned(X))
    with hlopass.install():
        assert is_linked(jax.jit(turned), X)
    assert not is_linked(jax.jit(turned), X)


def test_what_is_saved_has_none_unless_they_are_named(opt):
    text = lowered(turned, X)
    saved = [
        hlopass.export(turned)(X).mlir_module(),
        jax.export.export(hlopass.jit(turned))(X).mlir_module(),
        hlopass.rewrite(text),
        opt(stdin=text).out,
    ]
    assert not any(KERNEL in module for module in saved)
    assert KERNEL in hlopass.rewrite(text, "outline-kernels")


LOAD = """
import pathlib, pickle, sys, jax, numpy as np
from jax.experimental.serialize_executable import deserialize_and_load
saved, executable, x, expected = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
def is_linked():
    compiled = jax.jit(jax.export.deserialize(saved).call).lower(x).compile()
    np.testing.assert_allclose(compiled(x), expected, 1e-4, 1e-5)
    return "hlopass_kernel_" in compiled.as_text()
loaded = deserialize_and_load(*executable, execution_devices=jax.devices()[:1])
np.testing.assert_allclose(loaded(x), expected, 1e-4, 1e-5)
print(is_linked(), "hlopass" in sys.modules)
import hlopass
print(is_linked())
"""


@pytest.mark.parametrize("is_installed", [False, True])
def test_an_export_and_an_executable_run_where_there_is_no_hlopass(tmp_path, is_installed):
    saved = hlopass.export(turned, pipeline="outline-kernels")(X).serialize()
    with hlopass.install("default" if is_installed else ""):
        compiled = (jax if is_installed else hlopass).jit(turned).lower(X).compile()
        assert linking.TARGET_PREFIX in compiled.as_text()
        executable = serialize_executable.serialize(compiled)
    (tmp_path / "saved").write_bytes(pickle.dumps((saved, executable, X, np.asarray(turned(X)))))
    assert python("-c", LOAD, tmp_path / "saved").split() == ["False", "False", "True"]


RUN = """
import sys, jax, numpy as np, hlopass
from hlopass.cpu.codegen import machines
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
if sys.argv[2] == "warm":
    machines.Machine.object_code = None
x = np.random.default_rng(0).standard_normal((500_000, 3), np.float32)
print(np.asarray(hlopass.jit(lambda x: jax.numpy.arctan2(x, 2 - x).sum(0))(x)).tobytes().hex())
"""


def test_another_process_compiles_nothing_and_gets_the_same_sum_on_other_threads(tmp_path):
    first, second = (
        python("-c", RUN, tmp_path, state, env=os.environ | {"PJRT_NPROC": threads})
        for state, threads in (("cold", "1"), ("warm", "7"))
    )
    assert first == second and any(tmp_path.iterdir())


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b"[1]\n" + b])
def test_a_damaged_cache_file_is_not_loaded(damage):
    cache.write("name", compiled := cache.Compiled(b"machine code", [[[2], "float32"]]))
    assert cache.read("name") == compiled and cache.read("other") is None
    cache._path("name").write_bytes(damage(cache._path("name").read_bytes()))
    assert cache.read("name") is None


@pytest.mark.usefixtures("afresh")
def test_a_failed_compile_warns_and_runs_the_plain_ops(monkeypatch):
    monkeypatch.setattr(machines.Machine, "text", lambda *_: "no IR")
    with pytest.warns(hlopass.PassWarning, match="test_linking.py.*a kernel runs as plain ops"):
        assert_close(hlopass.jit(lambda x: turned(x))(X), turned(X))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("version = 1", "version = 2", "it has version 2"),
        ("stablehlo.sqrt", "stablehlo.optimization_barrier", "a kernel cannot hold"),
    ],
)
def test_a_saved_kernel_that_is_not_known_is_left_to_xla(opt, old, new, reason):
    text = hlopass.rewrite(lowered(turned, X), "outline-kernels").replace(old, new)
    done = opt("-p", "", "--print-kernels", "schedule", stdin=text)
    assert done.status == 0 and f"runs as plain ops: {reason}" in done.err


def test_donation_threads_and_shard_map():
    expected = turned(X)
    assert_close(hlopass.jit(turned, donate_argnums=0)(jnp.array(X)), expected)
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        for result in threads.map(hlopass.jit(lambda x: turned(x)), [X] * 40):
            assert_close(result, expected)
    sharded = jax.device_put(X, NamedSharding(mesh(), P("i")))
    each = hlopass.jit(jax.shard_map(turned, mesh=mesh(), in_specs=P("i"), out_specs=P("i")))
    assert is_linked(each, sharded) and is_linked(hlopass.jit(turned), sharded)
    assert_close(hlopass.jit(turned)(sharded), expected)
    assert_close(each(sharded), expected)


def test_an_outer_pipeline_and_an_outer_gradient():
    inner = hlopass.jit(turned)
    assert count(hlopass.jit(lambda x: inner(x) + 1), X) == 1
    gradients = (jax.grad(lambda x, f=f: (f(x) ** 2).sum())(X + 5) for f in (inner, turned))
    assert_close(*gradients, 1e-3)


def test_a_memory_limit_leaves_them_out():
    assert not count(hlopass.jit(turned, memory_limit="1GB"), X)


def test_each_part_can_be_printed(opt):
    parts = [word for part in linking.PARTS for word in ("--print-kernels", part)]
    done = opt("-p", "outline-kernels", *parts, stdin=lowered(turned, X))
    for sign in ("stablehlo.atan2", "0..19999, a block of", "define ptr @handler", "sched_yield"):
        assert sign in done.err
    assert "no kernel to print" in opt("--print-kernels", "llvm", stdin=lowered(turned, X)).err


@pytest.mark.parametrize(
    ("machine", "sign"),
    [
        (machines.Machine("aarch64-unknown-linux-gnu"), r"fmla\s+v\d+\.4s"),
        (machines.Machine("arm64-apple-macosx14.0.0", "apple-m1"), r"fmla\.4s"),
        (machines.Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512vl"), "zmm"),
    ],
)
def test_it_compiles_for_other_processors(machine, sign):
    def program(x):
        return turned(jnp.sin(x.astype("f2")).astype("f4"))

    module = hlopass.jit(program, pipeline=FORCED).lower(spec(20_000, 3)).compiler_ir()
    with module.context:
        for definition in linking.definitions(module):
            group, _, kernel = linking.scheduled(*definition)
            text = machine.text(group, kernel)
    assert re.search(sign, machine.assembly(text)) and machine.object_code(text)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_offsets_are_those_of_xlas_header():
    lines = ['#include <stddef.h>\n#include "xla/ffi/api/c_api.h"']
    for (struct, field), offset in runtime.OFFSETS.items():
        lines.append(f'static_assert(offsetof({struct}, {field}) == {offset}, "{field}");')
    command = ["cc", "-fsyntax-only", "-xc++", f"-I{jax.ffi.include_dir()}", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
