"""Rules, their driver, and what the runner checks after each pass."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.mlir import ir
from jax.sharding import PartitionSpec as P

import hlopass
from hlopass import Op, Pass, Rewriter, Value, rule
from hlopass.frontend import reporting
from support import assert_close, lowered, mesh, seven_to_nine, spec

X = np.arange(1, 9, dtype=np.float32)


@rule("stablehlo.divide", numerics="rounding")
def divide_by_sqrt(op: Op, rw: Rewriter) -> Value:
    """a / sqrt(b) -> a * rsqrt(b)"""
    a, root = op.operands
    (b,) = rw.expect(root, "stablehlo.sqrt").operands
    return rw.emit(lambda a, b: a * lax.rsqrt(b), a, b)


def normalize(x):
    return x / jnp.sqrt(x + 1)


def pass_of(*members):
    return type("Together", (Pass,), {"rules": members})


def with_a_shared_function(x):
    inner = jax.jit(normalize)
    return inner(inner(x))


@pytest.mark.parametrize(
    "function",
    [
        normalize,
        with_a_shared_function,
        lambda x: x / jax.jit(jnp.sqrt)(x),
        lambda x: lax.fori_loop(0, 3, lambda _, x: normalize(x), x),
        lambda x: lax.switch(1, [jnp.sin, normalize, jnp.cos], x),
        lambda x: jax.shard_map(normalize, mesh=mesh(), in_specs=P("i"), out_specs=P("i"))(x),
    ],
    ids=["plain", "shared", "across a call", "while", "case", "shard_map"],
)
def test_a_rule_fires_wherever_the_op_is(function):
    fast = hlopass.jit(function, pipeline=divide_by_sqrt)
    text = fast.lower(X).as_text()
    assert "rsqrt" in text and "divide" not in text and "stablehlo.sqrt" not in text
    assert_close(fast(X), function(X))


@pytest.mark.parametrize(
    ("function", "argument", "numerics", "reason"),
    [
        (lambda x: x / jnp.exp(x), X, None, "expected stablehlo.sqrt, found stablehlo.exponential"),
        (normalize, X, "exact", 'it would apply at numerics="rounding"'),
        (normalize, spec(*jax.export.symbolic_shape("n")), None, "has a dynamic shape"),
        (normalize, spec(8, dtype="float8_e4m3fnuz"), None, "element type"),
    ],
)
def test_a_refusal_has_a_reason_and_changes_nothing(function, argument, numerics, reason):
    source = jax.export.export(jax.jit(function))(argument).mlir_module()
    with pytest.warns(hlopass.PassWarning, match=f"changed nothing: .*{reason}"):
        result = hlopass.rewrite(source, divide_by_sqrt, numerics=numerics)
    assert result == hlopass.rewrite(source, "")


def test_frontend_attributes_and_shardings_are_kept():
    def annotated(x):
        with set_xla_metadata(team="blue"):
            return normalize(x)

    sharding = 'mhlo.sharding = "{replicated}"'
    source = "\n".join(
        line.replace("}} :", f"}}, {sharding}}} :") if "divide" in line else line
        for line in lowered(annotated, X).splitlines()
    )
    lines = hlopass.rewrite(source, divide_by_sqrt).splitlines()
    rsqrt, multiply = (line for line in lines if "rsqrt" in line or "multiply" in line)
    assert 'team = "blue"' in rsqrt and 'team = "blue"' in multiply and sharding in multiply


def test_one_firing_enables_the_next():
    @rule("stablehlo.power", numerics="fast")
    def half_power(op, rw):
        return rw.emit(jnp.sqrt, op.operands[0])

    together = pass_of(divide_by_sqrt, half_power)
    report = hlopass.explain(lambda x: x / x**0.5, X, pipeline=together, numerics="fast")
    assert [remark.rule for remark in report.fired] == ["half-power", "divide-by-sqrt"]
    assert not report.declined


def test_a_cycle_is_stopped_and_named():
    @rule("stablehlo.sine")
    def there(op, rw):
        return rw.emit(lambda x: jnp.cos(x) + jnp.cos(-x), *op.operands)

    @rule("stablehlo.cosine")
    def back(op, rw):
        return rw.emit(jnp.sin, *op.operands)

    with pytest.raises(hlopass.Error, match=r"in a cycle.*: (there, back|back, there)$"):
        hlopass.rewrite(lowered(jnp.sin, X), pass_of(there, back, seven_to_nine))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda op, rw: None, "it returned None"),
        (lambda op, rw: 1 / 0, "ZeroDivisionError"),
        (lambda op, rw: 1.0, "expected a hlopass.Value, got float"),
        (lambda op, rw: rw.emit(jnp.sum, *op.operands), r"the replacement is \(tensor<f32>\)"),
        (lambda op, rw: op.result, "computed from the stablehlo.sine that it replaces"),
        (lambda op, rw: rw.emit(jnp.abs, op.result), "computed from the stablehlo.sine"),
        (lambda op, rw: rw.replace(op, op.operands[0]), "a rule returns its replacement"),
    ],
)
def test_a_faulty_rule_is_named_with_the_users_line(body, message):
    @rule("stablehlo.sine")
    def faulty(op, rw):
        return body(op, rw)

    with pytest.raises(hlopass.Error, match=f"rule 'faulty' .* at {__file__}:.*{message}"):
        hlopass.jit(lambda x: jnp.sin(x), pipeline=faulty)(X)


def test_a_rule_for_no_op_gets_a_suggestion():
    with pytest.raises(hlopass.Error, match=r"did you mean 'stablehlo\.divide'"):
        hlopass.rewrite(lowered(normalize, X), rule("divide")(lambda op, rw: None))


def test_a_rule_can_match_a_call():
    drop = rule("func.call")(lambda op, rw: op.operands[0])
    assert_close(hlopass.jit(lambda x: jax.nn.silu(x) + 1, pipeline=drop)(X), X + 1)


def test_a_complex_constant_is_no_number_to_a_rule():
    assert_close(hlopass.jit(lambda x: x * 7 * 2j, pipeline=seven_to_nine)(X), jnp.asarray(X * 18j))


def test_a_rule_can_be_switched_off():
    def fired(pipeline):
        text = lowered(lambda x: (x * x).sum(1).sum(), spec(99, 3))
        with reporting.collecting() as remarks:
            hlopass.rewrite(text, pipeline)
        return {remark.rule for remark in remarks if remark.kind == "fired"}

    assert fired("default{force}") == {"fold", "unroll-short-axis"}
    assert fired("default{force disable=unroll-short-axis}") == {"fold"}
    assert fired("restructure-reductions{force disable=fold}") == {"unroll-short-axis"}
    assert not fired("default{force disable='fold,unroll-short-axis'}")
    assert not fired("default{force disable=restructure-reductions}")
    for name in ("default", "restructure-reductions"):
        with pytest.raises(hlopass.Error, match="no rule 'flod' to disable; did you mean 'fold'"):
            fired(name + "{disable=flod}")


def test_options_reach_the_rules():
    @rule("stablehlo.sine", numerics="fast")
    def scale(op, rw):
        return rw.emit(lambda x, by: x * by, *op.operands, by=rw.options.factor)

    @dataclasses.dataclass(frozen=True)
    class Scale(Pass):
        factor: float = 1.0
        rules = (scale,)

    assert_close(hlopass.jit(jnp.sin, pipeline=Scale(3.0), numerics="fast")(X), X * 3)


def first_op(module):
    return module.body.operations[0].regions[0].blocks[0].operations[0]


def test_callables_rules_and_native_passes_run_in_order():
    seen = []

    def spy(module):
        seen.append(str(module).count("stablehlo.rsqrt"))
        first_op(module).attributes[f"seen_{len(seen)}"] = ir.UnitAttr.get()

    pipeline = [spy, divide_by_sqrt, spy, "cse", spy]
    hlopass.jit(lambda x: jnp.sin(x) + normalize(x) + normalize(x), pipeline=pipeline)(X)
    assert seen == [0, 2, 1]


def test_invalid_ir_names_the_pass():
    def breaks_types(module):
        first_op(module).result.set_type(ir.RankedTensorType.get([3], ir.F32Type.get()))

    with pytest.raises(hlopass.Error, match="pass 'breaks-types' produced invalid IR"):
        hlopass.jit(jnp.sin, pipeline=breaks_types)(X)


def test_a_pass_may_not_remove_the_program():
    def erases_main(module):
        module.body.operations[0].erase()

    with pytest.raises(hlopass.Error, match="'erases-main' changed the program's arguments"):
        hlopass.jit(jnp.sin, pipeline=erases_main)(X)


@pytest.mark.parametrize("idle", ["cse", "inline", lambda module: None])
def test_every_kind_of_pass_warns_if_it_changes_nothing(idle):
    with pytest.warns(hlopass.PassWarning, match="changed nothing"):
        hlopass.rewrite(lowered(jnp.sin, X), idle)


def test_a_rule_is_silent_on_ops_that_it_is_not_for():
    @rule("stablehlo.divide", only=lambda op: op.result.ndim == 2)
    def matrices(op, rw):
        rw.decline("it is a matrix")

    report = hlopass.explain(lambda x: (x / x, x / x[:, None]), X, pipeline=matrices)
    assert [remark.message for remark in report.declined] == ["it is a matrix"]


def test_a_screened_reason_shows_only_where_there_is_no_other():
    @rule("stablehlo.divide")
    def rare(op, rw):
        with rw.screening():
            rw.decline("it is of another kind")

    def reasons(function, *members):
        return [r.rule for r in hlopass.explain(function, X, pipeline=pass_of(*members)).declined]

    assert reasons(normalize, rare) == ["rare"]
    assert reasons(normalize, rare, divide_by_sqrt) == []
    assert reasons(lambda x: x / x, rare, divide_by_sqrt) == ["divide-by-sqrt"]


@pytest.mark.parametrize("fires", [True, False])
def test_a_redirection_reaches_every_reader_but_only_if_the_rule_fires(fires):
    @rule("stablehlo.sine")
    def doubling(op, rw):
        rw.redirect(op.operands[0], lambda value: rw.emit(lambda x: x * 2, value))
        return rw.emit(jnp.cos, *op.operands) if fires else rw.decline("not this time")

    def f(x):
        return jnp.sin(y := x + 1), lax.fori_loop(0, 1, lambda _, z: z + y, x)

    expected = (jnp.cos(2 * X + 2), 3 * X + 2) if fires else f(X)
    fast = hlopass.jit(lambda x: (f(x), x * 7), pipeline=pass_of(doubling, seven_to_nine))
    assert_close(fast(X)[0], expected)


@pytest.mark.parametrize(
    "function",
    [
        jnp.sum,
        jnp.cumsum,
        lambda x: x.at[jnp.zeros(4, "uint32")].add(x),
        lambda x: jax.lax.reduce(x, 0.0, jax.jit(lambda a, b: a + b), (0,)),
    ],
)
def test_a_rule_stays_out_of_reducers_where_a_callback_would_abort_xla(function):
    @rule("stablehlo.add", numerics="exact", once=True)
    def on_the_host(op, rw):
        return rw.emit(lambda a, b: jax.pure_callback(np.add, a, a, b), *op.operands)

    x = jnp.ones(4)
    fast = hlopass.jit(lambda x: function(x + x), pipeline=on_the_host)
    np.testing.assert_array_equal(fast(x), function(x + x))
    report = hlopass.explain(fast, x)
    assert len(report.fired) == 1 and "in_reducers=True" in report.to_text(True)


def test_a_rule_may_ask_for_reducers():
    @rule("stablehlo.maximum", in_reducers=True)
    def turned(op, rw):
        return rw.emit(jax.lax.min, *op.operands)

    assert hlopass.jit(jnp.max, pipeline=turned)(np.arange(4.0)) == -np.inf
