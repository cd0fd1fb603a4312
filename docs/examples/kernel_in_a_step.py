"""Your own kernel in a training step, with its own gradient, wherever Flax has an RMS norm."""

import flax.linen as nn
import jax
import jax.numpy as jnp

import hlopass


# These two stand for any kernel with a `custom_vjp`: one in Pallas, in cuTile or behind `jax.ffi`.
def forward(x, scale, eps):
    inverse = jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps)
    return x * inverse * scale, (x * inverse, inverse, scale)


def backward(eps, saved, dy):
    unit, inverse, scale = saved
    pull = dy * scale
    dx = (pull - unit * (pull * unit).mean(-1, keepdims=True)) * inverse
    return dx, (dy * unit).reshape(-1, len(scale)).sum(0)


kernel = jax.custom_vjp(lambda x, scale, eps: forward(x, scale, eps)[0], nondiff_argnums=(2,))
kernel.defvjp(forward, backward)
my_norm = hlopass.replace(hlopass.patterns.rms_norm, lambda x, scale, eps: kernel(x, scale, eps))

if __name__ == "__main__":
    model = nn.Sequential([nn.Dense(64), nn.RMSNorm(), nn.gelu, nn.Dense(1)])
    x = jax.random.normal(jax.random.key(0), (32, 16))
    params = model.init(jax.random.key(1), x)
    step = hlopass.jit(
        jax.grad(lambda p, x: jnp.square(model.apply(p, x)).mean()), pipeline=my_norm
    )
    print(hlopass.explain(step, params, x))
    assert hlopass.verify(step, params, x, quick=True).ok
