"""A module that can be run on the CPU, in the helper process."""

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir

from .. import helper
from ..analysis import partitioning, placement
from ..errors import Error
from ..ir import raw, values
from ..ir.callbacks import is_callback
from . import expectations, harness, launches, portability, worker
from .harness import Unrunnable
from .inputs import Arrays

Callbacks = Sequence[Callable[..., Any]]

# XLA's words for what this machine lacks, such as a GPU's custom call or enough memory.
_NOT_HERE = re.compile(r"NOT_FOUND|UNIMPLEMENTED|RESOURCE_EXHAUSTED|No registered|MemoryError")
_MAX_MESSAGE = 300


class Program:
    """Raises Unrunnable, here or when run, if the fault is not the module's. Leaves it as it is.

    Launches are emulated; in an original, they are replaced with the ops that they stand for.
    """

    def __init__(
        self,
        module: ir.Module,
        callbacks: Callbacks = (),
        is_original: bool = False,
        is_reference: bool = False,
    ) -> None:
        with module.context, ir.Location.unknown():
            self.module = module = raw.clone_module(module)
            notes = (op.attributes.get("arg_attrs") for op in raw.symbols(module).values())
            self.donates = any(placement.DONATED.search(str(each)) for each in notes)
            self.muted = harness.mute(module)
            if is_original:
                launches.define(module)
            portability.for_cpu(module)
            harness.wrap(module)
            self.expectations = expectations.expose(module)
            signature = raw.update_signature(raw.symbols(module)["main"])
            self.inputs, self.outputs = specs_of(signature.inputs), specs_of(signature.results)
            self.devices = partitioning.Partitioning(module, raw.symbols(module)).total
            if self.devices > 1:
                harness.replicate(module)
            self.has_loop = bool(raw.walk(module.operation, {"stablehlo.while"}))
            calls = raw.walk(module.operation, {"stablehlo.custom_call"})
            self.calls_back = any(map(is_callback, calls))
            emulators = launches.emulate(module, first_index=len(callbacks))
            # A GPU, XLA:CPU and NumPy each choose the sign of a NaN in their own way.
            self.is_blind_to_nans = bool(emulators) and portability.orders_nans(module)
            self._code = raw.to_bytecode(module)
        if self.calls_back and not callbacks:
            raise Unrunnable("it calls back into the Python process that made it")
        self.callbacks = [*callbacks, *emulators]
        self.slowest = self.compile_seconds = 0.0
        self._settings = len(self.callbacks), is_reference, is_original or is_reference
        self._key = hashlib.sha256(self._code + repr(self._settings).encode()).digest()
        self._helper = helper.helper(self.devices)

    def accepts(self, inputs: Sequence[np.ndarray | None]) -> bool:
        pairs = zip(inputs, self.inputs, strict=False)
        fit = (x is None or (x.shape, x.dtype) == (spec.shape, spec.dtype) for x, spec in pairs)
        return len(inputs) == len(self.inputs) and all(fit)

    def run(self, inputs: Arrays, seconds: float | None = None) -> list[np.ndarray]:
        """Raises TimedOut if the program has a loop and outlasts `seconds`."""
        with np.errstate(invalid="ignore"):  # a signalling NaN
            inputs = [np.asarray(x, s.dtype) for x, s in zip(inputs, self.inputs, strict=True)]
        with self._helper.lock:
            self.load()
            limit = seconds if self.has_loop else None
            outputs, taken = self._call(worker.run, self._key, inputs, seconds=limit)
        self.slowest = max(self.slowest, taken)
        return outputs

    def load(self) -> None:
        with self._helper.lock:
            if not self._call(worker.has, self._key):
                self._call(worker.load, self._key, self._code, *self._settings)
            if not self.compile_seconds:
                self.compile_seconds = self._call(worker.compile_seconds, self._key)

    def race(self, rivals: Sequence["Program"], inputs: Arrays, *limits: Any) -> np.ndarray:
        """`timing.interleaved`, of this program and then the rivals."""
        with self._helper.lock:
            for program in (self, *rivals):
                program.load()
            return self._call(worker.race, [p._key for p in (self, *rivals)], inputs, *limits)

    def ask(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(its key, *args)`, in the helper."""
        with self._helper.lock:
            self.load()
            return self._call(function, self._key, *args)

    def _call(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        try:
            return self._helper.call(function, *args, callbacks=self.callbacks, **options)
        except (helper.Crashed, helper.TimedOut):
            raise
        except Error as error:
            message = str(error).strip().partition("\n")[0][:_MAX_MESSAGE]
            raise (Unrunnable if _NOT_HERE.search(message) else Error)(message) from None


def specs_of(types: Sequence[ir.Type]) -> list[jax.ShapeDtypeStruct]:
    specs = [values.spec_of(type) for type in types]
    for type, spec in zip(types, specs, strict=True):
        if spec is None:
            raise Unrunnable(f"it takes or returns a {type}, which is no array of a fixed shape")
    return [spec for spec in specs if spec is not None]
