"""LLVM, through llvmlite: from a kernel to IR, to machine code, and into this process."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import platform
import sys
import threading
from typing import Any

from ...errors import Declined, describe
from . import control, runtime
from .groups import Group
from .nests import Kernel
from .routines import Routine

_lock = threading.Lock()
_engines: list[Any] = []  # XLA keeps a handler for ever


@functools.cache
def llvm() -> Any:
    """It takes a while to load, so only the first kernel does that."""
    try:
        binding = importlib.import_module("llvmlite.binding")
    except (ImportError, OSError) as error:
        raise Declined(f"llvmlite cannot be loaded: {describe(error)}") from None
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


@dataclasses.dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str = ""
    features: str = ""

    @property
    def vector_bits(self) -> int:
        """Two vectors of AArch64's go as one."""
        return 512 if "+avx512vl" in self.features else 256

    def text(self, group: Group, kernel: Kernel | Routine) -> str:
        declarations: dict[str, str] = {}
        launches = control.functions(kernel, self.vector_bits, declarations)
        results = len(group.outputs) + len(kernel.scratch)
        handler = runtime.handler(launches, len(group.inputs), results, declarations)
        width = f'"min-legal-vector-width"="{self.vector_bits}"'
        attributes = f'attributes #0 = {{ noinline nounwind {width} "probe-stack"="inline-asm" }}'
        return "\n".join([*declarations.values(), handler, attributes, ""])

    def _target(self) -> Any:
        target = llvm().Target.from_triple(self.triple)
        return target.create_target_machine(
            self.cpu, self.features, opt=2, reloc="pic", codemodel="small"
        )

    def _optimized(self, text: str, target: Any) -> Any:
        """The generator has done what most of LLVM's passes would, and they take long."""
        module = llvm().parse_assembly(text)
        module.triple, module.data_layout = self.triple, str(target.target_data)
        module.verify()
        passes = llvm().create_new_module_pass_manager()
        passes.add_sroa_pass()
        options = llvm().create_pipeline_tuning_options(speed_level=0)
        passes.run(module, llvm().create_pass_builder(target, options))
        return module

    def assembly(self, text: str) -> str:
        with _lock:
            return (target := self._target()).emit_assembly(self._optimized(text, target))

    def object_code(self, text: str) -> bytes:
        with _lock:
            return (target := self._target()).emit_object(self._optimized(text, target))

    def load(self, code: bytes) -> int:
        """The address of its handler."""
        with _lock:
            engine = llvm().create_mcjit_compiler(llvm().parse_assembly(""), self._target())
            engine.add_object_file(llvm().ObjectFileRef.from_data(code))
            engine.finalize_object()
            _engines.append((engine, code))
            return engine.get_function_address(runtime.HANDLER)


@functools.cache
def host() -> Machine:
    """Declines if kernels cannot run here."""
    processor = platform.machine().lower()
    if sys.platform not in ("linux", "darwin") or processor not in ("x86_64", "arm64", "aarch64"):
        raise Declined("kernels run on x86-64 and AArch64, under Linux and macOS")
    features = llvm().get_host_cpu_features().flatten() if processor == "x86_64" else ""
    if processor == "x86_64" and not {"+avx2", "+fma", "+f16c"} <= {*features.split(",")}:
        raise Declined("kernels need AVX2 and FMA, which this processor lacks")
    runtime.api_version()
    return Machine(llvm().get_process_triple(), llvm().get_host_cpu_name(), features)
