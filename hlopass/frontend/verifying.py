"""`hlopass.verify`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from .. import compat
from ..check import blame, verifying
from ..check.checking import Check, Subject
from ..check.report import Verification
from ..errors import Error
from ..pipeline import gate
from ..pipeline.building import PipelineSpec
from ..pipeline.target import Target
from . import planning

compat.hide_from_tracebacks(__file__)


def verify(
    fun: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    pipeline: PipelineSpec | None = None,
    numerics: str | None = None,
    target: str | Target | None = None,
    tune: bool = False,
    reproducer: str | os.PathLike[str] | None = None,
) -> Verification:
    """Runs `fun(*args, **kwargs)` before and after the pipeline, on these and on awkward inputs.

    If the results break the numerics contract, or a pass fails, it names the firing at fault and
    writes a reproducer: to `reproducer`, or else to a temporary folder. A `hlopass.jit` function
    brings its own pipeline and static arguments.
    """
    plan = planning.plan(fun, pipeline, numerics, target, tune)
    traced = plan.trace(args, kwargs)

    def rewrite() -> Subject:
        lowered, module, _ = plan.rewrite(traced)
        return Subject(module, compat.host_callbacks(lowered))

    with gate.gated(blame.Budget(0)):  # which stops nested pipelines too
        lowered, module, _ = plan.rewrite(traced)
    level = next(found.numerics for found in (plan.own, plan.asked) if found is not None)
    check = Check(Subject(module, compat.host_callbacks(lowered)), rewrite, level)
    leaves = compat.kept_arguments(plan.jitted, lowered, (*plan.bound, *args), kwargs or {})
    return verifying.verify(check, list(map(_value, leaves)), reproducer)


def _value(leaf: Any) -> np.ndarray | None:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return None
    if isinstance(leaf, jax.Ref):
        leaf = leaf[...]
    if isinstance(leaf, jax.core.Tracer):
        raise Error("verify needs values, and was given a tracer; call it outside jit and grad")
    if jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    return np.asarray(leaf, jax.typeof(leaf).dtype)
