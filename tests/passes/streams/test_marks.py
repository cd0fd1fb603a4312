"""`assign-streams`, judged by the thunks of the real XLA:GPU compiler. Nothing runs on a GPU."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import PartitionSpec as P

import hlopass
from support import assert_close, lowered, mesh, normal
from support.gpu import h100s, on_h100, streams_in_thunks

pytestmark = pytest.mark.filterwarnings("ignore::hlopass.OptionsWarning")

X = normal(64, 64) / 8


def branches(x):
    with hlopass.stream(1):
        left = jnp.tanh(x @ x)
    with hlopass.stream(2):
        right = jnp.where(x > 0, x.T @ x, 0)
    return left + right


def decorated(x):
    return hlopass.stream(3)(jnp.sin)(x) @ x


def bare(x):
    with set_xla_metadata(_xla_stream_annotation="4"):
        y = jnp.exp(x @ x)
    return y + x


def back_and_forth(x):
    with hlopass.stream(1):
        y = x @ x
    y = jnp.sin(y) @ x
    with hlopass.stream(1):
        return y @ x


def nested(x):
    with hlopass.stream(1):
        return jax.jit(lambda x: hlopass.stream(2)(jnp.matmul)(jnp.sin(x), x))(x) @ x


def in_a_loop(x):
    return lax.fori_loop(0, 3, lambda _, x: branches(x), x)


def around_a_loop(x):
    with hlopass.stream(5):
        return lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ x), x)


def in_a_branch(x):
    return lax.cond(x[0, 0] > 0, branches, decorated, x)


def shared_function(x):
    inner = jax.jit(lambda x: jnp.tanh(x @ x))
    return hlopass.stream(1)(inner)(x) + hlopass.stream(2)(inner)(-x) + inner(x * 2)


def around_an_inner_jit(x):
    with hlopass.stream(6):
        return hlopass.jit(lambda x: jnp.tanh(x @ x))(x)


def around_other_streams(x):
    with hlopass.stream(6):
        return jnp.sin(hlopass.jit(branches)(x))


def gradient(x):
    return jax.grad(lambda x: branches(x).sum())(x)


PROGRAMS = {
    branches: {1, 2},
    decorated: {3},
    bare: {4},
    back_and_forth: {1},
    nested: {1, 2},
    in_a_loop: {1, 2},
    around_a_loop: {5},
    in_a_branch: {1, 2, 3},
    shared_function: {1, 2},
    around_an_inner_jit: {6},
    around_other_streams: {1, 2, 6},
    gradient: {1, 2},
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_xla_uses_the_streams(program):
    found = streams_in_thunks(hlopass.jit(program).lower(on_h100(256, 256)))
    assert set(found) == PROGRAMS[program]


@pytest.mark.parametrize("program", PROGRAMS)
def test_results_are_unchanged(program):
    assert_close(hlopass.jit(program, pipeline="assign-streams")(X), jax.jit(program)(X))


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_second_run_changes_nothing(program):
    once = hlopass.rewrite(lowered(program, X), target="sm_90")
    assert hlopass.rewrite(once, target="sm_90") == once


@pytest.mark.parametrize("chain", [jax.nn.softmax, lambda x: jax.nn.gelu(x @ x)])
def test_a_chain_is_one_region_though_jax_marks_only_some_of_its_ops(chain):
    lowered = hlopass.jit(hlopass.stream(1)(chain)).lower(on_h100(256, 256))
    assert streams_in_thunks(lowered) == [1]
    (program,) = re.findall(r"func\.func private @\w+_rewritten.*?return", lowered.as_text(), re.S)
    assert "= stablehlo." not in program


def test_without_the_pass_xla_ignores_a_mark():
    def program(x):
        return hlopass.stream(1)(jnp.sin)(x) + jnp.cos(x)

    counts = [len(streams_in_thunks(j(program).lower(on_h100(99)))) for j in (jax.jit, hlopass.jit)]
    assert counts == [0, 1]


def test_a_mark_outside_reaches_into_a_plain_jits_inner_jit():
    assert streams_in_thunks(jax.jit(around_an_inner_jit).lower(on_h100(256, 256))) == [6]


def test_streams_survive_serialization():
    x = on_h100(256, 256)
    stored = hlopass.export(branches, target="sm_90")(jax.ShapeDtypeStruct(x.shape, x.dtype))
    loaded = jax.export.deserialize(stored.serialize())
    assert streams_in_thunks(jax.jit(loaded.call).lower(x)) == [1, 2]


def test_effects_stay_in_order_and_off_the_stream():
    seen = []

    @hlopass.stream(1)
    def noisy(x):
        for step in range(2):
            x = io_callback(lambda x, n=step: seen.append(n) or x, x, jnp.sin(x), ordered=True)
        return x

    with pytest.warns(hlopass.PassWarning, match="stays off stream 1: it has side effects"):
        assert_close(hlopass.jit(noisy, pipeline="assign-streams")(X), jnp.sin(jnp.sin(X)))
    jax.effects_barrier()
    assert seen == [0, 1]


def test_inside_shard_map():
    def per_shard(x):
        return lax.psum(hlopass.stream(1)(jnp.tanh)(x), "i")

    f = jax.shard_map(per_shard, mesh=mesh(), in_specs=P("i"), out_specs=P())
    assert len(hlopass.explain(f, X, pipeline="assign-streams").fired) == 1
    assert_close(hlopass.jit(f, pipeline="assign-streams")(X), f(X))


def test_a_sharded_contraction_stays_on_the_main_stream():
    def on(*axes):
        return jax.ShapeDtypeStruct(
            (8, 8), "float32", sharding=jax.NamedSharding(h100s(2), P(*axes))
        )

    program = hlopass.jit(hlopass.stream(1)(jax.jit(lambda a, b: jnp.sin(a) @ b)))
    with pytest.warns(hlopass.PassWarning, match="dot_general stays off stream 1: the partitioner"):
        assert streams_in_thunks(program.lower(on(None, "gpu"), on("gpu"))) == [1]


def test_work_that_reads_nothing_makes_no_region():
    program = hlopass.jit(lambda x: hlopass.stream(1)(lambda: jnp.sin(jnp.arange(8.0)))() + x)
    with pytest.warns(hlopass.PassWarning, match="it reads no array"):
        assert not streams_in_thunks(program.lower(on_h100(8)))


def scoped(x):
    ends = []
    for name in ("left", "right"):
        with jax.named_scope(f"side_{name}"):
            ends.append(jax.nn.silu(x @ (x + len(name))).sum(0))
    return (ends[0] * ends[1]).sum()


@pytest.mark.parametrize(
    ("options", "streams"),
    [
        ('where="scope == side_*"', [1, 1, 1, 2, 2]),
        ('where="scope == side_left" stream=7', [7, 7]),
        ('where="op == dot_general" stream=0', [0, 0]),
    ],
)
def test_where_marks_work_forward_and_backward(options, streams):
    pipeline, step = f"assign-streams{{{options}}}", jax.value_and_grad(scoped)
    fired = hlopass.explain(step, X, pipeline=pipeline, target="sm_90").fired
    assert sorted(int(remark.message.split()[-1]) for remark in fired) == streams
    assert_close(hlopass.jit(step, pipeline=pipeline)(X), step(X), 1e-4)
    once = hlopass.rewrite(jax.jit(step).lower(X).as_text(debug_info=True), pipeline)
    with pytest.warns(hlopass.PassWarning, match="already"):
        assert hlopass.rewrite(once, pipeline).count("no_inline") == len(streams)


@pytest.mark.parametrize("options", ["streams=1", "streams=1024", "stream=1", "stream=-1 where=x"])
def test_bad_options(options):
    with pytest.raises(hlopass.Error, match="stream"):
        hlopass.jit(jnp.sin, pipeline=f"assign-streams{{{options}}}")


def test_a_pipeline_that_would_ignore_a_mark_says_so():
    with pytest.warns(hlopass.PassWarning, match="the pipeline lacks this pass"):
        hlopass.jit(branches, pipeline="").lower(on_h100(8, 8))


def test_unmarked_work_is_left():
    with pytest.warns(hlopass.PassWarning, match="no work is marked"):
        hlopass.jit(jnp.sin, pipeline="assign-streams")(X)


@pytest.mark.parametrize("number", [-1, 1024, 1.0, "1", True])
def test_a_bad_stream_is_an_error(number):
    with pytest.raises(hlopass.Error, match="a stream is an integer"):
        hlopass.stream(number)


@pytest.mark.parametrize("mark", ["-1", "one", "99999999999"])
def test_a_bad_bare_mark_is_caught_before_xla_aborts_on_it(mark):
    with pytest.raises(hlopass.Error, match="a stream is an integer"):
        hlopass.rewrite(lowered(bare, X).replace('"4"', f'"{mark}"'), target="sm_90")
