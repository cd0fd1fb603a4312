"""From the scene of a fault to a small module and pipeline that still fail."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence

from jax.extend.mlir import ir

from ..errors import Error
from ..formats import text
from ..ir import raw
from ..pipeline import gate
from ..pipeline.runner import Pipeline
from ..pipeline.steps import PassStep, Step
from ..transform import extraction
from .blame import Scene
from .checking import Check, Failure
from .inputs import Case
from .programs import Program

_SIZES = (1, 2, 4, 8, 24)  # in ops, around the one that the rule fired on
_LONGEST_AXES = (3, 40, 300)
_SHAPE = re.compile(r"(?<=tensor<)(?:\d+x)+")


@dataclasses.dataclass(frozen=True)
class Small:
    module: ir.Module
    step: Step | None
    failure: Failure


def shrink(scene: Scene, original: Failure) -> Small | None:
    """None if the fault does not show with the culprit's pass alone."""
    module = scene.start.module
    with module.context, ir.Location.unknown(), gate.gated(None):
        for step in _steps(scene):
            for part, cases in _parts(scene, original.case):
                if small := _attempt(scene, step, part, cases, original):
                    smaller = (_attempt(scene, step, m, (), original) for m in _shortened(part))
                    return next(filter(None, smaller), small)
    return None


def _steps(scene: Scene) -> list[Step]:
    """The rule alone, forced so that it fires on small shapes too; failing that, its pass."""
    step = scene.start.step
    if not isinstance(step, PassStep) or scene.rule is None:
        return [step]
    others = ",".join(rule.name for rule in step.options.rules if rule is not scene.rule)
    try:
        return [PassStep(dataclasses.replace(step.options, force=True, disable=others)), step]
    except TypeError:  # a pass with a constructor of its own
        return [step]


def _parts(scene: Scene, case: Case | None) -> Iterator[tuple[ir.Module, Sequence[Case]]]:
    """Ever larger modules, each with the inputs that it had in the failing run, if known."""
    module, seen = scene.start.module, set()

    def around(op: ir.Operation) -> Iterator[ir.Operation]:
        yield from extraction.producers(op)
        yield from extraction.users(op)

    for size in _SIZES if scene.site is not None else ():
        part = extraction.extract(module, scene.site, around, size)
        if (key := raw.fingerprint(part.module)) not in seen:
            seen.add(key)
            yield part.module, _captured(module, part.inputs, case)
    yield module, [case] if case else []


def _captured(module: ir.Module, wanted: Sequence[ir.Value], case: Case | None) -> list[Case]:
    """The values that these had, if they are in `main` itself, outside any loop."""
    main = raw.symbols(module).get("main")
    block = main and raw.body(main)
    if case is None or block is None:
        return []
    copy = raw.clone_module(module)
    twin = raw.symbols(copy)["main"]
    values = dict(zip(_values(block), _values(raw.body(twin)), strict=True))
    if not all(value in values for value in wanted):
        return []
    end = raw.children(raw.body(twin))[-1]
    ir.Operation.create("func.return", [], [values[v] for v in wanted], ip=ir.InsertionPoint(end))
    end.erase()
    raw.update_signature(twin)
    with contextlib.suppress(Error):
        program = Program(copy)
        if program.accepts(case.inputs):
            return [Case(case.name, program.run(case.inputs, seconds=10))]
    return []


def _values(block: ir.Block) -> list[ir.Value]:
    return [*block.arguments, *(result for op in block for result in op.results)]


def _shortened(module: ir.Module) -> Iterator[ir.Module]:
    """With shorter axes, where no attribute depends on their lengths."""
    source = text.to_text(module, locations=True)
    lengths = sorted({int(n) for shape in _SHAPE.findall(source) for n in shape.split("x")[:-1]})
    for longest in _LONGEST_AXES:
        long = [n for n in lengths if n > longest]
        shorter = {str(n): str(min(n, longest + rank)) for rank, n in enumerate(long)}

        def shorten(shape: re.Match[str], shorter: dict[str, str] = shorter) -> str:
            return "x".join(shorter.get(n, n) for n in shape[0].split("x"))

        with contextlib.suppress(ir.MLIRError):
            yield from [ir.Module.parse(_SHAPE.sub(shorten, source))] if long else []


def _attempt(
    scene: Scene, step: Step, module: ir.Module, cases: Sequence[Case], original: Failure
) -> Small | None:
    start = scene.start
    check = Check.of_module(module, Pipeline((step,), start.numerics), start.target)
    failure = check.first_failure(cases)
    is_alike = failure is not None and (failure.case is None) == (original.case is None)
    return Small(module, step, failure) if failure and is_alike else None
