"""`assign-streams{streams=N}`, judged by the real XLA:GPU compiler. Nothing runs on a GPU."""

import re

import jax
import jax.numpy as jnp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax, nn
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from workloads import branches

import hlopass
from hlopass.passes.streams import waves
from hlopass.passes.streams.costs import Cost
from support import assert_close, lowered, mesh, normal, spec
from support.gpu import h100s, streams_in_thunks

pytestmark = pytest.mark.filterwarnings("ignore::hlopass.OptionsWarning")

FOUR = "assign-streams{streams=4}"
TOWERS, SHAPES = branches.towers(count=3, depth=2, batch=8, width=32)


def values(shapes):
    seeds = iter(range(1000))
    return jax.tree.map(lambda x: normal(*x.shape, seed=next(seeds)) / 4, shapes)


def explained(function, *args, pipeline=FOUR):
    return hlopass.explain(function, *args, pipeline=pipeline, target="sm_90")


def streams(report):
    return [int(re.search(r"on stream (\d+)", remark.message)[1]) for remark in report.fired]


def in_a_loop(xs, weights):
    return lax.fori_loop(0, 2, lambda _, xs: jnp.split(TOWERS(xs, weights) ** 2 / 9, 3, 1), xs)


def gradient(xs, weights):
    return jax.grad(lambda weights: jnp.tanh(TOWERS(xs, weights).mean()))(weights)


def large_tower(x, layers):
    for w, b in layers * 4:
        x = nn.gelu(x @ w + b)
    return x


def shared_function(xs, weights):
    """It is not inlined. Its calls go on streams, so its own branches cannot."""
    fork = jax.jit(lambda x, y, layers: large_tower(x, layers) * large_tower(y, layers[::-1]))
    return [fork(x, -x, layers) for x, layers in zip(xs, weights, strict=True)]


def partly_marked(xs, weights):
    return hlopass.stream(1)(TOWERS)(xs[:1], weights[:1]), TOWERS(xs[1:], weights[1:])


PROGRAMS = {
    TOWERS: [1, 2, 3],
    in_a_loop: [1, 2, 3],
    gradient: [1, 2, 3, 1, 2, 3, 4],
    shared_function: [1, 2, 3],
    partly_marked: [1, 2, 3],
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_tower_is_one_region_and_they_overlap(program):
    assert streams(explained(program, *SHAPES)) == PROGRAMS[program]
    report = hlopass.audit(program, *SHAPES, pipeline=FOUR, target="sm_90")
    assert report.ok and len(report.regions) == len(PROGRAMS[program]), report
    assert {1, 2} <= set(report.regions[0].overlaps)
    arguments = values(SHAPES)
    assert_close(hlopass.jit(program, pipeline=FOUR)(*arguments), program(*arguments), 1e-4)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_second_run_changes_nothing(program):
    once = hlopass.rewrite(lowered(program, *SHAPES), FOUR, target="sm_90")
    with pytest.warns(hlopass.PassWarning, match="already"):
        assert hlopass.rewrite(once, FOUR, target="sm_90") == once


@pytest.mark.parametrize("name", ["inception", "experts"])
def test_models(name):
    model, shapes = branches.MODELS[name]()
    report = hlopass.audit(model, *shapes, pipeline=FOUR, target="sm_90")
    assert report.ok and [len(region.overlaps) for region in report.regions] == [3] * 4, report


def test_only_the_join_stays_on_the_main_stream():
    def program(xs, weights, scale):
        scaled = [x * scale for x in xs]
        return TOWERS(scaled, jax.tree.map(jnp.transpose, weights))

    text = hlopass.rewrite(lowered(program, *SHAPES, spec()), FOUR, target="sm_90")
    main = text.partition("func.func private")[0]
    assert re.findall(r"= stablehlo\.(\w+)", main) == ["concatenate"]


def test_an_epilogue_stays_with_its_product_on_the_main_stream():
    def program(big, w, x):
        return nn.relu(big @ big)[:8, :32] @ w, x @ (w * 2), x[:4] @ (w * 3) @ w

    text = hlopass.rewrite(
        lowered(program, spec(4096, 4096), spec(32, 32), spec(8, 32)), FOUR, target="sm_90"
    )
    assert "no_inline" in text and "maximum" in text.partition("func.func private")[0]


def test_branches_are_balanced_over_fewer_streams():
    def program(xs, ws):
        return [jnp.linalg.multi_dot([x, w]) for x, w in zip(xs, ws, strict=True)]

    xs, ws = (
        [spec(128, k) for k in (4096, 1024, 1024, 1024)],
        [spec(k, 128) for k in (4096, *[1024] * 3)],
    )
    fired = explained(program, xs, ws, pipeline="assign-streams{streams=2}").fired
    assert [remark.message.split()[1] for remark in fired] == ["1", "3"]


@pytest.mark.usefixtures("no_cubins")
def test_after_outline_gemms():
    report = hlopass.audit(TOWERS, *SHAPES, pipeline=f"outline-gemms,{FOUR}", target="sm_90")
    assert report.ok and not report.notes, report
    assert [(len(x.kernels), len(x.overlaps)) for x in report.regions] == [(2, 2)] * 3


def two(n):
    return lambda a, b, c, d: (a @ b, c @ d), *[spec(n, n)] * 4


def printing(a, b):
    for x in (a, b):
        jax.debug.print("{}", x, ordered=True)
    return a


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ((lambda x, w: nn.relu(x @ w) @ w + x, spec(8, 8), spec(8, 8)), "single chain"),
        (two(4096), "fills the GPU"),
        ((lambda x, q, k: (x @ q, x @ k.T), *[spec(64, 64)] * 3), "XLA will merge it"),
        ((jnp.sin, spec(8)), "no product"),
        ((lambda a, b: printing(a @ a, b), spec(8, 8), spec(8)), "keep their order"),
        ((two(8)[0], *[spec(*jax.export.symbolic_shape("n, n"))] * 4), "dynamic shape"),
    ],
)
def test_what_it_leaves_alone(program, reason):
    if "dynamic" in reason:
        with pytest.warns(hlopass.PassWarning, match=reason):
            hlopass.export(program[0], pipeline=FOUR, target="sm_90")(*program[1:])
        return
    report = explained(*program)
    assert not report.fired and reason in str(report)


