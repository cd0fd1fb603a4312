"""`hlopass.install`. For a GPU, modules are compiled and not run."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.layout import Format, Layout
from workloads import branches

import hlopass
from support import ROOT, assert_close, mesh, normal, python, seven_to_nine
from support.gpu import on_h100, streams_in_thunks

ONE = np.float32(1)
NO_GPU = "JAX runs nothing on"


@jax.jit
def add_seven(x):
    return x + 7


@pytest.mark.parametrize("platforms", [None, "cpu", ["cpu"]])
def test_no_cache_in_memory_serves_the_wrong_side(platforms):
    assert add_seven(ONE) == 8
    with hlopass.install(seven_to_nine, platforms) as handle:
        results = [add_seven(ONE), add_seven(ONE)]
        assert (handle.seen, handle.changed) == (1, 1)
        thread = threading.Thread(target=lambda: results.append(jax.jit(lambda x: x * 7)(ONE)))
        thread.start(), thread.join()
    assert np.array(results).tolist() == [10, 10, 9] and add_seven(ONE) == 8
    assert "removed: saw 2 modules, changed 2" in repr(handle) and len(handle.explain().fired) == 2


def test_the_latest_installation_holds_and_an_inner_jit_wins():
    first = hlopass.install(seven_to_nine)
    try:
        with hlopass.install(""):
            assert add_seven(ONE) == 8
        assert add_seven(ONE) == 10
        assert jax.jit(lambda x: hlopass.jit(add_seven, pipeline="")(x) * 7)(ONE) == 72
        assert hlopass.verify(add_seven, ONE, pipeline=seven_to_nine).status == "failed"
    finally:
        first.remove()
    first.remove()
    assert add_seven(ONE) == 8


def test_default_reaches_libraries_eager_code_callbacks_and_shards():
    x = normal(64, 99)

    def work():
        rows = jax.device_put(x, jax.NamedSharding(mesh(), jax.P("i")))
        called = jax.jit(lambda x: jax.pure_callback(np.sin, x[0], jnp.cos(x).sum(0)))(x)
        donated = jax.jit(lambda x: x / jnp.cos(x).sum(), donate_argnums=0)(jnp.array(x))
        return jax.scipy.special.logsumexp(x, 0), called, donated, jnp.cos(rows).sum(0)

    with hlopass.install("default{force=true}") as handle:
        results = work()
    assert_close(results, work(), 1e-4)
    assert 0 < handle.changed < handle.seen


def test_a_pass_that_never_applies_warns_once():
    with pytest.warns(hlopass.PassWarning, match="it is not 7") as caught:
        handle = hlopass.install(seven_to_nine)
        jax.jit(lambda x: x + 3)(ONE), jnp.sin(ONE)
        handle.remove()
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("platforms", "problem"),
    [("cude", "did you mean 'cuda'"), ("rocm", "no 'rocm'"), ("tpu", "no 'tpu'"), ([], "a list")],
)
def test_an_unknown_or_absent_platform_raises(platforms, problem):
    with pytest.raises(hlopass.Error, match=problem):
        hlopass.install("default", platforms)


def test_the_persistent_cache_serves_no_wrong_side_and_no_backend_is_started(tmp_path):
    script = f"""
import sys; sys.path.insert(0, {str(ROOT / "tests")!r})
import jax, numpy, hlopass, support
handle = hlopass.install(support.seven_to_nine, "cpu")
jax.config.update("jax_num_cpu_devices", 3)  # which is too late once a backend is there
jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))
f = jax.jit(lambda x: x + 7)
for _ in range(2):
    print(f(numpy.int32(1)), end=" ")
    handle.remove()
    print(f(numpy.int32(1)), end=" ")
    handle = hlopass.install(support.seven_to_nine)
print(sum(hits))
"""
    assert python("-c", script) == "10 8 10 8 2\n"


def marked(x):
    return hlopass.stream(1)(jnp.sin)(x) + hlopass.stream(2)(jnp.cos)(x)


@pytest.mark.parametrize("platforms", ["gpu", "cuda"])
def test_gpu_means_the_gpu_and_not_the_cpu(platforms):
    x = on_h100(64)
    with pytest.warns(hlopass.PassWarning, match=NO_GPU):
        handle = hlopass.install(["default", seven_to_nine], platforms)
    with handle:
        assert add_seven(ONE) == 8 and handle.seen == 0
        assert streams_in_thunks(jax.jit(lambda x: marked(x) * 7).lower(x)) == [1, 2]
    assert (handle.seen, handle.changed) == (1, 1)
    assert not streams_in_thunks(jax.jit(marked).lower(x))


@pytest.mark.parametrize("is_sealed", [False, True])
def test_streams_are_assigned_inside_xla_after_it_has_merged_products(is_sealed):
    model, shapes = branches.towers(count=3, depth=2, batch=64, width=64)
    (x, *_), weights = jax.tree.map(lambda x: on_h100(*x.shape), shapes)

    def program(x, weights):
        x = hlopass.jit(jnp.sin)(x) if is_sealed else x
        return lax.slice_in_dim(model([x] * 3, weights), 0, 192, 3, axis=1)

    with hlopass.install("assign-streams{streams=4}") as handle:
        lowered = jax.jit(program, donate_argnums=0).lower(x, weights)
        assert streams_in_thunks(lowered) == [1, 2, 3]
        assert "input_output_alias={ {}: (0" in lowered.compile().as_text()
    is_inside = not is_sealed and hlopass.Target().jax_version >= (0, 11)
    assert ("inside XLA" in str(handle.explain())) == is_inside
    assert ("XLA will merge it" in str(handle.explain())) != is_inside
    assert handle.seen == handle.changed == 2


@pytest.mark.parametrize("feature", ["algorithm=dot_f32_f32_f32", "{0,1}", "input_output_alias"])
def test_what_the_round_trip_would_lose_is_kept(feature):
    x = on_h100(64, 64)
    precision = "F32_F32_F32" if "algorithm" in feature else None
    options = {
        "{0,1}": {"in_shardings": Format(Layout((1, 0)), x.sharding)},
        "input_output_alias": {"donate_argnums": 0},
    }

    def program(a, b, c, d):
        return (jnp.dot(a, b, precision=precision) + jnp.dot(c, d, precision=precision)).ravel()

    with hlopass.install("assign-streams{streams=2}"):
        lowered = jax.jit(program, **options.get(feature, {})).lower(x, x, x, x)
        assert feature in lowered.compile().as_text() and streams_in_thunks(lowered) == [1, 2]
