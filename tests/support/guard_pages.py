"""Runs kernels on buffers between pages that fault. Prints how many it ran."""

import ctypes
import math
import mmap

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import hlopass
from hlopass.cpu.codegen import control, linking, machines, runtime
from support import whole
from support.kernels import FORCED
from support.shapes import PROGRAMS

protect = ctypes.CDLL(None).mprotect
protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def shifting(x):
    def step(x, k):
        i = x[0, 0].astype("int32") + k
        moved = lax.dynamic_update_slice(x, lax.dynamic_slice(x, (k, i), (1, 1)), (i, k))
        return moved.at[i, k].add(1), x[i]

    return lax.scan(step, x, jnp.arange(40))


WHOLE_PROGRAMS = [
    jax.vmap(shifting),
    lambda x: shifting(x.reshape(len(x), -1)),
    lambda x: (jnp.sort(x, 0), jnp.argsort(x)),
    lambda x: jnp.linalg.solve(x @ x.mT, x),
    lambda x: jnp.searchsorted(x[:, 0, 0], x),
]


def guarded(size, at_end, rng):
    """Random bytes, so that indices are anything at all."""
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    pages[:] = rng.integers(0, 256, len(pages))
    for start in (0, room + mmap.PAGESIZE):
        assert protect(pages.ctypes.data + start, mmap.PAGESIZE, 0) == 0
    return pages[mmap.PAGESIZE + (room - size) * at_end :]


def run(group, kernel, vector_bits, rng):
    declarations, machine = {}, machines.host()
    launches = control.functions(kernel, vector_bits, declarations)
    calls = [f"call void @{job.function}(ptr %b, i64 0, i64 {job.tasks})" for job in launches]
    text = ["define void @handler(ptr %b) {", *calls, "ret void }", "attributes #0 = { nounwind }"]
    code = machine.object_code("\n".join([*text, *declarations.values()]))
    handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(machine.load(code))
    arrays = (*group.inputs, *group.outputs, *kernel.scratch)
    for at_end in (True, False):
        buffers = [guarded(math.prod(x.shape) * x.dtype.itemsize, at_end, rng) for x in arrays]
        handler((ctypes.c_void_p * len(buffers))(*(x.ctypes.data for x in buffers)))


def main():
    runtime.threads = lambda *_: 1  # there is no XLA to ask for more
    rng, count = np.random.default_rng(0), 0
    cases = [
        (program, shape, vector_bits)
        for index, program in enumerate([*PROGRAMS.values(), *WHOLE_PROGRAMS])
        for shape, vector_bits in (((37, 3, 1 + index % 5), 512), ((9, 3, 43), 256))
    ]
    for program, shape, vector_bits in cases:
        module = hlopass.jit(program, pipeline=FORCED).lower(whole(*shape)).compiler_ir()
        with module.context:
            for definition in linking.definitions(module):
                group, _, kernel = linking.scheduled(*definition)
                run(group, kernel, vector_bits, rng)
                count += 1
    print(count)


if __name__ == "__main__":
    main()
