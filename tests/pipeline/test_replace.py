import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import hlopass
from hlopass import replace
from support import assert_close, lowered, mesh, normal, python, spec

use_log1p = replace(lambda x: jnp.log(1 + x), jnp.log1p)


def marking(pattern, **options):
    """Wrong on purpose, so that a result shows where it matched."""
    return replace(pattern, lambda *args: pattern(*args) + 100, **options)


def scaled(factor):
    composite = lax.composite(lambda x: x * factor, "my.scale")
    return lambda x: composite(x)


def firings(rule, function, *args):
    return len(hlopass.explain(function, *args, pipeline=rule).fired)


def miss(rule, function, *args):
    report = hlopass.explain(function, *args, pipeline=rule)
    assert not report.fired, report
    return report.declined[0].message


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
@pytest.mark.parametrize("shape", [(), (1,), (5,), (2, 1, 3), (0, 2), (2, 2, 2, 2, 2)])
def test_any_shape_and_float_dtype(dtype, shape):
    with jax.enable_x64(dtype == "float64"):
        x = jnp.full(shape, 1e-20 if dtype != "float16" else 1e-4, dtype)
        assert_close(hlopass.jit(lambda x: jnp.log(x + 1), pipeline=use_log1p)(x) / x, x / x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.jit(jnp.log)(jax.jit(lambda x: x + 1.0)(x)),
        lambda x: jnp.log(jnp.ones_like(x) + x),
        lambda x: jnp.log(np.float32(1) + x[:, None] * x),
        lambda x: jnp.log(1 + jnp.broadcast_to(x[:, None], (4, 3))),
        lambda x: jnp.log(jnp.broadcast_to(1 + x, (3, 4))),
        lambda x: jnp.log((1 + x)[:, None]),
        lambda x: jnp.log(jnp.broadcast_to(1 + x[0], (3,))),
        lambda x: jnp.log(jnp.ones((3, 4)) + x),
        lambda x: (y := 1 + x) * jnp.log(y),
        lambda x: jnp.log(1 + (x > 0)[0].astype(np.float32)),
        lambda x: lax.scan(lambda c, x: (jnp.log(1 + c * x), c), 1.0, x),
        lambda x: lax.cond(x[0] > 0, lambda x: jnp.log(1 + x), jnp.sin, x),
        jax.grad(lambda x: (jnp.log(1 + x) ** 2).sum()),
    ],
)
def test_through_calls_broadcasts_and_control_flow(function):
    x = np.abs(normal(4))
    assert firings(use_log1p, function, x) == 1
    assert_close(hlopass.jit(function, pipeline=use_log1p)(x), function(x))


