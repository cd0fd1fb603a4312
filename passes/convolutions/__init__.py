"""`specialize-convolutions`."""

import dataclasses

from ..common.cpu import CpuPass
from . import as_dots, fourier, layout, shifts


@dataclasses.dataclass(frozen=True)
class SpecializeConvolutions(CpuPass):
    """Give a convolution a fast layout, or turn it into a dot, shifted adds or an FFT"""

    # The first that applies is used.
    rules = (
        fourier.convolve_by_fft,
        shifts.shift_and_add,
        shifts.shift_and_sum,
        as_dots.pointwise_as_dot,
        as_dots.dilated_gradient_as_dot,
        layout.channels_last,
    )
    default_position = 40
