"""The op that a rewrite keeps, in another branch, for operands that are not finite."""

import contextlib

from jax.experimental.xla_metadata import set_xla_metadata

from hlopass import Declined, Op

_AS_WRITTEN = "hlopass_as_written"


def as_written() -> contextlib.AbstractContextManager[None]:
    """Around the JAX code for it, so that no rule rewrites it again."""
    return set_xla_metadata(**{_AS_WRITTEN: "true"})


def is_kept(op: Op) -> bool:
    return _AS_WRITTEN in op.frontend_attributes


def require_usual(op: Op) -> None:
    if is_kept(op):
        raise Declined("it runs only if an operand is not finite")
