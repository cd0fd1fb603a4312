"""What `hlopass.jit` adds to `jax.jit`, and what it must not disturb."""

import concurrent.futures
import functools
import gc
import inspect
import re
import weakref

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlopass
from support import assert_close, lowered, normal, seven_to_nine, spec

X = np.arange(4, dtype=np.float32)


def times_seven(x):
    """Multiplies."""
    return x * 7


def nearest(p, q):
    with jax.named_scope("distances"):
        squared = ((p[:, None] - q[None]) ** 2).sum(-1)
    return jnp.where(squared > 0, squared, 1).min(1)


def test_decorator_with_and_without_arguments():
    assert_close(hlopass.jit(times_seven)(X), X * 7)
    assert_close(hlopass.jit(pipeline=seven_to_nine)(times_seven)(X), X * 9)


def test_looks_like_the_function():
    f = hlopass.jit(times_seven)
    assert (f.__name__, f.__doc__, f.__wrapped__) == ("times_seven", "Multiplies.", times_seven)
    assert inspect.signature(f) == inspect.signature(times_seven)
    assert isinstance(f, jax.stages.Wrapped)
    assert "module @jit_times_seven" in f.lower(X).as_text()


def op_names(jit, *args):
    text = jit(nearest).lower(*args).compile().as_text()
    return set(re.findall(r'op_name="(jit[^"]*/[^"]*)"', text))


def test_profiles_show_the_same_names():
    small = spec(5, 3), spec(5, 3)
    assert op_names(hlopass.jit, *small) == op_names(jax.jit, *small)


def test_new_ops_keep_the_scope_of_those_they_replace():
    assert "jit(nearest)/distances/reduce_sum" in op_names(hlopass.jit, spec(99, 3), spec(99, 3))


def test_a_jit_made_in_a_loop_traces_once():
    traces = []

    def f(x):
        traces.append(x)
        return x + 1

    for _ in range(3):
        hlopass.jit(f)(X)
    assert len(traces) == 1


def test_does_not_share_caches_with_other_pipelines():
    results = [
        jit(times_seven)(X)
        for jit in (jax.jit, functools.partial(hlopass.jit, pipeline=seven_to_nine), hlopass.jit)
    ]
    assert_close(results, [X * 7, X * 9, X * 7])


def test_does_not_keep_the_function_alive():
    def f(x):
        return x + 1

    hlopass.jit(f)(X)
    alive = weakref.ref(f)
    del f
    gc.collect()
    assert alive() is None


def test_several_threads():
    shared = hlopass.jit(nearest)

    def work(n):
        p = normal(60 + n, 3)
        own = hlopass.jit(lambda x: x * 7 - n, pipeline=seven_to_nine)
        assert_close((own(X), shared(p, p + 1)), (X * 9 - n, nearest(p, p + 1)))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(10, 26)))) == 16


def test_pickling_keeps_the_pipeline():
    f = cloudpickle.loads(cloudpickle.dumps(hlopass.jit(lambda x: x * 7, pipeline=seven_to_nine)))
    assert_close(f(X), X * 9)


def test_disable_jit_warns_if_the_function_needs_values():
    f = hlopass.jit(lambda x: x * 7 if x[1] > 0 else x, pipeline=seven_to_nine)
    with jax.disable_jit(), pytest.warns(hlopass.PassWarning, match="runs with no pipeline"):
        assert_close(f(X), X * 7)


def test_evaluating_a_jaxpr_applies_the_pipeline():
    closed = jax.make_jaxpr(hlopass.jit(times_seven, pipeline=seven_to_nine))(X)
    assert_close(jax.core.eval_jaxpr(closed.jaxpr, closed.consts, X), [X * 9])


def test_the_innermost_choice_wins():
    inner = hlopass.jit(times_seven, pipeline="")
    outer = hlopass.jit(lambda x: (inner(x), x * 7), pipeline=["inline", seven_to_nine])
    assert_close(outer(X), (X * 7, X * 9))
    with pytest.warns(hlopass.PassWarning, match="changed nothing.*is sealed"):
        assert_close(hlopass.jit(lambda x: inner(x), pipeline=seven_to_nine)(X), X * 7)


def test_exact_numerics_hold_inside_a_laxer_jit():
    exact, p = hlopass.jit(nearest, numerics="exact"), spec(99, 3)
    text = hlopass.jit(lambda p: exact(p, p)).lower(p).as_text()
    assert text.count("stablehlo.reduce(") == lowered(nearest, p, p).count("stablehlo.reduce(")
    assert "stablehlo.slice" not in text


def test_a_named_pass_that_changes_nothing_warns_at_the_users_line():
    with pytest.warns(hlopass.PassWarning, match="times_seven.*has no stablehlo.reduce") as caught:
        hlopass.jit(times_seven, pipeline="restructure-reductions")(X)
    assert caught[0].filename == __file__


def test_a_target_for_another_platform_is_an_error():
    with pytest.raises(hlopass.Error, match=r"the target is sm_90, but .* for cpu"):
        hlopass.jit(times_seven, target="sm_90")(X)


@pytest.mark.parametrize("options", [{"pipeline": "cze"}, {"numerics": "loose"}, {"pipeline": 3}])
def test_bad_settings_raise_before_any_call(options):
    with pytest.raises(hlopass.Error):
        hlopass.jit(times_seven, **options)
