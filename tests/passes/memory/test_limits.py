"""`fit-memory` keeps to its limit or raises, on any target."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from workloads import memory

import hlopass
from hlopass import Value
from hlopass.check import sites
from support import assert_close, mesh, normal, spec
from support.gpu import on_h100

X = spec(4096, 8)


def row_sums(x):
    return jnp.exp(x @ x.T).sum(1)


def total(x):
    return jnp.exp(x @ x.T).sum()


def determinant(x):
    kernel = jnp.exp(x @ x.T)
    return jnp.linalg.slogdet(kernel)[1]


def test_a_program_that_fits_is_left_alone():
    report = hlopass.explain(hlopass.jit(row_sums, pipeline="", memory_limit="1GB"), X)
    assert not report.fired and "it fits already" in str(report)


def test_the_absolute_value_of_a_complex_array_is_tiled():
    def f(x):
        return abs(jnp.fft.fft(x)).sum(-1)

    x = normal(804, 512)
    assert_close(hlopass.jit(f, memory_limit="1MiB")(x), f(x))


def test_an_error_names_the_tensor_its_line_and_a_limit_that_works():
    with pytest.raises(hlopass.Error, match=r"tensor<4096x4096xf32> of 64MiB from .*py:\d+") as e:
        hlopass.jit(determinant, memory_limit="1MiB").lower(X)
    (smallest,) = re.findall(r'smallest limit that would do is "(.*)"', str(e.value))
    hlopass.jit(determinant, memory_limit=smallest).lower(X)


def test_the_smallest_limit_of_a_tiled_program_works_too():
    with pytest.raises(hlopass.Error) as e:
        hlopass.jit(jax.grad(total), memory_limit=100).lower(X)
    (smallest,) = re.findall(r'would do is "(.*KiB)"', str(e.value))
    hlopass.jit(jax.grad(total), memory_limit=smallest).lower(X)


def test_a_loop_gets_no_copy_of_a_value_that_it_compares_with_its_maximum():
    def f(x):
        k = x @ x.T
        best = k.max()
        return jax.lax.fori_loop(0, 2, lambda i, n: n + (k == best + i).sum(), 0)

    with pytest.raises(hlopass.Error, match=r"stablehlo\.while reads whole"):
        hlopass.jit(f, memory_limit="1MiB").lower(X)


@pytest.mark.parametrize("combine", [jax.lax.add, jax.lax.mul])
def test_a_reduction_that_does_not_start_from_its_identity_is_not_split(combine):
    with pytest.raises(hlopass.Error, match="does not fit"):
        hlopass.jit(
            lambda x: jax.lax.reduce(x @ x.T, 5.0, combine, (0, 1)), memory_limit="1MiB"
        ).lower(X)


def test_exact_splits_no_sum_of_floats():
    hlopass.jit(row_sums, memory_limit="4MiB", numerics="exact").lower(X)
    with pytest.raises(hlopass.Error, match='at numerics="rounding"'):
        hlopass.jit(total, memory_limit="4MiB", numerics="exact").lower(X)


@pytest.mark.parametrize("limit", ["", "lots", "5 parsecs", "-1MiB", 0, True, '1"} cse{'])
def test_a_limit_that_is_no_size(limit):
    with pytest.raises(hlopass.Error, match="expected a size"):
        hlopass.jit(row_sums, memory_limit=limit)


def test_a_dynamic_shape_is_an_error():
    shape = spec(*jax.export.symbolic_shape("n, 8"))
    with pytest.raises(hlopass.Error, match="dynamic shape"):
        hlopass.export(row_sums, pipeline="fit-memory{limit=1MiB}")(shape)


def test_sharded_arrays_are_tiled_inside_shard_map_and_outside():
    x = jax.device_put(normal(2048, 2), NamedSharding(mesh(), P("i")))
    assert_close(hlopass.jit(lambda x: row_sums(x), memory_limit="200kB")(x), row_sums(x))
    mapped = jax.shard_map(row_sums, mesh=mesh(), in_specs=P("i"), out_specs=P("i"))
    assert_close(hlopass.jit(mapped, memory_limit="200kB")(x), jax.jit(mapped)(x))


def test_an_inner_jit_that_cannot_be_counted_is_reported():
    with pytest.warns(hlopass.PassWarning, match="does not count"):
        hlopass.jit(lambda x: hlopass.jit(row_sums)(x) + 1, memory_limit="1MiB").lower(X)


def test_tune_picks_the_tile_that_it_measures_fastest(monkeypatch):
    def tiles(**options):
        report = hlopass.explain(hlopass.jit(row_sums, memory_limit="60MiB", **options), X)
        return int(re.search(r"in (\d+) tiles", str(report))[1])

    def smallest_wins(modules, device):
        return [(2.0, 1.5) if index == 0 else (1.0, 0.9) for index in range(len(modules) - 1)]

    monkeypatch.setattr(sites, "measure", smallest_wins)
    assert tiles(tune=True, pipeline="") > tiles(pipeline="")


@pytest.mark.parametrize("name", memory.SUITE)
def test_xlas_own_figure_for_an_h100_is_within_the_limit(name):
    workload, limit = memory.SUITE[name], 64 << 20
    args = [on_h100(*x.shape, dtype=x.dtype) for x in workload.arguments(2)]
    fast = hlopass.jit(workload.function, memory_limit=limit, target="sm_90")
    assert np.prod([x.shape[0] for x in args[:2]]) > limit
    assert fast.lower(*args).compile().memory_analysis().temp_size_in_bytes <= limit


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad])
def test_the_work_of_planning_grows_linearly_with_depth(monkeypatch, transform):
    calls, stock = [], Value._users
    monkeypatch.setattr(Value, "_users", lambda self: (calls.append(1) or u for u in stock(self)))

    def work(layers):
        def f(a, b):
            for _ in range(layers):
                a = jax.nn.softmax(a @ b.T) @ b
            return a.sum()

        calls.clear()
        hlopass.jit(transform(f), pipeline="", memory_limit="48MiB").lower(*[spec(4096, 16)] * 2)
        return len(calls)

    assert work(80) < 5 * work(20)
