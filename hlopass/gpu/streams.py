"""Marking work for a GPU stream, and what XLA needs in order to overlap streams."""

import contextlib
import numbers
import re
from collections.abc import Iterator

from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.mlir import ir

from ..errors import Error
from ..ir import locations, raw, values
from ..ir.compiler_options import Options
from ..pipeline.remarks import Remark
from ..pipeline.target import Target

ANNOTATION = raw.STREAM_ANNOTATION
# XLA aborts the process on an id that is no 32-bit integer, and a negative one wraps around.
# It sets up every stream up to the largest id, so a huge one is a mistake too.
MAX_STREAM = 1023

GRAPH_MODE = "xla_gpu_command_buffer_scheduling_mode"
GRAPH_SIZE = "xla_gpu_graph_min_graph_size"
IN_FLIGHT = "xla_gpu_experimental_parallel_async_compute_limit"

# XLA's own use of the annotation, on collectives.
_COLLECTIVE = "collective"
_USUAL_IN_FLIGHT = 2


def stream(number: int) -> contextlib._GeneratorContextManager[None]:
    """Marks the work traced inside for a GPU stream. A context manager, or a decorator.

    The mark takes effect through `assign-streams`, which `default` runs on a GPU.
    """
    return _marking(check(number))


@contextlib.contextmanager
def _marking(number: int) -> Iterator[None]:
    with set_xla_metadata(**{ANNOTATION: str(number)}):
        yield


def is_id(number: object) -> bool:
    is_integer = isinstance(number, numbers.Integral) and not isinstance(number, bool)
    return is_integer and 0 <= number <= MAX_STREAM  # type: ignore[operator]


def check(number: object, place: object = None) -> int:
    if not is_id(number):
        where = f" at {place}" if place else ""
        raise Error(f"a stream is an integer from 0 to {MAX_STREAM}, not {number!r}{where}")
    return int(number)  # type: ignore[call-overload]


def parse(mark: object, place: object = None) -> int | None:
    """The stream that the value of an annotation asks for."""
    if mark is None or str(mark).lower() == _COLLECTIVE:
        return None
    return check(int(str(mark)) if re.fullmatch(r"[0-9]{1,9}", str(mark)) else mark, place)


def marked(module: ir.Module) -> list[tuple[ir.Operation, int]]:
    """The ops that ask for a stream, in whatever form."""
    found = []
    for op in raw.walk(module.operation):
        if (mark := raw.frontend_attributes(op).get(ANNOTATION)) is not None:
            found.append((op, parse(values.to_python(mark), locations.source_line(op))))
    return [(op, number) for op, number in found if number is not None]


def is_guarded(op: ir.Operation) -> bool:
    """Whether it is a call that XLA is told not to inline. Only such a one goes on a stream."""
    inlineable = raw.frontend_attributes(op).get("inlineable")
    return op.name == "func.call" and inlineable is not None and str(inlineable) == '"false"'


def unheeded(module: ir.Module, target: Target) -> list[Remark]:
    """A warning if marks are about to be sealed in a form that XLA ignores."""
    bare = [op for op, _ in marked(module) if not is_guarded(op)] if has_streams(target) else []
    message = "work is marked for a stream, and the pipeline lacks this pass to put it there"
    return [
        Remark("warning", "assign-streams", message, source=locations.source_line(op))
        for op in bare[:1]
    ]


def has_streams(target: Target) -> bool:
    return any(platform in ("cuda", "rocm") for platform in target.platforms)


def compiler_options(target: Target, count: int) -> Options:
    """With which regions on this many streams can overlap.

    XLA's scheduler limits how many are in flight. Before JAX 0.12, a CUDA graph is also a single
    file of kernels unless it is built from the buffers that they use. That costs memory, because
    independent kernels then share none, so it is not asked for where the graph follows the streams.
    The older scheduler may also join one region before it forks the next, so all go in a graph.
    """
    options: Options = {}
    if count and has_streams(target) and target.jax_version < (0, 12):
        options |= {GRAPH_MODE: "CONCURRENT", GRAPH_SIZE: 1}
    if count > _USUAL_IN_FLIGHT and has_streams(target):
        options[IN_FLIGHT] = count
    return dict(sorted(options.items()))
