"""The earlier name of `hlopass.transform.slicing`."""

from ..transform.slicing import *  # noqa: F403
