"""Reading a cubin, which is a 64-bit ELF file."""

import struct
from collections.abc import Iterator

_MAGIC = b"\x7fELF\x02\x01"
_NV_INFO = 0x70000000  # the type of the sections that hold kernels' attributes
_SIZED, _FRAME_SIZE = 0x04, 0x11  # an attribute's format, and its kind


def stack_bytes(cubin: bytes) -> int:
    """What each thread keeps in local memory, spilled registers above all."""
    found = [0]
    for section in _sections(cubin, _NV_INFO) if cubin.startswith(_MAGIC) else ():
        at = 0
        while at < len(section):
            format, kind, size = struct.unpack_from("<BBH", section, at)
            if (format, kind) == (_SIZED, _FRAME_SIZE):
                found += struct.unpack_from("<4xI", section, at + 4)
            at += 4 + size * (format == _SIZED)
    return max(found)


def _sections(elf: bytes, wanted: int) -> Iterator[bytes]:
    table, entry_size, count = struct.unpack_from("<40xQ10xHH", elf)
    for index in range(count):
        type, start, size = struct.unpack_from("<4xI16xQQ", elf, table + index * entry_size)
        if type == wanted:
            yield elf[start : start + size]
