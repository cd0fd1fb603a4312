"""Looking at launches and their cubins."""

import importlib.util
import json
import pathlib
import re
import subprocess
import tempfile
import types

import jax
from jax.extend.mlir import ir
from jax.interpreters import mlir

import hlopass
from hlopass.check.programs import Program
from hlopass.gpu import generated, handler
from hlopass.ir import values
from hlopass.passes.gemms.description import Gemm
from support import assert_close


def outlined(function, *args, target="sm_90", options=""):
    return hlopass.export(function, pipeline=f"outline-gemms{{{options}}}", target=target)(*args)


def launches(exported):
    module = ir.Module.parse(exported.mlir_module(), mlir.make_ir_context())
    return [
        types.SimpleNamespace(
            text={name: str(value) for name, value in op.attributes.items()},
            config=values.to_python(op.attributes["mhlo.backend_config"]),
            gemm=_description(op),
            cubin=op.attributes["mhlo.backend_config"]["cubin_code"].value_bytes,
            inputs=[values.spec_of(value.type) for value in op.operands],
            outputs=[values.spec_of(value.type) for value in op.results],
        )
        for op in handler.launches(module)
    ]


def _description(op):
    record = op.attributes.get(generated.ATTRIBUTE)
    return record and Gemm.from_json(json.loads(record.value)["description"])


def assert_emulates(function, *args, options="", tolerance=1e-4, eager=False):
    """On these arguments alone, which is quicker than `verify`."""
    exported = outlined(function, *args, options=options)
    assert launches(exported)
    module = ir.Module.parse(exported.mlir_module(), mlir.make_ir_context())
    leaves = jax.tree.leaves(args)
    kept = [leaves[index] for index in exported.module_kept_var_idx]
    expected = jax.tree.leaves((function if eager else jax.jit(function))(*args))
    for is_original in (False, True):  # the kernel's source, and what it stands for
        if not (eager and is_original):
            assert_close(Program(module, is_original=is_original).run(kept), expected, tolerance)


def ops_in(exported):
    """The names of the StableHLO ops and composites, less those that cost nothing."""
    found = re.findall(r"= \"?stablehlo\.(\w+)", exported.mlir_module())
    return [name for name in found if name not in ("constant", "reshape", "optimization_barrier")]


def disassembly(cubin):
    (folder,) = importlib.util.find_spec("nvidia.cu13").submodule_search_locations
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        pathlib.Path(file.name).write_bytes(cubin)
        command = [pathlib.Path(folder, "bin", "nvdisasm"), "--print-code", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
