"""What a compiled program takes, to hold one against another."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence

from .compiling import Dumps
from .dumps import Hlo, Thunk, thunks

_COLLECTIVE = re.compile(
    r" = .*? (all-gather|all-reduce|all-to-all|reduce-scatter|collective-\w+?)(?:-start)?\("
)
_COPY = re.compile(r" = .*? copy(?:-start)?\(")
_LAUNCHING = re.compile(r"Kernel|Gemm|Cublas|CuDnn|Convolution|CustomCall|Fft|Norm|Triangular|Sort")
_MOST_GROWTH = 1.05


@dataclasses.dataclass(frozen=True)
class Footprint:
    """On one device. What a loop repeats counts once, and XLA may have merged collectives."""

    temporary_bytes: int
    kernels: int
    copies: int
    collectives: dict[str, int]

    @staticmethod
    def of(dumped: Dumps) -> "Footprint":
        every = _leaves(thunks(dumped.thunks, dumped.thunk_metadata, Hlo(dumped.hlo)))
        return Footprint(
            dumped.temporary_bytes,
            sum(bool(_LAUNCHING.search(thunk.kind)) for thunk in every),
            len(_COPY.findall(dumped.hlo)),
            dict(sorted(collections.Counter(_COLLECTIVE.findall(dumped.hlo)).items())),
        )

    def figures(self) -> dict[str, int]:
        counts = {"temporary bytes": self.temporary_bytes, "kernels": self.kernels}
        return counts | {"copies": self.copies, "collectives": sum(self.collectives.values())}


def _leaves(found: Sequence[Thunk]) -> Iterator[Thunk]:
    for thunk in found:
        yield from _leaves(thunk.children) if thunk.children else [thunk]


def table(before: Footprint, after: Footprint) -> list[str]:
    pairs = zip(before.figures().items(), after.figures().values(), strict=True)
    rows = (f"{name:16}{old:16,}{new:16,}" for (name, old), new in pairs)
    return [f"{'':16}{'jax.jit':>16}{'hlopass':>16}", *rows]


def worse(before: Footprint, after: Footprint) -> Iterator[str]:
    for (name, old), new in zip(before.figures().items(), after.figures().values(), strict=True):
        if new > old * (1 if name == "collectives" else _MOST_GROWTH):
            kinds = f", from {before.collectives} to {after.collectives}" * (name == "collectives")
            yield f"hlopass has {new - old:,} more {name} than jax.jit{kinds}"
