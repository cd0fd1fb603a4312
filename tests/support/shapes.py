"""Programs of one array `x`, of shape `(n, 3, m)`, for each way of finding elements."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _ids(x, n):
    """Some are out of range, on either side."""
    return (x[:, 0, 0] * 7 + x[:, 1, -1]).astype("int32") * max(1, n // 9)


def _pooled(x, combine, start, size, stride, padding="SAME", **more):
    return lax.reduce_window(x, np.array(start, x.dtype), combine, size, stride, padding, **more)


PROGRAMS = {
    "moves": lambda x: (x.transpose(2, 0, 1)[::-1] + 1, x[::2, 1:, ::-1] * 2, x[:, 1, ::3] - 1),
    "reshapes": lambda x: ((x + 1).reshape(-1) * 2, x.reshape(3, -1).T + x.reshape(-1, 3)),
    "iotas": lambda x: (
        x + jnp.arange(x.size).reshape(x.shape) % 5 - jnp.arange(len(x))[:, None, None]
    ),
    "pads": lambda x: [
        lax.pad(x, x[0, 0, 0], config) * 2
        for config in ([(2, 1, 0), (0, 1, 1), (3, 9, 0)], [(-1, 2, 2), (1, -1, 0), (0, 1, 1)])
    ],
    "edges": lambda x: [jnp.pad(x, 1, mode) * 2 for mode in ("wrap", "edge", "reflect")],
    "joins": lambda x: [jnp.concatenate([x * 2, x[::-1], -x], axis) + 1 for axis in range(3)],
    "rolls": lambda x: jnp.roll(x + jnp.roll(x, 1, 0), -2, (0, 2)) - jnp.roll(x * x, 11, 2),
    "stencil": lambda x: jnp.diff(jnp.pad(x, ((1, 1), (0, 0), (1, 1))), 2, 2)[1:] * 2,
    "sums": lambda x: [(x * x).sum(axes) for axes in (0, 1, 2, (0, 2), (1, 2), None)],
    "extremes": lambda x: [x.max(0), (x + 1).min((1, 2)), (x > 2).any(2), (x > -3).all(), x.min()],
    "sum of a roll": lambda x: [(jnp.roll(x, 1, axis) * x).sum(axis) for axis in (0, 2)],
    "argmax": lambda x: [x.argmax(0), (x * x).argmin(1), x.argmax(2), x.argmin()],
    "centred": lambda x: [x - x.max(axis, keepdims=True) for axis in (0, 1, 2, None)],
    "initial": lambda x: lax.reduce(x + 1, x[0, 0, 0], lax.max, (0, 1)),
    "all pairs": lambda x: abs(x[:99, None, :, 0] - x[None, :, :, -1]).sum(-1).min(0),
    "products": lambda x: [x @ x.mT, x[:, 0].T @ x[:, 1, 0], jnp.vdot(x, x), x[:, :, 0] @ x[0]],
    "gathers": lambda x: [
        x[_ids(x, len(x))] * 2,
        x.at[:, :, _ids(x, 9)[:9]].get(mode="fill", fill_value=1),
    ],
    "along an axis": lambda x: jnp.take_along_axis(x * 2, (x > 0).astype("int32") * 2, 1),
    "tables": lambda x: (
        x * np.array([2, -1, 3], x.dtype)[:, None] + jnp.arange(5)[_ids(x, 5)][:, None, None]
    ),
    "dynamic slice": lambda x: lax.dynamic_slice(
        x * 2, (*_ids(x, 99)[:1], 1, 2), ((len(x) + 1) // 2, 2, 1)
    ),
    "dynamic update": lambda x: lax.dynamic_update_slice(
        x, x[::2, 1:] * 2, (*_ids(x, 9)[:1], 7, 0)
    ),
    "few updates": lambda x: [
        x.at[:, 1].add(x[:, 0]),
        x.at[1:, :2].set(x[:-1, 1:] * 2) * 2,
        jax.vmap(lambda row, i: row.at[i].mul(2))(x, _ids(x, 3)),
    ],
    "segments": lambda x: [
        jax.ops.segment_sum(x * 2, _ids(x, 5), 5),
        jnp.zeros(x.shape, x.dtype)[:9, 0].at[_ids(x, 9)].max(x[:, 1]),
        jnp.bincount(_ids(x, 9), length=9),
    ],
    "last write wins": lambda x: x[:4, 0].at[_ids(x, 4)].set(x[:, 1]),
    "windows": lambda x: [
        _pooled(x, lax.add, 0, (3, 1, 3), (1, 1, 1)),
        _pooled(x, lax.add, 0, (2, 2, 1), (2, 1, 3), base_dilation=(1, 2, 1), padding=[(1, 1)] * 3),
        jnp.cumsum(x, 1),
    ],
}
