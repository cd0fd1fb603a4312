"""A fused GEMM as data. The kernel's source is made from this alone, and a launch saves it."""

import dataclasses
import re
from typing import Any

from hlopass import Error

from . import operations

BATCH_AXES = "abcdefgh"
# The steps that read no other step. Their arguments are two inputs, one input, and a number.
PRODUCT, INPUT, CONSTANT = "product", "input", "constant"

FP8 = ("float8_e4m3fn", "float8_e5m2")
BYTES = ("int8", "uint8")
MULTIPLIED = (*FP8, "bytes", "bfloat16", "float16", "tfloat32", "float32")
_STORED = (*FP8, *operations.DTYPES)
_AXES = re.compile(f"[mnk{BATCH_AXES}]*")
_MAX_TILE, _MAX_OCCUPANCY = 512, 32


@dataclasses.dataclass(frozen=True)
class Array:
    """`axes` has a letter for each: `m` for rows, `n` for columns, `k` for the sum, and others for
    the batch. With no letters, it is one number, in an array of length 1."""

    dtype: str
    axes: str

    def __post_init__(self) -> None:
        _require(self.dtype in _STORED, f"the dtype {self.dtype!r}")
        _require(_AXES.fullmatch(self.axes), f"the axes {self.axes!r}")


@dataclasses.dataclass(frozen=True)
class Step:
    """One value of the epilogue. The arguments of an operation are earlier steps."""

    op: str
    dtype: str
    arguments: tuple[Any, ...]

    def __post_init__(self) -> None:
        _require(self.dtype in operations.DTYPES, f"the dtype {self.dtype!r}")
        _require(self.op in (PRODUCT, INPUT, CONSTANT, *operations.TABLE), f"the op {self.op!r}")
        kinds = (bool, int, float) if self.op == CONSTANT else (int,)
        _require(all(type(x) in kinds for x in self.arguments), f"the arguments of {self.op}")

    @property
    def reads(self) -> tuple[int, ...]:
        return self.arguments if self.op in operations.TABLE else ()


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A block computes `m` by `n` results, `k` terms at a time.

    Blocks go down `swizzle` rows of tiles before the next column, to share loads in L2. A
    `persistent` block goes on to further tiles. The rest are hints to the compiler, or 0.
    """

    m: int
    n: int
    k: int
    swizzle: int = 8
    persistent: bool = False
    occupancy: int = 0
    num_worker_warps: int = 0
    num_ctas: int = 0

    def __post_init__(self) -> None:
        settings = dataclasses.astuple(self)
        _require(all(type(x) in (bool, int) and x >= 0 for x in settings), "the tiling")
        for n in (self.m, self.n, self.k):
            if n.bit_count() != 1 or n > _MAX_TILE:
                raise Error(f"a tile's sides are powers of two up to {_MAX_TILE}, and one is {n}")
        _require(0 < self.swizzle <= _MAX_TILE, f"a swizzle of {self.swizzle}")
        _require(self.occupancy <= _MAX_OCCUPANCY, f"an occupancy of {self.occupancy}")
        _require(self.num_ctas in (0, 1, 2, 4, 8, 16), f"{self.num_ctas} CTAs to a block")

    def __str__(self) -> str:
        words = f"{self.m}x{self.n}x{self.k}" + " persistent" * self.persistent
        words += f" at occupancy {self.occupancy}" * (self.occupancy > 1)
        return words + f" on {self.num_ctas} CTAs" * (self.num_ctas > 1)

    @property
    def hints(self) -> tuple[tuple[str, int], ...]:
        names = ("occupancy", "num_worker_warps", "num_ctas")
        return tuple((name, getattr(self, name)) for name in names if getattr(self, name))


@dataclasses.dataclass(frozen=True)
class Gemm:
    """Each output stores the step that `stored` names. Operands are converted to `multiplied`."""

    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    multiplied: str
    steps: tuple[Step, ...]
    stored: tuple[int, ...]
    tiling: Tiling

    def __post_init__(self) -> None:
        _require(self.multiplied in MULTIPLIED, f"products of {self.multiplied!r}")
        _require(len(self.stored) == len(self.outputs), "the outputs")
        _require(all(type(i) is int and 0 <= i < len(self.steps) for i in self.stored), "a store")
        for index, step in enumerate(self.steps):
            _require(all(0 <= i < index for i in step.reads), f"the order of step {index}")

    @property
    def products(self) -> list[Step]:
        return [step for step in self.steps if step.op == PRODUCT]

    def to_json(self) -> list[Any]:
        """The fields in order, as nested lists."""
        return list(dataclasses.astuple(self))

    @staticmethod
    def from_json(data: Any) -> "Gemm":
        inputs, outputs, multiplied, steps, stored, tiling = data
        return Gemm(
            tuple(Array(*array) for array in inputs),
            tuple(Array(*array) for array in outputs),
            multiplied,
            tuple(Step(op, dtype, tuple(arguments)) for op, dtype, arguments in steps),
            tuple(stored),
            Tiling(*tiling),
        )


def _require(is_valid: object, what: str) -> None:
    if not is_valid:
        raise Error(f"a GEMM cannot have {what}")
