"""Runs the last pass of an installed pipeline inside XLA:GPU, if the pass gains from that.

XLA's hook comes after its simplifications and before fusion. The module has to go from HLO to
StableHLO and back there, so this is only for modules that hold nothing which that could lose.
"""

import dataclasses
import functools
import hashlib
import inspect
import pathlib
import re
import threading
from collections.abc import Callable
from typing import Any

import jax.extend.xla
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .. import compat
from ..analysis import partitioning
from ..analysis.effects import Effects
from ..errors import Error, describe
from ..gpu import streams
from ..ir import compiler_options, raw
from ..pipeline.remarks import Remark
from ..pipeline.runner import Pipeline
from ..pipeline.steps import PassStep
from ..pipeline.target import Target
from ..transform import sealing

_NAME = "hlopass"
_FIRST_JAX = (0, 11)  # on 0.10 the hook is not called for "cuda"
# A frontend attribute of the module. It tells the hook what to do, and it enters the key of JAX's
# persistent cache, which hooks do not.
_TICKET = "hlopass_inside_xla"

_DOT = "stablehlo.dot_general"
_BOUNDARY_NOTES = re.compile(r"layout_mode|buffer_donor")

Report = Callable[..., object]

_lock = threading.Lock()
_jobs: dict[str, tuple[Pipeline, Target, Report]] = {}
_is_registered = False


def split(
    pipeline: Pipeline, module: ir.Module, target: Target
) -> tuple[Pipeline, Pipeline | None]:
    """What to run now, and what inside XLA."""
    last = pipeline.steps[-1] if pipeline.steps else None
    if not isinstance(last, PassStep) or last.options.inside_xla() is None:
        return pipeline, None
    if target.platform != "cuda" or target.jax_version < _FIRST_JAX:
        return pipeline, None
    early, late = pipeline.steps[:-1], pipeline.steps[-1:]
    return dataclasses.replace(pipeline, steps=early), dataclasses.replace(pipeline, steps=late)


def hand_over(
    late: Pipeline, module: ir.Module, target: Target, report: Report, is_counted: bool
) -> None:
    """Runs `late` now instead, unless the module can make the round trip and the pass would fire.

    Compiler options cannot wait, so they are those that it needs in a trial.
    """
    report = functools.partial(report, is_counted=is_counted)
    (step,) = late.steps
    assert isinstance(step, PassStep)
    inside = dataclasses.replace(late, steps=(PassStep(step.options.inside_xla() or step.options),))
    trial = raw.clone_module(module)
    if not _can_make_round_trip(module) or not _fires(inside.run(trial, target)):
        report(late.run(module, target))
        return
    compiler_options.require(module, compiler_options.needed(trial))
    code = _code_in(pathlib.Path(inspect.getfile(type(step.options))).parent)
    settings = repr((step.options, late.numerics, target.pinned, code)).encode()
    ticket = hashlib.sha256(settings + raw.fingerprint(module, with_locations=False)).hexdigest()
    entries = raw.frontend_attributes(module.operation) | {_TICKET: ir.StringAttr.get(ticket)}
    raw.set_frontend_attributes(module.operation, entries)
    # It is counted now, because a cached executable will not come by the hook.
    report([Remark("fired", step.name, "handed the module on, to run inside XLA")])
    _register(ticket, (inside, target, functools.partial(report, is_counted=True)))


def _fires(remarks: list[Remark]) -> bool:
    return any(remark.kind == "fired" for remark in remarks)


def _can_make_round_trip(module: ir.Module) -> bool:
    symbols = raw.symbols(module)
    functions = [op for op in symbols.values() if op.name == "func.func"]
    boundary = "".join(
        str(symbols["main"].attributes.get(key)) for key in ("arg_attrs", "res_attrs")
    )
    return (
        partitioning.Partitioning(module, symbols).total == 1
        and all(map(Effects(symbols).is_pure, functions))
        and not any(sealing.SEALED in op.attributes for op in functions)
        and not raw.walk(module.operation, {"stablehlo.custom_call"})
        and not streams.marked(module)
        and not any("algorithm" in op.attributes for op in raw.walk(module.operation, {_DOT}))
        and not _BOUNDARY_NOTES.search(boundary)
    )


@functools.cache
def _code_in(folder: pathlib.Path) -> str:
    """So that the persistent cache misses after the pass is edited or upgraded."""
    files = sorted(folder.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _register(ticket: str, job: Any) -> None:
    global _is_registered
    with _lock:
        _jobs[ticket] = job
        if not _is_registered:
            jax.extend.xla.register_hlo_module_transformation(_run, name=_NAME, platforms="cuda")
            _is_registered = True


def unregister() -> None:
    global _is_registered
    with _lock:
        _jobs.clear()
        if _is_registered:
            jax.extend.xla.clear_hlo_module_transformation(_NAME, platforms="cuda")
            _is_registered = False


def _features(proto: bytes) -> set[str]:
    """The kinds of attribute that an HLO module has, which no pass here has cause to remove."""
    found = re.sub(r"metadata=\{.*", "", compat.hlo_proto_to_text(proto))
    return set(re.findall(r", (\w+)=", found)) - {"frontend_attributes", "sharding"}


def _run(proto: bytes) -> bytes | None:
    found = re.search(_TICKET.encode() + rb".{2}([0-9a-f]{64})", proto, re.DOTALL)
    job = _jobs.get(found[1].decode()) if found else None
    if job is None:
        return None
    pipeline, target, report = job
    try:
        with mlir.make_ir_context(), ir.Location.unknown():
            module = ir.Module.parse(compat.hlo_proto_to_mlir(proto))
            remarks = pipeline.run(module, target)
            rewritten = compat.mlir_to_hlo_proto(module) if _fires(remarks) else None
        if rewritten is not None and (lost := _features(proto) - _features(rewritten)):
            raise Error(f"the round trip through StableHLO would lose {', '.join(sorted(lost))}")
    except Exception as error:  # XLA goes on with the module as it was
        message = f"it could not run inside XLA: {describe(error)}"
        remarks, rewritten = [Remark("warning", pipeline.steps[0].name, message)], None
    report(remarks)
    return rewritten
