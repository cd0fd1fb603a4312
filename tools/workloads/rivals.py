"""What else a user might reach for: Enzyme-JAX, Numba, and NumPy with SciPy."""

import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import ndimage, special, stats  # type: ignore[import-untyped]

Program = Callable[..., Any]


def enzyme(function: Program) -> Any:
    """The function under Enzyme-JAX's full pipeline; None if that is not installed."""
    if not importlib.util.find_spec("enzyme_ad"):
        return None
    api = importlib.import_module("enzyme_ad.jax")
    passes = importlib.import_module("enzyme_ad.jax.primitives").full_optimization_pass_pipeline()
    return jax.jit(api.enzyme_jax_ir(pipeline_options=api.JaXPipeline(passes))(function))


def numba(name: str) -> Any:
    """The program as loops by hand; None if there are none, or Numba is not installed."""
    is_installed = importlib.util.find_spec("numba")
    return is_installed and getattr(importlib.import_module("workloads.numba_loops"), name, None)


def _huber_loss(pred: np.ndarray, target: np.ndarray) -> Any:
    d = np.abs(pred - target)
    return np.where(d < 1, 0.5 * d * d, d - 0.5).mean()


def _nbody(p: np.ndarray) -> Any:
    d = p[None] - p[:, None]
    inv_r = 1 / np.sqrt((d * d).sum(-1, keepdims=True) + 1e-2)
    return (d * (inv_r * inv_r * inv_r)).sum(1)


def _lennard_jones(p: np.ndarray) -> Any:
    r2 = ((p[:, None] - p[None]) ** 2).sum(-1)
    near = r2[(r2 > 0.8) & (r2 < 6.25)]
    s6 = 1 / (near * near * near)
    return (s6 * s6 - s6).sum()


def _max_pool(x: Any) -> Any:
    larger: Any = np.maximum  # with NumPy 2.6's overloads, mypy takes minutes on nested calls
    padding = [(n % 2, 1) for n in x.shape[1:3]]
    x = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=-np.inf)
    x = larger(larger(x[:, :-2:2], x[:, 1:-1:2]), x[:, 2::2])
    return larger(larger(x[:, :, :-2:2], x[:, :, 1:-1:2]), x[:, :, 2::2])


def _cross_entropy(logits: np.ndarray, y: np.ndarray) -> Any:
    return -np.take_along_axis(special.log_softmax(logits, 1), y[:, None], 1).mean()


def _layer_norm(x: np.ndarray) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


NUMPY: dict[str, Program] = {
    "huber_loss": _huber_loss,
    "bce_prime_length": lambda x, target: (np.logaddexp(x, 0) - x * target).mean(),
    "nanmean_columns": lambda x: np.nanmean(x, axis=0),
    "count_above": lambda x: (x > 0.5).sum(),
    "label_histogram": lambda y: (y[:, None] == np.arange(100, dtype=y.dtype)).sum(0),
    "chamfer": lambda p, q: ((p[:, None] - q[None]) ** 2).sum(-1).min(1).mean(),
    "nbody": _nbody,
    "lennard_jones": _lennard_jones,
    "log_kde": lambda x, data: special.logsumexp(-0.5 * (x[:, None] - data[None]) ** 2, axis=1),
    "argmax_flat": np.argmax,
    "argmax_columns": lambda x: x.argmax(0),
    "cumsum_flat": np.cumsum,
    "box_blur": lambda image: ndimage.uniform_filter(image, 11, mode="constant"),
    "max_pool": _max_pool,
    "cross_entropy": _cross_entropy,
    "total_variation": lambda x: sum((np.diff(x, axis=i) ** 2).sum() for i in range(3)),
    "cumsum_columns": lambda x: x.cumsum(0, x.dtype),
    **dict.fromkeys(("sum_cos_33", "sum_cos_3001", "sum_cos"), lambda x: np.cos(x).sum()),
    "gaussian_kde": lambda x, data: np.exp(-0.5 * (x[:, None] - data[None]) ** 2).mean(1),
    "softmax": lambda x: special.softmax(x, -1),
    "layer_norm": _layer_norm,
    "density_estimate": lambda data, points: stats.gaussian_kde(data).logpdf(points),
}
