"""Unrolling a loop."""

from jax.extend.mlir import ir

from ..ir import raw
from ..ops import Loop
from . import outlining
from .editor import Editor


def twice(editor: Editor, loop: Loop) -> None:
    """Its trip count must be known. If that is odd, the first step goes in front."""
    editor._check_may_change()
    op, is_odd = editor._raw(loop), (loop.trip_count or 0) % 2
    body = op.regions[1].blocks[0]
    *ops, end = raw.children(body)
    editor._handles.touch([*loop.walk(), *loop.operands])
    for reader in [op] * is_odd + [end]:
        own = dict(zip(body.arguments, reader.operands, strict=True))
        given = list(end.operands)
        for original in ops:
            copy = original.clone(ir.InsertionPoint(reader)).operation
            outlining.redirect(copy, own)
            own |= zip(original.results, copy.results, strict=True)
        for index, value in enumerate(given):
            reader.operands[index] = own.get(value, value)
    editor._changed = True
