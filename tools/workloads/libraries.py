"""Programs that only call other people's JAX libraries, the way their tutorials do.

Each library is imported by the workload that needs it; see `requirements.txt` beside this file.
"""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.stats
import numpy as np
from jax import Array

from .suite import Maker, Suite, integers, normal, side, uniform

SUITE = Suite(goal=4.5)


def weights(*shapes: tuple[int, ...]) -> list[Maker]:
    """One maker per parameter, in pytree order, scaled by fan-in."""
    return [normal(*shape, spread=np.prod(shape[:-1] or shape) ** -0.5) for shape in shapes]


def flax_variables(model: Any, leaves: Any, x: Array) -> Any:
    return jax.tree.structure(jax.eval_shape(model.init, jax.random.key(0), x)).unflatten(leaves)


def flax_gradient(model: Any, leaves: Any, x: Array, y: Array) -> Any:
    import optax

    def loss(variables: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(variables, x), y).mean()

    return jax.value_and_grad(loss)(flax_variables(model, leaves, x))


def batch_norm(x: Array) -> Any:
    """Training-mode statistics, without the running averages."""
    import flax.linen as nn

    norm = nn.BatchNorm(use_running_average=False, use_bias=False, use_scale=False, parent=None)
    stats = {"mean": jnp.zeros(x.shape[-1]), "var": jnp.ones(x.shape[-1])}
    return norm.apply({"batch_stats": stats}, x, mutable=["batch_stats"])[0]


@SUITE.add(
    integers(8, 128, below=2000),
    integers(8, 128, below=2000),
    *weights((128, 512), (512, 128), (2000, 128), (128,), (128,)),
    *weights((128, 4, 32), (4, 32, 128), (128, 4, 32), (128, 4, 32)),
)
def transformer_step(tokens: Array, targets: Array, *leaves: Array) -> Any:
    import flax.linen as nn
    import optax

    class Decoder(nn.Module):
        @nn.compact
        def __call__(self, tokens: Array) -> Any:
            embed = nn.Embed(2000, 128)
            x = embed(tokens)
            attend = nn.MultiHeadDotProductAttention(4, use_bias=False)
            x += attend(nn.LayerNorm(use_bias=False)(x), mask=nn.make_causal_mask(tokens))
            hidden = nn.gelu(nn.Dense(512, use_bias=False)(nn.LayerNorm(use_bias=False)(x)))
            return embed.attend(x + nn.Dense(128, use_bias=False)(hidden))

    loss, gradient = flax_gradient(Decoder(), leaves, tokens, targets)
    variables = flax_variables(Decoder(), leaves, tokens)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1, momentum=0.9))
    updates, state = optimiser.update(gradient, optimiser.init(variables), variables)
    return loss, optax.apply_updates(variables, updates), state


MNIST_WEIGHTS = weights(
    (32,), (3, 3, 1, 32), (64,), (3, 3, 32, 64), (256,), (3136, 256), (10,), (256, 10)
)


@SUITE.add(normal(64, 28, 28, 1), integers(64, below=10), *MNIST_WEIGHTS)
def mnist_cnn_gradient(images: Array, y: Array, *leaves: Array) -> Any:
    import flax.linen as nn

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x: Array) -> Any:
            for features in (32, 64):
                x = nn.avg_pool(nn.relu(nn.Conv(features, (3, 3))(x)), (2, 2), (2, 2))
            hidden = nn.relu(nn.Dense(256)(x.reshape(len(x), -1)))
            return nn.Dense(10)(hidden)

    return flax_gradient(Net(), leaves, images, y)


@SUITE.add(normal(3, 8, 28, 28, 1), integers(3, 8, below=10), *MNIST_WEIGHTS, goal=10)
def mnist_cnn_scanned_epoch(images: Array, y: Array, *leaves: Array) -> Any:
    import optax

    optimiser = optax.sgd(0.01)

    def step(carry: Any, batch: Any) -> Any:
        leaves, state = carry
        loss, gradient = mnist_cnn_gradient(*batch, *leaves)
        updates, state = optimiser.update(tuple(jax.tree.leaves(gradient)), state)
        return (optax.apply_updates(leaves, updates), state), loss

    (leaves, _), losses = jax.lax.scan(step, (leaves, optimiser.init(leaves)), (images, y))
    return losses, leaves


@SUITE.add(
    normal(8, 96, 96, 3),
    integers(8, below=10),
    *weights((7, 7, 3, 64), (3, 3, 64, 64), (3, 3, 64, 64), (10,), (64, 10)),
)
def resnet_gradient(images: Array, y: Array, *leaves: Array) -> Any:
    import flax.linen as nn

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x: Array) -> Any:
            x = nn.relu(batch_norm(nn.Conv(64, (7, 7), 2, use_bias=False)(x)))
            x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
            h = nn.relu(batch_norm(nn.Conv(64, (3, 3), use_bias=False)(x)))
            x = nn.relu(x + batch_norm(nn.Conv(64, (3, 3), use_bias=False)(h)))
            return nn.Dense(10)(x.mean((1, 2)))

    return flax_gradient(Net(), leaves, images, y)


