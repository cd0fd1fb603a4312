"""From what size each way of restructuring a program pays on XLA:CPU.

These decide what is profitable and how it is cut up, never what is legal. Each was measured on two
cores, with JAX 0.10.2 or 0.12.1. To measure one again, move it, and time the rule that its class
names on random programs:

    python tools/slowdowns.py fold --set Folding.min_size=65536
"""


class Machine:
    """For many rules, among them `drop-unit-axes` and `hoist-short-axis`."""

    # The C library maps a larger buffer anew on each call, and touching it costs 0.7 ms a megabyte.
    max_kept_bytes = 32 << 20
    # Unrolling 8 elements of an all-pairs distance gave 1.4-6x, and 16 as little as 0.36x.
    max_short_axis = 8
    # Dropping a unit axis from fewer elements, in a sum of columns, ran at 0.7-0.8x.
    min_columns_size = 1 << 19


class Folding:
    """A long reduction in two stages: `fold`."""

    # Below this, a stored producer stays in cache and the extra loops cost more than they save:
    # 0.4-0.6x at 20,000 elements, 1.4x at 131,072.
    min_size = 1 << 17
    # XLA stores a padded or joined input in either case, so little is saved until that is large.
    min_joined_size = 1 << 21
    # Rows of floats ran at 0.8-0.9x at 200,000 elements.
    min_float_rows_size = 1 << 19
    # 16-bit floats ran at 0.7x at 440,000 elements, and 0.4-0.5x through exp, division or roll.
    min_narrow_size = 1 << 20
    # Folding 40 rows into one ran at 0.8x.
    min_axis = 64
    # One loop beat YNNPACK by 1.4-2.5x on sums of 9 to 16, and tied at 24. On maxima it lost.
    max_short_row = 16
    # Rows of 48 to 500 elements, as vectors, ran at 0.4-1.1x; rows of 2,048 at 1.7x or more.
    min_vector_row = 768
    # As columns, the extreme of 5 to 15 ops over all pairs ran 2-5 times as fast as in YNNPACK,
    # and of 2 ops at 0.9-1.5x.
    pair_depth, min_pair_side, pair_ops = 16, 64, range(4, 17)
    # Folding the 4,000 terms of a regression on 20 features ran at 0.9x.
    dwarfing = 8


class Unrolling:
    """A short axis as elementwise ops: `unroll-short-axis`."""

    # On rows of 8 that are reduced further or read again it ran at 0.2-0.6x; and on 8,000 elements.
    max_stride, min_size = 4, 1 << 15
    # Copying a column out doubled the speed of 2,048 points against 2,048, but lost at 100,000
    # against 8 and at 30 against 30.
    min_reuse, min_packed_size = 32, 1 << 18


class ThinProducts:
    """A product as elementwise ops: `unroll-contraction` and `contraction-as-sum`."""

    # 2 to 4 terms ran at 1.0-100x where the result's rows are short or it is batched.
    max_terms = 4
    # Batches of 2 x 2 and 3 x 3 matrices ran at 0.6-0.95x on JAX 0.12, and of 4 x 4 at 60x.
    max_tiny_side = 3
    # It saves a call of the library for each matrix. Those of 50 to 800 entries ran at 0.2-0.8x,
    # and so did one matrix of a few thousand rows.
    max_entries, min_unbatched_size = 32, 1 << 16


class Merging:
    """Several reductions in one loop: `merge-siblings` and `split-short-axis`."""

    # The loop vectorizes only while LLVM unrolls it over the depth. Beyond that it ran at 0.3x.
    depths, max_ops = (8, 4, 16), 32
    min_size = 1 << 19
    # Reading an array twice cost nothing until it no longer fitted the second-level cache.
    min_streamed_size = 1 << 21


class Seams:
    """A stencil's edges apart from its interior: `split-at-seams`."""

    # Each edge is one more copy of the producer to compile.
    max_edges, min_size = 6, 1 << 19
    min_interior = 15 / 16  # with 7/8 or 29/32 it ran at 0.5x


class Recomputing:
    """A shared producer for each consumer: `recompute` and `gather-first`."""

    # More ops than this took longer than reading their stored result.
    max_ops = 16
    # A smaller value stays in cache, and it ran at 0.8-1.2x.
    min_size = 1 << 19
    # Each copy reads its inputs again, where a stored value is written once and read twice.
    max_full_inputs = 2
    # Three ops ran at 0.8x on 6 MB, at 1.0x on 20 MB and at 4x on 64 MB.
    max_free_ops, max_cached_bytes = 2, 24 << 20
    # Twelve ops from a stored array, in XLA's own loop, ran at 0.5x on 6 MB, and two ops from two
    # arrays at 0.7-0.85x.
    max_ops_after_stored = 8
    # A gathered element costs about as much as this many in a vectorized loop.
    min_sparsity = 16


