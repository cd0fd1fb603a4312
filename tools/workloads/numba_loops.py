"""Five of `per_row`'s programs as loops by hand, for Numba to compile and share among threads."""

from typing import Any

import numba  # type: ignore[import-not-found, import-untyped]
import numpy as np

from .per_row import VELOCITIES

compiled = numba.njit(parallel=True, fastmath=True, error_model="numpy")
_F = np.float32
_C, _W = np.array(VELOCITIES, _F), np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, _F)
_ROWS = 256  # that share a scratch array


@compiled
def policy_gradient(logits: Any, actions: Any, advantages: Any) -> Any:
    out = np.empty_like(logits)
    for n in numba.prange(len(out)):
        top, total, weighted = logits[n].max(), _F(0), _F(0)
        for k in range(18):
            out[n, k] = np.exp(logits[n, k] - top)
            total += out[n, k]
            weighted += out[n, k] * logits[n, k]
        for k in range(18):
            pull = advantages[n] + _F(0.01) * (logits[n, k] - weighted / total)
            out[n, k] *= pull / total
        out[n, actions[n]] -= advantages[n]
    return out


@compiled
def element_forces(x: Any, rest: Any) -> Any:
    out = np.zeros_like(x)
    for block in numba.prange(-(-len(out) // _ROWS)):
        f, minor = np.empty((3, 3), _F), np.empty((3, 3), _F)
        for n in range(block * _ROWS, min(len(out), (block + 1) * _ROWS)):
            for i in range(3):
                for j in range(3):
                    f[i, j] = 0
                    for k in range(3):
                        f[i, j] += (x[n, k + 1, i] - x[n, 0, i]) * rest[n, k, j]
            for i in range(3):
                for j in range(3):
                    a, b, c, d = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
                    minor[i, j] = f[a, c] * f[b, d] - f[a, d] * f[b, c]
            volume = f[0, 0] * minor[0, 0] + f[0, 1] * minor[0, 1] + f[0, 2] * minor[0, 2]
            for k in range(3):
                for i in range(3):
                    force = _F(0)
                    for j in range(3):
                        force += (f[i, j] + (_F(4) * volume - _F(5)) * minor[i, j]) * rest[n, k, j]
                    out[n, k + 1, i] = force
                    out[n, 0, i] -= force
    return out


@compiled
def covariance_step(f: Any, p: Any) -> Any:
    out = np.empty_like(p)
    for block in numba.prange(-(-len(out) // _ROWS)):
        row = np.empty(6, _F)
        for n in range(block * _ROWS, min(len(out), (block + 1) * _ROWS)):
            for i in range(6):
                for j in range(6):
                    total = _F(0)
                    for k in range(6):
                        total += f[n, i, k] * p[n, k, j]
                    row[j] = total
                for j in range(6):
                    total = _F(0.01) * _F(i == j)
                    for k in range(6):
                        total += row[k] * f[n, j, k]
                    out[n, i, j] = total
    return out


@compiled
def lattice_collision(f: Any) -> Any:
    out = np.empty_like(f)
    for n in numba.prange(len(out)):
        density, u, v = _F(0), _F(0), _F(0)
        for k in range(9):
            density, u, v = density + f[n, k], u + f[n, k] * _C[k, 0], v + f[n, k] * _C[k, 1]
        u, v = u / density, v / density
        for k in range(9):
            along = _C[k, 0] * u + _C[k, 1] * v
            shape = _F(1) + along * (_F(3) + _F(4.5) * along) - _F(1.5) * (u * u + v * v)
            out[n, k] = f[n, k] - _F(1.5) * (f[n, k] - density * _W[k] * shape)
    return out


@compiled
def splat_covariance(q: Any, log_scale: Any, view: Any) -> Any:
    out = np.zeros((len(q), 2, 2), _F)
    for n in numba.prange(len(out)):
        w, x, y, z = q[n, 0], q[n, 1], q[n, 2], q[n, 3]
        s, one = _F(2) / (w * w + x * x + y * y + z * z), _F(1)
        columns = (
            (one - s * (y * y + z * z), s * (x * y + w * z), s * (x * z - w * y)),
            (s * (x * y - w * z), one - s * (x * x + z * z), s * (y * z + w * x)),
            (s * (x * z + w * y), s * (y * z - w * x), one - s * (x * x + y * y)),
        )
        for k in range(3):
            (r0, r1, r2), scale = columns[k], np.exp(log_scale[n, k])
            a = scale * (view[n, 0, 0] * r0 + view[n, 0, 1] * r1 + view[n, 0, 2] * r2)
            b = scale * (view[n, 1, 0] * r0 + view[n, 1, 1] * r1 + view[n, 1, 2] * r2)
            out[n, 0, 0] += a * a
            out[n, 0, 1] += a * b
            out[n, 1, 1] += b * b
        out[n, 1, 0] = out[n, 0, 1]
    return out
