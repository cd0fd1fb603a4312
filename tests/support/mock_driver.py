"""NVIDIA's real handler for `cutile_launch` on XLA:CPU, over a CUDA driver that is not there.

`install` must come before cuda-tile first looks for the driver, so this is for a fresh process. It
depends on the offsets in XLA's C structs.
"""

import ctypes
import sys
import types
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p

import jax
import numpy as np

from hlopass.gpu import handler as ours

_NOT_SUPPORTED, _NOT_FOUND = 801, 500
_API_IN_FRAME, _STREAM_GET_IN_API = 16, 80
_STREAM_IN_ARGUMENTS = 24
_XlaCall = ctypes.CFUNCTYPE(c_void_p, c_void_p)


class Words:
    """The parameters of a launch, as the handler packed them."""

    def __init__(self, pointers):
        self._pointers, self._read = pointers, 0

    def number(self, dtype):
        self._read += 1
        data = ctypes.string_at(self._pointers[self._read - 1], np.dtype(dtype).itemsize)
        return np.frombuffer(data, dtype)[0].item()

    def array(self, ndim, dtype, index="int32"):
        address, size = self.number("uint64"), np.dtype(dtype).itemsize
        shape, strides = ([self.number(index) for _ in range(ndim)] for _ in range(2))
        memory = (ctypes.c_char * (int(np.prod(shape)) * size)).from_address(address)
        return np.ndarray(shape, dtype, memory, strides=[n * size for n in strides])


def install(kernels, is_mended=True):
    """`kernels` maps a symbol to the cubin that holds it and to `run(grid, words)`.

    Unless it `is_mended`, the handler's faulty call reaches XLA as it would with no hlopass.
    """
    install_driver(kernels)
    from cuda.tile import _cext

    unwrap = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)
    get_pointer = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))
    theirs = _XlaCall(get_pointer(_cext.xla_ffi_get_call_handler(), None))
    real = ours.mended() if is_mended else theirs

    @_XlaCall
    def give_stream(arguments):
        c_void_p.from_address(arguments + _STREAM_IN_ARGUMENTS).value = 1

    def handler(frame):
        """Hands on a copy of XLA's table of functions, with one for the stream that a CPU lacks."""
        slot = c_void_p.from_address(frame + _API_IN_FRAME)
        if not (api := slot.value):
            return real(frame)
        table = ctypes.create_string_buffer(ctypes.string_at(api, c_void_p.from_address(api).value))
        c_void_p.from_buffer(table, _STREAM_GET_IN_API).value = ctypes.cast(
            give_stream, c_void_p
        ).value
        slot.value = ctypes.addressof(table)
        try:
            return real(frame)
        finally:
            slot.value = api

    install.handler = _XlaCall(handler)
    capsule = jax.ffi.pycapsule(install.handler)
    state = {
        "type_id": _cext.xla_ffi_get_call_type_id(),
        "type_info": _cext.xla_ffi_get_call_type_info(),
    }
    jax.devices()
    jax.ffi.register_ffi_type("cutile_launch", state, platform="cpu")
    jax.ffi.register_ffi_target("cutile_launch", {"instantiate": capsule, "execute": capsule})


def install_driver(kernels):
    functions, loaded = {}, []

    def exported(name, *parameters):
        prototype = ctypes.CFUNCTYPE(c_int, *parameters)
        return lambda f: functions.setdefault(name, prototype(lambda *args: f(*args) or 0))

    unsupported = exported(b"")(lambda: _NOT_SUPPORTED)
    exported(b"cuInit")(lambda: None)
    exported(b"cuLibraryUnload")(lambda: None)
    exported(b"cuDriverGetVersion", POINTER(c_int))(lambda out: out.__setitem__(0, 13000))

    @exported(b"cuLibraryLoadData", POINTER(c_void_p), c_void_p)
    def load(library, code):
        library[0] = code

    @exported(b"cuLibraryGetKernel", POINTER(c_void_p), c_void_p, c_char_p)
    def find(kernel, library, symbol):
        cubin, run = kernels[symbol.decode()]
        loaded.append(run)
        kernel[0] = len(loaded)
        return _NOT_FOUND * (ctypes.string_at(library, len(cubin)) != cubin)

    @exported(b"cuLaunchKernel", c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p))
    def launch(kernel, *arguments):
        loaded[kernel - 1](arguments[:3], Words(arguments[-1]))

    @exported(b"cuGetProcAddress", c_char_p, POINTER(c_void_p))
    def look_up(name, out):
        out[0] = ctypes.cast(functions.get(name, unsupported), c_void_p).value

    module = types.ModuleType("cuda.tile._load_libcuda")
    module.cuGetProcAddress_v2_ptrptr, module.functions = ctypes.addressof(look_up), functions
    sys.modules[module.__name__] = module