class Chains:
    """Keeping two reductions apart: `break-chain`."""

    # Joined, the two ran 1.5 to 30 times slower from here up.
    min_size = 1 << 19
    max_cheap_row = 192  # rows of 100 to 173 products ran at 0.9x


class Staging:
    """`argmax` a vector at a time: `stage-argmax`."""

    # With more ops in its producer, LLVM no longer unrolls a stage, and so cannot vectorize it.
    max_fused_ops = 12
    # At 35,000 elements it ran at 0.8x; and at 75,000 in float64 or with a short last axis.
    min_size, min_awkward_size = 1 << 16, 1 << 18
    # XLA compares integers faster, and rows of 1,000 ran at 0.8-1.2x.
    min_integer_row = 4096
    # Searching only the winning block took half as long from here up, and longer below.
    min_searched_length = 1 << 14


class Scanning:
    """A running total in a loop: `scan-in-order`."""

    # XLA computes an axis of 16 or fewer directly, and the loop ran at 0.4-1.8x of that.
    min_length, min_size = 17, 1 << 10
    # Rows that go side by side, to hide the latency of each step: 8 ran 2.6x as fast as 1.
    lanes = 8
    # The loop has one thread and did the work of 6 to 10 of XLA's, which shares out large arrays.
    gain = 6


class Separating:
    """Windows as shifted arrays: `separate-window` and `select-by-place`."""

    # In tiles, 3 x 3 maxima ran at 0.8-1.3x with a stride of 2 and at 2x with none; sums at 0.9x.
    min_tiled_overlap, min_tiled_sum_overlap = 4, 16
    # Windows of 2 x 2 ran at 0.4x, and of 3 at 1.2x; 70,000 terms in all at 0.8x.
    min_taps, min_work = 5, 1 << 17
    vector_gain = 2  # for as many terms
    # Larger arrays go through the passes a tile at a time, so that what lies between is in cache.
    tile_bytes_per_core, max_tile_bytes = 512 << 10, 8 << 20
    # A call's overhead hides any gain on a smaller gradient.
    min_gradient_size = 1 << 10


class Shifting:
    """A convolution as shifted products: `shift-and-add` and `shift-and-sum`."""

    # Below this many multiply-adds, a call's overhead hides the gain of any rule for convolutions.
    min_work = 1 << 14
    # More taps than this go through a loop, some at a time.
    max_unrolled = 32
    # Fewer channels than this do not fill a vector, so they are merged with the last spatial axis.
    few_channels = 16
    # One channel into 8 ran at 5x, and into 32 at 0.5x. The same goes for few channels into one.
    max_fan = 8
    # With a stride of 16 x 16 or of 160, the loop ran at 0.01-0.5x; unrolled, with 16, at 0.7x.
    max_looped_stride, max_stride = 4, 8
    # The weights are repeated along a merged row. With 56 million of them it ran at 0.25x.
    max_merged_weights = 1 << 20
    # More sums than this go through a loop, which copies each slice: 4-5x in 2-D, and 0.4x in 1-D.
    max_sums = 64


class Patches:
    """A convolution for the matrix library: `pointwise-as-dot`, `dilated-gradient-as-dot` and
    `channels-last`."""

    # Dense 1 x 1 kernels on this many channels ran at 1.0-1.8x. With fewer, with groups, in one
    # dimension or with channels first, they ran at 0.4-3x.
    min_fan_in = 32
    # With fewer channels going in, patches of many coming out ran at 0.25-0.8x.
    min_channels = 8
    # With 1 to 3 going in and up to 4 coming out, they ran at 0.5-0.9x; and with 11 and one out.
    min_pairs = 16
    # Each patch is a slice to compile, and all are stored at once.
    max_count, max_bytes = 64, 256 << 20
    # With up to 6 features, or 210 weights for each result in space, transposing ran at 0.3-0.9x.
    min_features, min_weights = 8, 256


class Fourier:
    """A convolution by FFT: `convolve-by-fft`."""

    # In nanoseconds: a transform for each point and halving, a complex product, and a multiply-add
    # in shifted slices and in the matrix library.
    transform, product, shifted, in_library = 0.6, 1.0, 0.08, 0.03
    # The estimate is no more exact than this.
    min_gain = 1.5
    max_bytes = 1 << 30


