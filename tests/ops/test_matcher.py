import jax.numpy as jnp
import pytest
from jax import lax

import hlopass
from hlopass.ops import find, match
from support import spec
from support.ops import inspect


def outcome(function, pattern):
    """For each of a, b and c that it binds, the argument's number or the op's name; or the miss."""

    def look(rw):
        main = rw.ops("func.func")[0]
        (root,) = main.blocks[0][-1].operands
        try:
            found = match(root, pattern)
        except hlopass.Declined as miss:
            assert find(root, pattern) is None
            return str(miss)
        values = (getattr(found, name) for name in "abc" if hasattr(found, name))
        return [v.owner.name if v.owner else main.arguments.index(v) for v in values]

    return inspect(function, spec(3), spec(3), look=look)


@pytest.mark.parametrize(
    ("function", "pattern", "expected"),
    [
        (lambda x, y: x / jnp.sqrt(y), "a / sqrt(b)", [0, 1]),
        (lambda x, y: jnp.sqrt(y) * x, "a * sqrt(b)", [0, 1]),
        (lambda x, y: x * y + x, "a + a * b", [0, 1]),
        (lambda x, y: x * y + y, "a + a * b", [1, 0]),
        (lambda x, y: x - 2.5 * y, "a - b * 2.5", [0, 1]),
        (lambda x, y: x * -1 + y, "_ + a * -1", [0]),
        (lambda x, y: jnp.where(x != x, jnp.nan, y), "select(a != a, nan, b)", [0, 1]),
        (lambda x, y: jnp.sin(x) + y, "(a := cosine(_) or sine(_)) + b", ["stablehlo.sine", 1]),
        (lambda x, y: lax.clamp(y, x, y), "clamp(a, ...)", [1]),
        (lambda x, y: jnp.sqrt(y) / x, "a / sqrt(b)", "expected stablehlo.sqrt, found an argument"),
        (
            lambda x, y: x / jnp.exp(y),
            "a / sqrt(b)",
            "expected stablehlo.sqrt, found stablehlo.exponential",
        ),
        (
            lambda x, y: jnp.log(x + 2) * y,
            "log(a + 1) * b",
            "expected the constant 1, found the constant 2",
        ),
        (lambda x, y: x * y, "a * a", "expected 'a' again, found an argument"),
        (lambda x, y: x <= y, "a < b", "expected stablehlo.compare LT, found stablehlo.compare LE"),
        (
            lambda x, y: lax.clamp(y, x, y),
            "clamp(a, b)",
            "expected a stablehlo.clamp of 2 operands, found stablehlo.clamp",
        ),
    ],
)
def test_what_a_pattern_binds_or_why_it_misses(function, pattern, expected):
    assert outcome(function, pattern) == expected


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("a +", "invalid syntax"), ("sqr(a)", "did you mean 'stablehlo.sqrt'"), ("a[0]", "is no op")],
)
def test_a_bad_pattern_is_an_error_and_no_miss(pattern, cause):
    with pytest.raises(hlopass.Error, match=f"cannot read the pattern.*{cause}"):
        outcome(jnp.add, pattern)
