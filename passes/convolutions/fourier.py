"""Convolutions with large kernels, by FFT."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlopass import Rewriter, Value, rule
from hlopass.cpu.thresholds import Fourier
from hlopass.ops import Convolution
from hlopass.transform import hints

from . import geometry
from .geometry import Geometry, padded

_MIN_TAPS = 32
_MAX_RANK = 3  # of XLA's FFT
# A transform's noise is at most this many ε of the product of its operands' norms.
_NOISE = 4


def _has_many_taps(op: Convolution) -> bool:
    found = geometry.read(op)
    return min(found.taps, found.positions) >= _MIN_TAPS


@rule(Convolution, numerics="fast", only=_has_many_taps)
def convolve_by_fft(op: Convolution, rw: Rewriter) -> Value:
    """conv(x, k) -> irfft(rfft(x) * conj(rfft(k)))"""
    found = geometry.match(op, rw)
    if found.dtype.kind in "iu" or len(found.axes) > _MAX_RANK:
        rw.decline(f"there is no FFT for {len(found.axes)} axes of {found.dtype}")
    rw.weigh(_objection, found)
    gain = f"an FFT would take an estimated 1/{_gain(found):.0f} of the time"
    rw.require_numerics("fast", f"{gain}, and spread a NaN everywhere")
    rw.note(f"convolves with {found.taps} taps by FFT")
    return rw.emit(_transformed, *op.operands, found=found, wide=np.dtype(np.float64))


def _lengths(found: Geometry) -> list[int]:
    """The padding at both ends is the same zeros, once the transform wraps around."""
    from scipy.fft import next_fast_len  # which takes long to import

    needed = (
        max(axis.reach - max(0, min(axis.padding[:2])), (axis.taps - 1) * axis.dilation + 1,
            (axis.results - 1) * axis.stride + 1)
        for axis in found.axes
    )  # fmt: skip
    return [next_fast_len(n, real=True) for n in needed]


def _arrays(found: Geometry) -> int:
    inputs = found.batch * found.groups * found.fan_in
    return inputs + (found.fan_in + found.batch) * found.features


def _gain(found: Geometry) -> float:
    points = math.prod(_lengths(found))
    products = found.batch * found.fan_in * found.features
    ours = points * (
        _arrays(found) * math.log2(points + 1) * Fourier.transform + products * Fourier.product
    )
    is_thin = found.fan_in == 1 or found.features < 4 * found.groups
    return found.work * (Fourier.shifted if is_thin else Fourier.in_library) / ours


def _objection(found: Geometry) -> str | None:
    if (size := 16 * _arrays(found) * math.prod(_lengths(found))) > Fourier.max_bytes:
        return f"its transforms would take {size >> 20} MiB"
    if _gain(found) < Fourier.min_gain:
        return f"with {found.taps} taps, an FFT would not be much faster"
    return None


def _transformed(x: jax.Array, kernel: jax.Array, found: Geometry, wide: Any) -> jax.Array:
    """In float64, because an FFT's error is that of its largest values, in every result."""
    x, kernel = (array.astype(wide) for array in found.arranged(x, kernel))
    axes, rank, lengths = found.axes, len(found.axes), _lengths(found)
    space = tuple(range(-rank, 0))
    x = jnp.moveaxis(padded(x, axes), range(1, rank + 1), space)
    holes = [(0, 0, axis.dilation - 1) for axis in axes] + [(0, 0, 0)] * 3
    kernel = jnp.moveaxis(lax.pad(kernel, np.zeros((), wide), holes), range(rank), space)

    # [batch, groups, fan_in, ...] and [fan_in, groups, features, ...]
    spectra = [jnp.fft.rfftn(array, lengths, space) for array in (x, kernel)]
    terms = spectra[0][:, :, :, None] * jnp.conj(spectra[1]).swapaxes(0, 1)
    y = jnp.fft.irfftn(terms.sum(2) if found.fan_in > 1 else terms.squeeze(2), lengths, space)
    y = y[(..., *(slice(0, (a.results - 1) * a.stride + 1, a.stride) for a in axes))]

    # What should be zero, such as a sum over padding alone, would otherwise be noise of any sign.
    norms = [_norm(x, (2, *space))[:, :, None], _norm(kernel, (0, *space))]
    noise = (_NOISE * np.finfo(wide).eps * norms[0] * norms[1])[(..., *[None] * rank)]
    y = jnp.where(jnp.abs(y) < noise, 0, y)
    return hints.stored(found.restored(jnp.moveaxis(y, (1, 2), (-2, -1))))


def _norm(x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """0 if it overflows."""
    norm = jnp.sqrt((x * x).sum(axes))
    return lax.select(lax.is_finite(norm), norm, jnp.zeros_like(norm))
