"""Small JAX functions for replacements."""

import dataclasses
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..ops.indexing import Labels


def filled(shape: tuple[int, ...], number: float, dtype: np.dtype) -> jax.Array:
    """From a `Value.constant`, which may spell an unsigned number as a negative one."""
    return lax.broadcast(np.array(number).astype(dtype), shape)


def wide(dtype: Any) -> np.dtype:
    """The dtype to sum in, as XLA does."""
    is_narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if is_narrow else dtype


@dataclasses.dataclass(frozen=True)
class Labelled:
    """An array with a label for each axis."""

    array: jax.Array
    labels: Labels

    def to(self, labels: Labels, shape: Sequence[int]) -> jax.Array:
        """Transposed, and broadcast along the labels that it lacks."""
        own = sorted(self.labels, key=labels.index)
        ordered = self.array.transpose([self.labels.index(label) for label in own])
        return lax.broadcast_in_dim(ordered, shape, [labels.index(label) for label in own])

    def summed(self, kept: Collection[Hashable]) -> "Labelled":
        """Over all other labels."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = self.array.astype(wide(self.array.dtype)).sum(axes, wide(self.array.dtype))
        labels = tuple(label for label in self.labels if label in kept)
        return Labelled(total.astype(self.array.dtype), labels) if axes else self
