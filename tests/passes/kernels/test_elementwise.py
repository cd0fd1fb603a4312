"""Each elementwise op in a kernel, against XLA's, on the values where they could differ."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import ulps
from jax import lax

import hlopass
from support import assert_close, normal
from support.kernels import FORCED, forced

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, 3, -3, 0.3]
ORDERED = lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min


@pytest.fixture(autouse=True)
def wide():
    with jax.enable_x64(), np.errstate(all="ignore"):
        yield


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        small = [0, 1, 2, 7, info.bits - 1, info.bits, info.bits + 1, 100, info.max - 1, info.max]
        return np.array(small + [info.min, -1, -2, -7] * bool(info.min), dtype)
    large = [
        127.9,
        128,
        255.5,
        256,
        -129,
        4e4,
        -4e4,
        2.0**31,
        -(2.0**31),
        2.0**32,
        1e19,
        -1e19,
        3e38,
    ]
    return np.array(SPECIAL + large).astype(jnp.dtype(dtype))


def pairs(values):
    return [
        np.array(side, values.dtype)
        for side in zip(*itertools.product(values, values), strict=True)
    ]


def check(functions, *args, tolerance=0.0):
    def program(*xs):
        return [f(*xs) for f in functions]

    for k, (a, b) in enumerate(zip(forced(program, *args), jax.jit(program)(*args), strict=True)):
        b, message = np.asarray(b), f"{k}: {functions[k]}"
        assert a.dtype == b.dtype
        if jnp.issubdtype(a.dtype, jnp.inexact):
            a, b = (x.view(x.real.dtype).astype(float) for x in (a, b))
            np.testing.assert_allclose(a, b, tolerance, err_msg=message)
            a, b = (np.signbit(x)[(a == 0) & (b == 0)] for x in (a, b))
        np.testing.assert_array_equal(a, b, message)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_divide_and_shift_as_in_xla(dtype):
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    arithmetic = lax.add, lax.sub, lax.mul, lax.div, lax.rem, jnp.floor_divide, jnp.mod
    check(
        [*ORDERED, *shifts, *arithmetic, lax.bitwise_and, lax.bitwise_xor], *pairs(awkward(dtype))
    )
    single = lax.neg, lax.sign, jnp.abs, lax.bitwise_not, lax.clz, lax.population_count
    check([*single, lambda x: x // 3, lambda x: x % 7, jnp.square], awkward(dtype))


def test_booleans():
    check(
        [*ORDERED, jnp.add, jnp.multiply, jnp.logical_xor, lambda x, y: ~x | y],
        *pairs(awkward("bool")),
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_that_do_not_round_or_round_once(dtype):
    arithmetic = lax.add, lax.sub, lax.mul, lax.div, lax.rem
    check([*ORDERED, *arithmetic, lambda x, y: lax.clamp(y, x, y * y)], *pairs(awkward(dtype)))
    single = lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, lax.round, jnp.round, lax.is_finite
    check([*single, lax.sqrt, jnp.square], awkward(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_bits_of_floats(dtype):
    def narrowed(exponent, mantissa):
        return lambda x, _: lax.reduce_precision(x * 1.001, exponent, mantissa)

    def in_total_order(x, y):
        return jnp.searchsorted(x[:9], y, method="compare_all")

    functions = [jnp.copysign, narrowed(5, 10), narrowed(8, 7), narrowed(4, 3), in_total_order]
    check([*functions, lambda x, y: lax.nextafter(x + 9, y)], *pairs(awkward(dtype)))


@pytest.mark.parametrize("source", ["bool", *INTEGERS, *FLOATS])
def test_conversions_saturate(source):
    targets = ["bool", *INTEGERS, *FLOATS, "complex64"]
    check(
        [lambda x, to=to: lax.max(x, x).astype(to) for to in targets if to != source],
        awkward(source),
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_math_functions_on_special_values(dtype):
    names = [name for name in ulps.FUNCTIONS if name not in ("atan2", "pow", "rem")]
    functions = [*(ulps.FUNCTIONS[name][0] for name in names), lax.erf, lax.erfc, lax.erf_inv]
    tolerance = 8 * float(jnp.finfo(dtype).eps)
    check(functions, np.array(SPECIAL, jnp.dtype(dtype)), tolerance=tolerance)
    check([lax.atan2, lax.pow], *pairs(np.array(SPECIAL, jnp.dtype(dtype))), tolerance=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ulps.FUNCTIONS)
def test_math_functions_are_within_two_units_or_as_near_as_xlas(name, dtype):
    if np.finfo(np.longdouble).nmant < 60:
        pytest.skip("there is no wider float to compare with")
    ours, theirs = ulps.errors(name, dtype, 50_000)
    assert ours <= max(2, theirs)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers(dtype):
    z = np.array([complex(a, b) for a in SPECIAL[:7] for b in (*SPECIAL[:5], 2)], dtype)
    check([lax.add, lax.sub, lax.mul, lax.eq, lax.ne], *pairs(z))
    check([lax.neg, jnp.conj, lambda z: z * (2 - 3j)], z)
    settled = z[np.isfinite(z.real) | np.isfinite(z.imag)]  # XLA's versions differ on the others
    for function, args in ((lax.abs, [z]), (lax.exp, [settled]), (lax.div, pairs(z))):
        ours, theirs = forced(function, *args), np.asarray(jax.jit(function)(*args))
        np.testing.assert_allclose(ours.view(z.real.dtype), theirs.view(z.real.dtype), 1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_a_mask_drops_a_nan_just_where_it_does_in_xla(dtype):
    def program(x, y):
        mask = y > 0
        dropping = (
            x * mask + 1,
            x.ravel() * mask.ravel(),
            jnp.einsum("ij,ij->i", x, mask.astype(dtype)),
        )
        return *dropping, mask.astype(dtype), x * mask[0], x * (2.0 * mask)

    args = np.full((40, 50), np.nan, dtype), np.zeros((40, 50))
    for ours, theirs in zip(forced(program, *args), jax.jit(program)(*args), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_what_xla_simplifies_does_not_overflow_in_a_kernel():
    def program(x):
        return jnp.log(jnp.exp(x)), jnp.exp(x) / jnp.exp(x - 1), jnp.sqrt((x * 1e25) ** 2)

    x = np.full(99, 1000, "float32")
    ours = hlopass.jit(program, pipeline=FORCED)(x)
    assert_close(ours, jax.jit(program)(x))


@pytest.mark.parametrize(
    "function",
    [
        jax.grad(lambda x: (x**1.5 * (x > 0)).sum()),
        jax.vmap(jax.grad(lambda x: (jnp.sin(x) - jnp.log(x)) ** 2 * (x > 0))),
        lambda x: jnp.tan(jnp.log(x)) * (((x > 0).astype(x.dtype) + 0) / 1),
        lambda x: lax.fori_loop(0, 1, lambda _, c, m=x > 0: c + jnp.log(c) * m, x) + jnp.tan(x),
        lambda x: jnp.sin(jnp.sqrt(x * jnp.tan(x) - jnp.tan(x) * x)),
        lambda x: jnp.sin(jnp.sqrt((x[:, None] ** 2).mean(1) - x[:, None].mean(1) ** 2)),
        lambda x: 1.0 * (jnp.cross(*[jnp.tan(x).reshape(-1, 3)] * 2) == 0),
    ],
)
def test_what_is_finite_or_zero_by_xlas_simplifying_stays_so(function):
    x = normal(9000)
    ours = hlopass.jit(function, pipeline=FORCED)(x)
    assert np.isfinite(ours).all()
    assert_close(ours, jax.jit(function)(x), 1e-3)
