"""What XLA:GPU makes of the ops around a launch. Programs are compiled, not run."""

import re

import cuda.tile as ct
import jax
import jax.numpy as jnp
import pytest
from cuda.tile.jax import OutputPlaceholder, cutile_call
from jax import lax
from jax.extend.mlir import ir
from jax.interpreters import mlir

import hlopass
from hlopass.auditing import compiling
from hlopass.gpu import cutile
from hlopass.transform import fences
from support import spec


@ct.kernel
def mirror(x, out):
    ct.store(out, (0, 0), ct.load(x, (0, 0), (128, 128)))


@hlopass.rule("stablehlo.cosine")
def to_launch(op, rw):
    (x,) = op.operands
    return cutile.launch(rw, (1,), mirror, (x, cutile.Output(x.shape, x.dtype)))[0]


def nvidias(x):
    return cutile_call((1,), mirror, (x, OutputPlaceholder(x.shape, x.dtype)))


def in_a_loop(f, b):
    def step(i, b):
        return lax.dynamic_update_slice_in_dim(
            b, f(lax.dynamic_slice_in_dim(b, i * 128, 128)), i * 128, 0
        )

    return lax.fori_loop(0, 4, step, b)


USES = {
    "written in place": lambda f, b: b.at[:128].set(f(b[:128])),
    "misaligned": lambda f, b: f(b.ravel()[3 : 3 + 128 * 128].reshape(128, 128)),
    "in a loop": in_a_loop,
}
LAUNCHES = {
    "generated": (lambda x: x @ x, "outline-gemms,default"),
    "a rule's": (jnp.cos, to_launch),
    "the program's": (nvidias, "default"),
}


def fused_launches(module):
    """XLA wraps a launch in a computation of its own, which is named for a fusion."""
    hlo = compiling.compile(module, "sm_90", {}).hlo
    holders = [part for part in hlo.split("\n\n") if cutile.CUSTOM_CALL in part]
    assert holders
    names = (re.search(r"%[\w.-]+", part)[0] for part in holders)
    return [name for name in names if re.search(rf"fusion.*calls={re.escape(name)}\b", hlo)]


def exported_module(monkeypatch, use, launch, mark=lambda f: f):
    monkeypatch.setattr("cuda.tile._compile.get_sm_arch", lambda *_: "sm_90")
    function, pipeline = LAUNCHES[launch]
    exported = hlopass.export(
        jax.jit(
            mark(lambda b: USES[use](function, b)), donate_argnums=(0,) * (use != "misaligned")
        ),
        pipeline=pipeline,
        target="sm_90",
        disabled_checks=[jax.export.DisabledSafetyCheck.custom_call(cutile.CUSTOM_CALL)],
    )(spec(512, 128, dtype="bfloat16"))
    return ir.Module.parse(exported.mlir_module(), mlir.make_ir_context())


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize("use", USES)
def test_no_launch_is_inside_a_fusion(monkeypatch, use, launch):
    assert not fused_launches(exported_module(monkeypatch, use, launch))


@pytest.mark.parametrize("launch", ["generated", "the program's"])
@pytest.mark.parametrize("use", USES)
def test_nor_on_a_stream(monkeypatch, use, launch):
    module = exported_module(monkeypatch, use, launch, hlopass.stream(1))
    assert "_xla_stream_annotation" in str(module) and not fused_launches(module)


def test_a_barrier_in_marked_work_stays_on_the_main_stream():
    @hlopass.stream(1)
    def f(x):
        return jax.jit(lambda y: lax.optimization_barrier(y @ y) @ y)(x)

    report = hlopass.audit(f, spec(256, 256), target="sm_90")
    assert len(report.regions) == 2


@pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="XLA does not fuse it there")
def test_without_the_barriers_it_would_be(monkeypatch):
    monkeypatch.setattr(fences, "add_missing", lambda module: [])
    assert fused_launches(exported_module(monkeypatch, "misaligned", "the program's"))


@pytest.mark.usefixtures("no_cubins")
@pytest.mark.parametrize("prepare", [lambda x: x, jnp.cos])
def test_the_gradient_of_a_launch_on_a_stream_compiles(prepare):
    def loss(w, x):
        with hlopass.stream(1):
            y = prepare(x) @ w
        return jnp.sin(y).sum()

    function, args = jax.value_and_grad(loss, (0, 1)), (spec(16, 64), spec(32, 16))
    pipeline = "outline-gemms{force=true},assign-streams"
    assert hlopass.audit(function, *args, pipeline=pipeline, target="sm_90").after.kernels
