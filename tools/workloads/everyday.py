"""Everyday programs, written as a tutorial would, and picked for no compiler's weakness.

Each library is imported by the workload that needs it; see `requirements.txt` beside this file.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from . import grids
from .suite import Suite, integers, normal, normal64, seed, uniform

SUITE = Suite(goal=3)
SUITE["gray_scott"] = grids.SUITE["gray_scott"]
workload = SUITE.add


def layers(*sizes: Any) -> Any:
    """Makers for the weights and biases of an MLP."""
    pairs = itertools.pairwise(sizes)
    return [
        make for m, n in pairs for make in (normal(m, n, spread=m**-0.5), normal(n, spread=0.1))
    ]


def mlp(params: Any, x: Any, activation: Any = jnp.tanh) -> Any:
    for w, b in zip(params[:-2:2], params[1:-2:2], strict=True):
        x = activation(x @ w + b)
    return x @ params[-2] + params[-1]


def initial(build: Any) -> Any:
    """A maker for a flax module's parameters; `build` gives the module and an example input."""

    def make(rng: Any, _: float) -> Any:
        model, *example = build()
        shapes = jax.eval_shape(model.init, random.key(0), *example)
        return jax.tree.map(lambda s: normal(*s.shape, spread=s.shape[0] ** -0.5)(rng, 1), shapes)

    return make


def adam_step(loss: Any, params: Any) -> Any:
    """The loss, the new parameters and Adam's state. A large eps keeps the first step smooth."""
    import optax

    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3, eps=1e-4))
    value, gradient = jax.value_and_grad(loss)(params)
    updates, state = optimiser.update(gradient, optimiser.init(params), params)
    return value, optax.apply_updates(params, updates), state


@workload(seed)
def sde_ensemble(key: Array) -> Any:
    import diffrax

    def path(key: Any) -> Any:
        noise = diffrax.VirtualBrownianTree(0.0, 1.0, tol=1e-3, shape=(), key=key)
        drift = diffrax.ODETerm(lambda t, y, _: 2.0 * (1.0 - y))
        diffusion = diffrax.ControlTerm(lambda t, y, _: 0.3 * jnp.sqrt(1 + y**2), noise)
        terms = diffrax.MultiTerm(drift, diffusion)
        return diffrax.diffeqsolve(terms, diffrax.Euler(), 0.0, 1.0, 0.02, 0.5).ys[0]

    return jax.vmap(path)(random.split(key, 256))


@workload(seed, normal(3, spread=0.01))
def asian_option_greeks(key: Array, bumps: Array) -> Any:
    def price(spot: Any, volatility: Any, rate: Any) -> Any:
        dt, z = 1 / 64, random.normal(key, (20_000, 64))
        steps = (rate - volatility**2 / 2) * dt + volatility * jnp.sqrt(dt) * z
        average = (spot * jnp.exp(jnp.cumsum(steps, axis=1))).mean(1)
        return jnp.exp(-rate) * jnp.maximum(average - 100.0, 0).mean()

    return jax.value_and_grad(price, (0, 1, 2))(*(jnp.array([100.0, 0.2, 0.05]) + bumps))


@workload(normal(1024, 7, spread=0.5), normal(7, 6), normal(1024, 6, spread=0.3))
def inverse_kinematics(angles: Array, screws: Array, goals: Array) -> Any:
    """One damped Gauss-Newton step for a batch of seven-joint arms."""
    from jaxlie import SE3

    def residual(q: Any, goal: Any) -> Any:
        pose = SE3.identity()
        for screw, angle in zip(screws, q, strict=True):
            pose = pose @ SE3.exp(0.3 * screw * angle)
        return (SE3.exp(goal).inverse() @ pose).log()

    def step(q: Any, goal: Any) -> Any:
        j, r = jax.jacfwd(residual)(q, goal), residual(q, goal)
        return q - j.T @ jnp.linalg.solve(j @ j.T + 0.1 * jnp.eye(6), r)

    return jax.vmap(step)(angles, goals)


