"""What `outline-gemms` fuses. Kernels are emulated; none runs on a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import hlopass
from hlopass.gpu import emulator, generated
from hlopass.passes.gemms import operations
from support import normal, spec
from support.cutile import assert_emulates, launches, ops_in, outlined

pytestmark = pytest.mark.usefixtures("no_cubins")

X, W, V = normal(2, 20, 48) / 4, normal(48, 24, seed=1) / 2, normal(48, 24, seed=2) / 2
B, R = normal(24, seed=3), normal(2, 20, 24, seed=4)

WHOLLY_FUSED = {
    "bias and gelu": lambda x, w, v, b, r: nn.gelu(x @ w + b),
    "exact gelu": lambda x, w, v, b, r: nn.gelu(x @ w + b, approximate=False),
    "silu and residual": lambda x, w, v, b, r: r + 0.5 * nn.silu(x @ w),
    "leaky relu and cast": lambda x, w, v, b, r: nn.leaky_relu(x @ w).astype("float16"),
    "gate": lambda x, w, v, b, r: nn.relu(x @ w) * nn.sigmoid(r),
    "swiglu": lambda x, w, v, b, r: nn.silu(x @ w) * (x @ v),
    "geglu": lambda x, w, v, b, r: nn.gelu(x @ w + b) * (x @ v - b) + r,
    "unheard of": lambda x, w, v, b, r: nn.mish(y := x @ w) + nn.elu(y) * jnp.clip(y, -1, r),
    "quantized": lambda x, w, v, b, r: jnp.round(x @ w * 90).astype("int8"),
    "transposed": lambda x, w, v, b, r: jnp.tanh((x @ w).transpose(2, 0, 1) + b[:, None, None]),
    "reshaped": lambda x, w, v, b, r: (
        (x.reshape(40, 48) @ w).reshape(2, 20, 6, 4) + b.reshape(6, 4)
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", WHOLLY_FUSED)
def test_one_launch_does_it_all(name, dtype):
    function, arguments = WHOLLY_FUSED[name], [a.astype(jnp.dtype(dtype)) for a in (X, W, V, B, R)]
    exported = outlined(function, *arguments)
    assert ops_in(exported) == ["custom_call"] and len(launches(exported)[0].outputs) == 1
    report = hlopass.verify(function, *arguments, pipeline="outline-gemms", target="sm_90")
    assert report.ok, report


def late_residual(x, w, v, b, r):
    y = x @ w
    early = y.sum()
    return early, y + jnp.cumsum(r, axis=1)


AWKWARD = {
    # The name of each, its function, and each launch's count of outputs.
    "softmax": (lambda x, w, v, b, r: nn.softmax(x @ w + b), [1]),
    "a norm between": (lambda x, w, v, b, r: (y := x @ w) * b / jnp.abs(y).sum(), [1]),
    "late residual": (late_residual, [2]),
    "twins apart": (lambda x, w, v, b, r: (jnp.tanh(x @ w), jnp.exp(x @ v)), [1, 1]),
    "a twin that needs the first": (
        lambda x, w, v, b, r: (y := x @ w) * (x @ (v * y.mean())),
        [1, 1],
    ),
    "three": (lambda x, w, v, b, r: (x @ w) * (x @ v) + x @ (w * v), [1, 1]),
    "shared weights": (lambda x, w, v, b, r: x @ w - jnp.flip(x, 1) @ w, [1]),
    "its own transpose": (lambda x, w, v, b, r: (y := w.T @ v) + y.T, [1]),
    "gate by sample": (lambda x, w, v, b, r: x @ w * r[:, :1] + r[0] + r[..., :1] + b[0], [1]),
    "across a reshape": (lambda x, w, v, b, r: (x @ w).reshape(2, 30, 16) + b[:16], [1]),
    "a mask too": (lambda x, w, v, b, r: ((y := x @ w) > r, y, y.transpose(0, 2, 1)), [2]),
    "in a scan": (
        lambda x, w, v, b, r: lax.scan(lambda c, s: (nn.relu(s @ w) + c, 0), r[0], x),
        [1],
    ),
    "no cuTile op": (lambda x, w, v, b, r: jnp.arctan(x @ w + b) + r, [1]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_graphs_that_fuse_in_part(name):
    function, outputs = AWKWARD[name]
    found = launches(outlined(function, X, W, V, B, R))
    assert [len(launch.outputs) for launch in found] == outputs
    assert_emulates(function, X, W, V, B, R)


def test_a_gate_for_each_sample_is_not_broadcast_in_memory():
    def gated(x, w, gate):
        return (x @ w) * gate

    arguments = normal(3, 128, 16), normal(16, 8), normal(3, 1, 8)
    assert ops_in(outlined(gated, *arguments)) == ["custom_call"]
    assert_emulates(gated, *arguments)


def test_a_training_step():
    def loss(weights, x):
        w, v, b = weights
        return jnp.square(nn.gelu((nn.silu(x @ w + b) * (x @ v)) @ v.T)).mean()

    step = jax.value_and_grad(loss, argnums=(0, 1))
    assert "dot_general" not in ops_in(outlined(step, (W, V, B), X))
    exported = outlined(step, (W, V, B), X, options="force=true")  # whatever it stores
    assert "dot_general" not in ops_in(exported) and "tanh" not in ops_in(exported)
    forward = launches(exported)[0]
    assert len(forward.gemm.products) == 2 and len(forward.outputs) > 1
    assert_emulates(step, (W, V, B), X)


def test_an_input_is_not_moved_past_an_effect():
    def function(x, w):
        y = x @ w
        return y + jax.ffi.ffi_call("next_noise", spec(*R.shape), has_side_effect=True)()

    remarks = hlopass.explain(function, X, W, pipeline="outline-gemms", target="sm_90").fired
    assert "more op" not in remarks[0].message


def test_fusion_stays_within_a_stream():
    def towers(x, w, v):
        with hlopass.stream(1):
            left = nn.silu(x @ w) + lax.logistic(x @ w)
        with hlopass.stream(2):
            right = nn.gelu(x @ v)
        return left * right

    assert ops_in(outlined(towers, X, W, V)) == ["custom_call", "custom_call", "multiply"]


def test_integers_wrap_around():
    def function(x, w, b):
        y = lax.dot(x, w, preferred_element_type="int32") * b + b
        return jnp.where(y > 0, y, ~y).astype("int8") * 7, jnp.maximum(y, 3) * 0.5

    arguments = spec(8, 32, dtype="int8"), spec(32, 16, dtype="int8"), spec(16, dtype="int32")
    assert ops_in(outlined(function, *arguments)) == ["custom_call"]
    assert hlopass.verify(function, *arguments, pipeline="outline-gemms", target="sm_90").ok


def test_what_is_compared_or_stored_has_the_digits_that_it_had():
    def function(x, w, b):
        y = x @ w + b
        return y - jnp.floor(y), y * 3 == b, y * 3

    # These sums are exact, so only the epilogue could round otherwise.
    x, w = (jnp.round(a * 32).astype("bfloat16") / 8 for a in (X, W))
    assert_emulates(function, x, w, B.astype(jnp.bfloat16), tolerance=0, eager=True)


@pytest.mark.parametrize("name", operations.HELPERS)
def test_what_cutile_lacks_is_as_accurate_as_float32_allows(name):
    sizes = np.concatenate([np.logspace(-30, 9, 4001), np.linspace(0, 9, 4609), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype("float32")
    source = operations.HELPERS["erfc"] * (name == "erf") + operations.HELPERS[name]
    with np.errstate(all="ignore"), jax.enable_x64():
        actual = generated.define(source, emulator._Tiles((1,)))(x)
        exact = getattr(jax.scipy.special if "erf" in name else jnp, name)(x.astype("float64"))
        exact = np.asarray(exact).astype("float32")
        # Rounding x² costs erfc digits, in XLA too.
        ulps = 4 + np.nan_to_num(np.clip(x, 0, 10) ** 2) * (name == "erfc")
        assert np.isclose(actual, exact, ulps * 2.0**-23, 1e-37, equal_nan=True).all()
    assert actual.dtype == np.float32
