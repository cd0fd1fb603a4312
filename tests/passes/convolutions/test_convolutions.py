"""Small whole numbers make every order of summing exact, so results are compared as they are."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

import hlopass
from hlopass.check import convolutions
from support import assert_close, mesh, normal, spec, whole
from support.rules import alone, assert_as_accurate, fired, reasons, rewritten, run_both

NHWC = ("NHWC", "HWIO", "NHWC")


def random_convolution(seed, kind):
    """A function of any layout, rank, padding, stride and dilation, and its arguments."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rank = pick(1, 1, 2, 2, 3)
    taps = [1 if kind == "pointwise" else pick(1, 2, 3, 3, 4) for _ in range(rank)]
    lengths = [pick(4, 5, 7, 8) for _ in range(rank)]
    if kind == "large":
        rank = min(rank, 2)
        taps, lengths = ([pick(33, 40, 67)], [150]) if rank == 1 else ([7, pick(5, 9)], [21, 24])
    strides, spreads, dilations = ([pick(1, 1, 2, 3) for _ in taps] for _ in range(3))
    if kind == "transposed":
        spreads[0], dilations, strides = 2, [1] * rank, [1] * rank
    groups = pick(1, 2, 3, 17) if kind in ("thin", "large") else pick(1, 1, 2)
    fans = pick((1, 1), (1, 1), (1, 3), (2, 1)) if kind in ("thin", "large") else (3, 2)
    padding = []
    for n, k, s, d in zip(lengths, taps, spreads, dilations, strict=True):
        low = pick(0, 1, 2, 5, -1)
        padding.append((low, max(pick(0, 1, 3, -1), (k - 1) * d - (n - 1) * s - low)))
    orders = [tuple(map(int, rng.permutation(rank + 2))) for _ in range(3)]
    batch, dtype = pick(1, 2, 3), pick("float32", "float32", "float16")
    shapes = (batch, groups * fans[0], *lengths), (groups * fans[1], fans[0], *taps)
    args = [
        whole(*shape, dtype=dtype, seed=seed, below=2).transpose(np.argsort(order))
        for shape, order in zip(shapes, orders, strict=False)
    ]
    return functools.partial(
        lax.conv_general_dilated,
        window_strides=strides,
        padding=padding,
        lhs_dilation=spreads,
        rhs_dilation=dilations,
        dimension_numbers=lax.ConvDimensionNumbers(*orders),
        feature_group_count=groups,
    ), args


def both_ways(convolve):
    def function(x, kernel):
        y, backward = jax.vjp(convolve, x, kernel)
        return y, backward((jnp.arange(y.size).reshape(y.shape) % 3 - 1).astype(y.dtype))

    return function


def in_a_loop(function):
    return lambda *args: lax.map(lambda xs: function(*xs), [jnp.stack([x, -x]) for x in args])


KINDS = {
    "shift-and-add": "thin",
    "shift-and-sum": "thin",
    "pointwise-as-dot": "pointwise",
    "dilated-gradient-as-dot": "transposed",
    "convolve-by-fft": "large",
    "channels-last": "dense",
}


@pytest.mark.parametrize("rule", KINDS)
def test_any_convolution_forward_and_backward(rule, seeds=range(6)):
    firings = 0
    for seed in seeds:
        convolve, args = random_convolution(seed, KINDS[rule])
        function = both_ways(convolve)
        function = in_a_loop(function) if rule == "channels-last" else function
        options = {"pipeline": alone(rule), "numerics": "fast"}
        if fired(function, *args, **options):
            firings += 1
            assert_close(hlopass.jit(function, **options)(*args), jax.jit(function)(*args), 0)
    assert firings >= len(seeds) / 3


@pytest.mark.parametrize("kind", ["thin", "dense", "transposed"])
def test_verifys_own_form_of_a_float64_convolution(kind, monkeypatch):
    monkeypatch.setattr(convolutions, "_MIN_FLOPS", 0)
    for seed in range(3):
        convolve, args = random_convolution(seed, kind)
        function, args = both_ways(convolve), [x.astype(float) for x in args]
        with jax.enable_x64():
            by_dots = hlopass.jit(function, pipeline=convolutions.expand)
            assert "stablehlo.convolution" not in by_dots.lower(*args).as_text()
            assert_close(by_dots(*args), jax.jit(function)(*args), 0)


def depthwise(x, kernel, padding="SAME"):
    return lax.conv_general_dilated(
        x, kernel, (1, 1), padding, dimension_numbers=NHWC, feature_group_count=x.shape[-1]
    )


@pytest.mark.parametrize("shape", [(3, 3, 1, 4), (13, 1, 1, 4), (7, 9, 1, 4)])
def test_nans_and_infinities_reach_the_same_results(shape):
    args = normal(2, 12, 12, 4), normal(*shape)
    pipeline = "specialize-convolutions{force=true}"
    report = hlopass.verify(both_ways(depthwise), *args, pipeline=pipeline)
    assert all(result.status == "passed" for result in report.results), report


@pytest.mark.parametrize(
    ("dtype", "around", "options"),
    [
        ("float32", in_a_loop, {}),
        ("float32", in_a_loop, {"feature_group_count": 2}),
        ("float64", lambda f: f, {"feature_group_count": 2}),
        ("float32", lambda f: f, {"lhs_dilation": (2, 1)}),
    ],
)
def test_a_nan_weight_skips_padding_wherever_it_does_in_xla(dtype, around, options):
    def convolve(x, kernel):
        return lax.conv_general_dilated(x, kernel, (1, 1), [(1, 1)] * 2, **options)

    channels = 1 if "lhs_dilation" in options else 2
    fan_in = channels // options.get("feature_group_count", 1)
    x, kernel = whole(1, channels, 5, 6, dtype=dtype), whole(channels, fan_in, 3, 3, dtype=dtype)
    kernel[0, 0, 0, 0] = np.nan
    with jax.enable_x64(dtype == "float64"):
        function = around(convolve)
        fast = hlopass.jit(function, pipeline="specialize-convolutions{force=true}")
        before = jax.jit(function)(x, kernel)
        assert np.isfinite(np.asarray(before)[..., 0, :, :]).any()
        assert_close(fast(x, kernel), before)


