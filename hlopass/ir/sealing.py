"""The earlier name of `hlopass.transform.sealing`."""

from ..transform.sealing import *  # noqa: F403
