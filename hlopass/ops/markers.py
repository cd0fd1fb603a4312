"""What a rule wants of XLA, as identities that `transform.hints` builds and at last spells out."""

from .structured import Elementwise


class Marker(Elementwise):
    """Its result is its operand. No marker outlives the pipeline."""


class Stored(Marker, names=["hlopass.stored"]):
    """The value is computed once, into memory, on any JAX."""


class Boundary(Marker, names=["hlopass.boundary"]):
    """The value is not to fuse into its readers. Only speed may rest on that."""


class Rounded(Marker, names=["hlopass.rounded"]):
    """The product is rounded before anything adds it."""