def _rms(x):
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("pattern", "function", "shapes"),
    [
        (jax.nn.softmax, None, [(2, 3, 5)]),
        (jax.nn.softmax, None, [(1, 5)]),
        (jax.nn.gelu, None, [(7,)]),
        (jax.nn.relu, None, [(7, 2)]),
        (jax.nn.logsumexp, None, [(3, 5)]),
        (jnp.var, None, [(3, 5)]),
        (jnp.cumsum, None, [(9,)]),
        (lambda x: jnp.argmax(x, -1), None, [(3, 5)]),
        (lambda x: jnp.argsort(x)[..., :2], None, [(3, 5)]),
        (lambda x: x.T @ x, None, [(3, 5)]),
        (_rms, lambda x: lax.rsqrt(1e-6 + jnp.square(x).mean(-1, keepdims=True)) * x, [(2, 3, 5)]),
        (jnp.matmul, None, [(2, 3, 5), (5, 4)]),
        (lambda a, v: jnp.einsum("ij,j->i", a, v), jnp.dot, [(3, 5), (5,)]),
        (lambda x, w, b: x @ w + b, lambda x, w, b: b + x @ w, [(2, 3, 5), (5, 4), (4,)]),
        (lambda a, b: a * b, lambda a, b: b[None] * a[:, None], [(3,), (3,)]),
        (lambda a, b: a / jnp.exp(b), lambda a, b: a / jnp.exp(b)[:, None], [(3, 3), (3,)]),
        (lambda a, b: a / jnp.exp(b), lambda a, b: a / jnp.exp(b)[None], [(3, 3), (3,)]),
        (lambda a, b: a[:, None] - b[None], None, [(3,), (3,)]),
        (lambda x: jnp.where(x > 0, x, 0.1 * x), lambda x: jnp.where(0 < x, x, x * 0.1), [(5,)]),  # noqa: SIM300
        (lambda a: a / jnp.abs(a), lambda a, b: (a - b) / jnp.abs(a - b), [(5,), (5,)]),
        (lambda m, a: jnp.where(m, a, 0), lambda a, b: jnp.where(a > b, a, 0), [(5,), (5,)]),
        (lambda x, i: x[i], lambda x, y: x[y.astype(int)], [(5, 2), (3,)]),
    ],
)
def test_patterns_whose_ops_depend_on_shape_and_dtype(pattern, function, shapes, dtype):
    args = [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    function = function or pattern
    after = hlopass.jit(function, pipeline=marking(pattern))(*args)
    assert_close(after, jax.jit(function)(*args) + 100, 0.02 if dtype == "bfloat16" else 1e-5)


@pytest.mark.parametrize(
    ("pattern", "function", "where"),
    [
        (None, lambda x: jnp.log(x + 2), "the constant 1 where the stablehlo.add at"),
        (None, lambda x: jnp.log(x + 1.0000001), "has the constant 1.00000012"),
        (None, lambda x: jnp.log(1 - x), "has stablehlo.add where the stablehlo.log at"),
        (None, lambda x: jnp.log(x + x), "the constant 1 where"),
        (None, lambda x: jnp.log(1 + x.astype(complex)), "complex"),
        (lambda x: x + 0.0, lambda x: x + -0.0, "the constant -0"),
        (lambda x: x - jnp.sin(x), lambda x: jnp.sin(x) - x, "has stablehlo.sine where"),
        (lambda x: x * jnp.exp(x), lambda x: x * jnp.exp(x.T), "along"),
        (lambda x: x * jnp.exp(x), lambda x: -x * jnp.exp(x), "stablehlo.negate"),
        (lambda x: x.sum(-1), lambda x: x.sum(0), "dimensions = array<i64: 1> where"),
        (lambda x: x.sum(), lambda x: x.max(), "the constant 0"),
        (lambda x: x.mean(), lambda x: x.sum() / 15, "the constant 16"),
        (lambda x: x > 0, lambda x: x >= 0, "has GT where"),
        (jax.nn.softmax, lambda x: jax.nn.softmax(x, 0), "nearest miss"),
        (lambda x: x - x.sum(-1, keepdims=True), lambda x: x - x.sum(-1), "along"),
        (jnp.matmul, lambda x: jnp.matmul(x, x, precision="highest"), "precision_config"),
        (jnp.matmul, lambda x: jnp.einsum("ki,kj->ij", x, x), "dot_dimension_numbers"),
        (jnp.matmul, lambda x: jnp.einsum("ik,jk->ij", x, x), "rhs_contracting_dimensions = [1]"),
        (scaled(2.0), scaled(3.0), "the constant 3"),
        (jnp.multiply, lambda x: (y := x.argmax(0)) * y, "the pattern is for floats"),
    ],
)
def test_what_differs_does_not_match_and_explain_says_where(pattern, function, where):
    message = miss(marking(pattern) if pattern else use_log1p, function, spec(4, 4))
    assert message.startswith("nearest miss: ") and where in message


@pytest.mark.parametrize(
    ("pattern", "shapes"),
    [
        (scaled(2.0), [(3,)]),
        (jnp.diagonal, [(3, 3)]),
        (lambda a, b: jnp.linalg.inv(a) @ b, [(3, 3), (3, 2)]),
        (lambda a: jnp.linalg.eigvalsh(a) * 2, [(3, 3)]),
        (jnp.matmul, [(4, 4), (3, 4, 4)]),
        (jnp.matmul, [(1, 4, 4), (4, 4, 4)]),
    ],
)
def test_a_pattern_matches_itself_in_memory_and_in_text(pattern, shapes):
    rule, args = marking(pattern), [normal(*shape) for shape in shapes]
    assert_close(hlopass.jit(pattern, pipeline=rule)(*args), pattern(*args) + 100)
    assert_close(hlopass.export(pattern, pipeline=rule)(*args).call(*args), pattern(*args) + 100)


def test_a_saved_composite_of_the_same_name_keeps_its_own_body():
    with pytest.warns(hlopass.PassWarning, match="the constant 3"):
        exported = hlopass.export(scaled(3.0), pipeline=marking(scaled(2.0)))(spec())
    assert exported.call(np.float32(1)) == 3


def test_a_replacement_may_wrap_its_pattern_in_a_composite():
    rule = replace(jnp.sin, lambda x: lax.composite(jnp.sin, "my.sine")(x))
    assert firings(rule, lambda x: jnp.sin(jnp.sin(x)), spec(3)) == 2


def test_integers_of_either_sign():
    rule = marking(lambda x: x // 2, example=(np.int32(1),))
    assert hlopass.jit(lambda x: x // 2, pipeline=rule)(np.uint8(7)) == 103


def test_only_a_dropped_argument_is_made_up_for_by_a_broadcast():
    args = normal(3, 4), normal(4)
    dropping = replace(lambda a, b: (a + b) - a, lambda a, b: b)
    got = hlopass.jit(lambda a, b: (a + b) - a, pipeline=dropping)(*args)
    assert (got == np.broadcast_to(args[1], (3, 4))).all()
    with pytest.raises(hlopass.Error, match=r"gives float32\[4\] where"):
        hlopass.jit(jnp.add, pipeline=replace(jnp.add, lambda a, b: (a + b).sum(0)))(*args)


def test_the_users_default_precision_holds_in_both_functions():
    rule = replace(jnp.matmul, lambda a, b: (b.T @ a.T).T)
    with jax.default_matmul_precision("highest"):
        text = hlopass.jit(jnp.matmul, pipeline=rule).lower(spec(3, 3), spec(3, 3)).as_text()
    assert "transpose" in text and "HIGHEST" in text and "DEFAULT" not in text


def test_only_the_nearest_miss_is_shown():
    def function(x):
        far = jnp.log(x) + jnp.log(jnp.sin(x))
        return far + jnp.log(3 + x)

    (remark,) = hlopass.explain(function, spec(4), pipeline=use_log1p).declined
    assert remark.source.line == function.__code__.co_firstlineno + 2
    with pytest.warns(hlopass.PassWarning, match="use-log1p: changed nothing: nearest miss"):
        hlopass.jit(function, pipeline=use_log1p)(jnp.ones(4))


def test_a_reducer_is_left_alone_and_a_replacement_is_not_replaced_again():
    rule = replace(jnp.add, lambda a, b: a + b + 100)
    assert hlopass.jit(lambda x: x.sum() + x[0], pipeline=rule)(jnp.ones(4)) == 105


def test_the_condition_sees_the_arguments_before_broadcasting():
    seen = []

    def is_large(x, w, b):
        seen.append(b.shape)
        return x.size > 20

    rule = marking(lambda x, w, b: x @ w + b, condition=is_large)
    args = spec(5, 4), spec(4)
    assert firings(rule, lambda x, w, b: x @ w + b, spec(8, 5), *args) == 1 and seen == [(4,)]
    assert "the condition is false" in miss(rule, lambda x, w, b: x @ w + b, spec(2, 5), *args)
    rule = replace(jnp.multiply, lambda x, c: x + x, condition=lambda x, c: c.constant == 2)
    assert firings(rule, lambda x: 2 * x + x * 2 + 3 * x, spec(3)) == 2


def test_levels_examples_and_names():
    rule = replace(lambda a, b: a / b * b, lambda a, b: a, numerics="fast")
    function, args = lambda a, b: a / b * b, (normal(3), np.zeros((2, 3), np.float32))
    assert 'numerics="fast"' in miss(rule, function, *args)
    assert_close(hlopass.jit(function, pipeline=rule, numerics="fast")(*args), args[0] + args[1])
    halve = replace(lambda n: n * 2, lambda n: n << 1, "exact", example=[1], name="by_shift")
    (remark,) = hlopass.explain(lambda n: 2 * n, spec(3, dtype="int8"), pipeline=halve).fired
    assert str(remark).endswith("by-shift: mul(n, 2) -> shift_left(n, 1)")


def test_ffi_calls_under_jit_and_export():
    def mine(a, b):
        result = jax.ShapeDtypeStruct((len(a), b.shape[1]), a.dtype)
        return jax.ffi.ffi_call("my_gemm", result)(a, b, alpha=np.float32(1))

    rule = replace(jnp.matmul, mine, condition=lambda a, b: a.ndim == b.ndim == 2)
    args = spec(3, 4), spec(4, 4)
    function = lambda a, b: (a @ b @ b) @ b[0]  # noqa: E731
    assert hlopass.jit(function, pipeline=rule).lower(*args).as_text().count("@my_gemm") == 2
    assert hlopass.export(function, pipeline=rule)(*args).mlir_module().count("@my_gemm") == 2


def test_a_replacement_may_call_back_into_python():
    def on_host(function):
        return lambda x: jax.pure_callback(function, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    def function(x):
        return on_host(np.negative)(x) + jnp.tanh(x) * jnp.tanh(x[:1])

    x, rule = normal(3), replace(jnp.tanh, on_host(lambda x: np.full_like(x, 3)))
    assert_close(hlopass.jit(function, pipeline=rule)(x), 9 - x)
    with hlopass.install(rule):
        assert_close(jax.jit(function)(x), 9 - x)
    report = hlopass.verify(jnp.tanh, x, pipeline=replace(jnp.tanh, on_host(np.tanh)))
    assert report.ok and report.results[0].status == "passed", report
    with pytest.warns(hlopass.PassWarning, match="a saved module cannot"):
        hlopass.export(jnp.tanh, pipeline=rule)(x)
    with pytest.warns(hlopass.PassWarning, match="a saved module cannot"):
        hlopass.rewrite(lowered(jnp.tanh, x), rule)


def test_verify_blames_a_wrong_pair():
    wrong = replace(lambda x: jnp.sqrt(x * x), lambda x: x, name="drop")
    report = hlopass.verify(lambda x: jnp.sqrt(x * x) + 1, np.ones(4, np.float32), pipeline=wrong)
    assert not report.ok and "drop" in str(report)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_arrays(axis_type):
    with jax.set_mesh(devices := mesh(axis_type)):
        x = jax.device_put(
            np.full(8, 1e-20, np.float32), NamedSharding(devices, PartitionSpec("i"))
        )
        y = hlopass.jit(lambda x: jnp.log(1 + x), pipeline=use_log1p)(x)
    assert y.sharding.is_equivalent_to(x.sharding, 1) and (np.asarray(y) > 0).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("log", jnp.log), "the pattern must be a function"),
        ((jnp.log, lambda a, b: a), "must take the pattern's 1 argument"),
        ((lambda x: x, jnp.log), "computes nothing"),
        ((lambda x: None, jnp.log), "returns an array or a tuple"),
        ((lambda *xs: xs[0] + 1, jnp.log), "names no arguments"),
        ((lambda x: x.reshape(7, 5), jnp.log), "cannot be traced.*example="),
        ((lambda x, y: jnp.log(x), jnp.add), "argument 'y' is unused"),
        ((jnp.log, jnp.sum), r"gives float32\[\] where the pattern gives float32\[4\]"),
        ((jnp.log, lambda x: x.astype("float16")), "gives float16"),
        ((jnp.log, lambda x: x.nothing), "failed on the stablehlo.log at .*AttributeError"),
        ((jnp.log, jnp.log, "quick"), "unknown numerics level"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(hlopass.Error, match=message):
        hlopass.explain(jnp.log, spec(4), pipeline=replace(*arguments))


def test_mistakes_in_the_options_and_in_a_closure():
    for options in ({"name": 3}, {"name": "my rule"}, {"condition": False}):
        with pytest.raises(hlopass.Error, match=r"is not a word|must be a function"):
            replace(jnp.log, jnp.log, **options)

    def outer(scale):
        return hlopass.jit(jnp.sin, pipeline=replace(jnp.sin, lambda x: x * scale))(1.0)

    with pytest.raises(hlopass.Error, match="closes over a traced value"):
        jax.jit(outer)(1.0)


def test_it_pickles_and_making_one_starts_no_backend():
    fast = hlopass.jit(lambda x: jnp.log(1 + x), pipeline=use_log1p)
    assert fast(1e-20) == cloudpickle.loads(cloudpickle.dumps(fast))(1e-20) > 0
    script = """
import hlopass, jax, jax.numpy as jnp
hlopass.replace(lambda x: jnp.log(1 + x), jnp.log1p)
jax.config.update("jax_num_cpu_devices", 3)
print(jax.device_count())
"""
    assert python("-c", script) == "3\n"
