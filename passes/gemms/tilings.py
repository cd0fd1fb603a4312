"""Which tiles to use. The choice rests on a model and on compiling; none was timed on a GPU."""

import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any

from hlopass import Error, Target
from hlopass.gpu import hardware

from . import operations
from .description import Tiling
from .layout import Layout


@dataclasses.dataclass(frozen=True)
class _Gpu:
    """With another number of multiprocessors, a kernel is as correct and perhaps slower."""

    k_bytes: int  # of a tile's row
    has_wide_tiles: bool  # room for a 128x256 accumulator
    wants_eight_warps: bool = True  # without which 128x128 accumulators spill
    can_persist: bool = True  # without TMA, the loop over tiles spills
    multiprocessors: int = 0


_AMPERE = _Gpu(k_bytes=64, has_wide_tiles=False, can_persist=False)
_DATA_CENTRE_BLACKWELL = _Gpu(k_bytes=128, has_wide_tiles=True, wants_eight_warps=False)
# By the major version, which settles the kind of tensor core.
_GPUS = {
    8: _AMPERE,
    9: _Gpu(k_bytes=128, has_wide_tiles=True),
    10: _DATA_CENTRE_BLACKWELL,
    11: _DATA_CENTRE_BLACKWELL,
    12: _Gpu(k_bytes=64, has_wide_tiles=False),
}
_OPTIONS = ("swizzle", "persistent", "occupancy", "num_ctas")
_SIDES = ((128, 256), (128, 128), (128, 64), (64, 128), (64, 64))
_LEAST_M, _LEAST_N, _LEAST_K_BYTES = 64, 16, 32  # of a tensor-core instruction on sm_90
# Loading a row or a column of a tile is taken to last as long as computing this many results.
_RESULTS_PER_LOAD = 72
# With so few steps over k, the epilogue is much of the time, and a second block can hide it.
_FEW_STEPS = 4
# Matrices that fill less of the smallest tile, in a batch of more waves, are declined.
_LEAST_FILL, _MANY_WAVES = 1 / 16, 4


def asked_for(options: Any) -> dict[str, Any]:
    """The fields of a Tiling that the pass's options fix."""
    asked = {name: getattr(options, name) for name in _OPTIONS}
    if options.tile is not None:
        if not (sides := re.fullmatch(r"([0-9]{1,9})x([0-9]{1,9})x([0-9]{1,9})", options.tile)):
            raise Error(
                f"a tile is rows, columns and depth, as in 128x256x64, not {options.tile!r}"
            )
        asked |= dict(zip("mnk", map(int, sides.groups()), strict=True))
    asked = {name: value for name, value in asked.items() if value is not None}
    if asked.get("occupancy", 0) > 1:
        asked["num_worker_warps"] = 0  # there are not the registers for eight
    dataclasses.replace(Tiling(1, 1, 1), **asked)  # checks them
    return asked


def objection(plan: Layout, target: Target) -> str | None:
    m, n = plan.lengths["m"], plan.lengths["n"]
    is_many = plan.batch > _MANY_WAVES * _gpu(target).multiprocessors
    if is_many and m * n < _LEAST_FILL * _LEAST_M * _LEAST_N:
        return f"each of its {plan.batch} results is {m}x{n}, which leaves a tile almost empty"
    return None


def candidates(plan: Layout, target: Target, options: Any) -> list[Tiling]:
    """The likeliest first."""
    gpu, asked = _gpu(target), asked_for(options)
    found: list[Tiling] = []
    for tiling in _offers(plan, gpu, asked):
        waves = math.ceil(_tiles(plan, tiling) / _at_once(tiling, gpu))
        # A wave of blocks loads least if its tiles form a square.
        square = 2 ** int(math.log2(gpu.multiprocessors * tiling.n / tiling.m) / 2)
        usual = dataclasses.replace(
            tiling,
            swizzle=max(square, 1) if waves > 1 else 1,
            persistent=waves > 1 and gpu.can_persist and not tiling.occupancy,
        )
        other = dataclasses.replace(usual, persistent=not usual.persistent)
        found += [usual, other] if waves > 1 and not found else [usual]
    fixed = (dataclasses.replace(tiling, **asked) for tiling in found)
    return list(dict.fromkeys(fixed))


