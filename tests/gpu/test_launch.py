"""`cutile.launch`, against NVIDIA's own lowering and handler. Kernels are compiled, not run."""

import concurrent.futures
import functools
import os
import pickle
import signal
import subprocess
import sys

import cuda.tile as ct
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cuda.tile.jax import InputOutput, OutputPlaceholder, cutile_call

import hlopass
from hlopass.check import devices
from hlopass.gpu import cutile, handler
from hlopass.passes.gemms.source import source
from support import ROOT, assert_close, lowered, normal, python, spec
from support.cutile import launches, outlined
from support.gpu import on_h100


@ct.kernel
def scale(x, out, factor, size: ct.Constant[int]):
    ct.store(
        out,
        ct.bid(0),
        ct.astype(ct.astype(ct.load(x, ct.bid(0), size), ct.float32) * factor, out.dtype),
    )


@ct.kernel(occupancy=2)
def shuffled(first, count, x, is_on, flag: ct.Constant[bool], both, y, second):
    tile = ct.load(x, (0, 0), (1, 16)) + ct.load(y, (0, 0), (1, 16))
    ct.store(first, (0, 0), tile * count)
    ct.store(both, (0, 0), tile * is_on)
    ct.store(second, (0, 0), -tile if flag else tile)


@ct.kernel
def axpy(factor, y: ct.IndexedWithInt64, offset: ct.ScalarInt64, x):
    tile = ct.load(x, (0, 0), (8, 8)) * factor + ct.load(y, (0, 0), (8, 8))
    ct.store(y, (0, 0), tile + ct.astype(offset, ct.float32))


@ct.kernel
def tupled(pair: tuple[ct.Array, ct.Array], sizes: ct.Constant[tuple[int, ...]]):
    ct.store(pair[1], 0, ct.load(pair[0], 0, sizes[0]) * sizes[1])


def like(x):
    return cutile.Output(x.shape, x.dtype)


# Each is given a launcher, and two arrays.
GRAPHS = {
    "scalar and constant": lambda run, x, y: run((4,), scale, (x, like(x), 0.5, 16)),
    "any order": lambda run, x, y: run(
        (2, 3, 4), shuffled, (like(x), -7, x, True, False, cutile.InPlace(y), x, like(y))
    ),
    "64 bits": lambda run, x, y: run((1,), axpy, (-2.5, cutile.InPlace(y), -(2**40), x)),
    "tuples": lambda run, x, y: run((1,), tupled, ((x, like(x)), (16, 3))),
    "two kernels": lambda run, x, y: run(
        (1,), tupled, ((*run((4,), scale, (x, like(x), 2.0, 16)), like(x)), (16, 3))
    ),
}
CASES = [
    ("scalar and constant", spec(64)),
    ("scalar and constant", spec(50, dtype="bfloat16")),
    ("scalar and constant", spec(64, dtype="float8_e4m3fn")),
    ("any order", spec(1, 16)),
    ("64 bits", spec(2**31 - 8, 8)),
    ("tuples", spec(16)),
    ("two kernels", spec(64)),
]


def with_graph(graph, *args, others=(), function=jnp.subtract):
    """Exports `x - y`, with the graph in its place."""

    @hlopass.rule("stablehlo.subtract")
    def to_launch(op, rw):
        return graph(functools.partial(cutile.launch, rw), *op.operands)[0]

    return hlopass.export(function, pipeline=[*others, to_launch], target="sm_90")(*args)


def nvidias_launch(grid, kernel, arguments):
    def convert(x):
        if isinstance(x, cutile.Output):
            return OutputPlaceholder(x.shape, x.dtype)
        return InputOutput(x.value) if isinstance(x, cutile.InPlace) else x

    return jax.tree.leaves(cutile_call(grid, kernel, jax.tree.map(convert, arguments)))


@pytest.mark.parametrize(("name", "x"), CASES, ids=str)
def test_the_op_equals_that_of_nvidias_lowering(monkeypatch, name, x):
    # There is no GPU to ask, and we leave out line tables. The cubins are then equal too.
    without_lines = functools.partial(ct.compilation.export_kernel, debug_info="none")
    monkeypatch.setattr("cuda.tile._compile.get_sm_arch", lambda *_: "sm_90")
    monkeypatch.setattr("cuda.tile.jax._jax.export_kernel", without_lines)
    theirs = jax.export.export(
        jax.jit(lambda x, y: GRAPHS[name](nvidias_launch, x, y)[0]),
        platforms=["cuda"],
        disabled_checks=[jax.export.DisabledSafetyCheck.custom_call(cutile.CUSTOM_CALL)],
    )(x, x)
    ours = launches(with_graph(GRAPHS[name], x, x))
    assert ours and [(op.text, op.inputs, op.outputs) for op in ours] == [
        (op.text, op.inputs, op.outputs) for op in launches(theirs)
    ]


def test_threads_compile_at_once_and_get_the_same_cubins():
    def cubin(size):
        def graph(run, x, y):
            return run((1,), scale, (x, like(x), 1.0, size))

        return launches(with_graph(graph, spec(64), spec(64)))[0].cubin

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        found = list(pool.map(cubin, [2, 4, 8] * 2))
    assert found[:3] == found[3:] and len(set(found)) == 3


