"""Where a section's programs go: to the GPU, to the emulator, or only to the compiler."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.interpreters import mlir

import hlopass
from hlopass.check import devices, records, sites, timing
from hlopass.check.programs import Program

Function = Callable[..., Any]

_QUEUED = 10  # calls, so that the GPU does not wait for Python


class Gpu:
    """`runs` is whether results are real, and `is_timed` whether speeds are."""

    runs = is_timed = True

    def __init__(self, target: str) -> None:
        self.target = target
        warnings.simplefilter("error", hlopass.PassWarning)

    def describe(self) -> str:
        return devices.gpu_for(hlopass.Target.parse(self.target)).device_kind

    def load(self, function: Function, pipeline: str, specs: Sequence[Any], **options: Any) -> Any:
        """With no pipeline, it is plain `jax.jit`."""
        jit = functools.partial(hlopass.jit, pipeline=pipeline) if pipeline else jax.jit
        return jit(function, **options).lower(*specs).compile()

    def installed(self, function: Function, pipeline: str, specs: Sequence[Any]) -> Any:
        with hlopass.install(pipeline):  # which warns if a pass changes nothing
            return self.load(function, "", specs)

    def exported(self, function: Function, pipeline: str, specs: Sequence[Any]) -> Any:
        return jax.jit(self._stored(function, pipeline, specs).call, donate_argnums=0)

    def _stored(self, function: Function, pipeline: str, specs: Sequence[Any]) -> Any:
        exported = hlopass.export(function, pipeline=pipeline, target=self.target)(*specs)
        return jax.export.deserialize(exported.serialize())

    def arrays(self, specs: Sequence[Any]) -> list[Any]:
        """Of a size that keeps a product near 1."""
        specs, tree = jax.tree.flatten(specs)
        keys = jax.random.split(jax.random.key(0), len(specs))
        arrays = [
            jax.random.randint(key, spec.shape, -128, 128).astype(spec.dtype)
            if spec.dtype.kind == "i"
            else (jax.random.normal(key, spec.shape) * max(spec.shape) ** -0.25).astype(spec.dtype)
            for key, spec in zip(keys, specs, strict=True)
        ]
        return tree.unflatten(arrays)

    def race(self, loaded: Sequence[Any], specs: Sequence[Any]) -> np.ndarray:
        """Seconds per call: a column for each program, and a row for each round."""
        arrays = self.arrays(specs)

        def queue(program: Any) -> Any:
            for _ in range(_QUEUED):
                results = program(*arrays)
            return results

        runs = [functools.partial(queue, program) for program in loaded]
        return timing.interleaved(runs, seconds=2, rounds=9) / _QUEUED

    @contextlib.contextmanager
    def tuning(self) -> Iterator[None]:
        """With no records, so that it measures each time."""
        names = "load", "store", "load_outcome", "store_outcome"
        with mock.patch.multiple(records, **dict.fromkeys(names, mock.Mock(return_value=None))):
            yield


class Rehearsal(Gpu):
    """Lowers as the GPU machine would, which needs the same cubins, and emulates the launches."""

    is_timed = False

    def describe(self) -> str:
        return f"an emulated {self.target}"

    def load(self, function: Function, pipeline: str, specs: Sequence[Any], **options: Any) -> Any:
        jitted = hlopass.jit(function, pipeline=pipeline, target=self.target, **options)
        module = jitted.trace(*specs).lower(lowering_platforms=("cuda",)).compiler_ir()
        tree = jax.tree.structure(jax.eval_shape(function, *specs))
        return lambda *arrays: tree.unflatten(
            Program(module).run([np.asarray(x) for x in jax.tree.leaves(arrays)])
        )

    def installed(self, function: Function, pipeline: str, specs: Sequence[Any]) -> Any:
        return self.load(function, pipeline, specs)

    def exported(self, function: Function, pipeline: str, specs: Sequence[Any]) -> Any:
        text = self._stored(function, pipeline, specs).mlir_module()
        module = ir.Module.parse(text, mlir.make_ir_context())
        return lambda *arrays: Program(module).run(list(map(np.asarray, arrays)))[0]

    def race(self, loaded: Sequence[Any], specs: Sequence[Any]) -> np.ndarray:
        return np.full((1, len(loaded)), np.nan)

    @contextlib.contextmanager
    def tuning(self) -> Iterator[None]:
        """Builds every candidate, and finds all alike."""
        with (
            super().tuning(),
            mock.patch.object(devices, "gpu_for", lambda _: jax.devices()[0]),
            mock.patch.object(sites, "measure", lambda modules, _: [(1, 1)] * len(modules[1:])),
        ):
            yield


class Preparation(Rehearsal):
    """Fills the cache of cubins."""

    runs = False
