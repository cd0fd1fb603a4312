"""Everyday programs from further libraries, written after the work on `everyday.py` was done.

Each library is imported by the workload that needs it; see `requirements.txt` beside this file.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, random

from .suite import Suite, integers, normal, normal64, seed, uniform

SUITE = Suite(goal=2)
workload = SUITE.add


@workload(seed, normal(500), integers(500, below=20), tolerance=1e-3)
def hierarchical_svi(key: Array, y: Array, groups: Array) -> Array:
    import numpyro
    from numpyro import distributions, infer

    def model() -> None:
        spread = numpyro.sample("spread", distributions.HalfNormal(1.0))
        means = numpyro.sample("means", distributions.Normal(0, spread).expand([20]).to_event(1))
        numpyro.sample("y", distributions.Normal(means[groups], 1.0), obs=y)

    guide = infer.autoguide.AutoNormal(model)
    svi = infer.SVI(model, guide, numpyro.optim.Adam(0.02), infer.Trace_ELBO())
    return lax.scan(lambda state, _: svi.update(state), svi.init(key), length=300)[1]


@workload(normal64(200, 40, spread=0.05), is_wide=True)
def curve_fits(noise: Array) -> Array:
    import optimistix

    t = jnp.linspace(0, 4, 40)

    def fit(y: Array) -> Array:
        solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
        return optimistix.least_squares(
            lambda p, _: p[0] * jnp.exp(-p[1] * t) + p[2] - y, solver, jnp.ones(3), throw=False
        ).value

    return jax.vmap(fit)(2 * jnp.exp(-0.7 * t) + 0.3 + noise)


@workload(normal64(5000), normal64(2, spread=0.1), is_wide=True)
def light_curve_likelihood(y: Array, logs: Array) -> Any:
    import tinygp

    def likelihood(logs: Array) -> Array:
        kernel = tinygp.kernels.quasisep.Matern32(*jnp.exp(logs))
        return tinygp.GaussianProcess(kernel, jnp.arange(5000) * 0.1, diag=0.5).log_probability(y)

    return jax.value_and_grad(likelihood)(logs)


@workload(normal(64, 64), uniform(2, 100_000))
def cubic_interpolation(heights: Array, points: Array) -> Array:
    import interpax

    knots = jnp.linspace(0, 1, 64)
    return interpax.interp2d(*points, knots, knots, heights, method="cubic")


@workload(seed, normal(32, 16), normal(4, 16, 16, spread=0.25), tolerance=5e-2)
def tree_search(key: Array, states: Array, moves: Array) -> Array:
    import mctx

    def step(_: Any, key: Array, action: Array, state: Array) -> Any:
        state = jnp.tanh(jnp.einsum("bi,bij->bj", state, moves[action]))
        reward, value, logits = state[:, 0], state[:, 1], state[:, 2:6]
        discount = jnp.full_like(reward, 0.97)
        return mctx.RecurrentFnOutput(
            reward=reward, discount=discount, prior_logits=logits, value=value
        ), state

    root = mctx.RootFnOutput(prior_logits=states[:, 2:6], value=states[:, 1], embedding=states)
    return mctx.gumbel_muzero_policy((), key, root, step, num_simulations=32).action_weights


@workload(normal(256, 128, 6), normal(256, 129), normal(256, 128), integers(256, 128, below=6))
def vtrace_gradient(logits: Array, values: Array, rewards: Array, actions: Array) -> Any:
    import rlax

    def loss(logits: Array, v: Array, r: Array, a: Array) -> Array:
        ratios = rlax.categorical_importance_sampling_ratios(logits, 0.9 * logits, a)
        found = rlax.vtrace_td_error_and_advantage(v[:-1], v[1:], r, jnp.full_like(r, 0.99), ratios)
        policy = rlax.policy_gradient_loss(logits, a, found.pg_advantage, jnp.ones_like(r))
        return policy + (found.errors**2).mean()

    return jax.grad(lambda *xs: jax.vmap(loss)(*xs, rewards, actions).mean(), (0, 1))(
        logits, values
    )


@workload(seed, normal(256, 4), tolerance=5e-2)
def cartpole_rollouts(key: Array, policies: Array) -> Array:
    import gymnax

    world, settings = gymnax.make("CartPole-v1")

    def rollout(key: Array, weights: Array) -> Array:
        def step(now: Any, key: Array) -> Any:
            action = (now[0] @ weights > 0).astype(int)
            seen, state, _, is_over, _ = world.step(key, now[1], action, settings)
            return (seen, state), is_over

        return lax.scan(step, world.reset(key, settings), random.split(key, 200))[1].mean()

    return jax.vmap(rollout)(random.split(key, len(policies)), policies)


@workload(seed, uniform(256, 2))
def langevin_discs(key: Array, places: Array) -> Array:
    from jax_md import energy, simulate, space

    displacement, shift = space.periodic(18.0)
    start, step = simulate.nvt_langevin(energy.soft_sphere_pair(displacement), shift, 5e-3, 0.1)
    state = lax.fori_loop(0, 30, lambda _, state: step(state), start(key, 18 * places))
    return state.momentum


@workload(normal(20_000, 3), normal(20_000, 16))
def equivariant_messages(edges: Array, features: Array) -> Array:
    import e3nn_jax as e3nn

    harmonics = e3nn.spherical_harmonics([0, 1, 2], e3nn.IrrepsArray("1o", edges), True)
    return e3nn.tensor_product(e3nn.IrrepsArray("4x0e + 4x1o", features), harmonics).array


@workload(normal(4096, 4), normal(4096, 4, 25, spread=0.5))
def spline_flow_gradient(x: Array, knots: Array) -> Any:
    import distrax

    def log_density(knots: Array) -> Array:
        spline = distrax.RationalQuadraticSpline(knots, range_min=-4.0, range_max=4.0)
        base = distrax.Normal(jnp.zeros_like(x), 1.0)
        return distrax.Transformed(base, spline).log_prob(x).mean()

    return jax.value_and_grad(log_density)(knots)


@workload(normal(500, 200), uniform(500, 200))
def implicit_diffusion(heat: Array, conductivity: Array) -> Array:
    import lineax

    def step(u: Array, k: Array) -> Array:
        operator = lineax.TridiagonalLinearOperator(1 + 2 * k, -k[1:], -k[:-1])
        return lineax.linear_solve(operator, u, lineax.Tridiagonal(), throw=False).value

    return jax.vmap(step)(heat, conductivity)


@workload(seed, uniform(128, 784))
def autoencoder_gradient(key: Array, images: Array) -> Any:
    import haiku as hk

    @hk.transform
    def loss(x: Array) -> Array:
        mean, log_spread = jnp.split(hk.nets.MLP([256, 40])(x), 2, -1)
        code = mean + jnp.exp(log_spread) * random.normal(hk.next_rng_key(), mean.shape)
        logits = hk.nets.MLP([256, 784])(code)
        divergence = (mean**2 + jnp.exp(2 * log_spread) - 1) / 2 - log_spread
        return ((jnp.logaddexp(0, logits) - x * logits).sum(1) + divergence.sum(1)).mean()

    return jax.value_and_grad(loss.apply)(loss.init(key, images), key, images)