def shrinking(first: Tiling, offered: list[Tiling]) -> Iterator[Tiling]:
    """`first`, and then ever more modest ones, in their need of registers."""

    def need(tiling: Tiling) -> int:
        return tiling.m * tiling.n * (tiling.occupancy or 1)

    yield first
    for tiling in sorted(offered, key=need, reverse=True):
        if need(tiling) < need(first) and not tiling.occupancy:
            yield (first := tiling)


def blocks(plan: Layout, tiling: Tiling, target: Target) -> int:
    tiles = _tiles(plan, tiling)
    return min(tiles, _at_once(tiling, _gpu(target))) if tiling.persistent else tiles


def _gpu(target: Target) -> _Gpu:
    """Another architecture is treated as the most modest one."""
    found = _GPUS.get(hardware.capability(target.architecture or "sm_80") // 10, _AMPERE)
    return dataclasses.replace(
        found, multiprocessors=hardware.gpu(target.architecture).multiprocessors
    )


def _tiles(plan: Layout, tiling: Tiling) -> int:
    rows, columns = -(-plan.lengths["m"] // tiling.m), -(-plan.lengths["n"] // tiling.n)
    return plan.batch * rows * columns


def _at_once(tiling: Tiling, gpu: _Gpu) -> int:
    return max(1, gpu.multiprocessors * (tiling.occupancy or 1) // (tiling.num_ctas or 1))


def _offers(plan: Layout, gpu: _Gpu, asked: dict[str, Any]) -> Iterator[Tiling]:
    multiplied, count = plan.first.multiplied, len(plan.group.products)
    size = operations.itemsize(multiplied)

    def fitted(m: int, n: int, k: int = gpu.k_bytes // size) -> Tiling:
        least = _LEAST_M, _LEAST_N, _LEAST_K_BYTES // size
        m, n, k = (
            asked.get(axis) or min(side, max(low, 1 << (plan.lengths[axis] - 1).bit_length()))
            for axis, side, low in zip("mnk", (m, n, k), least, strict=True)
        )
        is_large = gpu.wants_eight_warps and m >= 128 and m * n * count >= 128 * 128
        return Tiling(m, n, k, num_worker_warps=8 * is_large)

    def duration(tiling: Tiling) -> float:
        m, n = tiling.m, tiling.n * count
        waves = math.ceil(_tiles(plan, tiling) / gpu.multiprocessors)
        return waves * max(m * n, (m + n) * _RESULTS_PER_LOAD)

    if multiplied == "float32":  # no tensor cores; larger tiles spill
        yield fitted(64, 64, 16)
        return
    is_light = count == 1 and size == 2 and plan.full_arrays <= 2 and "m" not in asked
    is_wide = is_light and gpu.has_wide_tiles and plan.full_arrays <= 1 + gpu.wants_eight_warps
    # Eight-bit operands need room to be transposed, and their sums to be promoted.
    room = 128 * (256 if is_wide or (count == 2 and size > 1) else 128)
    ranked = sorted((fitted(m, n) for m, n in _SIDES if m * n * count <= room), key=duration)

    paired = dataclasses.replace(fitted(128, 128), occupancy=2, num_worker_warps=0)
    can_pair = is_light and gpu.has_wide_tiles and _tiles(plan, paired) > gpu.multiprocessors
    is_shallow = plan.lengths["k"] <= _FEW_STEPS * paired.k
    yield from [paired] * (can_pair and is_shallow)
    yield ranked[0]
    if is_wide and ranked[0].n == 256:
        yield dataclasses.replace(ranked[0], num_ctas=2)
    yield from [paired] * can_pair
    yield from ranked[1:]
