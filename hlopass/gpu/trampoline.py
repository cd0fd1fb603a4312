"""Mends NVIDIA's handler, which asks XLA for the state of the stage that is running it.

It set that state when it was instantiated, and from jaxlib 0.12.1 the wrong question crashes. So
the handler is given a copy of XLA's table of functions, in which `State_Get` corrects the stage.

This is machine code because a Python callback cannot be made safe: Ctrl-C would raise on entry to
it, and ctypes would report success for a launch that never ran. The offsets are those of XLA's
`c_api.h`, whose structs only ever grow at the end.
"""

import ctypes
import mmap
import platform
import sys

_STATE_GET = 112  # in the table
_HANDLER = """
    f3 0f 1e fa        endbr64
    48 8b 77 10        mov   rsi, [rdi + 16]     ; the frame's table
    48 ba {table}      mov   rdx, table
    48 85 f6           test  rsi, rsi            ; none, when XLA asks for metadata
    74 2d              jz    done
    48 39 d6           cmp   rsi, rdx
    74 28              je    done
    48 89 57 10        mov   [rdi + 16], rdx
    8b 0e              mov   ecx, [rsi]          ; its size
    81 e1 f8 0f 00 00  and   ecx, 0xff8
    48 8b 46 70        mov   rax, [rsi + 112]
    48 89 42 f8        mov   [rdx - 8], rax      ; XLA's own State_Get
    83 e9 08           next: sub ecx, 8
    78 0f              js    done
    83 f9 70           cmp   ecx, 112
    74 f6              je    next
    48 8b 04 0e        mov   rax, [rsi + rcx]
    48 89 04 0a        mov   [rdx + rcx], rax    ; threads all write the same words
    eb ec              jmp   next
    48 b8 {handler}    done: mov rax, handler
    ff e0              jmp   rax
"""
_GET_STATE = """
    f3 0f 1e fa            endbr64
    83 7f 18 03            cmp   dword [rdi + 24], 3   ; the stages before EXECUTE have states
    72 07                  jb    ask
    c7 47 18 00 00 00 00   mov   dword [rdi + 24], 0   ; INSTANTIATE
    48 b8 {table}          ask: mov rax, table
    ff 60 f8               jmp   [rax - 8]
"""


def is_available() -> bool:
    return sys.platform == "linux" and platform.machine() == "x86_64"


def around(handler: int) -> int:
    """The address of a handler that stands in for the one at this address. Raises OSError."""
    libc, memory = (
        ctypes.CDLL(None, use_errno=True),
        mmap.mmap(-1, 3 * mmap.PAGESIZE, mmap.MAP_PRIVATE),
    )
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))  # XLA may outlive the interpreter
    table = start + mmap.PAGESIZE + 8
    code = [_assembled(text, table=table, handler=handler) for text in (_HANDLER, _GET_STATE)]
    memory.write(b"".join(code))
    ctypes.c_void_p.from_address(table + _STATE_GET).value = start + len(code[0])
    size, access = ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_EXEC
    if libc.mprotect(ctypes.c_void_p(start), size, access):
        raise OSError(ctypes.get_errno(), "the system allows no executable memory")
    return start


def _assembled(listing: str, **addresses: int) -> bytes:
    words = {name: address.to_bytes(8, "little").hex() for name, address in addresses.items()}
    lines = listing.format(**words).strip().splitlines()
    return bytes.fromhex("".join(line.strip().partition("  ")[0] for line in lines))
