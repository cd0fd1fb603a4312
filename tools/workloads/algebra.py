"""Contractions, convolutions and selections that do far more work than their result needs."""

import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
from jax import Array, lax

from .suite import Suite, integers, normal

SUITE = Suite(goal=40)


@SUITE.add(normal(1000, 1000, 17))
def stacked_trace(x: Array) -> Array:
    return jnp.trace(x)


@SUITE.add(normal(3000, 10), normal(10, 3000))
def diagonal_of_product(a: Array, b: Array) -> Array:
    return jnp.diag(a @ b)


@SUITE.add(normal(1000, 1000), normal(1000, 1000), normal(1000), numerics="fast")
def matrix_chain(a: Array, b: Array, v: Array) -> Array:
    return a @ b @ v


@SUITE.add(normal(2, 2000), normal(3, 2000, 100), normal(2000, 2), numerics="fast")
def chained_einsums(w: Array, a: Array, b: Array) -> Array:
    return jnp.einsum("sg,gsab->sab", w, jnp.einsum("xga,xgb,gs->gsab", a, a, b))


@SUITE.add(normal(1000), normal(1000, 1000), numerics="fast")
def diagonal_scaling(d: Array, a: Array) -> Array:
    return jnp.diag(d) @ a


@SUITE.add(
    integers(2048, 256, dtype=np.int8, least=-128, below=128),
    integers(256, 512, dtype=np.int8, least=-128, below=128),
)
def int8_matmul(a: Array, b: Array) -> Array:
    return a @ b


@SUITE.add(normal(64, 10_000))
def best_ten(scores: Array) -> Array:
    return jnp.argsort(-scores)[:, :10]


@SUITE.add(normal(1, 256, 256), normal(256, 256, 1, spread=1 / 16))
def pointwise_conv_in_loop(x: Array, k: Array) -> Array:
    return lax.fori_loop(0, 2, lambda _, v: lax.conv(v, k, (1,), "VALID"), x)


@SUITE.add(normal(8, 128, 1024), normal(128, 1, 5))
def dilated_depthwise_conv(x: Array, k: Array) -> Array:
    return lax.conv_general_dilated(x, k, (1,), "VALID", rhs_dilation=(8,), feature_group_count=128)


@SUITE.add(normal(100, 100), normal(100, 100), numerics="fast")
def large_kernel_conv(x: Array, k: Array) -> Array:
    return jax.scipy.signal.convolve(x, k, "same")


@SUITE.add(normal(512, 512), normal(512, 2048), normal(2048, 512), is_control=True)
def mlp(x: Array, up: Array, down: Array) -> Array:
    return jax.nn.gelu(x @ up) @ down


@SUITE.add(normal(8, 32, 32, 64), normal(3, 3, 64, 64), is_control=True)
def dense_conv(x: Array, k: Array) -> Array:
    return lax.conv_general_dilated(
        x, k, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
