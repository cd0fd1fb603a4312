"""The audit, with the real XLA:GPU compiler. Nothing runs on a GPU."""

import functools
import warnings
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import compute_on
from jax.experimental.xla_metadata import set_xla_metadata

import hlopass
from hlopass.gpu.streams import GRAPH_MODE, GRAPH_SIZE, IN_FLIGHT
from hlopass.pipeline.target import ARCHITECTURES
from support import lowered, spec
from support.gpu import on_h100, streams_in_thunks

IS_NEW = hlopass.Target().jax_version >= (0, 12)
NEEDED = dict(
    sorted((({} if IS_NEW else {GRAPH_MODE: "CONCURRENT", GRAPH_SIZE: 1}) | {IN_FLIGHT: 6}).items())
)
XS = [spec(256, 256)] * 6

audit = functools.partial(hlopass.audit, target="sm_90")


def with_metadata(number, function):
    def marked(x):
        with set_xla_metadata(_xla_stream_annotation=str(number)):
            return function(x)

    return marked


def with_compute_on(number, function):
    if hlopass.Target().jax_version >= (0, 11):
        pytest.skip("JAX has removed this form")

    def marked(x):
        with compute_on.compute_on(f"gpu_stream:{number}"):
            return function(x)

    return marked


def around_a_jit(number, function):
    return with_metadata(number, jax.jit(function))


def decorated(number, function):
    decorator = getattr(compute_on, "compute_on2", compute_on.compute_on)
    spaces = jax.memory.Space.Device
    return decorator(function, compute_type=f"gpu_stream:{number}", out_memory_spaces=spaces)


def six(mark=lambda number, function: hlopass.stream(number)(function)):
    return lambda xs: sum(mark(i + 1, lambda x: jnp.tanh(x @ x))(x) for i, x in enumerate(xs))


@pytest.mark.parametrize("mark", [with_metadata, with_compute_on, around_a_jit])
def test_each_silent_no_op_is_flagged_and_its_repair_passes(mark):
    report = audit(jax.jit(six(mark)), XS)
    assert not report.ok and "is lost: XLA" in report.failures[0], report
    assert "test_audit.py" in report.failures[0]
    report = audit(hlopass.jit(six(mark)), XS)
    assert report.ok and report.streams == (1, 2, 3, 4, 5, 6) and report.graph_width == 6, report
    assert all(len(region.overlaps) == 5 for region in report.regions)


def test_streams_that_xla_serializes_are_flagged_with_the_option_that_cures_it():
    report = audit(jax.jit(six(decorated)), XS)
    assert report.streams == (1, 2, 3, 4, 5, 6) and report.graph_width == 1 + IS_NEW
    assert not report and "serialized" in report.failures[0] and str(NEEDED) in str(report)
    assert audit(jax.jit(six(decorated), compiler_options=NEEDED), XS).ok
    assert audit(hlopass.jit(six(decorated)), XS).ok


def test_with_no_cuda_graph_the_streams_themselves_overlap():
    options = {"xla_gpu_enable_command_buffer": "", IN_FLIGHT: 6}
    report = audit(jax.jit(six(decorated)), XS, compiler_options=options)
    assert report.ok and report.graph_width is None and "no CUDA graph" in str(report)


def test_a_branch_that_fuses_with_the_join_is_flagged():
    report = audit(lambda x, y: hlopass.stream(1)(jnp.matmul)(x, x) + jnp.sin(y), *XS[:2])
    assert not report.ok and "fused into what waits for it" in report.failures[0]


def test_a_region_with_nothing_beside_it_is_only_noted():
    report = audit(lambda x: hlopass.stream(1)(jnp.sin)(x) @ x, XS[0])
    assert report.ok and report.streams == (1,) and "nothing can run beside" in str(report)


def test_a_mark_that_a_pass_drops_is_flagged():
    function = hlopass.stream(1)(lax.erf)
    with warnings.catch_warnings(action="ignore"):
        report = audit(function, XS[0], pipeline="chlo-legalize-to-stablehlo,default")
    assert not report.ok and "a pass dropped the mark" in str(report)