def test_a_small_product_leaves_room_and_force_overrules_the_model():
    assert streams(explained(*two(512))) == [1, 2]
    assert streams(explained(*two(4096), pipeline="assign-streams{streams=4 force=true}")) == [1, 2]


def test_where_limits_what_may_move():
    report = explained(*two(64), pipeline='assign-streams{streams=4 where="flops > 1e9"}')
    assert not report.fired and "does not select" in str(report)


def sharded(devices, shapes):
    xs, weights = shapes

    def on(axes):
        return lambda x: jax.ShapeDtypeStruct(
            x.shape, x.dtype, sharding=NamedSharding(devices, axes)
        )

    return [jax.tree.map(on(P(devices.axis_names)), xs), jax.tree.map(on(P()), weights)]


def test_sharded_work_moves_unless_it_needs_a_collective():
    shapes = sharded(h100s(2), SHAPES)
    assert streams_in_thunks(hlopass.jit(TOWERS, pipeline=FOUR).lower(*shapes)) == [1, 2, 3]

    shapes = sharded(mesh(), SHAPES)
    assert "will add a collective" in str(explained(gradient, *shapes))
    report = hlopass.audit(gradient, *shapes, pipeline=FOUR, target="sm_90")
    assert report.ok and report.streams[:3] == (1, 2, 3) and not report.notes, report
    arguments = jax.device_put(values(SHAPES), jax.tree.map(lambda x: x.sharding, shapes))
    assert_close(hlopass.jit(gradient, pipeline=FOUR)(*arguments), gradient(*values(SHAPES)))

    with pytest.warns(hlopass.PassWarning, match="nested jit's arguments are not known"):
        jax.jit(lambda *args: hlopass.jit(TOWERS, pipeline=FOUR)(*args)).lower(*shapes)


def test_in_shard_map_collectives_stay_on_the_main_stream():
    def local(xs, weights):
        return TOWERS([lax.psum(x, "i") for x in xs], weights)

    program = jax.shard_map(local, mesh=mesh(), in_specs=(P("i"), P()), out_specs=P())
    report = hlopass.audit(program, *SHAPES, pipeline=FOUR, target="sm_90")
    assert report.ok and report.streams == (1, 2, 3) and not report.notes, report
    assert_close(hlopass.jit(program, pipeline=FOUR)(*values(SHAPES)), program(*values(SHAPES)))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(waves.Kind), st.sets(st.integers(0, 99), max_size=3))))
def test_on_any_graph_a_waves_branches_are_independent_and_need_nothing_later(drawn):
    nodes = [
        waves.Node(kind, Cost(1), frozenset(n % index for n in needs if index))
        for index, (kind, needs) in enumerate(drawn)
    ]
    place = {}
    for number, wave in enumerate(waves.waves(nodes)):
        for lane, branch in enumerate(wave):
            assert place.keys().isdisjoint(branch.nodes)
            place |= dict.fromkeys(branch.nodes, (number, lane))
    upstream = []
    for index, node in enumerate(nodes):
        direct = {(place[n], False) for n in node.needs if n in place}
        indirect = {
            (at, left or place.get(n) != at) for n in node.needs for at, left in upstream[n]
        }
        upstream.append(direct | indirect)
        if index in place:
            assert node.kind is not waves.Kind.PINNED
            for at, left in upstream[index]:
                assert at[0] < place[index][0] or (at == place[index] and not left)
