"""The version of hlopass."""

__version__ = "0.1.0"
