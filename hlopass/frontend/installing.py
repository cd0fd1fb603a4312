"""`hlopass.install`: a pipeline for every jit in the process.

Each module is rewritten on its way to JAX's persistent cache, whose key is therefore that of the
rewritten module. JAX's caches in memory are cleared on either side.
"""

import collections
import contextvars
import functools
import threading
import warnings
from collections.abc import Sequence

import jax
from jax.extend.mlir import ir

from .. import compat
from ..analysis import call_graph
from ..check import tuning
from ..errors import Error, PassWarning, suggestion
from ..ir import callbacks, compiler_options, raw
from ..pipeline import remarks as remarking
from ..pipeline import target as targets
from ..pipeline.building import PipelineSpec
from ..pipeline.explanation import Explanation
from ..pipeline.remarks import Remark
from ..pipeline.runner import Pipeline
from . import hooks, linking, outermost, reporting, xla_hook

_PLATFORMS = {"gpu": ("cuda", "rocm")} | {name: (name,) for name in targets.PLATFORMS}
_MOST_REMARKS = 10_000

_lock = threading.RLock()
_installed: list["Installation"] = []
_is_rewriting = contextvars.ContextVar("hlopass is rewriting", default=False)


def install(
    pipeline: PipelineSpec | None = None,
    platforms: str | Sequence[str] | None = None,
    *,
    numerics: str | None = None,
    tune: bool | float = False,
) -> "Installation":
    """Runs a pipeline on all that JAX compiles from now on, in any thread and any library.

    Use the result as a context manager, or call its `remove()`. Of several installations for a
    platform, the latest holds. What a `hlopass.jit` produced is left as it is.

    Args:
        platforms: `"cpu"`, `"gpu"`, `"cuda"`, `"rocm"`, `"tpu"`, a list of these, or None for all.
    """
    return add(Installation(tuning.pipeline(pipeline, numerics, tune), _resolved(platforms)))


def add(installation: "Installation") -> "Installation":
    with _lock:
        _hook()
    if compat.has_backend():
        hooks.require_compiling()
    with _lock:
        _installed.append(installation)
    jax.clear_caches()
    return installation


class Installation:
    """`seen` counts the modules that it was given, and `changed` those that it changed."""

    def __init__(self, pipeline: Pipeline, platforms: frozenset[str] | None) -> None:
        self.seen = self.changed = 0
        self._pipeline, self._platforms = pipeline, platforms
        self._remarks: collections.deque[Remark] = collections.deque(maxlen=_MOST_REMARKS)
        self._have_fired: set[str] = set()

    def __enter__(self) -> "Installation":
        if self not in _installed:
            raise Error("this installation has been removed; call hlopass.install again")
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._remove(warns=kind is None)

    def __repr__(self) -> str:
        state = "installed" if self in _installed else "removed"
        return f"<hlopass pipeline, {state}: saw {self.seen} modules, changed {self.changed}>"

    def remove(self) -> None:
        """Warns of each pass that was named and has changed no module."""
        self._remove(warns=True)

    def explain(self) -> Explanation:
        """The latest remarks, on all modules."""
        with _lock:
            return Explanation(tuple(self._remarks))

    def _remove(self, warns: bool) -> None:
        with _lock:
            if self not in _installed:
                return
            _installed.remove(self)
            if not _installed:
                xla_hook.unregister()
        jax.clear_caches()
        if warns and compat.has_backend():
            hooks.require_compiling()
        named = (step.name for step in self._pipeline.steps if step.is_named and warns)
        for name in (name for name in dict.fromkeys(named) if name not in self._have_fired):
            own = [remark for remark in self.explain().remarks if remark.pass_name == name]
            reporting.report([remarking.no_change(name, own)], f"{self.seen} modules")

    def _rewrite(self, original: ir.Module, target: targets.Target) -> ir.Module:
        with original.context, ir.Location.unknown():
            module = raw.clone_module(original)  # JAX keeps the original
            call_graph.locate_at_callers(module)
            early, late = xla_hook.split(self._pipeline, module, target)
            is_changed = self._record(early.run(module, target), module, is_new=True)
            if late is not None:
                report = functools.partial(self._record, module=module, is_new=False)
                xla_hook.hand_over(late, module, target, report, is_counted=is_changed)
            needs = compiler_options.needed(module) != compiler_options.needed(original)
        return module if is_changed or needs or late is not None else original

    def _record(
        self, remarks: Sequence[Remark], module: ir.Module, is_new: bool, is_counted: bool = False
    ) -> bool:
        fired = {remark.pass_name for remark in remarks if remark.kind == "fired"}
        # Most modules are single eager ops, so an idle pass is reported once, on removal.
        kept = [remark for remark in remarks if not remarking.is_no_change(remark)]
        with _lock:
            self.seen += is_new
            self.changed += bool(fired) and not is_counted
            self._have_fired |= fired
            self._remarks += kept
        reporting.report(kept, raw.symbol_name(module.operation))
        return bool(fired)


@functools.cache
def _hook() -> None:
    compat.hide_from_tracebacks(__file__)
    compat.before_compiling(_before_compiling)
    outermost.install(_check_lowering)


def _check_lowering(jaxpr: object, platforms: Sequence[str]) -> None:
    if any(map(_installed_for, platforms)):
        hooks.require_compiling()


def _installed_for(platform: str) -> list[Installation]:
    with _lock:
        return [i for i in _installed if i._platforms is None or platform in i._platforms]


def _before_compiling(job: compat.Compilation) -> None:
    hooks.reached()
    matching = _installed_for(job.platform)
    if not matching or _is_rewriting.get():  # a pass may compute with JAX
        return
    architecture = targets.architecture_of(job.device) if job.platform == "cuda" else None
    token = _is_rewriting.set(True)
    try:
        with callbacks.kept_in(job.callbacks):
            target = linking.staying(targets.Target((job.platform,), architecture))
            job.module = matching[-1]._rewrite(job.module, target)
    finally:
        _is_rewriting.reset(token)
    job.add_options(compiler_options.unset(compiler_options.needed(job.module)))


def _resolved(platforms: str | Sequence[str] | None) -> frozenset[str] | None:
    """Starts no backend, so that JAX can still be configured."""
    if platforms is None:
        return None
    names = [platforms] if isinstance(platforms, str) else platforms
    if not isinstance(names, list | tuple | set | frozenset) or not names:
        raise Error(f"platforms is a name, a list of names or None, not {platforms!r}")
    for name in names:
        if not isinstance(name, str) or name not in _PLATFORMS:
            raise Error(f"unknown platform {name!r}{suggestion(str(name), _PLATFORMS)}")
        installed, usable = compat.known_platforms()
        if installed.isdisjoint(_PLATFORMS[name]):
            raise Error(f"JAX has no '{name}' platform here, only {', '.join(sorted(installed))}")
        if usable.isdisjoint(_PLATFORMS[name]):
            message = f"JAX runs nothing on '{name}' here; only compiling ahead for it is affected"
            warnings.warn(message, PassWarning, stacklevel=3)
    return frozenset(platform for name in names for platform in _PLATFORMS[name])
