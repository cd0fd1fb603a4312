"""Compiling kernels with no GPU: several at once, under a time limit, and each only once.

A cubin is kept under the hash of its kernel's Tile IR, which cuda-tile makes without the compiler.
So the hash covers whatever the kernel calls or closes over, and a cache can move between machines.

Version 1 of a cache file is a line of JSON, `{"version", "compiler", "sha256"}`, then the cubin.
"""

import concurrent.futures
import contextlib
import contextvars
import functools
import hashlib
import importlib.metadata
import io
import json
import os
import pathlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .. import host, storage
from ..errors import Declined, Error, describe
from ..pipeline import gate
from . import handler

VERSION = 1
# An ordinary GEMM takes up to 4 s, and one with unaligned rows about 100 s.
DEFAULT_SECONDS = 60.0

_HASHED_IR_VERSION = "13.5"
_KEPT = 256
_lock = threading.Lock()
_jobs: dict[tuple[int, str, float | None], concurrent.futures.Future[bytes]] = {}
_is_ahead = contextvars.ContextVar("hlopass compiles ahead", default=False)


class TooSlow(Declined):
    """The compiler was stopped."""


def folder() -> pathlib.Path:
    return storage.cache_folder("cubins")


def compile_ahead(build: Callable[[], object]) -> None:
    """Starts on every kernel that `build` launches, and waits for none.

    Its launches hold no cubins, so it must work on a copy. It is then run again for real.
    """
    token = _is_ahead.set(True)
    try:
        with gate.gated(None), contextlib.suppress(Declined):
            build()
    finally:
        _is_ahead.reset(token)


def get(
    kernel: Any, signature: Any, architecture: str, limit: float, warn: Callable[[str], None]
) -> bytes:
    # A host that ran out of time would go on with another program than the rest of its job.
    seconds = None if host.is_one_of_several() else limit
    key = _key(kernel, _Signature(signature), architecture)
    path = folder() / f"{key}.bin"
    if (cubin := _read(path)) is not None:
        return cubin
    name = os.getpid(), key, seconds  # a forked child has none of its parent's threads
    with _lock:
        if name not in _jobs:
            _jobs[name] = _pool(os.getpid()).submit(
                _compile, kernel, signature, architecture, seconds
            )
        job = _jobs[name]
        if len(_jobs) > _KEPT and _jobs[oldest := next(iter(_jobs))].done():
            del _jobs[oldest]
    if _is_ahead.get():
        return b""
    if job.exception() is not None and not isinstance(job.exception(), TooSlow):
        _jobs.pop(name, None)  # the cause may be mended by the next time
    try:
        _write(path, job.result())
    except OSError as error:
        warn(f"cannot keep cubins in {folder()}: {error.strerror}")
    return job.result()


class _Signature:
    """Hashable. The symbol spells out every constraint."""

    def __init__(self, signature: Any) -> None:
        self.signature = signature

    def __hash__(self) -> int:
        return hash(self.signature.symbol)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Signature) and self.signature.symbol == other.signature.symbol


@functools.lru_cache(maxsize=_KEPT)
def _key(kernel: Any, signature: _Signature, architecture: str) -> str:
    with _errors(kernel, architecture):
        tile_ir = _tile_ir(kernel, signature.signature, architecture, _HASHED_IR_VERSION)
    level = kernel._compiler_options.opt_level_for_target(architecture)
    return hashlib.sha256(f"{VERSION} {architecture} {level} ".encode() + tile_ir).hexdigest()


@functools.cache
def _pool(process: int) -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(host.cores(), "hlopass-cutile")


def _tile_ir(kernel: Any, signature: Any, architecture: str, version: str | None) -> bytes:
    """Line tables would triple the cubin's size, and hold this machine's paths."""
    buffer = io.BytesIO()
    handler.load().compilation.export_kernel(
        kernel, [signature], buffer, gpu_code=architecture, output_format="tileir_bytecode",
        bytecode_version=version, debug_info="none",
    )  # fmt: skip
    return buffer.getvalue()


def _compile(kernel: Any, signature: Any, architecture: str, seconds: float | None) -> bytes:
    """In two steps, because `export_kernel` would hold a global lock while the compiler runs."""
    from cuda.tile._compile import compile_cubin

    with _errors(kernel, architecture, seconds), tempfile.TemporaryDirectory() as scratch:
        source = pathlib.Path(scratch, "kernel.bytecode")
        source.write_bytes(_tile_ir(kernel, signature, architecture, version=None))
        options = kernel._compiler_options
        return compile_cubin(source, options, architecture, seconds, debug_info="none").read_bytes()


@contextlib.contextmanager
def _errors(kernel: Any, architecture: str, seconds: float | None = None) -> Iterator[None]:
    ct, what = handler.load(), f"{kernel._pyfunc.__name__} for {architecture}"
    try:
        yield
    except FileNotFoundError as error:
        raise Error(
            f"the cubin of {what} is not in {folder()}, and cuTile's compiler, tileiras, is "
            f"missing; {handler.INSTALL_HINT}"
        ) from error
    except ct.TileCompilerTimeoutError:
        raise TooSlow(f"compiling {what} took over the limit of {seconds:g} s") from None
    except ct.TileError as error:
        raise Error(f"cuTile cannot compile {what}: {describe(error)}") from error


@functools.cache
def _compiler() -> str | None:
    try:
        return importlib.metadata.version("nvidia-cuda-tileiras")
    except importlib.metadata.PackageNotFoundError:
        return None


def _read(path: pathlib.Path) -> bytes | None:
    """None if it is absent or damaged, or if another compiler than its own is installed."""
    try:
        line, _, cubin = path.read_bytes().partition(b"\n")
        header = json.loads(line)
        is_whole = header["sha256"] == hashlib.sha256(cubin).hexdigest()
        is_current = header["version"] == VERSION and _compiler() in (None, header["compiler"])
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None
    return cubin if is_whole and is_current else None


def _write(path: pathlib.Path, cubin: bytes) -> None:
    digest = hashlib.sha256(cubin).hexdigest()
    header = json.dumps({"version": VERSION, "compiler": _compiler(), "sha256": digest})
    path.parent.mkdir(parents=True, exist_ok=True)
    storage.write_atomically(path, header.encode() + b"\n" + cubin)
