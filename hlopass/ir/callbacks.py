"""Calls back into Python. An op holds only an index, into a list that travels beside the module."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from ..errors import Declined
from . import raw, values

_kept: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar(
    "hlopass callbacks", default=None
)


def is_callback(op: ir.Operation) -> bool:
    is_call = op.name == "stablehlo.custom_call"
    return is_call and "_python_" in op.attributes["call_target_name"].value


def set_index(op: ir.Operation, index: int) -> None:
    op.attributes["mhlo.backend_config"] = values.to_attribute({"index": np.uint64(index)})


@contextlib.contextmanager
def kept_in(functions: list[Any] | None) -> Iterator[None]:
    """Around a pipeline: the module's list, to which its replacements may add."""
    token = _kept.set(functions)
    try:
        yield
    finally:
        _kept.reset(token)


def adopt(template: ir.Module, functions: Sequence[Any]) -> None:
    """Renumbers a replacement's callbacks for the module that it will be pasted into."""
    calls = list(filter(is_callback, raw.walk(template.operation, {"stablehlo.custom_call"})))
    if not calls:
        return
    if any(str(op.attributes.get("has_side_effect")) == "true" for op in calls):
        raise Declined("its replacement has a callback with side effects; use jax.pure_callback")
    if (kept := _kept.get()) is None:
        raise Declined("its replacement calls back into Python, which a saved module cannot")
    for op in calls:
        set_index(op, len(kept) + op.attributes["mhlo.backend_config"]["index"].value)
    kept += functions