class Selecting:
    """Less than a whole sort: `sort-only-ends`, `rank-only-ends`, `reuse-ranks` and
    `invert-by-scatter`."""

    # `top_k` is slowest on keys that are in order already, where a sort is quickest. With floats in
    # order, taking 1/24 ran at 2.7x and a fifth at 0.6x. XLA sorts integers in order so fast that
    # taking one of 100,000 ran at 2x, four at 0.8x and 256 at 0.2x.
    max_share, max_integers, min_integer_length = 1 / 16, 2, 1 << 14
    max_narrow_share = 1 / 32  # of float16, 1/17 ran at 0.7x
    # On random keys, the gain was about this over the share that is taken, up to 70x.
    gain, max_gain = 0.4, 70
    min_size = 1024
    scatter_gain = 8  # over a sort, on one thread


class Picking:
    """Some entries of a product: `select-before-product` and `sum-only-masked`."""

    # What may be used: of rows or columns, and of single entries, which cost a load for each term
    # where the matrix library shares its loads. 1/1000 ran at 5x, and 1/64 at 0.3-0.9x.
    max_share, max_share_of_entries = 1 / 2, 1 / 256
    min_flops, min_half_flops = 1 << 16, 1 << 22  # float16 ran at 0.7x at a million
    # One of two columns ran at 0.1-0.5x, and every other row of such a product at 0.7x.
    min_side, max_thin_share = 16, 1 / 8
    # The same for the entries of a stored array that a mask lets into a sum.
    max_masked_share, min_masked_size = 1 / 16, 1 << 12


class Lookups:
    """A product of the table and not of its rows: `multiply-before-gather`."""

    # A row must be taken this often on average, and have this many terms, for the work that is
    # saved to outweigh a gather of the results.
    min_repeats, min_terms, min_flops = 2, 32, 1 << 20


class Sparse:
    """Lookups for a matrix that is mostly zeros: `look-up-one-hot` and `apply-band`."""

    # A lookup costs as much as so many terms of a product, and one that is added up somewhere else
    # more. Testing the other operand for NaNs takes as long as so many rows of the product.
    min_terms_a_tap, min_classes_scattered, min_rows = 48, 256, 64
    min_flops, max_taps = 1 << 22, 16


class Unbatching:
    """One matrix for the whole batch: `select-after-product`."""

    # A batch of 11 ran at 0.86x.
    min_batch, min_side, min_flops = 16, 8, 1 << 17


class Complexes:
    """Products of complex matrices as real ones: `multiply-as-real`."""

    # With a side of 22 to 40, or half the work, they ran at 0.3-0.8x.
    min_side, min_flops = 64, 1 << 23


class Transposing:
    """Elementwise ops ahead of a transpose that a product undoes: `transpose-last`."""

    min_size, max_ops = 1 << 15, 128


class Updates:
    """A mask on an update and not on the whole array: `select-before-update`."""

    min_size, min_ratio = 1 << 8, 16


class Hoisting:
    """Work for all steps at once, before the loop: `batch-loops`."""

    # Of a step: plain ops, in all and for each element that is stored for it to read.
    min_steps, min_work, min_work_a_read = 32, 48, 12
    # In elements. A step on larger arrays already fills the lanes.
    max_step_size, max_size = 128, 1 << 21
    # If a loop is left, rows of 22 and 27 ran at 0.4-0.8x, and less work in all at 0.8-0.9x.
    max_row, min_total_work = 15, 1 << 16


class Ordering:
    """Another order of products: `reorder-products`."""

    # In elements stored or loaded: a multiply-add in the matrix library, and an op in a loop.
    in_library, in_loop = 1 / 24, 1 / 4
    # The saving is in about as many nanoseconds; a third of that ran at 0.7x.
    min_gain, min_saving = 2, 1 << 16


class Widening:
    """Narrow integers into 32 bits: `widen-integer-product`."""

    min_flops = 1 << 18
    # A matrix times a vector ran at 0.2x, and a batch of 8 x 8 matrices at 0.45x.
    min_side = 16
    # XLA vectorizes `a @ b.T`, which with up to 338 columns ran at 0.4-0.6x.
    min_side_by_rows = 512
    # With 2 to 38 terms the wider result is most of the work, at 0.04-0.6x.
    min_terms = 64


