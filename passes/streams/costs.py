"""How long an op takes on a GPU, and how much of the GPU it fills. Nothing here was measured."""

import dataclasses
import math
from collections.abc import Sequence

from hlopass import Op
from hlopass.analysis import costs
from hlopass.gpu import cutile
from hlopass.gpu.hardware import Gpu
from hlopass.ir import kinds
from hlopass.ops import Convolution, CustomCall, Dot

# From one kernel's end to the end of the next, however little that does.
LAUNCH_SECONDS = 3e-6
# To fork a region and join it again.
SYNC_SECONDS = 1e-6
# Work that keeps more of the GPU busy leaves no room for other work.
FULL = 0.75

_TILE = 128  # the side of the results that a library's block computes
_BLOCK_ELEMENTS = 4096  # the same, for other kernels
_SATURATION = 4  # a quarter of the multiprocessors can draw all of the bandwidth

PRODUCTS = kinds.named("stablehlo", "convolution dot dot_general")
# Each of these is a kernel, or several, that a branch can be built around.
KERNELS = (
    PRODUCTS
    | kinds.named("stablehlo", "cholesky custom_call fft sort triangular_solve")
    | kinds.named("chlo", "ragged_dot top_k")
)
# XLA folds these into what reads them.
VIEWS = kinds.named("stablehlo", "broadcast_in_dim iota reshape transpose")
CONSTANTS = ("stablehlo.constant", "sdy.constant")
FUSED = kinds.ELEMENTWISE | VIEWS | {*CONSTANTS, "sdy.sharding_constraint"}
FUSED |= kinds.named("stablehlo", "bitcast_convert composite pad reverse slice")


@dataclasses.dataclass(frozen=True)
class Cost:
    """`busy` is the part of `seconds` for which the whole GPU would have to work."""

    seconds: float = 0.0
    busy: float = 0.0
    fills: bool = False

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.busy + other.busy, self.fills or other.fills)


def cost(op: Op, gpu: Gpu, shards: int) -> Cost:
    """Of one device's part. Declines if a shape is not known."""
    arrays = (*op.operands, *op.results)
    moved = sum(value.size * value.dtype.itemsize for value in arrays) / shards
    if op.name in FUSED:
        return Cost()
    fill = min(1, max(1, _blocks(op) / shards) / gpu.multiprocessors)
    rate = gpu.flops * 2 / op.operands[0].dtype.itemsize if op.name in PRODUCTS else math.inf
    computing, moving = costs.flops(op) / shards / rate, moved / gpu.bandwidth
    working = max(computing / fill, moving / min(1, _SATURATION * fill))
    seconds, busy = LAUNCH_SECONDS + working, max(working * fill, moving)
    return Cost(seconds, busy, op.name in KERNELS and max(fill, busy / seconds) >= FULL)


def is_launch(op: Op | None) -> bool:
    return isinstance(op, CustomCall) and op.target == cutile.CUSTOM_CALL


def _blocks(op: Op) -> float:
    if isinstance(op, Dot):
        batch, rows, columns, _ = op.sizes
        return batch * _tiles([rows]) * _tiles([columns])
    if op.name == "stablehlo.dot":
        return _tiles(op.result.shape[:1]) * _tiles(op.result.shape[1:])
    if isinstance(op, Convolution):
        *places, features = op.shapes[2]
        return _tiles(places) * _tiles([features])
    if is_launch(op):
        return math.prod(cutile.grid(op))
    return max((value.size for value in (*op.operands, *op.results)), default=0) / _BLOCK_ELEMENTS


def _tiles(lengths: Sequence[int]) -> int:
    return -(-math.prod(lengths) // _TILE)