@workload(normal64(32, 3, spread=0.1), is_wide=True)
def stiff_kinetics(log_factors: Array) -> Any:
    """Robertson's reactions, for a sweep of rate constants."""
    import diffrax

    def field(t: Any, y: Any, k: Any) -> Any:
        first, second, third = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([third - first, first - second - third, second])

    def solve(k: Any) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field), diffrax.Kvaerno5(), 0.0, 100.0, 2e-4, jnp.array([1.0, 0, 0]), k,
            saveat=diffrax.SaveAt(ts=jnp.logspace(-4, 2, 7)),
            stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
        ).ys  # fmt: skip

    return jax.vmap(solve)(jnp.array([0.04, 3e7, 1e4]) * jnp.exp(log_factors))


@workload(seed, normal64(2000, 25), integers(2000, below=2), is_wide=True)
def nuts_logistic_regression(key: Array, x: Array, y: Array) -> Any:
    import blackjax

    def log_density(w: Any) -> Any:
        logits = x @ w
        return (y * logits - jnp.logaddexp(0, logits)).sum() - w @ w / 2

    nuts = blackjax.nuts(log_density, 0.02, jnp.ones(25))

    def step(state: Any, key: Any) -> Any:
        state, _ = nuts.step(key, state)
        return state, state.position

    return lax.scan(step, nuts.init(jnp.zeros(25)), random.split(key, 30))[1]


@workload(normal64(500, 2), normal64(2, spread=0.1), is_wide=True)
def kalman_likelihood_gradient(observations: Array, log_noise: Array) -> Any:
    from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params

    def likelihood(log_noise: Any) -> Any:
        q, r = jnp.exp(log_noise)
        dynamics = jnp.eye(4) + 0.1 * jnp.eye(4, k=2)
        params = make_lgssm_params(
            jnp.zeros(4), jnp.eye(4), dynamics, q * jnp.eye(4), jnp.eye(2, 4), r * jnp.eye(2)
        )
        return lgssm_filter(params, observations).marginal_loglik

    return jax.value_and_grad(likelihood)(log_noise)


@workload(normal64(192, 192), is_wide=True)
def poisson_conjugate_gradient(source: Array) -> Any:
    def operator(u: Any) -> Any:
        p = jnp.pad(u, 1)
        return 4 * u - p[2:, 1:-1] - p[:-2, 1:-1] - p[1:-1, 2:] - p[1:-1, :-2]

    return jax.scipy.sparse.linalg.cg(operator, source, maxiter=100)[0]


@workload(
    seed,
    normal(4096, 17),
    normal(4096, 6),
    normal(3, 4096),
    *layers(17, 64, 64, 6),
    *layers(17, 64, 64, 1),
)
def ppo_epoch(
    key: Array, observations: Array, actions: Array, statistics: Array, *params: Array
) -> Any:
    import optax

    optimiser = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4, eps=1e-5))

    def loss(
        params: Any, x: Any, action: Any, old_log_prob: Any, advantage: Any, target: Any
    ) -> Any:
        log_prob = jax.scipy.stats.norm.logpdf(action, mlp(params[:6], x)).sum(-1)
        ratio = jnp.exp(log_prob - (0.1 * old_log_prob - 9))
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        actor = -jnp.minimum(ratio * advantage, jnp.clip(ratio, 0.8, 1.2) * advantage).mean()
        return actor + 0.25 * ((mlp(params[6:], x)[:, 0] - target) ** 2).mean()

    def update(carry: Any, batch: Any) -> Any:
        params, state = carry
        value, gradient = jax.value_and_grad(loss)(params, *batch)
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(params, updates), state), value

    order = random.permutation(key, 4096).reshape(16, 256)
    batches = [x[order] for x in (observations, actions, *statistics)]
    (params, _), losses = lax.scan(update, (params, optimiser.init(params)), batches)
    return losses, params


def gpt(decode: bool = False, length: int = 64) -> Any:
    import flax.linen as nn

    class GPT(nn.Module):
        @nn.compact
        def __call__(self, tokens: Any, position: Any = 0, train: bool = False) -> Any:
            x = nn.Embed(256, 128)(tokens) + nn.Embed(64, 128)(
                position + jnp.arange(tokens.shape[1])
            )
            mask = None if decode else nn.make_causal_mask(tokens)
            for _ in range(2):
                attend = nn.MultiHeadAttention(
                    4, dropout_rate=0.1, deterministic=not train, decode=decode
                )
                x += nn.Dropout(0.1, deterministic=not train)(attend(nn.LayerNorm()(x), mask=mask))
                hidden = nn.gelu(nn.Dense(512)(nn.LayerNorm()(x)))
                x += nn.Dropout(0.1, deterministic=not train)(nn.Dense(128)(hidden))
            return nn.Dense(256)(nn.LayerNorm()(x))

    return GPT(), jnp.zeros((4, length), jnp.int32)


