"""A 2-D `dot_general` as one `cutile_launch`."""

import math

from hlopass import Op, Rewriter, Value, rule
from hlopass.gpu import cutile

# Rows, columns and depth of a block's tile: for sm_90 this compiles to tensor-core and TMA
# instructions with no spills.
TILE = (128, 128, 64)
# Blocks go down this many rows of tiles before the next column, to share loads in L2.
GROUP_ROWS = 8
# Other rows cannot be loaded by TMA. The kernel then spills, and takes over a minute to compile.
ROW_BYTES = 16

_INPUT_DTYPES = ("bfloat16", "float16")


@rule("stablehlo.dot_general", numerics="rounding")
def gemm_to_cutile(op: Op, rw: Rewriter) -> Value:
    """a @ b -> cutile_launch(a, b)"""
    (a, b), out = op.operands, op.result
    dims = op.attr("dot_dimension_numbers")
    contracted = (*dims.lhs_contracting_dimensions, *dims.rhs_contracting_dimensions)
    if (a.ndim, b.ndim, len(contracted)) != (2, 2, 2) or dims.lhs_batching_dimensions:
        rw.decline("it is not a product of two matrices")
    if a.dtype != b.dtype or a.dtype.name not in _INPUT_DTYPES:
        rw.decline(f"its operands are {a.dtype} and {b.dtype}, not both bfloat16 or float16")
    # The kernel multiplies exactly and sums in f32, which meets every `precision`.
    if out.dtype != a.dtype and out.dtype.name != "float32":
        rw.decline(f"its result is {out.dtype}, neither {a.dtype} nor float32")
    if op.attr("algorithm") is not None:
        rw.decline("it asks for a particular dot algorithm")
    if not (a.size and b.size):
        rw.decline("an operand is empty")
    rw.require_unsharded(op)
    rw.weigh(_objection, a, b, out)
    rw.require_numerics("rounding", "it reorders the terms of each sum")

    cutile.load()
    from .kernel import gemm  # only now: it imports cuda.tile

    (m, n), k = out.shape, a.shape[contracted[0]]
    blocks = math.ceil(m / TILE[0]) * math.ceil(n / TILE[1])
    transposed = (contracted[0] == 0, contracted[1] == 1)
    rw.note(f"{m}x{n}x{k} {a.dtype} product as a cuTile launch for {rw.target}")
    return cutile.launch(rw, gemm, (blocks,), (a, b), (out,), (*TILE, GROUP_ROWS, *transposed))[0]


def _objection(*matrices: Value) -> str | None:
    for matrix in matrices:
        if matrix.shape[1] * matrix.dtype.itemsize % ROW_BYTES:
            return f"the rows of {matrix.type} are no multiple of {ROW_BYTES} bytes"
    return None
