"""The earlier name of `hlopass.analysis.constants`."""

from ..analysis.constants import *  # noqa: F403