@pytest.mark.parametrize("pipeline", ["default", "assign-streams{streams=2}"])
def test_scans_their_gradients_and_regions_with_several_results(pipeline):
    def mark(number):
        return hlopass.stream(number) if pipeline == "default" else lambda function: function

    def step(states, weights):
        pairs = enumerate(zip(states, weights, strict=True), 1)
        return [mark(i)(lambda h, w: jnp.tanh(h @ w) @ w)(*pair) for i, pair in pairs], states

    def loss(states, weights):
        return sum((y**2).sum() for y in jax.tree.leaves(lax.scan(step, states, weights)))

    def both(a, b, c, d):
        return [
            mark(i)(lambda x, y: (h := x @ y, h @ y))(*x) for i, x in [(1, (a, b)), (2, (c, d))]
        ]

    stacks = [spec(3, 256, 256)] * 2
    for report in (
        audit(jax.grad(loss, (0, 1)), XS[:2], stacks, pipeline=pipeline),
        audit(both, *XS[:4], pipeline=pipeline),
    ):
        # JAX 0.10's scheduler does serialize the loops' regions.
        assert report.streams == (1, 2) and "stream 0" not in str(report), report
        assert report.ok or hlopass.Target().jax_version < (0, 11), report
    whole = hlopass.stream(1)(lambda x, ws: lax.scan(lambda h, w: (h @ w, h), x, ws))
    assert audit(whole, XS[0], stacks[0]).streams == (1,)


def test_any_function_can_be_audited():
    def function(xs, key):
        def step(_, xs):
            inner = lax.fori_loop(0, 2, lambda _, xs: [six()(xs) * n for n in (1, 2)], xs)
            return lax.cond(inner[0][0, 0] > 0, lambda: [six()(inner), xs[0]], lambda: xs)

        xs = lax.fori_loop(0, 3, step, xs)
        jax.debug.print("{}", xs[0][0])
        mine = jax.ffi.ffi_call("my_own_kernel", XS[0])(jnp.linalg.cholesky(xs[0]))
        return mine + jax.random.normal(key, mine.shape)

    report = audit(function, XS[:2], jax.random.key(0))
    assert report.ok and len({region.within for region in report.regions}) == 2, report
    assert [len(region.overlaps) for region in report.regions] == [1] * 4
    assert "my_own_kernel has no handler" in str(report)
    assert "no work is marked" in str(audit(jnp.sin, XS[0]))


@pytest.mark.parametrize("target", ARCHITECTURES)
def test_each_architecture(target):
    try:
        assert audit(six(), XS[:2], target=target).streams == (1, 2)
    except hlopass.Error as error:
        if jax.__version_info__ >= (0, 12) or not str(error).endswith("cannot compile for sm_107"):
            raise


@pytest.mark.parametrize(
    ("function", "settings", "problem"),
    [
        (jnp.sin, {"target": "cpu"}, "of an NVIDIA GPU"),
        (jnp.sin, {"target": None}, "give target"),
        (jnp.sin, {"compiler_options": {"xla_nonsense": 1}}, "XLA cannot compile it"),
        (jax.jit(with_metadata("one", jnp.sin)), {}, "a stream is an integer"),
    ],
)
def test_mistakes(function, settings, problem):
    with pytest.raises(hlopass.Error, match=problem):
        audit(function, XS[0], **settings)


def test_the_command_reports_and_draws(opt, tmp_path):
    source, picture = lowered(six(), XS[:3]), tmp_path / "schedule.svg"
    result = opt("--audit", "--target", "sm_90", "--draw-schedule", picture, stdin=source)
    assert result.status == 0 and "CUDA graph width: 3" in result.err and "no_inline" in result.out
    assert "compiler_options={" in result.err
    labels = [node.text for node in ElementTree.parse(picture).findall(".//{*}text")]
    assert {"main", "stream 1", "stream 2", "stream 3"} <= set(labels)

    result = opt("--audit", "--target", "sm_90", "-p", "", stdin=source)
    assert result.status == 1 and "is lost" in result.err and not result.out
    assert opt("--audit", stdin=source).status == 2


def test_jit_passes_the_options_that_overlap_needs(tmp_path):
    def options(jitted):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        jitted.lower([on_h100(8, 8)] * 6).compile({"xla_dump_to": str(folder)})
        return min(folder.glob("*.debug_options")).read_text()

    passed = options(hlopass.jit(six()))
    assert all(f"{name}: {value}" in passed for name, value in NEEDED.items())
    assert f"{IN_FLIGHT}: 3" in options(hlopass.jit(six(), compiler_options={IN_FLIGHT: 3}))


def test_where_it_cannot_it_says_which_to_set():
    def nested(xs):
        return hlopass.jit(six())(xs)

    xs, told = [on_h100(8, 8)] * 6, functools.partial(pytest.warns, match=str(NEEDED))
    with told(hlopass.OptionsWarning):
        assert len(streams_in_thunks(jax.jit(nested).lower(xs))) == 6
    with told(hlopass.OptionsWarning):
        hlopass.export(six(), target="sm_90")(XS)
    with told(hlopass.OptionsWarning):
        jax.export.export(hlopass.jit(six()), platforms=["cuda"])(XS)
    with warnings.catch_warnings(action="error"):
        jax.jit(nested, compiler_options=NEEDED).lower(xs)
        hlopass.jit(nested).lower(xs)
        jax.jit(nested).lower(XS)