@SUITE.add(
    normal(8, 28, 28, 24),
    integers(8, below=10),
    *weights((1, 1, 24, 144), (3, 3, 1, 144), (1, 1, 144, 24), (10,), (24, 10)),
)
def mobilenet_gradient(images: Array, y: Array, *leaves: Array) -> Any:
    import flax.linen as nn

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x: Array) -> Any:
            h = nn.relu6(batch_norm(nn.Conv(144, (1, 1), use_bias=False)(x)))
            h = nn.relu6(
                batch_norm(nn.Conv(144, (3, 3), feature_group_count=144, use_bias=False)(h))
            )
            x += batch_norm(nn.Conv(24, (1, 1), use_bias=False)(h))
            return nn.Dense(10)(x.mean((1, 2)))

    return flax_gradient(Net(), leaves, images, y)


@SUITE.add(normal(16, 64, 8, 8), uniform(16, 3, 32, 32), *weights((32, 64, 4, 4), (3, 32, 4, 4)))
def deconv_decoder_gradient(codes: Array, images: Array, *leaves: Array) -> Any:
    import equinox as eqx
    import optax

    def loss(leaves: Any) -> Any:
        x = codes
        for w in leaves:
            layer = eqx.nn.ConvTranspose2d(
                w.shape[1],
                w.shape[0],
                4,
                stride=2,
                padding=1,
                use_bias=False,
                key=jax.random.key(0),
            )
            x = jax.vmap(eqx.tree_at(lambda m: m.weight, layer, w))(jax.nn.relu(x))
        return optax.sigmoid_binary_cross_entropy(x, images).mean()

    return jax.value_and_grad(loss)(leaves)


@SUITE.add(normal(32, 100, 32), integers(32, below=128), *weights((384, 32), (384, 128)))
def gru_gradient(sequences: Array, y: Array, w_in: Array, w_hidden: Array) -> Any:
    import equinox as eqx
    import optax

    def loss(cell: Any) -> Any:
        def encode(xs: Array) -> Any:
            return jax.lax.scan(lambda h, x: (cell(x, h), None), jnp.zeros(128), xs)[0]

        return optax.softmax_cross_entropy_with_integer_labels(
            jax.vmap(encode)(sequences), y
        ).mean()

    cell = eqx.nn.GRUCell(32, 128, use_bias=False, key=jax.random.key(0))
    cell = eqx.tree_at(lambda c: (c.weight_ih, c.weight_hh), cell, (w_in, w_hidden))
    return jax.tree.leaves(eqx.filter_value_and_grad(loss)(cell))


@SUITE.add(normal(128, 1000), integers(128, 1000, below=5))
def ndcg_at_ten(scores: Array, relevance: Array) -> Any:
    import rax

    return rax.ndcg_metric(scores, relevance.astype(scores.dtype), topn=10)


@SUITE.add(normal(64, 200), integers(64, 200, below=5))
def pairwise_ranking_gradient(scores: Array, relevance: Array) -> Any:
    import rax

    return jax.value_and_grad(rax.pairwise_logistic_loss)(scores, relevance.astype(scores.dtype))


@SUITE.add(uniform(4, side(256), side(256), 3), goal=30)
def gaussian_blur(images: Array) -> Any:
    import dm_pix

    return dm_pix.gaussian_blur(images, sigma=2.0, kernel_size=13)


@SUITE.add(normal(2, side(3000)), normal(2, side(2000)), goal=8)
def density_estimate(data: Array, points: Array) -> Any:
    return jax.scipy.stats.gaussian_kde(data).logpdf(points)


@SUITE.add(normal(1000, 3), normal(1000, 3))
def sinkhorn_gradient(x: Array, y: Array) -> Any:
    from ott.geometry import pointcloud
    from ott.solvers import linear

    def cost(x: Array) -> Any:
        geometry = pointcloud.PointCloud(x, y, epsilon=0.5)
        return linear.solve(
            geometry, min_iterations=0, max_iterations=20, threshold=0.0
        ).reg_ot_cost

    return jax.value_and_grad(cost)(x)


@SUITE.add(normal(256, 8), *weights((8, 128), (128, 8)))
def neural_ode_gradient(start: Array, w1: Array, w2: Array) -> Any:
    import diffrax

    def loss(w: Any) -> Any:
        term = diffrax.ODETerm(lambda t, y, w: jnp.tanh(y @ w[0]) @ w[1])
        controller = diffrax.PIDController(rtol=1e-3, atol=1e-5)
        solution = diffrax.diffeqsolve(
            term,
            diffrax.Tsit5(),
            0.0,
            5.0,
            0.1,
            start,
            w,
            stepsize_controller=controller,
            max_steps=64,
        )
        return (solution.ys**2).mean()

    return jax.value_and_grad(loss)((w1, w2))
