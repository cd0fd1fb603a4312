"""`simplify-contractions`."""

import dataclasses

from ..common.consistency import ConsistentPass
from . import batches, complexes, integers, lookups, ordering, selections, sparse, transposes


@dataclasses.dataclass(frozen=True)
class SimplifyContractions(ConsistentPass):
    """Reorder products, and compute only the entries that are used"""

    rules = (
        selections.sum_only_masked,
        selections.select_before_product,
        sparse.look_up_one_hot,
        batches.select_after_product,
        lookups.multiply_before_gather,
        ordering.reorder_products,
        sparse.apply_band,
        complexes.multiply_as_real,
        integers.widen_integer_product,
        transposes.transpose_last,
    )
    default_position = 20
