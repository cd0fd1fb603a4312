"""`hlopass.audit`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax

from .. import compat
from ..auditing import verdicts
from ..auditing.report import Audit
from ..errors import Error
from ..ir import compiler_options as options_of
from ..pipeline.building import PipelineSpec
from ..pipeline.target import Target
from . import frameworks, jitting, planning

compat.hide_from_tracebacks(__file__)


def audit(
    fun: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    pipeline: PipelineSpec | None = None,
    numerics: str | None = None,
    target: str | Target | None = None,
    compiler_options: Mapping[str, Any] | None = None,
) -> Audit:
    """Compiles `fun(*args, **kwargs)` with XLA:GPU, and reports its streams, and what it takes.

    Temporaries, kernels, copies and collectives stand beside those of `jax.jit`. It needs no GPU
    and runs nothing. A `jax.jit` or `hlopass.jit` function is audited as it would
    run, with its own compiler options; a plain function as `hlopass.jit` would run it.
    """
    inner = frameworks.jit_in(frameworks.unbound(fun)[0]) or getattr(fun, "__func__", fun)
    is_jitted = isinstance(inner, jax.stages.Wrapped)
    is_as_is = is_jitted and pipeline is None and not jitting.parts_of(inner)
    plan = planning.plan(fun, "" if is_as_is else pipeline, numerics, target, tune=False)
    chosen = plan.target_for(plan.target.platforms if plan.target else ("cuda",))
    if chosen.architecture is None:
        raise Error(f'the audit is of an NVIDIA GPU, not of {chosen}; give target="sm_90", say')
    plan = dataclasses.replace(plan, target=chosen)

    call = plan.trace(args, kwargs)
    original = plan.original(call).module
    rewritten = plan.rewrite(call)
    module = rewritten.module
    needed = {} if is_as_is else options_of.unset(options_of.needed(module))
    own = compat.compiler_options(call.lowered) | dict(compiler_options or {})
    report = verdicts.audit(module, chosen, needed | own, original, own)
    warned = (str(remark) for remark in rewritten.remarks if remark.kind == "warning")
    return dataclasses.replace(report, notes=(*report.notes, *warned))