class Kernels:
    """A group of ops as generated code: `outline-kernels`."""

    # On smaller arrays, a call's overhead hides any gain.
    min_size = 1 << 11
    # The same for what XLA takes far longer over: short loops, LAPACK's routines and sorts.
    min_slow_size = 1 << 7
    # The estimates are rough. Of 1,167 programs, 18 lost at a gain of 1, 8 at this and 2 at 2,
    # where the mean gain was an eighth less. The saving is in nanoseconds.
    min_gain, min_saving = 1.4, 8_000
    # XLA fuses such ops into the copies that it makes for a convolution. Kernels ran at 0.5-0.8x.
    beside_convolution = 2.5  # times the gain
    # Of the whole program's time, where a loop of unknown length has so many steps. Saving 2% of a
    # training step took its buffers past `Machine.max_kept_bytes`, and it ran at 0.6x. With less
    # than half of that, the second share will do.
    min_share, min_safe_share, usual_steps = 0.1, 0.03, 16
    # Of products with more terms and wider sides, XLA's library reuses what it loads, and a kernel
    # would not. An outer product has nothing to reuse.
    max_terms, max_side, max_outer_terms = 32, 16, 4
    # XLA updates an array in place. A kernel writes all of it, so that may be only so much larger.
    max_rewritten = 2
    # `separate-window` ran 3 to 6 times as fast on larger windows; on 3 x 3, a kernel did better.
    max_taps_an_edge = 2
    # Threads cannot share fewer lines of a running total.
    min_lines = 8
    # What kernels may add to a first call, and the parts of that: trying schedules, and compiling.
    max_seconds, seconds_a_node, seconds_an_instruction, seconds_a_kernel = 0.6, 6e-5, 1.5e-4, 0.02
    seconds_an_op = 1e-3  # which XLA takes


class WholeLoops:
    """A loop as one kernel: `outline-kernels`."""

    # XLA's nanoseconds for an op, for a plain op on an element, and for a call of LAPACK.
    op, element, lapack = 15, 0.05, 300
    # The steps of a loop of unknown length, and the least time that is worth a kernel.
    usual_steps, min_nanoseconds = 64, 20_000
    # A kernel copies the carries in, where XLA may update them in place.
    copied_byte = 0.2
    # On larger arrays the steps' overhead is nothing, and rules have more to choose from.
    max_size = 1 << 17
    # In multiply-adds. XLA's library is faster on larger products.
    max_product, max_product_by_vector = 1 << 16, 1 << 14
    # In steps of a window. Running totals of 10 to 52 elements ran at 0.45-0.8x.
    max_taps = 64
    # From JAX 0.12, XLA compiles a loop on arrays up to the second size whole. It vectorizes
    # functions and reductions from the first size up better than a kernel, which ran at 0.45-0.9x.
    min_vectorized, max_compiled_whole = 16, 64
    max_ops = 8000
    max_gain = 10  # no estimate is made, so a greater `min_gain` switches it off
    # What it adds to a first call, for each op and each instruction.
    seconds_an_op, seconds_an_instruction = 3e-4, 1.5e-4


class Baseline:
    """Nanoseconds on two cores for each thing that `baseline` counts, for `outline-kernels`.
    `tools/calibrate.py` fits them, so that XLA takes longer in three programs of four."""

    # For each nanosecond in its table: in lanes, in the C library, and added where not in lanes.
    arithmetic, call, crooked = 0.78, 0.37, 2.0
    complex_op, complex_function, narrow_op = 0.13, 1.4, 0.069
    # A byte that is read or written, and one of an intermediate. A fresh one is in a new mapping.
    byte, fresh_byte, stored_byte, fresh_stored_byte = 0.023, 0.53, 0.033, 0.1
    # Reductions: in YNNPACK, with a row that is summed or a short one that is kept; and in loops.
    library_term, library_row, library_short_row = 0.076, 4.7, 3.4
    term, unrolled_term, index_term, tap = 0.22, 0.3, 0.91, 0.26
    product, matrix, flop = 0.13, 30, 0.01  # the last is of the large ones, which stay with XLA
    # An element that is joined or padded along the last axis, or read out of order.
    seam, short_seam, strided, transposed = 0.18, 0.22, 0.051, 0.03
    # An index of a gather, one of a scatter, and an element of its updates.
    lookup, update, updated = 2.4, 1.4, 0.2
    # These are not fitted: a step of a loop, a matrix in LAPACK, and a comparison in a sort.
    step, lapack, comparison = 1000, 100, 3


class KernelTimes:
    """The same for `outline-kernels` itself, where `work` is a nanosecond of its own estimate."""

    work, byte, fresh_byte, launch = 1.1, 0.012, 0.53, 3000
