"""`specialize-convolutions`."""

import dataclasses

from hlopass import SelectivePass, Target

from . import as_dots, fourier, layout, shifts


@dataclasses.dataclass(frozen=True)
class SpecializeConvolutions(SelectivePass):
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
    merges_duplicates = True

    def unsupported(self, target: Target) -> str | None:
        if target.platform != "cpu":
            return f"its rules are tuned for CPU, and the target is {target}"
        return None
