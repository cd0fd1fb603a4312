"""The GEMM kernel. Sizes are read at run time, so one cubin serves many shapes."""

import cuda.tile as ct


@ct.kernel
def gemm(
    a: ct.Array,
    b: ct.Array,
    out: ct.Array,
    tile_m: ct.Constant[int],
    tile_n: ct.Constant[int],
    tile_k: ct.Constant[int],
    group_rows: ct.Constant[int],
    a_is_transposed: ct.Constant[bool],
    b_is_transposed: ct.Constant[bool],
) -> None:
    rows = ct.cdiv(out.shape[0], tile_m)
    per_group = group_rows * ct.cdiv(out.shape[1], tile_n)
    first_row = ct.bid(0) // per_group * group_rows
    height = ct.minimum(rows - first_row, group_rows)
    within = ct.bid(0) % per_group
    i = first_row + within % height
    j = within // height

    # Tiles that overhang an edge load zeros, which add nothing; the store drops the overhang.
    zero = ct.PaddingMode.ZERO
    total = ct.zeros((tile_m, tile_n), ct.float32)
    for k in range(ct.cdiv(a.shape[0] if a_is_transposed else a.shape[1], tile_k)):
        if a_is_transposed:
            left = ct.transpose(ct.load(a, (k, i), (tile_k, tile_m), padding_mode=zero))
        else:
            left = ct.load(a, (i, k), (tile_m, tile_k), padding_mode=zero)
        if b_is_transposed:
            right = ct.transpose(ct.load(b, (j, k), (tile_n, tile_k), padding_mode=zero))
        else:
            right = ct.load(b, (k, j), (tile_k, tile_n), padding_mode=zero)
        total = ct.mma(left, right, total)
    ct.store(out, (i, j), ct.astype(total, out.dtype))