@workload(seed, integers(8, 65, below=256), initial(gpt))
def gpt_dropout_step(key: Array, tokens: Array, variables: Any) -> Any:
    import optax

    def loss(variables: Any) -> Any:
        logits = gpt()[0].apply(variables, tokens[:, :-1], train=True, rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    return adam_step(loss, variables)


def lstm() -> Any:
    import flax.linen as nn

    stack = [nn.Embed(5000, 64), nn.RNN(nn.OptimizedLSTMCell(128)), lambda h: h[:, -1], nn.Dense(2)]
    return nn.Sequential(stack), jnp.zeros((1, 80), jnp.int32)


@workload(integers(32, 80, below=5000), integers(32, below=2), initial(lstm))
def lstm_step(tokens: Array, y: Array, variables: Any) -> Any:
    import optax

    def loss(variables: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(
            lstm()[0].apply(variables, tokens), y
        ).mean()

    return adam_step(loss, variables)


@workload(
    normal(8, 512, 64), normal(2, 64), normal(2, 64, 64, spread=0.1), normal(2, 64, 64, spread=0.1)
)
def linear_recurrent_unit_gradient(x: Array, *params: Array) -> Any:
    """A diagonal complex state-space layer (LRU, S5), by associative scan."""

    def layer(params: Any, u: Any) -> Any:
        poles, b, c = params
        decay = jnp.exp(-jnp.exp(poles[0] - 2) + 1j * poles[1])
        elements = jnp.broadcast_to(decay, u.shape), u @ (b[0] + 1j * b[1])
        _, states = lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), elements)
        return jax.nn.gelu((states @ (c[0] + 1j * c[1])).real + u)

    return jax.value_and_grad(lambda p: (jax.vmap(layer, (None, 0))(p, x) ** 2).mean())(params)


@workload(
    normal(2708, 128),
    integers(20_000, below=2708),
    integers(20_000, below=2708),
    integers(2708, below=7),
    *layers(128, 64, 7),
)
def graph_convolution_step(
    nodes: Array, senders: Array, receivers: Array, y: Array, *params: Array
) -> Any:
    import jraph
    import optax

    graph = jraph.GraphsTuple(
        nodes, None, receivers, senders, None, np.array([2708]), np.array([20_000])
    )

    def loss(params: Any) -> Any:
        hidden = jraph.GraphConvolution(
            lambda x: jax.nn.relu(mlp(params[:2], x)), add_self_edges=True
        )(graph)
        logits = jraph.GraphConvolution(lambda x: mlp(params[2:], x), add_self_edges=True)(
            hidden
        ).nodes
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    return adam_step(loss, params)


@workload(normal(16, 32_000), uniform(80, 257))
def log_mel_spectrogram(audio: Array, filters: Array) -> Any:
    _, _, spectrum = jax.scipy.signal.stft(audio, 16_000, nperseg=400, noverlap=240, nfft=512)
    features = jnp.log(jnp.einsum("mf,bft->bmt", filters, jnp.abs(spectrum) ** 2) + 1e-6)
    return features - features.mean(-1, keepdims=True)


@workload(seed, uniform(64, 72, 72, 3))
def augment_images(key: Array, images: Array) -> Any:
    import dm_pix as pix

    def augment(key: Any, image: Any) -> Any:
        keys = random.split(key, 5)
        image = pix.random_flip_left_right(keys[0], pix.random_crop(keys[1], image, (64, 64, 3)))
        image = pix.random_saturation(keys[2], pix.random_hue(keys[3], image, 0.1), 0.6, 1.4)
        return jnp.clip(pix.random_contrast(keys[4], image, 0.6, 1.4), 0, 1)

    return jax.vmap(augment)(random.split(key, len(images)), images)
