"""`restructure-reductions`."""

import dataclasses

from ..common.cpu import CpuPass
from . import (
    argmax,
    chains,
    contractions,
    fold,
    gathers,
    kept_axis,
    pool_gradient,
    recompute,
    scans,
    seams,
    separable,
    short_axis,
    siblings,
    unit_axes,
)


@dataclasses.dataclass(frozen=True)
class RestructureReductions(CpuPass):
    """Restructure reductions, scans and windows so that XLA:CPU fuses and vectorizes them"""

    # Of those for the same op, the first that applies is used.
    rules = (
        short_axis.unroll_short_axis,
        kept_axis.split_short_axis,
        kept_axis.hoist_short_axis,
        seams.split_at_seams,
        siblings.merge_siblings,
        recompute.recompute,
        fold.fold,
        unit_axes.drop_unit_axes,
        chains.break_chain,
        argmax.stage_argmax,
        contractions.unroll_contraction,
        contractions.contraction_as_sum,
        gathers.gather_first,
        scans.scan_in_order,
        separable.separate_window,
        pool_gradient.select_by_place,
    )
    default_position = 100
