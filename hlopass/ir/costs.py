"""The earlier name of `hlopass.analysis.costs`."""

from ..analysis.costs import *  # noqa: F403
