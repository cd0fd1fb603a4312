"""The earlier name of `hlopass.analysis.producers`."""

from ..analysis.producers import *  # noqa: F403
from ..ops import Structured


def source_axes(move: Structured) -> dict[int, int]:
    return move.indexing.source_axes
