"""`simplify-contractions`."""

import dataclasses

from ..common.consistency import ConsistentPass
from . import integers, lookups, ordering, selections


@dataclasses.dataclass(frozen=True)
class SimplifyContractions(ConsistentPass):
    """Reorder products, and compute only the entries that are used"""

    rules = (
        selections.sum_only_masked,
        selections.select_before_product,
        lookups.multiply_before_gather,
        ordering.reorder_products,
        integers.widen_integer_product,
    )
    default_position = 20
