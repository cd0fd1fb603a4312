"""What typed views tell, and rules that are written on them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlopass
from hlopass import rule
from hlopass.ops import Dot, DotAxes, Loop, Marker, Reduce, Reducing, Rounded, Stored, Window
from hlopass.transform import hints
from support import lowered, normal, spec
from support.ops import inspect


def test_a_dot_tells_its_axes():
    def look(rw):
        (dot,) = rw.ops(Dot)
        return dot.axes, dot.sizes, dot.precision, dot.algorithm, dot.indexing.follow("bij", "k")

    def f(a, b):
        return lax.dot_general(a, b, (((0,), (2,)), ((1,), (0,))), precision="highest")

    assert inspect(f, spec(5, 2, 3), spec(2, 4, 5), look=look) == (
        (DotAxes((1,), (2,), (0,)), DotAxes((0,), (1,), (2,))),
        (2, 3, 4, 5),
        ("HIGHEST", "HIGHEST"),
        None,
        [("k", "b", "i"), ("b", "j", "k")],
    )


def test_a_view_forgets_an_attribute_that_is_set():
    def look(rw):
        (op,) = rw.ops(Reduce)
        before = op.axes
        rw.set_attribute(op, "dimensions", (1,))
        return before, op.axes

    assert inspect(lambda x: x.sum(0), spec(3, 3), look=look) == ((0,), (1,))


def about_loop(rw):
    (loop,) = rw.ops(Loop)
    invariant = [carry for carry in loop.carries if carry.is_invariant]
    kinds = invariant, loop.sliced, loop.stacked
    return loop.trip_count, *(sorted(c.start.shape for c in own if c.start.ndim) for own in kinds)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_has_invariant_sliced_and_stacked_carries(reverse):
    def f(h, w, xs):
        return lax.scan(lambda h, x: (h @ w + x, h[:2]), h, xs, reverse=reverse)

    found = inspect(f, spec(3), spec(3, 3), spec(7, 3), look=about_loop)
    assert found == (7, [(3, 3), (7, 3)], [(7, 3)], [(7, 2)])


@pytest.mark.parametrize(
    ("test", "step", "count"),
    [
        (lambda i, x: i < 9, 1, 7),
        (lambda i, x: i < 0, 1, 0),
        (lambda i, x: i < 9, 2, None),
        (lambda i, x: i <= 9, 1, None),
        (lambda i, x: (i < 9) & (x[0] < 5), 1, None),
        (lambda i, x: i < x[0].astype(int), 1, None),
    ],
)
def test_a_trip_count_is_given_only_if_it_is_sure(test, step, count):
    def f(x):
        return lax.while_loop(
            lambda s: test(*s), lambda s: (s[0] + step, s[1].at[s[0]].add(1)), (2, x)
        )

    assert inspect(f, spec(7), look=about_loop) == (count, [], [], [])


def test_a_buffer_that_the_loop_reads_is_not_stacked():
    def step(i, x):
        return lax.dynamic_update_slice(x, x.sum()[None], [i], allow_negative_indices=False)

    assert inspect(lambda x: lax.fori_loop(0, 7, step, x), spec(7), look=about_loop)[3] == []


def test_a_rule_takes_a_view_or_a_family_of_them():
    assert rule(Dot, "stablehlo.add")(print).roots == ("stablehlo.dot_general", "stablehlo.add")
    assert Reduce.names | Window.names < {*rule(Reducing)(print).roots}
    for wrong in (int, hlopass.Op):
        with pytest.raises(hlopass.Error, match="names the ops"):
            rule(wrong)


@rule("stablehlo.multiply", numerics="exact", for_floats="fast", once=True)
def pin(op, rw):
    return rw.emit(lambda a, b: hints.stored(hints.rounded(hints.boundary(a) * b)), *op.operands)


def test_a_rule_may_need_a_higher_level_for_floats():
    assert hlopass.explain(jnp.multiply, np.arange(3), np.arange(3), pipeline=pin).fired
    (remark,) = hlopass.explain(jnp.multiply, normal(3), normal(3), pipeline=pin).declined
    assert 'numerics="fast"' in remark.message


def test_later_passes_see_markers_and_nothing_else_does():
    seen = []

    class Look(hlopass.Pass):
        def run(self, rw):
            seen.append([len(rw.ops(view)) for view in (Marker, Stored, Rounded, Loop)])

    def foreign(module):
        seen.append("hlopass.marker" in str(module))

    with hlopass.frontend.reporting.collecting():
        fast = hlopass.jit(jnp.multiply, pipeline=[pin, Look(), foreign, Look()], numerics="fast")
        np.testing.assert_array_equal(fast(normal(5), normal(5)), normal(5) * normal(5))
    assert seen[0] == [3, 1, 1, 0] and seen[1] is False and seen[2][0] == 0


@pytest.mark.parametrize(
    ("target", "loops"), [("cpu{jax=0.10.2}", 2), ("cpu{jax=0.12.1}", 1), ("sm_90", 0)]
)
def test_markers_are_spelt_out_for_the_target(target, loops):
    text = hlopass.rewrite(
        lowered(jnp.multiply, spec(5), spec(5)), pin, numerics="fast", target=target
    )
    assert text.count("stablehlo.while") == loops and "hlopass" not in text


def test_a_hint_is_an_identity_under_vmap_and_outside_a_rule():
    x = normal(3, 4)
    for hint in (hints.stored, jax.jit(jax.vmap(hints.rounded, 1, 1))):
        np.testing.assert_array_equal(hint(x), x)