@pytest.mark.parametrize(
    ("grid", "kernel", "arguments", "problem"),
    [
        ((1,), print, lambda x: (x,), "expected a @ct.kernel"),
        (4, scale, lambda x: (x, like(x), 1.0, 16), "a grid is a tuple"),
        ((1,), scale, lambda x: (x, like(x)), "takes 4 arguments, and got 2"),
        ((1,), scale, lambda x: (x, like(x), 1.0, x), "'size' of scale is a ct.Constant"),
        ((1,), scale, lambda x: (x, like(x), "1", 16), "'factor' of scale takes a Value"),
        ((1,), scale, lambda x: (x, like(x), 2**31, 16), "annotate it as a ct.ScalarInt64"),
        ((1,), scale, lambda x: (x, x, 1.0, 16), "needs an Output"),
        ((1,), scale, lambda x: (x, like(x), 1.0, 17), "cuTile cannot compile scale for sm_90"),
        ((1,), tupled, lambda x: ((x,), (1,)), "takes a tuple of 2"),
    ],
)
def test_mistakes_are_named(grid, kernel, arguments, problem):
    with pytest.raises(hlopass.Error, match=problem):
        with_graph(lambda run, x, y: run(grid, kernel, arguments(x)), spec(64), spec(64))


@pytest.mark.parametrize(
    ("grid", "x", "reason"),
    [((0,), spec(8), "grid"), ((1, 65_536), spec(8), "grid"), ((1,), spec(2**31), "32-bit")],
)
def test_what_cuda_cannot_launch_is_declined(grid, x, reason):
    with pytest.warns(hlopass.PassWarning, match=reason):
        with_graph(lambda run, x, y: run(grid, scale, (x, like(x), 1.0, 16)), x, x)


def test_a_kernel_with_no_description_is_not_checked(opt):
    exported = with_graph(GRAPHS["tuples"], spec(16), spec(16))
    result = opt("-p", "", "--verify", stdin=exported.mlir_module())
    assert result.status == 1 and "not checked" in result.err and "no description" in result.err


def test_without_cuda_tile_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.tile.jax", None)
    with pytest.raises(hlopass.Error, match="install the `cutile` extra"):
        hlopass.rewrite(
            lowered(jnp.matmul, spec(8, 8), spec(8, 8)), "outline-gemms", target="sm_90"
        )


def test_a_fresh_process_runs_it_through_nvidias_handler(tmp_path):
    def function(x, w, b, y):
        return jnp.flip(jnp.tanh(x @ w + b)) - y

    arguments = normal(70, 40), normal(40, 72) / 8, normal(72), normal(70, 72)
    exported = with_graph(
        GRAPHS["64 bits"], *arguments, others=["outline-gemms"], function=function
    )
    first, second = launches(exported)
    gemm, other = ((op.config["function_name"], op.cubin) for op in (first, second))
    job = tmp_path / "job"
    job.write_bytes(
        pickle.dumps((exported.serialize(), (gemm, source(first.gemm)), other, arguments))
    )

    def run(handler_is):
        command = [sys.executable, ROOT / "tests/gpu/over_mock_driver.py", job, handler_is]
        environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)

    assert run("as it is").returncode == (-signal.SIGSEGV if handler.needs_mending() else 0)
    done = run("mended")
    assert done.stdout == f"(1, 1, 1) -2.5 {-(2**40)}\n", done.stderr
    *inputs, y = arguments
    assert_close(np.load(tmp_path / "job.npy"), y - 2.5 * function(*inputs, 0))


def test_a_gpu_gets_the_mended_handler_from_a_jit_an_export_and_the_tuner():
    """XLA:GPU instantiates each launch as it compiles, which goes through the handler."""
    script = """
import collections, re
from support import mock_driver
mock_driver.install_driver(collections.defaultdict(lambda: (b"", None)))
import jax, jax.numpy as jnp, hlopass
from hlopass.check import devices, worker
from support.gpu import on_h100

x, show = on_h100(64, 64), lambda text: print(*set(re.findall(r'"(cutile_launch\\w*)"', text)))
exported = hlopass.export(jnp.matmul, pipeline="outline-gemms", target="sm_90")(x, x)
for jitted in (jax.jit(exported.call), hlopass.jit(jnp.matmul, pipeline="outline-gemms")):
    show(jitted.lower(x, x).compile().as_text())
worker.compile_for = lambda _, module: show(module.operation.get_asm(print_generic_op_form=True))
devices.Race([jitted.lower(x, x).compiler_ir()], jax.devices()[0])
"""
    name = handler.MENDED_CALL if handler.needs_mending() else cutile.CUSTOM_CALL
    assert python("-c", script, cwd=ROOT / "tests").split() == [name] * 3


@pytest.mark.usefixtures("no_cubins")
def test_with_no_mend_a_launch_that_would_crash_never_reaches_a_gpu(monkeypatch):
    monkeypatch.setattr(handler, "needs_mending", lambda: True)
    monkeypatch.setattr(handler, "_register", handler.mended.__wrapped__)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    x = on_h100(64, 64)
    lowering = hlopass.jit(jnp.matmul, pipeline="outline-gemms").lower(x, x)
    with pytest.raises(hlopass.Error, match="would crash the process"):
        lowering.compile()
    with pytest.raises(hlopass.Error, match="would crash the process"):
        devices.Race([lowering.compiler_ir()], jax.devices()[0])


def test_an_older_gpu_is_declined():
    with pytest.warns(hlopass.PassWarning, match="cuTile needs sm_80 or later"):
        assert not launches(outlined(jnp.matmul, spec(64, 64), spec(64, 64), target="sm_75"))


def test_a_job_waits_for_the_compiler(monkeypatch):
    monkeypatch.setattr("hlopass.compat.process_count", lambda: 2)
    assert launches(outlined(jnp.matmul, spec(72, 64), spec(64, 8), options="compile-seconds=1e-3"))