def test_a_nan_weight_skips_padding_around_an_input_smaller_than_the_kernel():
    x, kernel = whole(16, 8, 1, 1), whole(8, 8, 3, 3)
    kernel[0, 0, 0, 0] = np.nan
    after = rewritten("pointwise-as-dot", nchw, x, kernel)
    np.testing.assert_array_equal(after, jax.jit(nchw)(x, kernel))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_an_infinite_input_reaches_only_its_own_part_of_a_transposed_kernels_gradient(padding):
    x, kernel = np.ones((2, 6, 6, 3), np.float32), np.ones((3, 3, 3, 4), np.float32)
    x[0, -1, -1, 0] = np.inf
    gradient = jax.grad(lambda kernel, x: lax.conv_transpose(x, kernel, (2, 2), padding).sum())
    after = rewritten("dilated-gradient-as-dot", gradient, kernel, x)
    np.testing.assert_array_equal(after, jax.jit(gradient)(kernel, x))


def test_a_zero_times_a_negative_weight_is_positive_at_exact():
    x, kernel = np.zeros((2, 1, 8, 8), np.float32), -np.ones((8, 1, 1, 1), np.float32)
    assert not np.signbit(rewritten("pointwise-as-dot", nchw, x, kernel, numerics="exact")).any()


def test_integers_wrap_around_at_exact():
    x, kernel = (whole(*s, dtype="int8", below=128) for s in [(2, 9, 9, 3), (3, 3, 1, 3)])
    assert_close(*run_both("shift-and-add", depthwise, x, kernel, numerics="exact"))


def test_many_taps_are_summed_as_accurately():
    x, kernel = np.abs(normal(20_000)), np.abs(normal(999))
    after, before = run_both("shift-and-add", jnp.convolve, x, kernel)
    assert_as_accurate(after, before, np.convolve(x.astype(float), kernel))


def test_an_fft_keeps_small_results_beside_large_ones_and_exact_zeros():
    x = np.zeros(4000, np.float32)
    x[100], x[2000] = 1e4, 1e-2
    kernel = np.linspace(1, 2, 500, dtype=np.float32)
    after = rewritten("convolve-by-fft", jnp.convolve, x, kernel, numerics="fast")
    np.testing.assert_allclose(after, np.convolve(x, kernel), rtol=1e-6, atol=0)


def test_the_default_level_says_what_an_fft_would_gain():
    text = str(hlopass.explain(jnp.convolve, spec(50_000), spec(5_000)))
    assert 'numerics="fast", as an FFT would take an estimated 1/' in text


def nchw(x, kernel, **options):
    return lax.conv(x, kernel, (1, 1), "SAME", **options)


def test_the_layout_is_changed_only_where_xla_would_not():
    args = spec(4, 8, 16, 16), spec(8, 8, 3, 3)
    assert "no loop or branch" in reasons("channels-last", nchw, *args, target="cpu")
    shared = jax.jit(nchw)
    for function in (
        in_a_loop(lambda x, kernel: shared(shared(x, kernel), kernel)),
        lambda x, kernel: lax.cond(x.sum() > 0, nchw, lambda x, _: x, x, kernel),
    ):
        assert fired(function, *args) >= {"channels-last"}


def test_what_does_not_pay_is_left_alone():
    dense = functools.partial(lax.conv, window_strides=(1, 1), padding="SAME")
    assert not fired(dense, spec(8, 64, 32, 32), spec(64, 64, 3, 3))
    assert "matrix library" in reasons(
        "shift-and-add", dense, spec(8, 1, 32, 32), spec(64, 1, 3, 3)
    )
    assert "pays only from" in reasons(
        "shift-and-add", depthwise, spec(1, 4, 4, 2), spec(3, 3, 1, 2)
    )


def test_what_would_be_wrong_is_declined():
    args = spec(2, 9, 9, 4), spec(3, 3, 1, 4)
    assert "floats" in reasons("shift-and-add", depthwise, *args, force=True, numerics="exact")
    mixed = functools.partial(nchw, preferred_element_type="float32")
    bytes = spec(2, 1, 9, 9, dtype="int8"), spec(1, 1, 3, 3, dtype="int8")
    assert "int8 into float32" in reasons("shift-and-add", mixed, *bytes, force=True)
    sharding = NamedSharding(mesh(), PartitionSpec(None, "i"))
    x = jax.ShapeDtypeStruct((4, 12, 9, 4), np.float32, sharding=sharding)
    assert "sharded" in reasons("shift-and-add", depthwise, x, args[1], force=True)


def test_a_convolution_in_a_loop_is_laid_out_though_it_has_a_twin_outside():
    def f(x, kernel):
        def step(_, x):
            return lax.conv(x, kernel, (1,), "SAME")

        return lax.fori_loop(0, 2, step, step(0, x))

    args = whole(2, 16, 32, below=2), whole(16, 16, 3, below=2)
    assert [remark.rule for remark in hlopass.explain(f, *args).fired] == ["channels-last"] * 2
    np.testing.assert_array_equal(hlopass.jit(f)(*args), f(*args))
