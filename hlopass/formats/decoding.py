"""Telling what a file holds, and making its text plain."""

import codecs
import enum
import json
import re

from ..errors import Error
from . import artifacts, text

_UNDECODABLE = re.compile("[\ud800-\udfff]")


class Format(enum.StrEnum):
    TEXT = "text"
    BYTECODE = "bytecode"
    PORTABLE = "portable"
    EXPORTED = "exported"


def recognise(data: bytes, name: str) -> Format:
    text.check_size(len(data), name)
    if data.startswith(artifacts.BYTECODE_MAGIC):
        return Format.PORTABLE if artifacts.version_of(data) else Format.BYTECODE
    # A flatbuffer has no mark, but starts with a small 32-bit offset.
    is_flat = data[2:4] == b"\0\0" and not data.startswith(codecs.BOM_UTF32_LE)
    return Format.EXPORTED if is_flat else Format.TEXT


def decode(data: bytes, name: str) -> str:
    encoding = json.detect_encoding(data)
    try:
        return tidy(data.decode(encoding, "surrogateescape"), name)
    except UnicodeDecodeError as error:
        raise Error(f"{name}: not valid {encoding.upper()} at byte {error.start}") from None


def tidy(source: str, name: str) -> str:
    """Text as an editor may have saved it, made plain. Comments may be in any encoding."""
    source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not source.isascii() and _UNDECODABLE.search(source):
        source = text.STRING_OR_COMMENT.sub(
            lambda found: _UNDECODABLE.sub("?", found[0]) if found[0][0] == "/" else found[0],
            source,
        )
        if bad := _UNDECODABLE.search(source):
            where = text.position(source, bad.start())
            raise Error(f"{name}:{where}: this is neither UTF-8 text nor a known binary format")
    if not source.strip():
        raise Error(f"{name}: the input is empty")
    return source
